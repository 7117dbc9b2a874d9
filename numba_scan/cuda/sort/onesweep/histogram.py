"""Counts every digit of every key in one read, and schedules the passes of each part.

The schedule is made on the GPU, by whichever block finishes a part's counting last, so that passes
can be skipped with no round trip to the host. The kernel also clears the tile states for those
passes.
"""

from typing import Any, NamedTuple

from numba import cuda, int64, uint32, uint64

from numba_scan.core.keys import KeyFormat
from numba_scan.cuda.block.arrival import is_last_to_arrive
from numba_scan.cuda.block.keys import BINS, Order, key_reader
from numba_scan.cuda.block.reductions import greatest_of_lanes
from numba_scan.cuda.block.scans import warp_inclusive_sum
from numba_scan.cuda.block.sweep import sweeper
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import byte_of
from numba_scan.cuda.ptx.memory import (
    atomic_reference,
    load_relaxed,
    offset,
    registers,
    shared,
    shared_add,
    shared_or,
    shared_view,
    store,
)
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.sort.hybrid.sample import Limits, drop_digits
from numba_scan.cuda.sort.onesweep import parts as at
from numba_scan.cuda.sort.onesweep.parts import Part, Parts, clear, locate, tile_count, tiles_in
from numba_scan.cuda.sort.onesweep.passes import count_type


class HistogramSpec(NamedTuple):
    keys: KeyFormat
    wide: bool  # counts take 64 bits
    threads: int
    copies: int  # of each bin in shared memory, so that lanes seldom meet in one bank


class ScheduleRules(NamedTuple):
    """What a schedule must respect."""

    fewest_passes: int = 0  # 0 in place; otherwise even sorted keys must be moved
    even: int = 0  # in place, the first pass must write to the spare buffer, and the last back
    limits: Limits = Limits()  # on what a sample shows, for low digits to be dropped


@device
def top_digit(least: uint64, greatest: uint64) -> int64:
    """The index of the highest digit that must be sorted by.

    From there up, the radix keys span fewer than 256 values, so that digit alone tells them apart,
    though it may wrap around. This covers small numbers on both sides of zero.
    """
    index = 0
    while greatest - least >= uint64(BINS):
        least, greatest, index = least >> uint64(8), greatest >> uint64(8), index + 1
    return index


@device
def write_schedule(
    parts: Parts, part: Part, order: Order, varying: int64, rules: ScheduleRules
) -> None:
    """`varying` has a bit for each digit index at which the keys differ."""
    dropped = drop_digits(parts.control, order.digits, varying, rules.limits)
    passes = indices = 0
    for index in range(dropped, 8):
        if varying >> index & 1:
            indices |= index << 4 * passes
            passes += 1
    while passes < rules.fewest_passes or passes & rules.even:
        # An extra first pass, by the lowest digit, changes only which buffer the keys end in.
        indices, passes = indices << 4, passes + 1
    store(part.record + at.SCHEDULE, indices << 4 | passes)
    cuda.atomic.max(atomic_reference(parts.control + at.MOST_PASSES, int64), 0, passes)


def _scheduler(spec: HistogramSpec) -> Any:
    Count, COUNT_BYTES = count_type(spec.wide)
    WARPS, SHARE = spec.threads // 32, BINS // 32

    @device
    def start_bins(histogram: int64, first_bin: int64, length: int64) -> bool:
        """One warp turns counts into positions, starting at `first_bin` and wrapping around.

        Returns whether this lane saw a bin that holds some of the keys, but not all.
        """
        first = first_bin + (thread_index() & 31) * SHARE
        counts, total, varies = registers(Count, SHARE), Count(0), False
        for item in unrolled(SHARE):
            counts[item] = load_relaxed(histogram + ((first + item) & 255) * COUNT_BYTES, Count)
        for item in unrolled(SHARE):
            total = Count(total + counts[item])
            varies |= 0 < int64(counts[item]) < length
        position = Count(warp_inclusive_sum(total) - total)
        for item in unrolled(SHARE):
            store(histogram + ((first + item) & 255) * COUNT_BYTES, position)
            position = Count(position + counts[item])
        return varies

    @device
    def schedule(
        parts: Parts, part: Part, order: Order, rules: ScheduleRules, varying: Any
    ) -> None:
        least = ~load_relaxed(part.record + at.INVERTED_LEAST, uint64)
        top = top_digit(least, load_relaxed(part.record + at.GREATEST, uint64))
        for index in range(thread_index() >> 5, top + 1, WARPS):
            histogram = part.record + at.HISTOGRAMS + index * BINS * COUNT_BYTES
            first_bin = int64(least) >> 8 * index & 255 if index == top else 0
            if start_bins(histogram, first_bin, part.length):
                shared_or(varying, 0, 1 << index)
        cuda.syncthreads()
        if thread_index() == 0:
            write_schedule(parts, part, order, int64(varying[0]), rules)

    return schedule


