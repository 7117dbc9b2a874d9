"""Finds the key that a goal means, by radix selection on counts and weights together.

The histogram by depth shows the bin that has the key. One pass lists that bin's keys in shared
memory, and histograms of the list then narrow a bracket until it has one key. If the bin has too
many for the list, as with equal keys, histograms of the row narrow it first.

Where the keys up to that bin all fit the list, it takes them all, and serves later goals too.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import cuda, int32, int64, uint32

from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import offset, registers, shared, shared_view
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.sample import tally, weights
from numba_scan.cuda.sample.passes import Bracket, Passes, Row, SampleSpec
from numba_scan.cuda.sample.tally import NEVER, Bin, Table, Tally, TallyType
from numba_scan.cuda.sample.weights import DEPTH_BITS, MANTISSA_BITS, Scale
from numba_scan.cuda.select.candidates import Candidates
from numba_scan.cuda.select.radix import bins_per_thread


class Memory(NamedTuple):
    """A block's shared memory."""

    by_depth: Table
    by_key: Table  # which is clear between its uses
    found: Candidates
    listed: Any  # the bracket of the list


class Selection(NamedTuple):
    """Device functions, which the whole block calls."""

    prepare: Callable[..., Memory]  # a barrier must follow
    depth_bin: Callable[..., Bin]
    select: Callable[..., Bracket]
    shared_bytes: int


def selection(spec: SampleSpec, passes: Passes) -> Selection:
    _, _, collect, count_by_key, value_of, digit_shift, count_key = passes
    shape, Key, key = spec.shape, spec.keys.radix_type, np.dtype(f"u{spec.keys.size}").type(0)
    THREADS, BINS, SHARE = shape.threads, shape.capacity, bins_per_thread(shape)
    BracketType = numba.typeof(Bracket(key, key, np.uint32(0), np.uint32(0), Tally(), Tally()))
    # The radix keys of +inf and -inf.
    FIRST, LAST = [
        (1 << 8 * spec.keys.size - 1) + sign * spec.keys.infinity - 1 for sign in (-1, 1)
    ]
    COARSER, find_bin = DEPTH_BITS - shape.digit_bits, tally.bin_finder(THREADS, SHARE)

    @device
    def prepare() -> Memory:
        words, listed = shared(uint32, 0), shared(BracketType, 1)
        by_depth = Table(words, offset(words, BINS), offset(words, 2 * BINS))
        by_key = Table(offset(words, 3 * BINS), offset(words, 4 * BINS), offset(words, 5 * BINS))
        found = Candidates(
            shared_view(words, 28 * BINS, Key), offset(words, 6 * BINS), shared(int32, 1)
        )
        for item in unrolled(SHARE):
            tally.clear(by_depth, item * THREADS + thread_index())
            tally.clear(by_key, item * THREADS + thread_index())
        if thread_index() == 0:  # nothing is listed, and every goal comes before that
            beyond = Tally(NEVER, NEVER)
            listed[0] = Bracket(Key(0), Key(0), uint32(0), uint32(0), beyond, beyond)
        return Memory(by_depth, by_key, found, listed)

    @device
    def depth_bin(table: Table, scale: Scale, goal: Tally) -> Bin:
        tallies = registers(TallyType, SHARE)
        for item in unrolled(SHARE):
            number = int32(thread_index() * SHARE + item)
            count, lack = tally.entry(table, number)
            shift = weights.shift_of(uint32(number << COARSER), scale)
            tallies[item] = Tally(count, (count << MANTISSA_BITS) - lack << shift)
        return find_bin(tallies, Tally(0, 0), goal)

    @device
    def narrowed(bracket: Bracket, table: Table, scale: Scale, goal: Tally) -> Bracket:
        """The bin of a histogram by key that has the goal. This clears the table."""
        (low, high, first, last, before, _), tallies = bracket, registers(TallyType, SHARE)
        each = weights.weight_of(value_of(low), scale) if low == high else 0
        for item in unrolled(SHARE):
            count, weight = tally.entry(table, thread_index() * SHARE + item)
            tallies[item] = Tally(count, weight + count * each)
            tally.clear(table, thread_index() * SHARE + item)
        (digit, before, through), shift = find_bin(tallies, before, goal), digit_shift(bracket)
        start, end = digit << shift, digit << shift | (1 << shift) - 1
        if low == high:
            first, last = uint32(first + start), uint32(min(first + end, last))
        else:
            low, high = Key(low + Key(start)), Key(low + min(Key(end), Key(high - low)))
        return Bracket(low, high, first, last, before, through)

    @device
    def size_of(bracket: Bracket) -> int64:
        return bracket.through.keys - bracket.before.keys

    @device
    def list_keys(row: Row, scale: Scale, goal: Tally, memory: Memory) -> None:
        number, before, through = depth_bin(memory.by_depth, scale, goal)
        bins = number, 1  # the first, and how many
        if through.keys <= BINS:
            bins, before = (0, number + 1), Tally(0, 0)
        bracket = Bracket(Key(FIRST), Key(LAST), uint32(0), uint32(row.length - 1), before, through)
        is_listed = False
        while not is_listed:
            is_listed = size_of(bracket) <= BINS
            bracket = collect(row, scale, bins, bracket, memory.found)
            while size_of(bracket) > BINS:
                count_by_key(row, scale, bracket, memory.by_key)
                bracket = narrowed(bracket, memory.by_key, scale, goal)
        if thread_index() == 0:
            memory.listed[0] = bracket
        cuda.syncthreads()

    @device
    def select(row: Row, scale: Scale, goal: Tally, memory: Memory) -> Bracket:
        """A bracket that has only the goal, which the list then has too. Goals may only fall."""
        (_, table, found, listed), thread = memory, thread_index()
        if listed[0].before.keys == NEVER or tally.exceeds(listed[0].before, goal):
            list_keys(row, scale, goal, memory)
        bracket = listed[0]
        while size_of(bracket) > 1:
            context = scale, bracket, digit_shift(bracket), table
            for slot in range(thread, found.length[0], THREADS):
                count_key(context, found.keys[slot], found.positions[slot])
            cuda.syncthreads()
            bracket = narrowed(bracket, table, scale, goal)
        return bracket

    return Selection(prepare, depth_bin, select, BINS * (28 + spec.keys.size))
