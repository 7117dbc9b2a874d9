"""Sorts rows and segments of up to 16 keys: each thread ranks one in its registers.

A warp then writes its 32 segments together, so that neighbouring lanes write neighbouring keys.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint16, uint32

from numba_scan.core.keys import KeyFormat
from numba_scan.cuda.block import parts as at
from numba_scan.cuda.block.batch import OFFSETS, TINY, Moves, Segments, bounds, listed
from numba_scan.cuda.block.digits import RAW_TYPES, Order, key_reader
from numba_scan.cuda.block.sums import warp_sum
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import ballot, prefetch_line
from numba_scan.cuda.ptx.memory import load, offset, registers, shared, store
from numba_scan.cuda.ptx.sorting import load_if, store_raw
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import reinterpret, shuffle
from numba_scan.cuda.runtime.compiler import Kernel

THREADS = 128
CHECK_THREADS, CHECK_ITEMS = 256, 8


class TinySpec(NamedTuple):
    keys: KeyFormat
    cargo_size: int
    blocks_per_sm: int


class Slots(NamedTuple):
    """A warp's keys, end to end and in sorted order."""

    number: int
    entries: Any  # for each: its lane << 8 | where in the segment it was << 4 | where it goes
    starts: Any  # of each lane's segment


@device
def describe(slots: Slots, slot: int32) -> Any:
    """The start of the slot's segment, and from where in it to where its key moves."""
    entry = slots.entries[min(slot, int32(slots.number - 1))]
    return slots.starts[entry >> 8], entry >> 4 & 15, entry & 15


def _mover(size: int) -> Any:
    Element = RAW_TYPES[size]

    @device
    def fetch(source: int64, slots: Slots, slot: int32) -> Any:
        start, origin, rank = describe(slots, slot)
        nothing = reinterpret((0, 0), Element)
        element = load_if(slot < slots.number, source + (start + origin) * size, nothing)
        return element, start + rank

    @device
    def move(source: int64, target: int64, slots: Slots) -> None:
        slot = thread_index() & 31
        element, position = fetch(source, slots, int32(slot))
        for _ in range((slots.number + 31) >> 5):
            following = fetch(source, slots, int32(slot + 32))
            cuda.syncwarp()  # in place, a segment that runs on into the next 32 slots is read first
            if slot < slots.number:
                store_raw(target + position * size, element)
            (element, position), slot = following, int32(slot + 32)

    return move


@device
def write_indices(moves: Moves, slots: Slots) -> None:
    for slot in range(thread_index() & 31, slots.number, 32):
        start, origin, rank = describe(slots, int32(slot))
        index = start * moves.whole_indices + origin
        if moves.index_size == 8:
            store(moves.indices + (start + rank) * 8, index)
        else:
            store(moves.indices + (start + rank) * 4, uint32(index))


def build(spec: TinySpec) -> Kernel:
    Raw, Ordinal, KEY, CARGO = spec.keys.raw_type, spec.keys.ordinal_type, spec.keys.size, spec[1]
    ordinal_of, _, _, padding = key_reader(spec.keys)
    move_keys, move_cargo, SLOTS = _mover(KEY), _mover(CARGO or KEY), THREADS * TINY

    @device
    def rank_segment(address: int64, length: int32, order: Order, ranks: Any) -> None:
        """Compare every pair of keys. Each pair that is out of order trades a place.

        `ranks` has 4 bits for each key. Carries between them cancel out in the end.
        """
        keys, ordinals = registers(Raw, TINY), registers(Ordinal, TINY)
        for item in unrolled(TINY):
            keys[item] = load_if(int32(item) < length, address + item * KEY, padding(order))
        ranks[0], ranks[1] = 0x76543210, 0xFEDCBA98
        for later in unrolled(TINY):
            if not ballot(int32(later) < length):
                break
            ordinals[later] = ordinal_of(keys[later], order)
            for earlier in unrolled(TINY):
                if earlier < later and ordinals[later] < ordinals[earlier]:
                    ranks[earlier // 8] += 1 << 4 * (earlier % 8)
                    ranks[later // 8] -= 1 << 4 * (later % 8)

    @cuda.jit
    def sort_tiny(moves: Moves, order: Order, segments: Segments, control: int64) -> None:
        segment, lane = int64(cuda.blockIdx.x) * THREADS + thread_index(), thread_index() & 31
        start, length = bounds(segments, segment) if segment < segments.number else (0, 0)
        if segments.kind == OFFSETS and load(control + at.BAD_OFFSETS, int64):
            return
        held = int32(length) if length <= TINY else int32(0)
        end = warp_sum(held)
        entries = offset(shared(uint16, SLOTS), (thread_index() - lane) * TINY)
        slots = Slots(
            shuffle(end, 31), entries, offset(shared(int64, THREADS), thread_index() - lane)
        )
        if not slots.number:
            return
        if CARGO and held:
            prefetch_line(moves.cargo + start * CARGO)

        ranks = registers(uint32, 2)
        rank_segment(moves.keys + start * KEY, held, order, ranks)
        slots.starts[lane] = start
        for item in unrolled(TINY):
            if int32(item) < held:
                rank = ranks[item // 8] >> 4 * (item % 8) & 15
                entries[int32(end - held + rank)] = lane << 8 | item << 4 | rank
        cuda.syncwarp()

        if moves.key_target:
            move_keys(moves.keys, moves.key_target, slots)
        if CARGO:
            move_cargo(moves.cargo, moves.cargo_target, slots)
        if moves.indices:
            write_indices(moves, slots)

    return Kernel(sort_tiny, (Moves(), Order(), Segments(), 0), THREADS, spec.blocks_per_sm)


def build_check(_: None) -> Kernel:
    @cuda.jit
    def check_offsets(segments: Segments, control: int64) -> None:
        """Offsets that overlapped would make blocks race, and a pass write out of bounds."""
        first = int64(cuda.blockIdx.x) * (CHECK_THREADS * CHECK_ITEMS) + thread_index()
        is_bad, longest, last = False, 0, segments.number - 1
        for item in unrolled(CHECK_ITEMS):
            segment = min(first + item * CHECK_THREADS, last)
            start, end = listed(segments, segment)
            is_bad |= (start < 0) | (end < start) | ((segment == 0) & (start != 0))
            is_bad |= (segment == last) & (end != segments.length)
            longest = max(longest, end - start)
        is_bad = cuda.syncthreads_or(int32(is_bad)) != 0
        has_longer = cuda.syncthreads_or(int32(longest > TINY)) != 0
        if thread_index() == 0:
            if is_bad:
                store(control + at.BAD_OFFSETS, int64(1))
            if has_longer:
                store(control + at.NOT_ALL_TINY, int64(1))

    return Kernel(check_offsets, (Segments(), 0), CHECK_THREADS)
