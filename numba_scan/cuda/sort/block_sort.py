"""Sorts whole rows and segments inside one block, with one write of each key to global memory.

The ordinals stay where they are in shared memory. What is sorted is a list of *origins*: for each
slot, the slot whose key belongs there. Keys, values and indices are then moved by that list.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint8, uint16, uint32

from numba_scan.core.keys import KeyFormat
from numba_scan.cuda.block.digits import RAW_TYPES, Order, key_reader
from numba_scan.cuda.block.rank import (
    bin_total,
    clear_row,
    count_digit,
    counter_bytes,
    own_row,
    start_bins,
    take_rank,
)
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import (
    load,
    load_once,
    offset,
    registers,
    shared,
    shared_or,
    shared_view,
    store,
)
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.sort.batch import (
    Batch,
    Moves,
    Segments,
    batch_former,
    first_segment_of,
    segment_of,
    trusted,
)
from numba_scan.cuda.sort.parts import Parts

IN_FLIGHT = 8  # loads of each thread
LAST_SEGMENT = 0xFFFF  # that of the padding


class BatchSpec(NamedTuple):
    keys: KeyFormat
    value_unit: int  # values move in pieces of this many bytes, at most an ordinal's; 0 for none
    threads: int  # at least 256
    capacity: int  # slots: a multiple of `threads`, below 2^16
    blocks_per_sm: int
    longest_short: int  # segments up to this long are ranked by comparing every pair of keys


class Slots(NamedTuple):
    """The arrays in shared memory."""

    ordinals: Any
    segments: Any  # which of the batch's each slot is in
    origins: Any  # two lists, `capacity` apart, which the radix passes alternate between
    firsts: Any  # see batch.py
    shifts: Any


def slot_bytes(keys: KeyFormat) -> int:
    return keys.radix_type.bitwidth // 8 + 3 * 2


def fixed_bytes(threads: int) -> int:
    """The shared memory that does not grow with the capacity, static included."""
    return counter_bytes(threads) + 12 * threads + 256


@device
def rank_by_comparing(batch: Batch, slots: Slots) -> None:
    """A key's place in a short segment is the number of keys there that go before it."""
    slot = thread_index()
    while slot < batch.slots:
        segment, own = slots.segments[slot], slots.ordinals[slot]
        other, stop = slots.firsts[segment], slots.firsts[segment + 1]
        rank = other
        while other < stop:
            theirs = slots.ordinals[other]
            rank = int32(rank + ((theirs < own) | ((theirs == own) & (other < slot))))
            other = int32(other + 1)
        slots.origins[rank] = slot
        slot = int32(slot + cuda.blockDim.x)
    cuda.syncthreads()


