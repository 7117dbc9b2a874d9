"""Lists of the segments that warps and blocks are to sort, which kernels make on the GPU.

There is one list for each *size class*, so that each can get blocks of its own size. Class 0 has
segments of up to 32 keys, and each further class goes up to twice as many as the one before.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint32

from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import count_bits, lane_masks, lowest_bit
from numba_scan.cuda.ptx.memory import atomic_reference, load, store

CLASSES = 11
FIXED_CLASSES = 6  # up to 1,024 keys; the limits of the others follow from `Lists.base`
COUNT_BYTES = 4 * CLASSES
ENTRY_BYTES = 8  # a segment's start << 16 | its length


class Lists(NamedTuple):
    counts: int = 0  # the address of a uint32 for each class; they start as 0
    entries: int = 0  # the address of the lists, which follow one another
    most: int = 0  # segments, in all the lists together
    keys: int = 0  # in the whole array
    base: int = 0  # the limit of the first class that is not fixed: above 1,024, and at most 2,048


def longest_in(lists: Lists, size_class: int) -> int:
    if size_class < FIXED_CLASSES:
        return 32 << size_class
    return lists.base << size_class - FIXED_CLASSES


def list_bytes(lists: Lists, size_class: int) -> int:
    """The room that a class's list takes. The shorter its segments, the more there may be."""
    most = lists.keys >> 4 + min(size_class, FIXED_CLASSES) if size_class else lists.most
    return ENTRY_BYTES * min(most, lists.most)


device_longest_in, device_list_bytes = device(longest_in), device(list_bytes)


@device
def list_length(lists: Lists, size_class: int64) -> int64:
    return int64(load(lists.counts + 4 * size_class, uint32))


@device
def read_entry(address: int64, number: int64) -> Any:
    """A listed segment's start and length."""
    entry = load(address + ENTRY_BYTES * number, int64)
    return entry >> 16, entry & 0xFFFF


@device
def enlist(lists: Lists, start: int64, length: int64) -> None:
    """List a segment that fits a block. Any thread may call this alone."""
    size_class, entries = 0, lists.entries
    while length > device_longest_in(lists, size_class):
        entries += device_list_bytes(lists, size_class)
        size_class += 1
    # The lanes that are here together, with the same class, share one atomic add.
    peers = uint32(cuda.match_any_sync(cuda.activemask(), int32(size_class)))
    leader, first = lowest_bit(peers), uint32(0)
    if thread_index() & 31 == leader:
        counter = atomic_reference(lists.counts + 4 * size_class, uint32)
        first = cuda.atomic.add(counter, 0, count_bits(peers))
    number = int64(uint32(cuda.shfl_sync(peers, int32(first), leader)))
    number += int64(count_bits(peers & lane_masks()[0]))
    store(entries + ENTRY_BYTES * number, start << 16 | length)
