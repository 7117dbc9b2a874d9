"""Scans over a block, in two levels: across the lanes of each warp, and then across the warps.

A *head* is the first element of a segment. Nothing from the left reaches it or what follows it.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint32

from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import shared
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import same_type, shuffle
from numba_scan.operators.dialect import Compiled


class WarpTotals(NamedTuple):
    """The warps' own totals, combined from the last head on."""

    earlier: Any  # of the warps before this one. In the first warp it means nothing.
    earlier_has_head: bool
    total: Any
    has_head: bool


def lane_scanner(extend: Compiled, vector: int) -> Compiled:
    """Make `scan_lanes`, for lanes that each hold a scanned `vector` of states from `first` on.

    `extend(states, first, reach, left, joins)` combines `left` into the vector if `joins`, as far
    as item `reach`. `heads_below` has a bit for each lower lane in which a segment starts.
    """
    LAST = vector - 1

    @device
    def scan_lanes(states: Any, first: int64, reach: int32, heads_below: uint32) -> None:
        """Sklansky's scan: in groups of 2, 4, ..., 32 lanes, the left half joins the right half."""
        lane = int32(thread_index() & 31)
        for level in unrolled(5):
            half_start = int32(lane >> level << level)
            left = shuffle(states[first + LAST], half_start - 1)
            joins = (lane >> level) & 1 != 0 and uint32(heads_below >> half_start) == 0
            extend(states, first, reach, left, joins)

    return scan_lanes


def warp_scanner(State: Any, combine: Compiled, warps: int, has_heads: bool) -> Compiled:
    """Make `scan_warps(total, has_head, used) -> WarpTotals`, of the first `used` warps.

    The whole block calls it, and lane 0 speaks for its warp. It starts with a barrier, and its next
    call must be beyond another. What a warp beyond the used ones gets as `earlier` means nothing.
    """
    # A loop with a constant count is unrolled, and loads all the totals at once. Up to 8 warps, a
    # thread may have all the registers that it can use. A larger block might fail to launch.
    IS_UNROLLED = warps <= 8

    @device
    def scan_warps(own_total: Any, own_has_head: bool, used: int32) -> WarpTotals:
        totals, marks, warp = shared(State, warps), shared(uint32, warps), thread_index() >> 5
        if thread_index() & 31 == 0:
            totals[warp] = own_total
            if has_heads:
                marks[warp] = own_has_head
        cuda.syncthreads()
        total, has_head = totals[0], has_heads and marks[0] != 0
        earlier, earlier_has_head = total, False
        for other in range(1, warps if IS_UNROLLED else used):
            if other == warp:
                earlier, earlier_has_head = total, has_head
            if has_heads and other < used and marks[other]:
                total, has_head = totals[other], True
            elif other < used:
                total = combine(total, totals[other])
        return WarpTotals(earlier, earlier_has_head, total, has_head)

    return scan_warps


# Sums of integers can be undone by subtracting, and may be grouped in any way, so they need less.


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
def block_exclusive_sum(value: Any, warps: int32, sums: Any) -> Any:
    """The sums over the threads before this one and over all, within the first `warps` warps.

    The whole block must call it. `sums` is shared memory for one value a warp, and its next use
    must be beyond another barrier.
    """
    warp, before = thread_index() >> 5, same_type(0, value)
    total = before
    if warp < warps:
        inclusive = warp_inclusive_sum(value)
        before = same_type(inclusive - value, value)
        if thread_index() & 31 == 31:
            sums[warp] = inclusive
    cuda.syncthreads()
    if warp < warps:
        for other in range(warps):
            if other < warp:
                before = same_type(before + sums[other], value)
            total = same_type(total + sums[other], value)
    return before, total