def build(spec: HistogramSpec) -> Kernel:
    RadixKey, SIZE = spec.keys.radix_type, spec.keys.size
    Count, COUNT_BYTES = count_type(spec.wide)
    THREADS, COPIES, DIGITS = spec.threads, spec.copies, min(SIZE, 8)
    WARPS, STATE_BYTES = THREADS // 32, BINS * COUNT_BYTES
    radix_key_of, schedule = key_reader(spec.keys).radix_key_of, _scheduler(spec)

    @device
    def count_key(context: Any, extremes: Any, raw: Any, _: int64) -> Any:
        bins, order = context
        key = radix_key_of(raw, order)
        for index in unrolled(DIGITS):
            digit = byte_of(key >> RadixKey(index // 4 * 32), index % 4)
            shared_add(shared_view(bins, digit * COPIES * 4, uint32), index * BINS * COPIES, 1)
        return min(extremes[0], key), max(extremes[1], key)

    sweep = sweeper(spec.keys, THREADS, count_key)

    @device
    def add_extremes(record: int64, least: Any, greatest: Any) -> None:
        """Bring the record's least and greatest key up to date. This includes a barrier."""
        thread, of_warps = thread_index(), shared(uint64, 64)
        inverted_least = greatest_of_lanes(~uint64(least))
        greatest = greatest_of_lanes(uint64(greatest))
        if thread & 31 == 0:
            of_warps[thread >> 5], of_warps[32 + (thread >> 5)] = inverted_least, greatest
        cuda.syncthreads()
        if thread < 64:  # one warp for each of the two words
            extreme = greatest_of_lanes(of_warps[(thread & 32) + (thread & 31) % WARPS])
            if thread & 31 == 0:
                word = record + (at.GREATEST if thread else at.INVERTED_LEAST)
                cuda.atomic.max(atomic_reference(word, uint64), 0, extreme)

    @device
    def add_counts(record: int64, bins: Any, order: Order) -> None:
        thread = thread_index()
        for index in range(thread, order.digits * BINS, THREADS):
            count = uint32(0)
            for copy in unrolled(COPIES):
                count = uint32(count + bins[index * COPIES + ((copy + thread) & (COPIES - 1))])
            if count:
                cuda.atomic.add(
                    atomic_reference(record + at.HISTOGRAMS + index * COUNT_BYTES, Count), 0, count
                )

    @cuda.jit
    def histogram(source: int64, order: Order, parts: Parts, rules: ScheduleRules) -> None:
        bins, varying, thread = shared(uint32, 0), shared(uint32, 1), thread_index()
        tiles = tile_count(parts)
        share = divide(tiles + cuda.gridDim.x - 1, int64(cuda.gridDim.x))[0]
        tile = cuda.blockIdx.x * share
        stop = min(tile + share, tiles)
        while tile < stop:
            part = locate(parts, tile)
            part_tiles = tiles_in(parts, part.length)
            taken = min(stop - tile, part_tiles - part.tile)
            clear(parts.states + tile * STATE_BYTES, taken * STATE_BYTES, thread, THREADS)
            for index in range(thread, DIGITS * BINS * COPIES, THREADS):
                bins[index] = 0
            if thread == 0:
                varying[0] = 0
            cuda.syncthreads()

            first = part.tile * parts.tile_size
            count = min(taken * parts.tile_size, part.length - first)
            context = offset(bins, thread & (COPIES - 1)), order
            address = source + (part.start + first) * SIZE
            least, greatest = sweep(address, count, context, (RadixKey(-1), RadixKey(0)))
            add_extremes(part.record, least, greatest)
            add_counts(part.record, bins, order)
            if is_last_to_arrive(part.record + at.TILES_COUNTED, taken, part_tiles):
                schedule(parts, part, order, rules, varying)
            tile += taken

    parameters = 0, Order(), Parts(), ScheduleRules()
    return Kernel(histogram, parameters, THREADS, 1024 // THREADS, DIGITS * BINS * COPIES * 4)
