"""Plans a compaction: keeping some elements, or one for each run of equal neighbours."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np

from numba_scan.core import dtypes
from numba_scan.core.array import HOST, Array
from numba_scan.core.group_problems import Compaction
from numba_scan.core.plan import Planner

if TYPE_CHECKING:
    from numba_scan.cuda.runtime.planner import GpuPlanner


def compact(plan: Planner, job: Compaction) -> None:
    if not job.flags.layout.size:
        plan.copy(job.length, plan.constant(np.zeros((), job.length.layout.dtype)))
    elif plan.device != HOST:
        from numba_scan.cuda.groups import plan as on_gpu

        on_gpu.compact(cast("GpuPlanner", plan), job)
    else:
        numbers = [array for array in (job.indices, job.counts, job.offsets) if array]
        arrays = job.flags, job.length, *numbers, *job.sources, *job.targets
        plan.on_host(partial(_compact_on_host, job), *arrays)


def take(plan: Planner, target: Array, source: Array, axis: int, at: Array, length: Array) -> None:
    """`target = source.take(at, axis)`, as far as `length` goes. `target` is dense, in C order."""
    if not (target.layout.size and source.layout.size):
        return
    if plan.device != HOST:
        from numba_scan.cuda.groups import plan as on_gpu

        on_gpu.take(cast("GpuPlanner", plan), target, source, axis, at, length)
        return

    def on_host(target: np.ndarray, source: np.ndarray, at: np.ndarray, length: np.ndarray) -> None:
        kept = slice(int(length))
        _take(target[(*[slice(None)] * axis, kept)], source, at[kept], axis)

    plan.on_host(on_host, target, source, at, length)


def pad(plan: Planner, target: Array, axis: int, length: Array, fill: np.ndarray) -> None:
    """Write `fill` from `length` on along `axis`. `target` is dense, in C order."""
    if not target.layout.size:
        return
    if plan.device != HOST:
        from numba_scan.cuda.groups import plan as on_gpu

        on_gpu.pad(cast("GpuPlanner", plan), target, axis, length, fill)
        return

    def on_host(target: np.ndarray, length: np.ndarray) -> None:
        target.swapaxes(0, axis)[int(length) :] = fill

    plan.on_host(on_host, target, length)


def _compact_on_host(
    job: Compaction, flags: np.ndarray, length: np.ndarray, *arrays: np.ndarray
) -> None:
    if flags.dtype == dtypes.BFLOAT16:
        flags, bits = np.empty(len(flags), np.float32), flags
        dtypes.assign(flags, bits)
    if job.runs:
        is_boundary = np.ones(len(flags) + 1, np.bool)
        is_boundary[1:-1] = flags[1:] != flags[:-1]
        if job.equal_nan:
            is_missing = flags != flags
            is_boundary[1:-1] &= ~(is_missing[1:] & is_missing[:-1])
        bounds = np.flatnonzero(is_boundary)
        places = bounds[:-1]
    else:
        places = np.flatnonzero(flags)
    length[()] = len(places)
    count, rest = min(len(places), job.size), iter(arrays)
    if job.indices:
        next(rest)[:count] = places[:count]
    if job.counts:
        np.subtract(bounds[1 : count + 1], bounds[:count], out=next(rest)[:count], casting="unsafe")
    if job.offsets:
        next(rest)[: count + 1] = bounds[: count + 1]
    sources: Sequence[np.ndarray] = [next(rest) for _ in job.sources]
    for source, target in zip(sources, rest, strict=True):
        _take(target[:count], source, places[:count], 0)


def _take(target: np.ndarray, source: np.ndarray, places: np.ndarray, axis: int) -> None:
    if source.dtype == target.dtype:
        source.take(places, axis, target, mode="clip")  # which, unlike "raise", needs no buffer
    else:
        target[...] = source.take(places, axis)
