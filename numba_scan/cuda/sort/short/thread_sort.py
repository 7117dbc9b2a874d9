"""Sorts rows and segments of up to 16 keys: each thread ranks one in its registers.

A warp then writes its 32 segments together, so that neighbouring lanes write neighbouring keys.
Longer segments are handed on: listed if they fit a block, and otherwise registered as parts.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint16, uint32

from numba_scan.core.keys import KeyFormat
from numba_scan.cuda.block.keys import RAW_TYPES, Order, key_reader
from numba_scan.cuda.block.scans import warp_inclusive_sum
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import ballot, prefetch_line
from numba_scan.cuda.ptx.memory import load, load_if, offset, registers, shared, store
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import reinterpret, shuffle
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.sort.onesweep import parts as at
from numba_scan.cuda.sort.onesweep.parts import Parts, register
from numba_scan.cuda.sort.short.lists import Lists, enlist
from numba_scan.cuda.sort.short.segments import Moves, Segments, bounds

THREADS = 128
TINY = 16  # the most keys that a thread sorts


class TinySpec(NamedTuple):
    keys: KeyFormat
    value_size: int
    blocks_per_sm: int


class Slots(NamedTuple):
    """A warp's keys, end to end and in sorted order."""

    number: int
    entries: Any  # for each: its lane << 8 | where in the segment it was << 4 | where it goes
    starts: Any  # of each lane's segment


@device
def own_segment(segments: Segments, parts: Parts) -> Any:
    """The start and the length of this thread's segment. Bad offsets count as one segment."""
    segment = int64(cuda.blockIdx.x) * THREADS + thread_index()
    start, stop = bounds(segments, segment) if segment < segments.number else (0, 0)
    if segments.offsets and load(parts.control + at.BAD_OFFSETS, int64):
        return 0, segments.length if segment == 0 else 0
    return start, stop - start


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
                store(target + position * size, element)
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
    Raw, RadixKey = spec.keys.raw_type, spec.keys.radix_type
    KEY, VALUE = spec.keys.size, spec.value_size
    radix_key_of, _, _, padding = key_reader(spec.keys)
    move_keys, move_values, SLOTS = _mover(KEY), _mover(VALUE or KEY), THREADS * TINY

    @device
    def rank_segment(address: int64, length: int32, order: Order, ranks: Any) -> None:
        """Compare every pair of keys. Each pair that is out of order trades a place.

        `ranks` has 4 bits for each key. Carries between them cancel out in the end.
        """
        keys, radix_keys = registers(Raw, TINY), registers(RadixKey, TINY)
        for item in unrolled(TINY):
            keys[item] = load_if(int32(item) < length, address + item * KEY, padding(order))
        ranks[0], ranks[1] = 0x76543210, 0xFEDCBA98
        for later in unrolled(TINY):
            if not ballot(int32(later) < length):
                break
            radix_keys[later] = radix_key_of(keys[later], order)
            for earlier in unrolled(TINY):
                if earlier < later and radix_keys[later] < radix_keys[earlier]:
                    ranks[earlier // 8] += 1 << 4 * (earlier % 8)
                    ranks[later // 8] -= 1 << 4 * (later % 8)

    @device
    def sort_segments(moves: Moves, order: Order, start: int64, held: int32) -> None:
        lane = thread_index() & 31
        end = warp_inclusive_sum(held)
        entries = offset(shared(uint16, SLOTS), (thread_index() - lane) * TINY)
        slots = Slots(
            shuffle(end, 31), entries, offset(shared(int64, THREADS), thread_index() - lane)
        )
        if not slots.number:
            return
        if VALUE and held:
            prefetch_line(moves.values + start * VALUE)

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
        if VALUE:
            move_values(moves.values, moves.value_target, slots)
        if moves.indices:
            write_indices(moves, slots)

    @cuda.jit
    def sort_tiny(
        moves: Moves, order: Order, segments: Segments, lists: Lists, parts: Parts, capacity: int64
    ) -> None:
        start, length = own_segment(segments, parts)
        is_tiny = length <= TINY
        sort_segments(moves, order, start, int32(length) if is_tiny else int32(0))
        # This comes last because the lanes part ways here, which would slow their votes above.
        if not is_tiny:
            start, length = own_segment(segments, parts)
            if length > capacity:
                register(parts, start, length)
            else:
                enlist(lists, start, length)

    parameters = Moves(), Order(), Segments(), Lists(), Parts(), 0
    return Kernel(sort_tiny, parameters, THREADS, spec.blocks_per_sm)
