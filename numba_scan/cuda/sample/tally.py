"""Histograms in shared memory of how many keys, and how much weight, lie in each bin."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
from numba import cuda, int32, int64, uint32

from numba_scan.cuda.block.scans import warp_inclusive_sum
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import shared, shared_add
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import shuffle

NEVER = 2**63 - 1


class Tally(NamedTuple):
    """The number and the weight of some keys.

    As a *goal*, it stands for the first key in sorted order at which either running total exceeds
    it. So `Tally(k - 1, NEVER)` is the k-th key.
    """

    keys: int = 0
    weight: int = 0


class Bin(NamedTuple):
    number: int
    before: Tally  # of all earlier keys
    through: Tally  # of those and its own


class Table(NamedTuple):
    keys: Any  # uint32 arrays
    low: Any  # the two halves of each sum
    high: Any


TallyType, BinType = numba.typeof(Tally()), numba.typeof(Bin(0, Tally(), Tally()))


@device
def exceeds(tally: Tally, goal: Tally) -> bool:
    return (tally.keys > goal.keys) | (tally.weight > goal.weight)


@device
def plus(first: Tally, second: Tally) -> Tally:
    return Tally(first.keys + second.keys, first.weight + second.weight)


@device
def add(table: Table, index: uint32, low: uint32, high: uint32) -> None:
    """Count a key, and add a number in two halves."""
    shared_add(table.keys, index, 1)
    if low and uint32(shared_add(table.low, index, low) + low) < low:
        high = uint32(high + 1)
    if high:
        shared_add(table.high, index, high)


@device
def entry(table: Table, index: int32) -> Tally:
    return Tally(int64(table.keys[index]), int64(table.high[index]) << 32 | table.low[index])


@device
def clear(table: Table, index: int32) -> None:
    table.keys[index] = table.low[index] = table.high[index] = 0


@device
def _of_lanes(own: Tally) -> Tally:
    """The total of this lane and those below it."""
    return Tally(int64(warp_inclusive_sum(uint32(own.keys))), warp_inclusive_sum(own.weight))


def bin_finder(threads: int, share: int) -> Callable[..., Bin]:
    """Make `find_bin(tallies, before, goal)`, for a block whose threads each have `share` bins.

    If no bin has the goal, it gives the last, through which is the total of all.
    """
    THREADS, SHARE, WARPS = threads, share, threads // 32

    @device
    def find_bin(tallies: Any, before: Tally, goal: Tally) -> Bin:
        totals, chosen, thread = shared(TallyType, WARPS), shared(BinType, 1), thread_index()
        own, lane, warp = Tally(0, 0), thread & 31, thread >> 5
        for item in unrolled(SHARE):
            own = plus(own, tallies[item])
        through = _of_lanes(own)
        if lane == 31:
            totals[warp] = through
        cuda.syncthreads()
        if WARPS > 1:
            before = plus(
                before, shuffle(_of_lanes(totals[lane] if lane < warp else Tally(0, 0)), 31)
            )
        before = plus(plus(before, through), Tally(-own.keys, -own.weight))
        for item in unrolled(SHARE):
            through = plus(before, tallies[item])
            is_last = item == SHARE - 1 and thread == THREADS - 1
            if not exceeds(before, goal) and (is_last or exceeds(through, goal)):
                chosen[0] = Bin(thread * SHARE + item, before, through)
            before = through
        cuda.syncthreads()
        return chosen[0]

    return find_bin
