"""The few keys that are left after selecting: a list in shared memory, which a block sorts."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint32

from numba_scan.core.keys import KeyFormat
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import count_bits, lowest_bit
from numba_scan.cuda.ptx.memory import registers, shared_add
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.select.strips import Row, reader
from numba_scan.cuda.select.tuning import Shape


class Candidates(NamedTuple):
    """Arrays in shared memory."""

    keys: Any  # radix keys
    positions: Any
    length: Any  # one number, which goes on counting when the list is full


class CandidateList(NamedTuple):
    """The device functions that `candidate_list` makes."""

    append: Callable[..., None]
    sort: Callable[..., None]


@device
def precedes(key: Any, position: Any, other_key: Any, other_position: Any) -> bool:
    return (key < other_key) | ((key == other_key) & (position < other_position))


def candidate_list(keys: KeyFormat, shape: Shape, Position: Any) -> CandidateList:
    Key, key_at = keys.radix_type, reader(keys).key_at
    THREADS, CAPACITY, ITEMS = shape.threads, shape.capacity, shape.capacity // shape.threads

    @device
    def append(found: Candidates, row: Row, start: int64, mask: uint32) -> None:
        """Add the keys of a strip that are in `mask`. Threads may do so at once, in any order."""
        if mask:
            slot = shared_add(found.length, 0, count_bits(mask))
            while mask != 0 and slot < CAPACITY:
                position = start + lowest_bit(mask)
                found.keys[slot], found.positions[slot] = key_at(row, position), position
                mask, slot = uint32(mask & (mask - 1)), int32(slot + 1)

    @device
    def merged_slot(found: Candidates, length: int32, slot: int32, width: int32) -> int32:
        """Where a candidate goes when its sorted piece of `width` is merged with the next one.

        That is its place in its own piece, plus the number that precede it in the other.
        """
        key, position = found.keys[slot], found.positions[slot]
        other = int32((slot ^ width) & -width)
        low, high = other, min(int32(other + width), length)
        while low < high:
            middle = int32(int32(low + high) >> 1)
            if precedes(found.keys[middle], found.positions[middle], key, position):
                low = int32(middle + 1)
            else:
                high = middle
        return int32((slot & ~width) + low - other)

    @device
    def sort(found: Candidates, length: int32) -> None:
        """A merge sort, whose work follows `length`. The whole block calls it, after a barrier."""
        held_keys, held_positions = registers(Key, ITEMS), registers(Position, ITEMS)
        targets, width = registers(int32, ITEMS), int32(1)
        while width < length:
            for item in unrolled(ITEMS):
                slot = int32(item * THREADS + thread_index())
                if slot < length:
                    held_keys[item], held_positions[item] = found.keys[slot], found.positions[slot]
                    targets[item] = merged_slot(found, length, slot, width)
            cuda.syncthreads()
            for item in unrolled(ITEMS):
                if int32(item * THREADS + thread_index()) < length:
                    found.keys[targets[item]] = held_keys[item]
                    found.positions[targets[item]] = held_positions[item]
            cuda.syncthreads()
            width = int32(2 * width)

    return CandidateList(append, sort)
