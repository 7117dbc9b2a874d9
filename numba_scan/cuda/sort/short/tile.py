"""A *tile*: what one block sorts at a time, and where its slots lie in the arrays.

It is one row (block/sort.py) or, if the block is a single warp, as many short rows as that holds
(block/warp_sort.py). Listed segments count as rows here.
"""

from typing import Any, NamedTuple

from numba import int32, int64, uint32

from numba_scan.core.keys import KeyFormat
from numba_scan.cuda.block import sort, warp_sort
from numba_scan.cuda.block.tagged import SortMemory
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.words import shuffle
from numba_scan.cuda.sort.short.lists import Lists, device_list_bytes, list_length, read_entry


class Work(NamedTuple):
    """Rows or, if there are none, the lists of some size classes."""

    rows: int = 0
    length: int = 0
    levels: int = 0  # each row is cut into 2 to this power of pieces, which are sorted apart
    first_class: int = 0
    last_class: int = 0
    entries: int = 0  # the address of the first class's list


class Tile(NamedTuple):
    """A thread's view of its row. In a warp's tile, each lane looks after 32 slots of one row."""

    first: int  # the element of the array in the first of the slots
    skipped: int  # the number of the row's keys before that
    left: int  # the number of keys to sort from there on
    lanes: int  # that each row takes in a warp's tile; 0 if there is no such tile


class Method(NamedTuple):
    """How the warp's or the block's sort lays out a tile. All but `items` are device functions."""

    items: int
    find_tile: Any  # (Work, Lists, number) -> Tile
    lay_out: Any  # (shared memory) -> SortMemory
    sort_tile: Any  # (keys, Tile, SortMemory, keys_only)
    # (Tile, array, element size, item) -> an address, and the positions from there of the thread's
    # item and of its row's last element
    locate: Any
    slot_of: Any  # (item)
    index_of: Any  # (slot) -> where that lies in shared memory
    index_of_item: Any  # (item) -> the same


def _list_finder(by_warp: bool) -> Any:
    @device
    def find_list(work: Work, lists: Lists, number: int64) -> Any:
        """Tiles are numbered through the lists. Return one's class, list, and number within it."""
        size_class, entries = int32(work.first_class), work.entries
        while size_class < work.last_class:
            rows = list_length(lists, size_class)
            tiles = (rows << size_class) + 31 >> 5 if by_warp else rows
            if number < tiles:
                break
            number, entries = number - tiles, entries + device_list_bytes(lists, size_class)
            size_class = int32(size_class + 1)
        return size_class, entries, number

    return find_list


def by_warp(keys: KeyFormat, architecture: int) -> Method:
    Key = keys.radix_type
    sort_warp, lay_out = warp_sort.warp_sorter(Key, architecture), warp_sort.warp_memory(Key)
    find_list = _list_finder(True)

    @device
    def find_tile(work: Work, lists: Lists, number: int64) -> Tile:
        rows, lanes, entries = work.rows, uint32(work.length + 31 >> 5), 0
        if not work.rows:
            size_class, entries, number = find_list(work, lists, number)
            rows, lanes = list_length(lists, size_class), uint32(1 << size_class)
        rows_in_tile, own = int32(uint32(32) // lanes), int32(uint32(thread_index()) // lanes)
        held = min(rows - number * rows_in_tile, rows_in_tile)
        if held <= 0:
            return Tile(0, int32(0), int32(0), int32(0))
        # Lanes with no row of their own stand at the end of the last one.
        row = number * rows_in_tile + min(own, held - 1)
        start, length = (row * work.length, work.length) if work.rows else read_entry(entries, row)
        skipped = min(32 * (thread_index() - own * lanes), length) if own < held else length
        return Tile(start + skipped, int32(skipped), int32(length - skipped), int32(lanes))

    @device
    def sort_tile(keys: Any, tile: Tile, memory: SortMemory, keys_only: bool) -> None:
        sort_warp(keys, tile.left, tile.lanes, memory, keys_only)

    @device
    def locate(tile: Tile, array: int64, size: int64, item: int32) -> Any:
        address = shuffle(array + tile.first * size, item)
        return address, thread_index(), shuffle(int32(tile.left - 1), item)

    slots = warp_sort.slot_of, warp_sort.index_of, warp_sort.index_of_item
    return Method(warp_sort.ITEMS, find_tile, lay_out, sort_tile, locate, *slots)


def _even_bits(keys: KeyFormat) -> int:
    """Radix keys follow integers linearly, but floats only while their exponent stays the same."""
    if keys.family in ("integer", "time"):
        return 64
    return {4: 24, 8: 53}.get(keys.size, 0) if keys.family == "float" else 0


def by_block(keys: KeyFormat, architecture: int) -> Method:
    sort_block = sort.block_sorter(keys.radix_type, architecture, _even_bits(keys))
    lay_out = sort.block_memory(keys.radix_type)
    find_list, slot_of = _list_finder(False), sort.slot_of

    @device
    def find_tile(work: Work, lists: Lists, number: int64) -> Tile:
        if work.rows:
            row, piece = number >> work.levels, number & (1 << work.levels) - 1
            longest = int32((work.length - 1 >> work.levels) + 1)
            start, skipped = row * work.length, int32(piece * longest)
            left = min(longest, int32(work.length - skipped))
            return Tile(start + skipped, skipped, left, int32(row < work.rows))
        size_class, entries, number = find_list(work, lists, number)
        exists = number < list_length(lists, size_class)
        start, length = read_entry(entries, number) if exists else (0, 0)
        return Tile(start, int32(0), int32(length), int32(exists))

    @device
    def sort_tile(keys: Any, tile: Tile, memory: SortMemory, keys_only: bool) -> None:
        sort_block(keys, tile.left, memory, keys_only)

    @device
    def locate(tile: Tile, array: int64, size: int64, item: int32) -> Any:
        own = slot_of(0)
        return array + (tile.first + own) * size, int32(32 * item), int32(tile.left - 1 - own)

    slots = slot_of, sort.index_of, slot_of
    return Method(sort.ITEMS, find_tile, lay_out, sort_tile, locate, *slots)
