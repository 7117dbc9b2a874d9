"""The first k keys of each segment, however their lengths are spread.

One tournament tree is built over the whole array, with no regard for the segments. In each level,
a segment *owns* the winners whose groups lie wholly inside it. A block goes down from the highest
level in which its segment owns enough of them. On the way it also opens the two groups that cross
the segment's ends, since their winners may be a neighbour's.

Often most segments are tiny, so a block takes several, and one thread ranks each of those. In
a short segment, all the keys are candidates.
"""

from typing import Any

from numba import cuda, int32, int64, uint32

from numba_scan.cuda.arguments import Report, send
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import ballot, count_bits, lowest_bit, prefetch_line
from numba_scan.cuda.ptx.memory import load, store
from numba_scan.cuda.ptx.words import shuffle
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.select import strips as reading
from numba_scan.cuda.select.candidates import Candidates, precedes
from numba_scan.cuda.select.strips import Row, Rows, TopK
from numba_scan.cuda.select.tournament import (
    MOST_COUNTED,
    GroupStrips,
    TournamentSpec,
    Tree,
    tournament_code,
)
from numba_scan.cuda.sort.short.segments import Segments, bounds

WARP = 32
_TINY = 8  # keys


@device
def owned(level: Row, segment: Row, bits: int64) -> Row:
    """The segment's part of a level whose winners each stand for `2**bits` keys."""
    first, end = -(-segment.first >> bits), segment.end >> bits
    return Row(level.address, first, end, level.flip, level.padding, level.is_encoded)


def build(spec: TournamentSpec) -> Kernel:
    keys, shape, _ = spec
    level_of, _, select, allocate, store_results, shared_bytes = tournament_code(spec)
    store_padding = reading.padding_writer(keys)
    FEW = min(MOST_COUNTED, shape.capacity)
    Raw, SIZE, STRIP = keys.raw_type, keys.size, reading.strip_length(keys)
    THREADS, STRIP_BITS = shape.threads, STRIP.bit_length() - 1
    row_at, key_at, _, _, _ = reading.reader(keys)

    @device
    def descend(
        whole: Row, segment: Row, tree: Tree, k: int64, found: Candidates, groups: Any
    ) -> int32:
        """List the segment's first k keys and a few more, and return how many there are."""
        top, size = int64(0), segment.end - segment.first
        while top < tree.height and size >> (top + 1) * tree.group_bits > 2 * k + 1:
            top += 1
        strip_bits, length, bound = tree.group_bits - STRIP_BITS, int32(0), int64(Raw(-1))
        for height in range(top, -1, -1):
            level = level_of(whole, whole.end - whole.first, tree, 0, height)
            level = owned(level, segment, height * tree.group_bits)
            for slot in range(thread_index(), length, THREADS):
                groups[slot] = found.positions[slot]
            if thread_index() == 0:
                # A group of -1 wraps around to one beyond the end, and so has no keys either.
                above = owned(level, segment, (height + 1) * tree.group_bits)
                groups[length], groups[length + 1] = above.first - 1, above.end
            cuda.syncthreads()
            first = level.first // STRIP
            end = (level.end - 1) // STRIP + 1
            count = end - first if height == top else length + 2 << strip_bits
            strips = GroupStrips(count, height < top, groups, strip_bits, first)
            length, bound = select(level, strips, bound, k, found)
        return length

    @device
    def list_all(segment: Row, found: Candidates) -> None:
        for slot in range(thread_index(), segment.end - segment.first, THREADS):
            position = segment.first + slot
            found.keys[slot], found.positions[slot] = key_at(segment, position), position
        cuda.syncthreads()

    @device
    def rank_alone(whole: Row, start: int64, length: int32, top: TopK, number: int64) -> None:
        """One thread finds each key's rank by comparing it with all the others."""
        for index in range(length):
            key, rank = key_at(whole, whole.first + start + index), 0
            for other in range(length):
                rank += precedes(key_at(whole, whole.first + start + other), other, key, index)
            if rank < top.k:
                raw = load(whole.address + (whole.first + start + index) * SIZE, Raw)
                store(top.values + (number * top.k + rank) * SIZE, raw)
                store(top.indices + (number * top.k + rank) * 8, int64(index))

    @cuda.jit
    def top_of_segments(
        rows: Rows, top: TopK, tree: Tree, segments: Segments, each: int64, report: Report
    ) -> None:
        """A block takes `each` segments, up to one for each lane."""
        whole, first = row_at(rows, 0), int64(cuda.blockIdx.x) * each
        lane, count = thread_index() & WARP - 1, min(each, segments.number - first)
        own = min(first + lane, segments.number - 1)
        start, end = bounds(segments, own)
        is_bad = (end < start) | (start < 0) | (end > rows.length) | ((own == 0) & (start != 0))
        if is_bad | ((own == segments.number - 1) & (end != rows.length)):
            send(report)
            start = end = int64(0)
        # Padding all the block's results at once is quicker than padding each after its keys.
        if ballot(uint32((lane < count) & (end - start < top.k))):
            store_padding(top, first * top.k, (first + count) * top.k, THREADS)
        cuda.syncthreads()
        if thread_index() < count:
            if end - start <= _TINY:
                rank_alone(whole, start, int32(end - start), top, own)
            else:
                prefetch_line(rows.address + start * SIZE)
        found, groups = allocate()
        remaining = ballot(uint32((lane < count) & (end - start > _TINY)))
        for _ in range(count_bits(remaining)):
            turn, remaining = lowest_bit(remaining), uint32(remaining & (remaining - 1))
            low, high = whole.first + shuffle(start, turn), whole.first + shuffle(end, turn)
            segment = Row(whole.address, low, high, whole.flip, whole.padding, whole.is_encoded)
            length = int32(min(high - low, FEW + 1))
            if length <= FEW:
                list_all(segment, found)
            else:
                length = descend(whole, segment, tree, top.k, found, groups)
            store_results(segment, top, first + turn, found, length)
            cuda.syncthreads()  # before the list is used again

    parameters = Rows(), TopK(), Tree(), Segments(), 0, Report()
    return Kernel(top_of_segments, parameters, THREADS, shape.blocks_per_sm, shared_bytes)
