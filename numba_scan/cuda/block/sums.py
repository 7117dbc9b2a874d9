"""Inclusive scans of integers over a warp or a block."""

from typing import Any

from numba import cuda, int32

from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.words import same_type, shuffle


@device
def warp_inclusive_sum(value: Any) -> Any:
    """The sum of `value` over this lane and those below it. Every lane must take part."""
    lane = thread_index() & 31
    for level in range(5):
        below = shuffle(value, lane - (1 << level))
        if lane >= 1 << level:
            value = same_type(value + below, value)
    return value


@device
def block_inclusive_sum(value: Any, warps: int32, sums: Any) -> Any:
    """The same over the threads of the first `warps` warps. The whole block must call it.

    `sums` is shared memory for one value a warp. Its next use must be beyond another barrier.
    """
    lane, warp = thread_index() & 31, thread_index() >> 5
    if warp < warps:
        value = warp_inclusive_sum(value)
        if lane == 31:
            sums[warp] = value
    cuda.syncthreads()
    if warp < warps:
        for other in range(warps - 1):
            if other < warp:
                value = same_type(value + sums[other], value)
    return value
