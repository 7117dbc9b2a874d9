"""A *batch*: as many whole rows or segments as one block can sort in its shared memory.

The batch's keys lie end to end in *slots*. A segment too long for any batch is left out, and is
registered as a part for the kernels that span blocks.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64

from numba_scan.cuda.block.sums import block_inclusive_sum
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import load, shared
from numba_scan.cuda.sort import parts as at
from numba_scan.cuda.sort.parts import Parts, register

ROWS, OFFSETS, LISTED_RUNS = range(3)
TINY = 16  # rows and segments with offsets that are no longer go to thread_sort.py
SEGMENT_COST = 8  # what a segment adds to a block's work, in keys


class Segments(NamedTuple):
    """Where the segments lie."""

    kind: int = ROWS
    table: int = 0  # offsets, or a start and an end for each listed run
    number: int = 0  # of rows or segments; that of listed runs is in the control block
    length: int = 0  # of a row, or with offsets of the whole array
    entry_size: int = 8  # of the signed integers in the table


class Moves(NamedTuple):
    """What to write. A target of 0 is left out."""

    keys: int = 0
    key_target: int = 0
    values: int = 0
    value_target: int = 0
    value_units: int = 0  # for each key
    indices: int = 0
    index_size: int = 0
    whole_indices: int = 0  # whether they count from the array's start, or else the segment's


class Batch(NamedTuple):
    segments: int
    slots: int
    has_long: bool  # whether a segment has more keys than are quickly ranked by comparing them all


@device
def trusted(segments: Segments, control: int64) -> Segments:
    """`segments` with what earlier kernels found out. Bad offsets count as one single segment."""
    kind, table, number, length, entry_size = segments
    if kind == LISTED_RUNS:
        number = load(control + at.LISTED_RUNS, int64)
    elif kind == OFFSETS and load(control + at.BAD_OFFSETS, int64):
        kind, number = ROWS, 1
    elif kind == OFFSETS and not load(control + at.NOT_ALL_TINY, int64):
        number = 0
    return Segments(kind, table, number, length, entry_size)


@device
def listed(segments: Segments, segment: int64) -> Any:
    """A segment's start and end, as the table has them."""
    if segments.entry_size == 4:
        entry = segments.table + 4 * segment
        return int64(load(entry, int32)), int64(load(entry + 4, int32))
    entry = segments.table + segment * (8 if segments.kind == OFFSETS else 16)
    return load(entry, int64), load(entry + 8, int64)


@device
def bounds(segments: Segments, segment: int64) -> Any:
    """The start and the length of a segment."""
    if segments.kind == ROWS:
        return segment * segments.length, segments.length
    start, end = listed(segments, segment)
    return start, end - start


@device
def first_segment_of(block: int64, segments: Segments) -> int64:
    """Share the segments out among the blocks: by their work with offsets, or else by number."""
    blocks = int64(cuda.gridDim.x)
    if segments.kind != OFFSETS:
        return min(block * divide(segments.number + blocks - 1, blocks)[0], segments.number)
    work = block * (divide(segments.length + SEGMENT_COST * segments.number, blocks)[0] + 1)
    low, high = 0, segments.number
    while low < high:
        middle = (low + high) >> 1
        if bounds(segments, middle)[0] + SEGMENT_COST * middle < work:
            low = middle + 1
        else:
            high = middle
    return low


def batch_former(threads: int, capacity: int, longest_short: int) -> Any:
    """Make `form_batch(segments, first, stop, parts, tables)`. It takes at least one segment.

    It fills two shared tables. Segment s has the slots from `firsts[s]` up to `firsts[s + 1]`, and
    the key in such a slot is element `slot + shifts[s]` of the array.
    """
    WARPS = threads // 32

    @device
    def form_batch(segments: Segments, first: int64, stop: int64, parts: Parts, tables: Any) -> Any:
        (firsts, shifts), thread = tables, thread_index()
        start, length = bounds(segments, first + thread) if first + thread < stop else (0, 0)
        is_tiny = segments.kind == OFFSETS and length <= TINY
        held = int32(0) if is_tiny or length > capacity else int32(length)
        end = block_inclusive_sum(held, WARPS, shared(int32, 32))
        fits = first + thread < stop and end <= capacity
        if fits:
            firsts[thread + 1], shifts[thread] = end, start - (end - held)
            if length > capacity:
                register(parts, start, length)
        if thread == 0:
            firsts[0] = 0
        count = cuda.syncthreads_count(int32(fits))
        has_long = cuda.syncthreads_or(int32(fits and held > longest_short))
        return Batch(count, firsts[count], has_long != 0)

    return form_batch


@device
def segment_of(slot: int32, firsts: Any, count: int32) -> int32:
    """The last of `count` segments that starts at or before `slot`, which skips the empty ones."""
    low = int32(0)
    while count > 1:
        half = int32(count >> 1)
        if firsts[int32(low + half)] <= slot:
            low = int32(low + half)
        count = int32(count - half)
    return low
