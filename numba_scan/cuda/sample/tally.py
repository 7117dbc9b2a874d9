"""Histograms in shared memory of how many keys, and how much weight, lie in each bin."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
from numba import cuda, int32, int64, uint32

from numba_scan.cuda.block.scans import warp_inclusive_sum
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import offset, shared, shared_add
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
    low: Any  # the two halves of each sum of weights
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


@device
def own_bins(running: Any, share: int32) -> Any:
    """This thread's part of an array in shared memory that has a tally after each bin."""
    return offset(running, thread_index() * share + 1)


class Totals(NamedTuple):
    """Device functions for a block whose threads each hold the `tallies` of some adjoining bins."""

    find_bin: Callable[..., Bin]
    accumulate: Callable[..., None]
    look_up: Callable[..., Bin]


def totals(threads: int, share: int) -> Totals:
    THREADS, SHARE, WARPS, LAST = threads, share, threads // 32, threads * share - 1

    @device
    def of_lower_threads(tallies: Any) -> Tally:
        of_warps, lane, warp = shared(TallyType, WARPS), thread_index() & 31, thread_index() >> 5
        own = Tally(0, 0)
        for item in unrolled(SHARE):
            own = plus(own, tallies[item])
        through = _of_lanes(own)
        if lane == 31:
            of_warps[warp] = through
        cuda.syncthreads()
        if WARPS > 1:
            lower_warps = _of_lanes(of_warps[lane] if lane < warp else Tally(0, 0))
            through = plus(through, shuffle(lower_warps, 31))
        return Tally(through.keys - own.keys, through.weight - own.weight)

    @device
    def find_bin(tallies: Any, before: Tally, goal: Tally) -> Bin:
        """The bin that has the goal, or else the last. The keys `before` precede all the bins."""
        chosen, before = shared(BinType, 1), plus(before, of_lower_threads(tallies))
        for item in unrolled(SHARE):
            through = plus(before, tallies[item])
            number = thread_index() * SHARE + item
            if not exceeds(before, goal) and (number == LAST or exceeds(through, goal)):
                chosen[0] = Bin(number, before, through)
            before = through
        cuda.syncthreads()
        return chosen[0]

    @device
    def accumulate(running: Any) -> None:
        """From the tally of each bin, make `running[n]` that of the first n bins."""
        tallies = own_bins(running, SHARE)
        through = of_lower_threads(tallies)
        if thread_index() == 0:
            running[0] = through
        for item in unrolled(SHARE):
            through = tallies[item] = plus(through, tallies[item])
        cuda.syncthreads()

    @device
    def look_up(running: Any, goal: Tally) -> Bin:
        """The bin that has the goal, or else the last."""
        number = 0
        for item in unrolled(SHARE):
            is_earlier = not exceeds(running[item * THREADS + thread_index() + 1], goal)
            number += cuda.syncthreads_count(int32(is_earlier))
        number = min(number, LAST)
        return Bin(number, running[number], running[number + 1])

    return Totals(find_bin, accumulate, look_up)
