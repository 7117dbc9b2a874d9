"""A warp sorts one row of up to 1,024 keys, or several shorter ones, by a sorting network.

The warp has 32 slots for each lane. Each row takes the slots of the same number of whole lanes.
"""

from typing import Any

from numba import cuda, int32, uint32

from numba_scan.cuda.block.networks import ITEMS, bitonic_sort
from numba_scan.cuda.block.reductions import warp_range_finder
from numba_scan.cuda.block.tagged import SortMemory, find_ties, tie_exchanger
from numba_scan.cuda.indexing import bit_length, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import ballot
from numba_scan.cuda.ptx.memory import offset, registers, shared_view
from numba_scan.cuda.ptx.unroll import unrolled

CAPACITY = 32 * ITEMS
_PADDED = CAPACITY + 32
_ORIGIN_BITS, _SUMMARY_BITS = 10, 22
_MOST_SWAPS = 16  # that a lane makes among ties, before it is quicker to sort digit by digit


def shared_bytes(key_size: int) -> int:
    return _PADDED * (4 + key_size)


def warp_memory(Key: Any) -> Any:
    """Make `lay_out(pointer)`, which finds a `SortMemory` in `shared_bytes` of shared memory."""

    @device
    def lay_out(pointer: Any) -> SortMemory:
        keys, words = shared_view(pointer, 4 * _PADDED, Key), shared_view(pointer, 0, uint32)
        return SortMemory(keys, words, uint32(CAPACITY - 1))

    return lay_out


@device
def slot_of(item: int32) -> int32:
    """The slot of the key that a lane hands in as its `item`."""
    return int32(32 * item + (thread_index() & 31))


@device
def index_of(slot: int32) -> int32:
    """Where a slot lies in the arrays. The gaps put each lane's strip in a bank of its own."""
    return int32(slot + (slot >> 5))


@device
def index_of_item(item: int32) -> int32:
    """`index_of(slot_of(item))`, in a form that costs no instructions."""
    return int32(33 * item + (thread_index() & 31))


@device
def _barrier() -> None:
    cuda.syncwarp()


def warp_sorter(Key: Any, architecture: int) -> Any:
    """Make `sort_warp(keys, left, lanes, memory, keys_only)`, a stable sort of unsigned integers.

    Each row takes `lanes` lanes. `left` is how many keys a lane's row has from that lane's first
    slot on, so 0 or less beyond its end. Slots with no key should repeat some other slot's.

    It leaves tagged words in `memory.words`, or with `keys_only` the uint32 keys themselves.
    """
    warp_range = warp_range_finder(Key, ITEMS, architecture)
    exchange_ties = tie_exchanger(index_of, _barrier)

    @device
    def tagged(distance: Any, shift: int32, item: int32, left: int32) -> uint32:
        summary = uint32(Key(distance) >> Key(shift)) if int32(item) < left else uint32(-1)
        return uint32((summary << _ORIGIN_BITS) + (ITEMS * (thread_index() & 31) + item))

    @device
    def order_ties(words: Any, left: int32, memory: SortMemory) -> bool:
        """Put tied neighbours in order, unless too many are out of order."""
        ties = find_ties(words, ITEMS, memory.origin_mask)
        ties = uint32(ties & (1 << min(max(left - 1, 0), ITEMS)) - 1)
        total = int32(0)
        while not ballot(total > _MOST_SWAPS):
            swaps = exchange_ties(memory, int32(ITEMS * (thread_index() & 31)), ties)
            if not ballot(swaps):
                return True
            total = int32(total + swaps)
        return False

    @device
    def sort_by_digit(least: Any, shift: int32, left: int32, lanes: int32, memory: Any) -> None:
        """One pass of a radix sort, whose digits are as wide as a summary."""
        own, words = offset(memory.words, 33 * (thread_index() & 31)), registers(uint32, ITEMS)
        cuda.syncwarp()
        for item in unrolled(ITEMS):
            key = memory.keys[index_of(int32(own[item] & memory.origin_mask))]
            words[item] = tagged(key - least, shift, item, left)
        bitonic_sort(words, lanes)
        for item in unrolled(ITEMS):
            words[item] = memory.words[index_of(int32(words[item] & memory.origin_mask))]
        cuda.syncwarp()
        for item in unrolled(ITEMS):
            own[item] = words[item]

    @device
    def sort_warp(keys: Any, left: int32, lanes: int32, memory: Any, keys_only: bool) -> None:
        first, words = int32(33 * (thread_index() & 31)), registers(uint32, ITEMS)
        own_keys, own_words = offset(memory.keys, first), offset(memory.words, first)
        for item in unrolled(ITEMS):
            memory.keys[index_of_item(item)] = keys[item]
        cuda.syncwarp()

        least, bits, shift = Key(0), int32(0), int32(0)
        if keys_only:
            for item in unrolled(ITEMS):
                words[item] = own_keys[item] if int32(item) < left else Key(-1)
        else:
            least, greatest = warp_range(keys)
            bits = bit_length(Key(greatest - least))
            shift = int32(max(bits - _SUMMARY_BITS, 0))
            for item in unrolled(ITEMS):
                words[item] = tagged(own_keys[item] - least, shift, item, left)
        bitonic_sort(words, lanes)
        for item in unrolled(ITEMS):
            own_words[item] = words[item]

        if shift and not order_ties(words, left, memory):
            # Equal keys are still in their first order, so the passes can start from here.
            for low in range(0, bits, _SUMMARY_BITS):
                sort_by_digit(least, int32(low), left, lanes, memory)
        cuda.syncwarp()

    return sort_warp
