"""Radix selection: finds a few more than the first k keys of each row, without sorting the rest.

Keys are compared by ordinal and then by index, so no two tie. Each step counts one digit of the
keys that are still in doubt, and narrows the doubt to the bin that holds the k-th. Once few enough
keys lie up to the end of that bin, the later steps do nothing, and those keys are collected.
"""

from typing import Any, NamedTuple

from numba import cuda, int64, uint32, uint64

from numba_scan.core.keys import KeyFormat
from numba_scan.cuda.block.digits import Order, key_reader
from numba_scan.cuda.block.sums import block_inclusive_sum
from numba_scan.cuda.block.sweep import sweeper
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import (
    atomic_reference,
    load,
    load_relaxed,
    registers,
    shared,
    shared_add,
    store,
)
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.sort.parts import is_last_to_arrive

THREADS, DIGIT_BITS = 512, 11
BINS = 1 << DIGIT_BITS
SHARE = BINS // THREADS

# A row's record: 64-bit words, by their byte offset. All start as 0.
ORDINAL, INDEX = 0, 8  # the least that are in doubt, or once SETTLED the greatest to collect
BELOW = 16  # how many keys come before those in doubt
SETTLED = 24  # how many keys there are to collect, once that is few enough
ARRIVED, COLLECTED = 32, 40
HISTOGRAM = 64
RECORD_BYTES = HISTOGRAM + 8 * BINS


class Selection(NamedTuple):
    source: int = 0
    records: int = 0
    chosen: int = 0  # `room` int64 indices for each row, padded with `length`
    length: int = 0
    k: int = 0
    room: int = 0
    row_blocks: int = 0


class Step(NamedTuple):
    """The digit to count: bits `low` up to `high` of the ordinal, or of the index."""

    number: int = 0
    of_index: int = 0
    low: int = 0
    high: int = 0


@device
def own_share(work: Selection) -> Any:
    """This block's row, and the first index and the number of its keys there."""
    row, share = divide(int64(cuda.blockIdx.x), work.row_blocks)
    size = divide(work.length, work.row_blocks)[0] + 1
    first = min(share * size, work.length)
    return row, first, min(size, work.length - first)


@device
def narrow(record: int64, work: Selection, step: Step) -> None:
    """Choose the bin with the k-th key, and clear the histogram for the next step."""
    first, counts, total = thread_index() * SHARE, registers(int64, SHARE), 0
    below = load(record + BELOW, int64)
    for item in unrolled(SHARE):
        counts[item] = load_relaxed(record + HISTOGRAM + 8 * (first + item), int64)
        store(record + HISTOGRAM + 8 * (first + item), int64(0))
        total += counts[item]
    below += block_inclusive_sum(total, THREADS // 32, shared(int64, 32)) - total
    for item in unrolled(SHARE):
        if below < work.k <= below + counts[item]:
            bound = record + (INDEX if step.of_index else ORDINAL)
            least = load(bound, int64) + ((first + item) << step.low)
            if below + counts[item] <= work.room:
                store(record + INDEX, work.length)
                store(bound, least + ((1 << step.low) - 1))
                store(record + SETTLED, below + counts[item])
            else:
                store(bound, least)
                store(record + BELOW, below)
        below += counts[item]


def build_step(keys: KeyFormat) -> Kernel:
    RadixKey, SIZE, radix_key_of = keys.radix_type, keys.size, key_reader(keys).radix_key_of

    @device
    def count_key(context: Any, state: int64, raw: Any, position: int64) -> int64:
        bins, order, step, least, span, index_distance = context
        distance = RadixKey(radix_key_of(raw, order) - least)
        if distance <= span:
            if not step.of_index:
                shared_add(bins, distance >> RadixKey(step.low), 1)
            elif uint64(index_distance + position) >> uint64(step.high) == 0:
                shared_add(bins, (index_distance + position) >> step.low, 1)
        return state

    sweep = sweeper(keys, THREADS, count_key)

    @cuda.jit
    def select_digit(work: Selection, order: Order, step: Step) -> None:
        row, first, count = own_share(work)
        record, bins = work.records + row * RECORD_BYTES, shared(uint32, BINS)
        if load(record + SETTLED, int64):
            return
        for index in range(thread_index(), BINS, THREADS):
            bins[index] = 0
        cuda.syncthreads()
        least = RadixKey(load(record + ORDINAL, uint64))
        span = RadixKey(0) if step.of_index else RadixKey(~uint64(0) >> uint64(64 - step.high))
        context = bins, order, step, least, span, first - load(record + INDEX, int64)
        sweep(work.source + (row * work.length + first) * SIZE, count, context, 0)
        cuda.syncthreads()
        for index in range(thread_index(), BINS, THREADS):
            if bins[index]:
                cuda.atomic.add(
                    atomic_reference(record + HISTOGRAM + 8 * index, uint64), 0, bins[index]
                )
        if is_last_to_arrive(record + ARRIVED, 1, (step.number + 1) * work.row_blocks):
            narrow(record, work, step)

    return Kernel(select_digit, (Selection(), Order(), Step()), THREADS, 2)


def build_collect(keys: KeyFormat) -> Kernel:
    RadixKey, SIZE, radix_key_of = keys.radix_type, keys.size, key_reader(keys).radix_key_of

    @device
    def collect_key(context: Any, state: int64, raw: Any, position: int64) -> int64:
        order, greatest, last_index, first, record, chosen = context
        ordinal = radix_key_of(raw, order)
        if ordinal <= greatest and (ordinal < greatest or first + position <= last_index):
            slot = int64(cuda.atomic.add(atomic_reference(record + COLLECTED, uint64), 0, 1))
            store(chosen + 8 * slot, first + position)
        return state

    sweep = sweeper(keys, THREADS, collect_key)

    @cuda.jit
    def collect(work: Selection, order: Order) -> None:
        """The indices arrive in any order."""
        row, first, count = own_share(work)
        record, chosen = work.records + row * RECORD_BYTES, work.chosen + 8 * row * work.room
        if first == 0:
            for slot in range(load(record + SETTLED, int64) + thread_index(), work.room, THREADS):
                store(chosen + 8 * slot, work.length)
        greatest, last_index = RadixKey(load(record + ORDINAL, uint64)), load(record + INDEX, int64)
        context = order, greatest, last_index, first, record, chosen
        sweep(work.source + (row * work.length + first) * SIZE, count, context, 0)

    return Kernel(collect, (Selection(), Order()), THREADS, 2)
