"""Refuses a custom operator that the first elements of its input show not to be associative.

A short scan on one thread goes from left to right, so such an operator would seem to work until
the input grew. Each trial here compares `(x op y) op z` with `x op (y op z)`, where y and z are
neighbours and x is the total before them. Any parallel scan may group them in either way.
"""

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import int64, types

from numba_scan.core import dtypes
from numba_scan.core.dtypes import BFLOAT16, DType
from numba_scan.core.host_compiler import Kernel, compile_kernel
from numba_scan.core.pointers import pointer
from numba_scan.core.reuse import inline_on_cpu
from numba_scan.operators import custom, transform
from numba_scan.operators.algebra import Operator
from numba_scan.operators.casts import working_type
from numba_scan.operators.dialect import Dialect
from numba_scan.operators.snapshot import Snapshot

ELEMENTS = 8  # no more than these are looked at

_RELATIVE_ERROR = 2.0**-12  # far more than a few operations in single precision make
_ABSOLUTE_ERROR = 1e-5  # likewise, for an operator that adds its operands to 1 and subtracts it
_JITTER = 2.0**-7
_LARGEST_INTEGER, _LARGEST_FLOAT = 2**31, 1e150  # the product of two does not overflow 64 bits
_WIDEST = {"u": np.dtype("u8"), "i": np.dtype("i8"), "f": np.dtype("f8"), "c": np.dtype("c16")}

State = tuple[Any, ...]  # a Python number for each array


class _Trial(NamedTuple):
    x: State
    y: State
    z: State
    xy: State
    yz: State
    from_left: State
    from_right: State


def check(operator: Operator, first_elements: Sequence[np.ndarray]) -> None:
    """Raise ValueError if `operator` is clearly not associative.

    `first_elements` has a 1-D array for each source: neighbours from one row or segment, in the
    order in which they are scanned.
    """
    if len(first_elements[0]) < 3:
        return
    if operator.transform:
        try:
            first_elements = _transformed(operator, operator.transform, first_elements)
        except Exception:  # the transform's own, which is for the scan to raise
            return
        operator = operator._replace(tuples=len(operator.dtypes) > 1)
    columns = list(map(_as_operands, first_elements, operator.dtypes))
    is_exact = all(dtypes.kind(dtype) not in "fc" for dtype in operator.dtypes)
    failure = _counterexample(operator, operator.dtypes, columns, is_exact)
    if failure is None:
        return

    # Overflow in a narrow type can make a valid operator fail. So can rounding, where the operator
    # has a jump just at these values, as `(a + b) % 1.0` may. Neither survives a second look in
    # 64 bits, with every float moved a little.
    wide = tuple(_WIDEST.get(dtypes.kind(dtype), dtype) for dtype in operator.dtypes)
    if _counterexample(operator, wide, _jittered(columns), is_exact) is None:
        return
    x, y, z, _, _, from_left, from_right = (s if operator.tuples else s[0] for s in failure)
    assert operator.function is not None
    raise ValueError(
        f"the operator {operator.function.name} is not associative, as a parallel scan needs: "
        f"op(op({x}, {y}), {z}) is {from_left}, but op({x}, op({y}, {z})) is {from_right}. "
        "For h = a * h + b, use linear_recurrence."
    )


def _transformed(
    operator: Operator, function: Snapshot, arrays: Sequence[np.ndarray]
) -> list[np.ndarray]:
    facts = function, operator.sources, operator.tuples
    apply, returned = transform.on_host(*facts), transform.operand_dtypes(*facts)
    shown = [bool if dtype.kind == "b" else dtypes.working(dtype) for dtype in operator.sources]
    columns = map(np.array, map(_as_operands, arrays, operator.sources), shown)
    results = [apply(row if operator.tuples else row[0]) for row in zip(*columns, strict=True)]
    parts = zip(*results, strict=True) if len(returned) > 1 else [results]
    return list(map(np.array, parts, returned))


