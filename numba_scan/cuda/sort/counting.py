"""Counting sort, for 8- and 16-bit integers. Equal keys are alike, so none need be moved.

One kernel counts the values, and another writes each value out as often as it was seen.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, types, uint32, uint64

from numba_scan.core.keys import KeyFormat
from numba_scan.cuda.block.arrival import is_last_to_arrive
from numba_scan.cuda.block.scans import block_exclusive_sum
from numba_scan.cuda.block.sweep import sweeper
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import (
    atomic_reference,
    load,
    load_relaxed,
    offset,
    shared,
    shared_add,
    store,
)
from numba_scan.cuda.ptx.words import opaque, reinterpret
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.sort.task import Task
from numba_scan.cuda.sort.tuning import SortTuning

THREADS = 1024
FILL_THREADS, FILL_VECTORS = 256, 8
_STATIC_BYTES = 512  # of shared memory, besides the bins
VECTOR = types.UniTuple(uint64, 2)


class CountSpec(NamedTuple):
    size: int  # of a key
    bins: int  # how many different values one block counts
    copies: int  # of each bin in shared memory

    @property
    def slices(self) -> int:
        """How many blocks read each key, each to count its own slice of the values."""
        return 256**self.size // self.bins


def may_pay(tuning: SortTuning, task: Task) -> bool:
    """Whether equal keys are alike in every bit, and have few enough values to count each."""
    family, size, _ = task.order.format
    if task.rows > 1 or task.value_size or family != "integer" or size > 2:
        return False
    return task.order.width == 8 * size and task.length >= tuning.counting_from[size - 1]


def sort(plan: Recorder, tuning: SortTuning, task: Task) -> None:
    size = task.order.format.size
    most_bins = 1 << ((tuning.shared_bytes - _STATIC_BYTES) // 4).bit_length() - 1
    spec = CountSpec(size, bins=256, copies=32) if size == 1 else CountSpec(size, most_bins, 1)
    arguments = task.length, task.order.flip, plan.zeroed(8 * (256**size + 1))
    readers = min(-(-task.length >> 14), max(plan.gpu.multiprocessors // spec.slices, 1))
    plan.launch(build_count, spec, readers * spec.slices, task.keys, *arguments)
    vectors = task.length * size // 16 + 2
    blocks = -(-vectors // (FILL_THREADS * FILL_VECTORS))
    plan.launch(build_fill, size, blocks, task.key_target, *arguments)


def build_count(spec: CountSpec) -> Kernel:
    SIZE, BINS, COPIES, SLICES = *spec, spec.slices
    VALUES = BINS * SLICES

    @device
    def count_key(context: Any, state: int64, raw: Any, _: int64) -> int64:
        bins, flip = context
        value = uint32(raw ^ flip)
        if SLICES == 1 or value < BINS:
            shared_add(bins, value * COPIES, 1)
        return state

    sweep = sweeper(KeyFormat("integer", SIZE), THREADS, count_key)

    @device
    def accumulate(totals: int64) -> None:
        """Turn each value's count into the position at which its keys end."""
        sums, thread, earlier = shared(int64, 32), thread_index(), 0
        for first in range(0, VALUES, THREADS):
            address = totals + 8 * (first + thread)
            count = load_relaxed(address, int64) if first + thread < VALUES else 0
            before, total = block_exclusive_sum(count, THREADS // 32, sums)
            if first + thread < VALUES:
                store(address, earlier + before + count)
            earlier += total
            cuda.syncthreads()

    @cuda.jit
    def count_values(source: int64, length: int64, flip: int64, totals: int64) -> None:
        """`totals` is a zeroed int64 for each radix key, and one more to count finished blocks."""
        bins, thread = shared(uint32, 0), thread_index()
        reader, lowest = cuda.blockIdx.x // SLICES, cuda.blockIdx.x % SLICES * BINS
        share = divide(length, int64(cuda.gridDim.x // SLICES))[0] + 1
        first = min(reader * share, length)
        for index in range(thread, BINS * COPIES, THREADS):
            bins[index] = 0
        cuda.syncthreads()
        context = offset(bins, thread & (COPIES - 1)), uint32(flip ^ lowest)
        sweep(source + first * SIZE, min(share, length - first), context, 0)
        cuda.syncthreads()
        value = thread
        while value < BINS:
            count = 0
            for copy in range(COPIES):
                count += bins[value * COPIES + ((copy + thread) & (COPIES - 1))]
            if count:
                cuda.atomic.add(atomic_reference(totals + 8 * (lowest + value), uint64), 0, count)
            value = opaque(int32(value + THREADS))  # unrolled, this loop spills

        if is_last_to_arrive(totals + 8 * VALUES, 1, int64(cuda.gridDim.x)):
            accumulate(totals)

    return Kernel(count_values, (0, 0, 0, 0), THREADS, 1, 4 * BINS * COPIES)


def build_fill(size: int) -> Kernel:
    Raw, WIDTH, BITS = KeyFormat("integer", size).raw_type, 16 // size, 8 * size
    REPEAT = (2**64 - 1) // (2**BITS - 1)  # times a key, gives a word full of that key

    @device
    def radix_key_at(position: int64, ends: int64) -> int64:
        """Search `ends`, which has the position at which each radix key's copies end."""
        radix_key = 0
        for bit in range(BITS - 1, -1, -1):
            if load(ends + 8 * (radix_key + (1 << bit) - 1), int64) <= position:
                radix_key += 1 << bit
        return radix_key

    @cuda.jit
    def fill(target: int64, length: int64, flip: int64, ends: int64) -> None:
        """Each thread writes aligned vectors, the first of which may begin before the array."""
        vector = int64(cuda.blockIdx.x) * (FILL_THREADS * FILL_VECTORS) + thread_index()
        radix_key = end = 0
        for _ in range(FILL_VECTORS):
            first = vector * WIDTH - (target & 15) // size
            position, stop = max(first, 0), min(first + WIDTH, length)
            while position < stop:
                if position >= end:
                    radix_key = radix_key_at(position, ends)
                    end = load(ends + 8 * radix_key, int64)
                if position == first and end >= first + WIDTH:
                    word = (radix_key ^ flip) * REPEAT
                    store(target + first * size, reinterpret((word, word), VECTOR))
                    break
                store(target + position * size, Raw(radix_key ^ flip))
                position += 1
            vector += FILL_THREADS

    return Kernel(fill, (0, 0, 0, 0), FILL_THREADS)
