"""Finds the key that a goal means, by radix selection on counts and weights together.

The histogram by depth shows the bin that has the key. One pass lists that bin's keys in shared
memory, and histograms of the list then narrow a bracket until it has one key. If the bin has too
many for the list, as with equal keys, histograms in further passes narrow it first.

Later goals lie in earlier bins, so the list takes those too if the pass meets them and they fit.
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
from numba_scan.cuda.sample.shortlist import (
    Shortlist,
    ShortlistType,
    most_staged,
    no_spans,
    source_of,
)
from numba_scan.cuda.sample.tally import NEVER, Table, Tally, TallyType
from numba_scan.cuda.sample.weights import Scale
from numba_scan.cuda.select.candidates import Candidates
from numba_scan.cuda.select.radix import bins_per_thread


class Memory(NamedTuple):
    """A block's shared memory."""

    table: Table  # which is clear between its uses
    by_depth: Any  # the running tallies
    found: Candidates
    listed: Any  # the bracket of the list
    shortlist: Any
    staged: Any  # room for the positions of this block's part of a shortlist


class Selection(NamedTuple):
    """Device functions, which the whole block calls."""

    prepare: Callable[..., Memory]  # a barrier must follow
    select: Callable[..., Bracket]
    shared_bytes: int


@device
def publish(listed: Any, bracket: Bracket) -> None:
    """A bracket waits in shared memory, since a pass over the row needs the registers."""
    if thread_index() == 0:
        listed[0] = bracket
    cuda.syncthreads()


def selection(spec: SampleSpec, passes: Passes) -> Selection:
    _, _, collect, count_by_key, value_of, digit_shift, count_key = passes
    shape, Key, key = spec.shape, spec.keys.radix_type, np.dtype(f"u{spec.keys.size}").type(0)
    THREADS, BINS, SHARE = shape.threads, shape.capacity, bins_per_thread(shape)
    BracketType = numba.typeof(Bracket(key, key, np.uint32(0), np.uint32(0), Tally(), Tally()))
    # The radix keys of +inf and -inf.
    FIRST, LAST = [
        (1 << 8 * spec.keys.size - 1) + sign * spec.keys.infinity - 1 for sign in (-1, 1)
    ]
    IS_LONG, (find_bin, _, look_up) = spec.is_long, tally.totals(THREADS, SHARE)
    BY_DEPTH = BINS * (16 + spec.keys.size)  # where each starts in shared memory
    STAGED = BY_DEPTH + 16 * (BINS + 1)

    @device
    def prepare() -> Memory:
        words, listed = shared(uint32, 0), shared(BracketType, 1)
        table = Table(words, offset(words, BINS), offset(words, 2 * BINS))
        positions, keys = offset(words, 3 * BINS), shared_view(words, 16 * BINS, Key)
        found = Candidates(keys, positions, shared(int32, 1))
        for item in unrolled(SHARE):
            tally.clear(table, item * THREADS + thread_index())
        shortlist = shared(ShortlistType, 1)
        if thread_index() == 0:  # nothing is listed, and every goal comes before that
            shortlist[0] = Shortlist(Row(0, 0, 0), no_spans())
            beyond = Tally(NEVER, NEVER)
            listed[0] = Bracket(Key(0), Key(0), uint32(0), uint32(0), beyond, beyond)
        by_depth = shared_view(words, BY_DEPTH, TallyType)
        return Memory(table, by_depth, found, listed, shortlist, shared_view(words, STAGED, uint32))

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
        number, before, through = look_up(memory.by_depth, goal)
        source, first = source_of(number, memory.shortlist[0], row) if IS_LONG else (row, 0)
        bins = number, 1  # the first, and how many
        if through.keys - memory.by_depth[first].keys <= BINS:
            bins, before = (first, number + 1 - first), memory.by_depth[first]
        listed, is_listed, last = memory.listed, False, uint32(row.length - 1)
        publish(listed, Bracket(Key(FIRST), Key(LAST), uint32(0), last, before, through))
        while not is_listed:
            is_listed = size_of(listed[0]) <= BINS
            low, high = collect(source, scale, bins, listed[0], memory.found)
            if thread_index() == 0:
                _, _, first_position, last, before, through = listed[0]
                listed[0] = Bracket(low, high, first_position, last, before, through)
            cuda.syncthreads()
            while size_of(listed[0]) > BINS:
                count_by_key(source, scale, listed[0], memory.table)
                publish(listed, narrowed(listed[0], memory.table, scale, goal))

    @device
    def select(row: Row, scale: Scale, goal: Tally, memory: Memory) -> Bracket:
        """A bracket that has only the goal, which the list then has too. Goals may only fall."""
        (table, _, found, listed, _, _), thread = memory, thread_index()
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

    return Selection(prepare, select, STAGED + 4 * most_staged(spec))
