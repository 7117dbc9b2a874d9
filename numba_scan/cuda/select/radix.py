"""Radix selection by one block (Alabi and others, 2012).

Keys are compared by radix key and then by position, as a stable sort does, so no two tie. A
*bracket* is a range in that order that holds the key of a given rank. Each step makes a histogram
of the keys in the bracket, and narrows it to the bin that holds the rank.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
from numba import cuda, int32, int64, uint32, uint64

from numba_scan.core.keys import KeyFormat
from numba_scan.cuda.block.reductions import greatest_of_lanes, least_of_lanes
from numba_scan.cuda.block.scans import block_exclusive_sum
from numba_scan.cuda.indexing import bit_length, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import lowest_bit
from numba_scan.cuda.ptx.memory import registers, shared, shared_add, shared_unsigned_max
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.select.strips import Row, before, reader, strip_length
from numba_scan.cuda.select.tuning import Shape


class Bracket(NamedTuple):
    """The keys from `low` to `high`. Once those are equal, the positions narrow in their turn."""

    low: int = 0  # the bits of a radix key, as is the next
    high: int = 0
    first: int = 0  # the first position, and the last
    last: int = 0
    below: int = 0  # how many keys come before the bracket
    inside: int = 0


BracketType = numba.typeof(Bracket())


class Extremes(NamedTuple):
    """The least and the greatest distance of a key in a bracket from its `low`."""

    nearest: int
    farthest: int


class RadixSelect(NamedTuple):
    """The device functions that `radix_select` makes. The whole block must call each."""

    histogram: Callable[..., Extremes]
    narrow: Callable[..., Bracket]


def bins_per_thread(shape: Shape) -> int:
    return (1 << shape.digit_bits) // shape.threads


def radix_select(
    keys: KeyFormat, shape: Shape, Count: Any, strip_at: Callable[..., int]
) -> RadixSelect:
    """The block reads `strip_at(strips, index)` for each index below `strips.total`.

    `Count` is an integer type that holds the length of a row.
    """
    Key, STRIP = keys.radix_type, strip_length(keys)
    THREADS, DIGIT_BITS, SHARE = shape.threads, shape.digit_bits, bins_per_thread(shape)
    BINS, WRAP, WHOLE = 1 << DIGIT_BITS, Key.bitwidth - 1, (1 << STRIP) - 1
    _, key_at, load_strip, within, _ = reader(keys)

    @device
    def bin_shift(bracket: Bracket) -> int32:
        """The logarithm of the width of a bin."""
        span = uint64(bracket.high) - uint64(bracket.low)
        if not span:
            span = uint64(bracket.last - bracket.first)
        return int32(max(bit_length(span) - DIGIT_BITS, 0))

    @device
    def histogram(row: Row, strips: Any, bracket: Bracket, counts: Any) -> Extremes:
        """Make the histogram. Each thread gets its share of the bins in `counts`."""
        thread, bins, extremes = thread_index(), shared(uint32, BINS), shared(Key, 2)
        for item in unrolled(SHARE):
            bins[item * THREADS + thread] = 0
        if thread < 2:
            extremes[thread] = 0
        cuda.syncthreads()

        low, shift = Key(bracket.low), bin_shift(bracket)
        span = Key(Key(bracket.high) - low)
        strip, nearest, farthest = registers(Key, STRIP), span, Key(0)
        for index in range(thread, strips.total, THREADS):
            start = strip_at(strips, index) * STRIP
            present = load_strip(row, start, strip)
            inside = uint32(present & within(strip, low, span))
            if not span:
                inside = uint32(inside & before(bracket.last + 1, start))
                inside = uint32(inside & ~before(bracket.first, start))
                while inside:
                    shared_add(bins, (start + lowest_bit(inside) - bracket.first) >> shift, 1)
                    inside = uint32(inside & (inside - 1))
            elif inside == WHOLE:  # as in a first step; this needs no branch for each key
                for item in unrolled(STRIP):
                    distance = Key(strip[item] - low)
                    shared_add(bins, distance >> Key(shift & WRAP), 1)
                    nearest, farthest = min(nearest, distance), max(farthest, distance)
            else:
                while inside:
                    distance = Key(key_at(row, start + lowest_bit(inside)) - low)
                    shared_add(bins, distance >> Key(shift & WRAP), 1)
                    nearest, farthest = min(nearest, distance), max(farthest, distance)
                    inside = uint32(inside & (inside - 1))

        nearest, farthest = least_of_lanes(nearest), greatest_of_lanes(farthest)
        if thread & 31 == 0:
            shared_unsigned_max(extremes, 0, Key(~nearest))
            shared_unsigned_max(extremes, 1, farthest)
        cuda.syncthreads()
        for item in unrolled(SHARE):
            counts[item] = bins[thread * SHARE + item]
        return Extremes(uint64(Key(~extremes[0])), uint64(extremes[1]))

    @device
    def bin_bracket(
        bracket: Bracket, extremes: Extremes, digit: int64, below: int64, inside: int64
    ) -> Bracket:
        """One bin of `bracket`. Cutting it to the extremes saves the steps over unused digits."""
        low, high, first, last, _, _ = bracket
        shift = bin_shift(bracket)
        start, end = digit << shift, digit << shift | (1 << shift) - 1
        if low == high:
            return Bracket(low, high, first + start, min(first + end, last), below, inside)
        least = uint64(low) + max(uint64(start), extremes.nearest)
        greatest = uint64(low) + min(uint64(end), extremes.farthest)
        return Bracket(int64(least), int64(greatest), first, last, below, inside)

    @device
    def narrow(bracket: Bracket, counts: Any, extremes: Extremes, rank: int64) -> Bracket:
        """The bin that holds the key with `rank` keys before it."""
        chosen, total = shared(BracketType, 1), Count(0)
        for item in unrolled(SHARE):
            total = Count(total + counts[item])
        earlier, _ = block_exclusive_sum(total, THREADS // 32, shared(Count, 32))
        below = bracket.below + earlier
        if below <= rank < below + total:
            digit, inside = thread_index() * SHARE, int64(counts[0])
            for item in unrolled(SHARE - 1):
                if below + inside <= rank:
                    digit, below, inside = digit + 1, below + inside, int64(counts[item + 1])
            chosen[0] = bin_bracket(bracket, extremes, digit, below, inside)
        cuda.syncthreads()
        return chosen[0]

    return RadixSelect(histogram, narrow)