def _as_operands(elements: np.ndarray, dtype: DType) -> list[Any]:
    """The numbers that the operator would get from a scan in `dtype`."""
    elements = elements[:ELEMENTS]
    if elements.dtype == dtype and dtype.kind in "biufc":
        return elements.tolist()
    cast, working = (np.empty(len(elements), d) for d in (dtype, dtypes.working(dtype)))
    if dtype.kind not in "bc":
        elements = elements.real  # the scan itself warns of what that loses
    with np.errstate(all="ignore"):
        dtypes.assign(cast, elements.view(BFLOAT16) if elements.dtype.kind == "V" else elements)
        dtypes.assign(working, cast)
    return working.tolist()


def _jittered(columns: list[list[Any]]) -> list[list[Any]]:
    random = np.random.default_rng(0).random
    return [
        [v if isinstance(v, int) else v + _JITTER * random() * (1 + abs(v)) for v in column]
        for column in columns
    ]


def _counterexample(
    operator: Operator, of: tuple[DType, ...], columns: list[list[Any]], is_exact: bool
) -> _Trial | None:
    """One failure condemns an operator on integers. With floats, most trials must fail."""
    states = list(zip(*columns, strict=True))
    try:
        record = np.dtype([("", dtypes.working(dtype)) for dtype in of], align=True)
        given, found = np.array(states, record), np.empty((len(states) - 2, 4), record)
        kernel = _compile(_Spec(operator.function, of, operator.tuples))
        kernel(given.ctypes.data, len(found), found.ctypes.data)
    except Exception:  # the operator's own, or it is meant for a GPU. The scan will say.
        return None
    failures, x = [], states[0]
    trials: Any = found.tolist()
    for y, z, (xy, yz, from_left, from_right) in zip(states[1:], states[2:], trials, strict=False):
        if from_left != from_right:
            failures.append(_Trial(x, y, z, xy, yz, from_left, from_right))
        x = xy
    needed = 1 if is_exact else len(found) // 2 + 1
    if len(failures) >= needed:
        failures = [trial for trial in failures if _clearly_fails(trial)]
    return failures[0] if len(failures) >= needed else None


def _clearly_fails(trial: _Trial) -> bool:
    """Whether two results differ by more than rounding explains, with nothing near overflow."""
    differs = False
    for values in zip(*trial, strict=True):  # those that belong to one array
        sizes = [math.hypot(value.real, value.imag) for value in values]
        is_integer = isinstance(values[-1], int)
        if not all(size < (_LARGEST_INTEGER if is_integer else _LARGEST_FLOAT) for size in sizes):
            return False  # as for NaN and the infinities
        allowed = 0 if is_integer else _RELATIVE_ERROR * max(sizes) + _ABSOLUTE_ERROR
        differs |= abs(values[-1] - values[-2]) > allowed
    return differs


class _Spec(NamedTuple):
    function: Snapshot | None
    dtypes: tuple[DType, ...]
    tuples: bool


@functools.lru_cache(256)
def _compile(spec: _Spec) -> Any:
    """None if that fails, so that it is tried only once."""
    with contextlib.suppress(Exception):
        return compile_kernel(build_trials, spec)
    return None


def build_trials(spec: _Spec) -> Kernel:
    assert spec.function is not None
    combine = custom.combiner(
        spec.function, spec.dtypes, spec.tuples, Dialect(inline_on_cpu, None, None, None)
    )
    Stored = types.Tuple([working_type(dtype) for dtype in spec.dtypes])

    def run_trials(given: int64, count: int64, found: int64) -> None:
        """Each trial gives `xy`, `yz`, `from_left` and `from_right`."""
        states, results = pointer(given, Stored), pointer(found, Stored)
        x, xy = states[0], combine(states[0], states[1])
        for trial in range(count):
            yz = combine(states[trial + 1], states[trial + 2])
            from_left = combine(xy, states[trial + 2])
            results[4 * trial], results[4 * trial + 1] = xy, yz
            results[4 * trial + 2], results[4 * trial + 3] = from_left, combine(x, yz)
            x, xy = xy, from_left

    return run_trials
