"""Calls on plain arrays: look the plan up, and run it."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from numba_scan.core.errors import ContextResetError, GpuUnavailableError
from numba_scan.core.plan import FIRST_ARRAY, Bindings, Plan
from numba_scan.core.primitive import Options, Primitive
from numba_scan.dispatch import planning
from numba_scan.interop import ADAPTERS, NUMPY, Operand, adapter_for
from numba_scan.interop.host import has_missing_values

# The one cache of plans. A plan depends on nothing but these arguments.
plan_for = functools.lru_cache(1024)(planning.make_plan)


def apply(
    primitive: Primitive[Options],
    inputs: tuple[Any, ...],
    options: Options,
    outs: tuple[Any, ...] = (),
    device: str | None = None,
    stream: Any = None,
) -> Sequence[Any]:
    operands: list[Operand | None] = [None] * len(inputs)
    bindings, owners = [0] * (FIRST_ARRAY + len(inputs)), list(inputs)
    for index, value in enumerate(inputs):
        if value is not None:
            adapter = ADAPTERS.get(type(value)) or adapter_for(value)
            operands[index], bindings[FIRST_ARRAY + index], owners[index] = adapter.describe(value)

    targets: tuple[Operand, ...] = ()
    overlaps: planning.Overlaps = ()
    if outs:
        targets, addresses, keepers = zip(*map(_describe_out, outs), strict=True)
        bindings += addresses
        owners += keepers
        overlaps = planning.find_overlaps([*operands, *targets], bindings[FIRST_ARRAY:], len(outs))

    key = primitive, options, tuple(operands), targets, overlaps, device
    try:
        results = plan_for(*key).run(owners, bindings.copy(), stream)
    except (ContextResetError, GpuUnavailableError) as error:
        results = _run_another_way(key, owners, bindings, stream, error)
    if not outs:
        return results
    for target, out in zip(targets, outs, strict=True):
        target.adapter.mark_written(out)
    return outs


def _describe_out(out: Any) -> tuple[Operand, int, Any]:
    if isinstance(out, np.ndarray):
        if has_missing_values(out):
            raise TypeError("out has masked elements, which would hide results; pass a plain array")
        return NUMPY.describe(out)
    adapter = adapter_for(out)
    if isinstance(adapter, type(NUMPY)):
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
        plan_for.cache_clear()
        try:
            return plan_for(*key).run(owners, bindings.copy(), stream)
        except GpuUnavailableError as second:
            error = second
    cause, device = error.__cause__, key[-1]
    if device == "cuda" and not isinstance(cause, MemoryError):
        raise cause or error from None
    # The exceptions hold the first attempt's frames, and so its results. Let those go.
    error.__traceback__ = error.__cause__ = error.__context__ = cause = None
    plan: Plan = plan_for(*key, may_send_whole=False)
    return plan.run(owners, bindings, stream)
