"""Calls on plain arrays: look the plan up, and run it.

NumPy answers a call on host arrays in two cases only. One is input that our kernels cannot take.
The other is a call that it makes sooner and with exactly the same result, as its plan then says.
"""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numba_scan.core import errors
from numba_scan.core.array import HOST
from numba_scan.core.errors import ContextResetError, GpuUnavailableError, UnsupportedInputError
from numba_scan.core.plan import FIRST_ARRAY, Bindings, Plan
from numba_scan.core.primitive import Device, Group, Primitive
from numba_scan.dispatch import planning
from numba_scan.dispatch.planning import plan_for
from numba_scan.interop import ADAPTERS, NUMPY, Operand, adapter_for, describe
from numba_scan.interop.columns import has_missing_values
from numba_scan.interop.host import library_of
from numba_scan.interop.numpy import NumpyAdapter

# The plans of `plan_for`, under the arguments of public functions. `recall.py` fills it.
RECALLED: dict[tuple[Any, ...], Any] = {}


class _NoOuts(tuple[Any, ...]):
    pass


# As `outs`, it lets a plan wait for its results' true length and cut them. See `sized.py`.
EXACT = _NoOuts()


class Witness(NamedTuple):
    """The plan and the arrays of a call, for `recall.py`. It ignores plans that run only once."""

    plan: Plan
    inputs: Group
    operands: list[Any]  # the next three are those of the inputs and the outs
    addresses: list[int]
    owners: list[Any]
    overlaps: planning.Overlaps
    results: Sequence[Any]


class _ThisThread(threading.local):
    calls: list[Witness] | None = None


_this_thread = _ThisThread()


class Witnessing:
    """A context that lists this thread's calls."""

    def __enter__(self) -> list[Witness]:
        self._outer, _this_thread.calls = _this_thread.calls, []
        return _this_thread.calls

    def __exit__(self, *_: object) -> None:
        _this_thread.calls = self._outer


def forget_plans() -> None:
    plan_for.cache_clear()
    RECALLED.clear()


def apply(
    primitive: Primitive[Any], inputs: Group, options: Any, outs: Group, device: Device, stream: Any
) -> Sequence[Any]:
    operands: list[Operand | None] = [None] * len(inputs)
    bindings, owners = [0] * (FIRST_ARRAY + len(inputs)), list(inputs)
    targets: tuple[Operand, ...] = ()
    overlaps: planning.Overlaps = ()
    try:
        for index, value in enumerate(inputs):
            if value is not None:
                adapter, slot = ADAPTERS.get(type(value)) or adapter_for(value), FIRST_ARRAY + index
                operands[index], bindings[slot], owners[index] = adapter.describe(value)
        if outs:
            targets, addresses, keepers = zip(*map(_describe_out, outs), strict=True)
            bindings += addresses
            owners += keepers
            arrays = [*operands, *targets]
            overlaps = planning.find_overlaps(arrays, bindings[FIRST_ARRAY:], len(outs))
        waits = outs is EXACT and stream is None
        key = primitive, options, tuple(operands), targets, overlaps, waits, device
        plan = plan_for(*key)
        results = plan.run(owners, bindings.copy(), stream)
        if plan.has_run and (calls := _this_thread.calls) is not None and stream is None:
            arrays, given = [*operands, *targets], bindings[FIRST_ARRAY:]
            made = outs or results
            calls.append(Witness(plan, inputs, arrays, given, owners, overlaps, made))
        plan.has_run = True
    except UnsupportedInputError:
        is_numpys = all(map(_numpy_can_read, (*inputs, *outs)))
        answer = primitive.in_numpy(inputs, outs, options) if is_numpys else None
        if answer is None:
            raise
        return answer
    except (ContextResetError, GpuUnavailableError) as error:
        results = _run_another_way(key, owners, bindings, stream, error)
    if not outs:
        return results
    for target, out in zip(targets, outs, strict=True):
        target.adapter.mark_written(out)
    return outs


def _numpy_can_read(value: Any) -> bool:
    """Never a framework's array, whose gradient or device NumPy would lose."""
    if isinstance(adapter_for(value), NumpyAdapter):
        return True
    is_frameworks = library_of(value) in ("jax", "jaxlib", "torch")
    return not is_frameworks and describe(value)[0].device == HOST


def _describe_out(out: Any) -> tuple[Operand, int, Any]:
    if isinstance(out, np.ndarray):
        if has_missing_values(out):
            raise TypeError("out has masked elements, which would hide results; pass a plain array")
        return NUMPY.describe(out)
    adapter = adapter_for(out)
    if isinstance(adapter, NumpyAdapter):
        raise TypeError(f"out must be an array, not {type(out).__name__}")
    return adapter.describe(out)


def _run_another_way(
    key: tuple[Any, ...], owners: list[Any], bindings: Bindings, stream: Any, error: Exception
) -> list[Any]:
    """Make a call again, after it failed with nothing written.

    If the GPU was reset, the call is planned afresh. If the GPU could not take host arrays, the CPU
    does the work. With `device="cuda"` that is an error, unless the arrays were only too large:
    then they go through the GPU in pieces.
    """
    if isinstance(error, ContextResetError):
        forget_plans()
        try:
            return plan_for(*key).run(owners, bindings.copy(), stream)
        except GpuUnavailableError as second:
            error = second
    cause, device = error.__cause__, key[-1]
    if device == "cuda" and not isinstance(cause, MemoryError):
        raise cause or error from None
    if isinstance(cause, errors.NoCompilerError):
        errors.warn(f"numba_scan cannot use the GPU, and uses the CPU: {cause}")
    # The exceptions hold the first attempt's frames, and so its results. Let those go.
    error.__traceback__ = error.__cause__ = error.__context__ = cause = None
    plan: Plan = plan_for(*key, may_send_whole=False)
    return plan.run(owners, bindings, stream)
