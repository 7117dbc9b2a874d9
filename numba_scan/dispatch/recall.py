"""Finds a call's plan by one look-up on the caller's own arguments.

A public function checks its arguments and packs them into options, and `dispatch` then works out
who is asking. All that depends only on what the look-up's key holds: the types and values of plain
arguments, and the layout of each array. So once a kind of call has come down to one plan, the
next call of that kind runs that plan at once.
"""

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType, FunctionType, NoneType
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from numba_scan.core.errors import ContextResetError, GpuUnavailableError, UnsupportedInputError
from numba_scan.core.plan import FIRST_ARRAY, Plan
from numba_scan.dispatch import eager, has_dynamo, is_compiling
from numba_scan.dispatch.eager import RECALLED, Witness
from numba_scan.dispatch.planning import find_overlaps
from numba_scan.interop import ADAPTERS
from numba_scan.operators.snapshot import snapshot

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_MOST_RECALLED = 1024
_NOTHING_WRITTEN = ContextResetError, GpuUnavailableError, UnsupportedInputError
# The types whose values are part of the key. A Python float is described as an array is.
BY_VALUE = {
    NoneType,
    bool,
    int,
    str,
    type,
    np.ufunc,
    BuiltinFunctionType,
    *map(type, map(np.dtype, np.typecodes["All"])),
}


class _Recalled(NamedTuple):
    """How to run a plan on the descriptions of a call's arrays.

    Those lie end to end in one list, which has three items for each: facts, address and owner.
    """

    plan: Plan
    is_watched: Callable[[], bool] | None
    constants: list[Any]  # to append to those: the descriptions of None and of integers
    addresses: Callable[[list[Any]], Sequence[Any]]  # picks the bindings from them
    owners: Callable[[list[Any]], Any]
    returned: Callable[[Sequence[Any]], Any]  # from the results
    written: Witness | None  # if there is an `out`: an earlier call, without its arrays


def recalling(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """The decorator of every public function."""
    code = inspect.unwrap(function).__code__
    positional = code.co_varnames[: code.co_argcount]

    def call(*arguments: Any, **keywords: Any) -> Any:
        if has_dynamo() and is_compiling():
            return function(*arguments, **keywords)
        key: list[Any] = [function, *keywords]
        described: list[Any] = []
        known: Any = None  # becomes False if the call can be looked up, but is not found
        try:
            for value in (*arguments, *keywords.values()) if keywords else arguments:
                kind = type(value)
                if kind in BY_VALUE:
                    key += kind, value
                elif kind is FunctionType:
                    key.append(snapshot(value))
                elif kind in ADAPTERS and (description := ADAPTERS[kind].describe_plain(value)):
                    key.append(description[0])
                    described += description
                else:
                    break
            else:
                known = RECALLED.get(tuple(key), False)
        except (TypeError, ValueError, RuntimeError):  # the function will say what is wrong
            pass
        if known:
            plan, is_watched, constants, addresses, owners, returned, written = known
            if is_watched and is_watched():
                return function(*arguments, **keywords)
            described += constants
            try:
                if written is None:
                    return returned(plan.run(owners(described), [*addresses(described)], None))
                if (out := _run_into(known, described)) is not None:
                    return out
            except _NOTHING_WRITTEN:  # the function knows what to do instead
                pass
        if known is None:
            return function(*arguments, **keywords)
        with eager.Witnessing() as calls:
            result = function(*arguments, **keywords)
        if len(calls) == 1:
            named = dict(zip(positional, arguments, strict=False)) | keywords
            _remember(tuple(key), named, calls[0], result)
        return result

    # PyTorch's compiler counts its recompilations by code object, so each function needs its own.
    call.__code__ = call.__code__.replace(co_name=function.__name__)
    return functools.wraps(function)(call)


def _run_into(known: _Recalled, described: list[Any]) -> Any:
    """Returns `out`, or None if it does not overlap the inputs as it did before."""
    assert known.written is not None
    bindings, owners = [*known.addresses(described)], known.owners(described)
    operands = known.written.operands
    if find_overlaps(operands, bindings[FIRST_ARRAY:], 1) != known.written.overlaps:
        return None
    known.plan.run(owners, bindings, None)
    operands[-1].adapter.mark_written(owners[-1])
    return owners[-1]


def _remember(key: tuple[Any, ...], named: dict[str, Any], call: Witness, result: Any) -> None:
    """Only if each array went to the plan as it was, and the results came back as they were."""
    arrays = [name for name, x in named.items() if type(x) not in BY_VALUE | {FunctionType}]
    inputs = {id(named[name]): number for number, name in enumerate(arrays) if name != "out"}
    numbers, constants = [], [None, 0, None]  # for each input, the number of its description
    for slot, value in enumerate(call.inputs):
        if value is None:
            numbers.append(len(arrays))
        elif type(value) in BY_VALUE:
            numbers.append(len(arrays) + len(constants) // 3)
            constants += None, call.addresses[slot], call.owners[slot]
        else:
            numbers.append(inputs.get(id(value), -1))
    numbers += [arrays.index("out")] if "out" in arrays else []
    returned = _returner(call.results, result)
    if returned is None or -1 in numbers or not set(numbers) >= set(range(len(arrays))):
        return

    nothing = 3 * len(arrays) + 1
    addresses = operator.itemgetter(*[nothing] * FIRST_ARRAY, *[3 * n + 1 for n in numbers])
    owners = [3 * n + 2 for n in numbers]
    alone = slice(owners[0], owners[0] + 1)  # or else `itemgetter` would give no sequence
    pick_owners = operator.itemgetter(*owners if len(owners) > 1 else [alone])
    written = call._replace(inputs=(), owners=[], results=()) if "out" in arrays else None
    if len(RECALLED) >= _MOST_RECALLED:
        RECALLED.clear()
    watchers = [x.adapter.is_watched for x in call.operands if x and x.adapter.is_watched]
    is_watched = next(iter(watchers), None)
    RECALLED[key] = _Recalled(
        call.plan, is_watched, constants, addresses, pick_owners, returned, written
    )


def _returner(results: Sequence[Any], returned: Any) -> Callable[[Sequence[Any]], Any] | None:
    """The function that gives `returned` from `results`, whose last may be a length of None."""
    count, kind = len(results) - (results[-1] is None), type(returned)
    if count == 1 and returned is results[0]:
        return operator.itemgetter(0)
    if isinstance(returned, tuple) and [*map(id, returned)] == [*map(id, results[:count])]:
        make = functools.partial(tuple.__new__, kind) if hasattr(kind, "_make") else kind
        return lambda results: make(results[:count])
    return None
