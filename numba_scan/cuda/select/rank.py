"""The key of one rank in each row, and the next one, by radix selection.

A block that has a row to itself takes every step in one launch. Blocks that share a row take one
step a launch: they add up their histograms, and the last to finish narrows the bracket. As many
launches are planned as the worst keys need, and the spare ones do nothing.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint32, uint64

from numba_scan.core.keys import KeyFormat
from numba_scan.cuda.block.arrival import is_last_to_arrive
from numba_scan.cuda.block.reductions import least_of_lanes
from numba_scan.cuda.block.scans import block_exclusive_sum
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import count_bits, lowest_bit
from numba_scan.cuda.ptx.memory import atomic_reference, load, registers, shared, shared_add, store
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.select.candidates import Candidates, candidate_list, precedes
from numba_scan.cuda.select.fractions import Fraction, pair_among
from numba_scan.cuda.select.radix import Bracket, Extremes, bins_per_thread, radix_select
from numba_scan.cuda.select.strips import (
    Lengths,
    Row,
    Rows,
    cut_to,
    length_of,
    reader,
    share_of,
    strip_length,
)
from numba_scan.cuda.select.tuning import Shape

# The record of a shared row: 64-bit words that start as 0, by their byte offset.
BRACKET = 0  # 6 words
HAS_LAST_KEY, ARRIVED, LISTED = 48, 56, 64
INVERTED_NEAREST, FARTHEST = 72, 80
NANS = 88
HISTOGRAM = 96  # at the end, the positions of the candidates take its place

# Three keys are found in each row: the key of the rank, the next key, and one that tells whether
# the row has a NaN. That third one is the key that sorts last of all, as NaN does, if the row has
# such a key. Otherwise it repeats the second. Its index is replaced by how many keys count.
PICKS = 3
COUNTING_STEP = -1  # in which the blocks that share a row count its NaNs, if those are skipped
NOWHERE = 2**63 - 1


class RankSpec(NamedTuple):
    keys: KeyFormat
    shape: Shape
    skips_nan: bool = False
    has_lengths: bool = False


class Search(NamedTuple):
    rank: int = 0
    picks: int = 0  # `PICKS` keys for each row
    indices: int = 0  # the int64 indices of the first two
    width: int = 0  # how far apart the rows of both are, in elements
    few: int = 0
    row_blocks: int = 0
    records: int = 0
    fraction: Fraction = Fraction()  # if NaN is skipped, it takes the place of `rank`
    lengths: Lengths = Lengths()  # a row that is too short for the rank gives its last key


class StripRange(NamedTuple):
    first: int
    total: int


def record_bytes(shape: Shape) -> int:
    return HISTOGRAM + 8 * max(1 << shape.digit_bits, shape.capacity)


@device
def strip_at(strips: StripRange, index: int64) -> int64:
    return strips.first + index


@device
def load_bracket(record: int64) -> Bracket:
    words = registers(int64, 6)
    for field in unrolled(6):
        words[field] = load(record + BRACKET + 8 * field, int64)
    return Bracket(words[0], words[1], words[2], words[3], words[4], words[5])


@device
def store_bracket(record: int64, bracket: Bracket) -> None:
    if thread_index() == 0:
        for field in unrolled(6):
            store(record + BRACKET + 8 * field, bracket[field])


@device
def take(address: int64) -> uint64:
    """Read a word of a record, and clear it for the next step."""
    word = load(address, uint64)
    store(address, uint64(0))
    return word


def build(spec: RankSpec) -> Kernel:
    keys, shape, SKIPS_NAN, HAS_LENGTHS = spec
    Raw, Key, SIZE, STRIP = keys.raw_type, keys.radix_type, keys.size, strip_length(keys)
    THREADS, CAPACITY, SHARE = shape.threads, shape.capacity, bins_per_thread(shape)
    RECORD_BYTES = record_bytes(shape)
    row_at, key_at, load_strip, within, up_to = reader(keys)
    histogram, narrow = radix_select(keys, shape, int64, strip_at)
    append, sort = candidate_list(keys, shape, int64)

    @device
    def publish_histogram(record: int64, counts: Any, extremes: Extremes) -> None:
        for item in unrolled(SHARE):
            if counts[item]:
                total = record + HISTOGRAM + 8 * (item * THREADS + thread_index())
                cuda.atomic.add(atomic_reference(total, uint64), 0, uint64(counts[item]))
        if thread_index() == 0:
            inverted = ~extremes.nearest
            cuda.atomic.max(atomic_reference(record + INVERTED_NEAREST, uint64), 0, inverted)
            cuda.atomic.max(atomic_reference(record + FARTHEST, uint64), 0, extremes.farthest)

    @device
    def take_histogram(record: int64, counts: Any) -> Extremes:
        nearest = ~load(record + INVERTED_NEAREST, uint64)
        farthest = load(record + FARTHEST, uint64)
        for item in unrolled(SHARE):
            counts[item] = take(record + HISTOGRAM + 8 * (item * THREADS + thread_index()))
        cuda.syncthreads()
        if thread_index() == 0:
            store(record + INVERTED_NEAREST, uint64(0))
            store(record + FARTHEST, uint64(0))
        return Extremes(nearest, farthest)

    @device
    def first_in(strip: Any, mask: uint32) -> Any:
        """The least key in `mask`, and the earliest item that has it."""
        least = Key(-1)
        for item in unrolled(STRIP):
            if mask & 1 << item:
                least = min(least, strip[item])
        return least, lowest_bit(mask & within(strip, least, Key(0)))

    @device
    def collect(
        row: Row, strips: StripRange, bracket: Bracket, rank: int64, found: Candidates
    ) -> int32:
        """List the keys in `bracket`. If `rank` ends it, add each warp's first key beyond it."""
        thread, strip = thread_index(), registers(Key, STRIP)
        if thread == 0:
            found.length[0] = 0
        cuda.syncthreads()
        needs_next = rank + 1 == bracket.below + bracket.inside
        next_key, next_position = Key(-1), NOWHERE
        for index in range(thread, strips.total, THREADS):
            start = strip_at(strips, index) * STRIP
            present = load_strip(row, start, strip)
            reached = up_to(strip, start, Key(bracket.high), bracket.last)
            earlier = up_to(strip, start, Key(bracket.low), bracket.first - 1)
            append(found, row, start, uint32(present & reached & ~earlier))
            beyond = uint32(present & ~reached)
            if needs_next and beyond:
                key, item = first_in(strip, beyond)
                if precedes(key, start + item, next_key, next_position):
                    next_key, next_position = key, start + item
        if needs_next:
            least = least_of_lanes(next_key)
            position = least_of_lanes(next_position if next_key == least else NOWHERE)
            if thread & 31 == 0 and position != NOWHERE:
                slot = shared_add(found.length, 0, 1)
                found.keys[slot], found.positions[slot] = least, position
        cuda.syncthreads()
        return found.length[0]

    @device
    def publish_candidates(
        record: int64, bracket: Bracket, found: Candidates, length: int32
    ) -> None:
        """Add those in the bracket to the record, and the first one beyond it. They are sorted."""
        for slot in range(thread_index(), length, THREADS):
            if slot == 0 or not precedes(
                Key(bracket.high), bracket.last, found.keys[slot - 1], found.positions[slot - 1]
            ):
                listed = cuda.atomic.add(atomic_reference(record + LISTED, uint32), 0, 1)
                store(record + HISTOGRAM + 8 * int64(listed), found.positions[slot])

    @device
    def take_candidates(record: int64, row: Row, found: Candidates) -> int32:
        length = load(record + LISTED, int32)
        for slot in range(thread_index(), length, THREADS):
            position = load(record + HISTOGRAM + 8 * slot, int64)
            found.keys[slot], found.positions[slot] = key_at(row, position), position
        cuda.syncthreads()
        return length

    @device
    def count_nans(row: Row, strips: StripRange) -> int64:
        """A NaN's radix key is the greatest."""
        strip, count = registers(Key, STRIP), 0
        for index in range(thread_index(), strips.total, THREADS):
            present = load_strip(row, strip_at(strips, index) * STRIP, strip)
            count += count_bits(present & within(strip, Key(Raw(-1)), Key(0)))
        return block_exclusive_sum(int64(count), THREADS // 32, shared(int64, 32))[1]

    @cuda.jit
    def find_rank(rows: Rows, work: Search, step: int64) -> None:
        number, share = divide(int64(cuda.blockIdx.x), work.row_blocks)
        count = length_of(rows, work.lengths, number) if HAS_LENGTHS else rows.length
        if HAS_LENGTHS and count == 0:
            return
        row = cut_to(row_at(rows, number), count)
        first, end = share_of((row.end - 1) // STRIP + 1, share, work.row_blocks)
        strips, counts = StripRange(first, end - first), registers(int64, SHARE)
        record, is_shared = work.records + number * RECORD_BYTES, work.row_blocks > 1

        rank = min(work.rank, count - 1) if HAS_LENGTHS else work.rank
        if SKIPS_NAN:
            nans = (
                load(record + NANS, int64) if is_shared and step >= 0 else count_nans(row, strips)
            )
            if step == COUNTING_STEP:
                if thread_index() == 0:
                    cuda.atomic.add(atomic_reference(record + NANS, uint64), 0, uint64(nans))
                return
            count -= nans
            near, far, _ = pair_among(count, work.fraction)
            rank = min(near, far)

        bracket = Bracket(
            int64(0), int64(Raw(-1)), row.first, row.end - 1, int64(0), int64(NOWHERE)
        )
        has_last_key = False
        if step:
            bracket, has_last_key = load_bracket(record), load(record + HAS_LAST_KEY, int64) != 0
            if bracket.inside == 0:
                return
        while bracket.inside > work.few:
            extremes = histogram(row, strips, bracket, counts)
            if is_shared:
                publish_histogram(record, counts, extremes)
                if not is_last_to_arrive(record + ARRIVED, 1, work.row_blocks):
                    return
                extremes = take_histogram(record, counts)
            has_last_key |= extremes.farthest == uint64(Raw(-1))
            bracket = narrow(bracket, counts, extremes, rank)
            if is_shared:
                store_bracket(record, bracket)
                if thread_index() == 0:
                    store(record + HAS_LAST_KEY, int64(has_last_key))
                return

        found = Candidates(shared(Key, CAPACITY), shared(int64, CAPACITY), shared(int32, 1))
        length = collect(row, strips, bracket, rank, found)
        sort(found, length)
        if is_shared:
            publish_candidates(record, bracket, found, length)
            if not is_last_to_arrive(record + ARRIVED, 1, work.row_blocks):
                return
            length = take_candidates(record, row, found)
            sort(found, length)
            store_bracket(record, Bracket(0, 0, 0, 0, 0, 0))

        pick = thread_index()
        if pick < PICKS:
            position = found.positions[min(rank - bracket.below + min(pick, 1), length - 1)]
            raw = load(row.address + position * SIZE, Raw)
            index = count if pick == 2 else position - row.first
            if pick == 2 and has_last_key:
                raw = Raw(rows.padding)
            store(work.picks + (number * work.width + pick) * SIZE, raw)
            store(work.indices + (number * work.width + pick) * 8, index)

    return Kernel(find_rank, (Rows(), Search(), 0), THREADS, shape.blocks_per_sm)