def _radix_ranker(spec: BatchSpec) -> Any:
    RadixKey, THREADS, CAPACITY = spec.keys.radix_type, spec.threads, spec.capacity
    WARPS, PLACES = THREADS // 32, RadixKey.bitwidth // 8
    SEGMENTS = CAPACITY * PLACES

    @device
    def varying_places(batch: Batch, slots: Slots, items: int32) -> uint32:
        """Pad the slots, start the origins, and find the digits that differ within a segment."""
        found, differences = shared(uint32, 1), RadixKey(0)
        if thread_index() == 0:
            found[0] = 0
        for item in range(items):
            slot = int32(item * THREADS + thread_index())
            slots.origins[slot] = slot
            if slot < batch.slots:
                first = slots.ordinals[slots.firsts[slots.segments[slot]]]
                differences = RadixKey(differences | (slots.ordinals[slot] ^ first))
            else:
                slots.ordinals[slot], slots.segments[slot] = RadixKey(-1), LAST_SEGMENT
        cuda.syncthreads()
        places = uint32(0)
        for place in unrolled(PLACES):
            places = uint32(
                places | uint32(uint8(differences >> RadixKey(8 * place)) != 0) << place
            )
        shared_or(found, 0, places)
        cuda.syncthreads()
        return found[0]

    @device
    def radix_pass(digits: Any, step: int32, source: Any, target: Any, work: Any) -> None:
        """Order the origins in `source` by `digits[origin * step]`, into `target`."""
        items, counters = work
        row = own_row(counters)
        own = offset(source, (thread_index() >> 5) * 32 * items + (thread_index() & 31))
        clear_row(row)
        for item in range(items):
            count_digit(row, digits[int32(own[item * 32] * step)])
        cuda.syncthreads()
        start_bins(counters, WARPS, bin_total(counters, WARPS))
        origin = own[0]
        digit = digits[int32(origin * step)]
        for item in range(items):
            following = own[min(int32(item + 1), int32(items - 1)) * 32]  # read while this ranks
            following_digit = digits[int32(following * step)]
            target[take_rank(row, digit)] = origin
            origin, digit = following, following_digit
        cuda.syncthreads()

    @device
    def rank_by_digits(batch: Batch, slots: Slots, counters: Any) -> int32:
        """Sort by the ordinals, and then by segment. Returns where in `origins` the list is."""
        items = int32((batch.slots + THREADS - 1) // THREADS)
        places = varying_places(batch, slots, items)
        places |= uint32((batch.segments > 1) + 2 * (batch.segments > 256)) << uint32(PLACES)
        side = int32(0)
        for place in range(PLACES + 2):
            if places >> place & 1:
                # The segment numbers follow the ordinals in memory.
                start, step = (place, PLACES) if place < PLACES else (SEGMENTS + place - PLACES, 2)
                source, target = offset(slots.origins, side), offset(slots.origins, CAPACITY - side)
                digits = shared_view(slots.ordinals, start, uint8)
                radix_pass(digits, int32(step), source, target, (items, counters))
                side = int32(CAPACITY - side)
        return side

    return rank_by_digits


def _mover(unit: int, threads: int) -> Any:
    Unit = RAW_TYPES[unit]

    @device
    def move(source: int64, target: int64, units: int64, count: int32, slots: Slots) -> None:
        """Permute an array through shared memory. All is read before anything is written."""
        staged, pieces = shared_view(slots.ordinals, 0, Unit), registers(Unit, IN_FLIGHT)
        for piece in range(units):
            for first in range(thread_index(), count, int32(IN_FLIGHT * threads)):
                for item in unrolled(IN_FLIGHT):
                    slot = min(int32(first + item * threads), int32(count - 1))
                    element = slot + slots.shifts[slots.segments[slot]]
                    pieces[item] = load_once(source + (element * units + piece) * unit, Unit)
                for item in unrolled(IN_FLIGHT):
                    if int32(first + item * threads) < count:
                        staged[int32(first + item * threads)] = pieces[item]
            cuda.syncthreads()
            slot = thread_index()
            while slot < count:
                element = slot + slots.shifts[slots.segments[slot]]
                store(target + (element * units + piece) * unit, staged[slots.origins[slot]])
                slot = int32(slot + threads)
            cuda.syncthreads()

    return move


@device
def write_indices(moves: Moves, count: int32, slots: Slots) -> None:
    slot = thread_index()
    while slot < count:
        segment = slots.segments[slot]
        shift = slots.shifts[segment]
        index = slots.origins[slot] + (shift if moves.whole_indices else -slots.firsts[segment])
        if moves.index_size == 8:
            store(moves.indices + (slot + shift) * 8, index)
        else:
            store(moves.indices + (slot + shift) * 4, uint32(index))
        slot = int32(slot + cuda.blockDim.x)
    cuda.syncthreads()


def build(spec: BatchSpec) -> Kernel:
    Raw, RadixKey, KEY = spec.keys.raw_type, spec.keys.radix_type, spec.keys.size
    THREADS, CAPACITY, HAS_VALUES = spec.threads, spec.capacity, spec.value_unit > 0
    KEY_UNITS, radix_key_of = -(-KEY // 8), key_reader(spec.keys).radix_key_of
    SHIFTS_AT = counter_bytes(THREADS)
    ORDINALS_AT = SHIFTS_AT + 8 * THREADS
    SEGMENTS_AT = ORDINALS_AT + CAPACITY * RadixKey.bitwidth // 8
    ORIGINS_AT = SEGMENTS_AT + 2 * CAPACITY
    FIRSTS_AT = ORIGINS_AT + 4 * CAPACITY
    form_batch = batch_former(THREADS, CAPACITY, spec.longest_short)
    rank_by_digits = _radix_ranker(spec)
    move_keys = _mover(KEY // KEY_UNITS, THREADS)
    move_values = _mover(spec.value_unit or 1, THREADS)

    @device
    def load_ordinals(source: int64, order: Order, batch: Batch, slots: Slots) -> None:
        slot = thread_index()
        while slot < batch.slots:
            slots.segments[slot] = segment_of(slot, slots.firsts, batch.segments)
            slot = int32(slot + THREADS)
        cuda.syncthreads()
        keys = registers(Raw, IN_FLIGHT)
        for first in range(thread_index(), batch.slots, int32(IN_FLIGHT * THREADS)):
            for item in unrolled(IN_FLIGHT):
                slot = min(int32(first + item * THREADS), int32(batch.slots - 1))
                element = slot + slots.shifts[slots.segments[slot]]
                keys[item] = load(source + element * KEY, Raw)
            for item in unrolled(IN_FLIGHT):
                if int32(first + item * THREADS) < batch.slots:
                    slots.ordinals[int32(first + item * THREADS)] = radix_key_of(keys[item], order)
        cuda.syncthreads()

    @cuda.jit
    def sort_batches(moves: Moves, order: Order, segments: Segments, parts: Parts) -> None:
        memory = shared(uint8, 0)
        counters, origins = shared_view(memory, 0, int32), shared_view(memory, ORIGINS_AT, uint16)
        tables = shared_view(memory, FIRSTS_AT, int32), shared_view(memory, SHIFTS_AT, int64)
        ordinals, owners = (
            shared_view(memory, ORDINALS_AT, RadixKey),
            shared_view(memory, SEGMENTS_AT, uint16),
        )

        segments = trusted(segments, parts.control)
        first = first_segment_of(int64(cuda.blockIdx.x), segments)
        stop = first_segment_of(cuda.blockIdx.x + 1, segments)
        while first < stop:
            slots = Slots(ordinals, owners, origins, *tables)
            batch = form_batch(segments, first, stop, parts, tables)
            load_ordinals(moves.keys, order, batch, slots)
            if batch.has_long:
                side = rank_by_digits(batch, slots, counters)
                slots = Slots(ordinals, owners, offset(origins, side), *tables)
            else:
                rank_by_comparing(batch, slots)
            if moves.key_target:
                move_keys(moves.keys, moves.key_target, KEY_UNITS, batch.slots, slots)
            if HAS_VALUES:
                move_values(moves.values, moves.value_target, moves.value_units, batch.slots, slots)
            if moves.indices:
                write_indices(moves, batch.slots, slots)
            first += batch.segments

    parameters = Moves(), Order(), Segments(), Parts()
    return Kernel(
        sort_batches, parameters, THREADS, spec.blocks_per_sm, FIRSTS_AT + 4 * THREADS + 4
    )
