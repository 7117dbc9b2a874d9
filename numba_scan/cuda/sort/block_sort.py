"""The kernel that sorts whole rows and segments in shared memory, and writes each key once.

A *tile* is what a block sorts at a time: one row (block/sort.py) or, if the block is a single warp,
as many short rows as that holds (block/warp_sort.py). The sort gives the origin of each slot's key,
and keys, values and indices are then written by those origins.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint8, uint32

from numba_scan.core.keys import KeyFormat, inverse_function
from numba_scan.cuda.block import sort, warp_sort
from numba_scan.cuda.block.digits import RAW_TYPES, Order, key_reader
from numba_scan.cuda.block.tagged import SortMemory
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import ballot, multiply_add_wide
from numba_scan.cuda.ptx.memory import load, registers, shared, shared_view, store_if
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import opaque, shuffle
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.sort.lists import Lists, device_list_bytes, list_length, read_entry
from numba_scan.cuda.sort.segments import Moves


class BlockSortSpec(NamedTuple):
    keys: KeyFormat
    value_size: int  # 0 if there are no values, or only indices
    architecture: int
    threads: int  # the most that a launch has; 32 means the warp's sort
    blocks_per_sm: int

    def shared_bytes(self, threads: int) -> int:
        """Values pass through the keys' memory, which comes last and so can be made longer."""
        size = max(self.keys.radix_type.bitwidth // 8, min(self.value_size, 8))
        if self.threads == 32:
            return warp_sort.shared_bytes(size)
        return sort.shared_bytes(threads, size)


class Work(NamedTuple):
    """Rows of one size class or, if there are none, the lists of some size classes."""

    first_class: int = 0
    last_class: int = 0
    entries: int = 0  # the address of the first class's list
    rows: int = 0
    length: int = 0


class Tile(NamedTuple):
    """A thread's view of its row. In a warp's tile, each lane looks after 32 slots of one row."""

    start: int  # of the row, in the array
    first: int  # the element in the first of the slots
    left: int  # the number of the row's keys from there on
    lanes: int  # that each row takes in a warp's tile


class Method(NamedTuple):
    """How the warp's or the block's sort lays out a tile. All but `items` are device functions."""

    items: int
    lay_out: Any  # (pointer) -> SortMemory
    sort_tile: Any  # (keys, Tile, SortMemory, keys_only)
    # (Tile, array, element size, item) -> the address of the run of slots that has the thread's
    # item, the item's position in that run, and the position of the row's last key
    locate: Any
    slot_of: Any  # (item)
    index_of: Any  # (slot) -> where that lies in shared memory
    index_of_item: Any  # (item) -> the same


def _by_warp(Key: Any, architecture: int) -> Method:
    sort_warp = warp_sort.warp_sorter(Key, architecture)

    @device
    def sort_tile(keys: Any, tile: Tile, memory: SortMemory, keys_only: bool) -> None:
        sort_warp(keys, tile.left, tile.lanes, memory, keys_only)

    @device
    def locate(tile: Tile, array: int64, size: int64, item: int32) -> Any:
        address = shuffle(array + tile.first * size, item)
        return address, thread_index(), shuffle(int32(tile.left - 1), item)

    slots = warp_sort.slot_of, warp_sort.index_of, warp_sort.index_of_item
    return Method(warp_sort.ITEMS, warp_sort.warp_memory(Key), sort_tile, locate, *slots)


def _by_block(Key: Any, architecture: int) -> Method:
    sort_block, slot_of = sort.block_sorter(Key, architecture), sort.slot_of

    @device
    def sort_tile(keys: Any, tile: Tile, memory: SortMemory, keys_only: bool) -> None:
        sort_block(keys, tile.left, memory, keys_only)

    @device
    def locate(tile: Tile, array: int64, size: int64, item: int32) -> Any:
        own = slot_of(0)
        return array + (tile.first + own) * size, int32(32 * item), int32(tile.left - 1 - own)

    slots = slot_of, sort.index_of, slot_of
    return Method(sort.ITEMS, sort.block_memory(Key), sort_tile, locate, *slots)


def _tile_finder(by_warp: bool) -> Any:
    @device
    def find_tile(work: Work, lists: Lists, number: int64) -> Tile:
        """Tiles are numbered through all the classes. One beyond the last has no lanes."""
        size_class, entries = int32(work.first_class), work.entries
        while True:
            rows = work.rows if work.rows else list_length(lists, size_class)
            tiles = (rows << size_class) + 31 >> 5 if by_warp else rows
            if number < tiles:
                break
            if size_class == work.last_class:
                return Tile(0, 0, int32(0), int32(0))
            number, entries = number - tiles, entries + device_list_bytes(lists, size_class)
            size_class = int32(size_class + 1)

        lanes = int32(1 << size_class)
        wanted = 32 * number + thread_index() >> size_class if by_warp else number
        row = min(wanted, rows - 1)
        start, length = (row * work.length, work.length) if work.rows else read_entry(entries, row)
        skipped = min(32 * (thread_index() & lanes - 1), length) if wanted < rows else length
        skipped = skipped if by_warp else 0
        return Tile(start, start + skipped, int32(length - skipped), lanes)

    return find_tile


def _item_access(method: Method, size: int, stride: int) -> tuple[Any, Any]:
    """Make `read(tile, array, item)` and `write(tile, array, item, element)`."""
    locate, Element = method.locate, RAW_TYPES[size]

    @device
    def read(tile: Tile, array: int64, item: int32) -> Any:
        """A slot beyond its row's end gets the row's last element."""
        address, position, last = locate(tile, array, stride, item)
        return load(multiply_add_wide(min(position, last), stride, address), Element)

    @device
    def write(tile: Tile, array: int64, item: int32, element: Any) -> None:
        address, position, last = locate(tile, array, stride, item)
        store_if(position <= last, address + position * stride, Element(element))

    return read, write


def _origin_finder(method: Method) -> Any:
    index_of, index_of_item = method.index_of, method.index_of_item

    @device
    def origin_index(memory: SortMemory, item: int32) -> int32:
        """Where in shared memory the element lies that belongs in the slot of a thread's item."""
        return index_of(int32(memory.words[index_of_item(item)] & memory.origin_mask))

    return origin_index


def _permuter(method: Method, size: int) -> Any:
    unit = min(size, 8)
    Unit, ITEMS = RAW_TYPES[unit], method.items
    origin_index, index_of_item = _origin_finder(method), method.index_of_item
    read, write = _item_access(method, unit, size)

    @device
    def permute(source: int64, target: int64, tile: Tile, memory: SortMemory) -> None:
        """Move elements through shared memory. Each piece is read before any is written over."""
        staged, pieces = shared_view(memory.keys, 0, Unit), registers(Unit, ITEMS)
        for piece in unrolled(size // unit):
            for item in unrolled(ITEMS):
                pieces[item] = read(tile, source + piece * unit, item)
            cuda.syncthreads()
            for item in unrolled(ITEMS):
                staged[index_of_item(item)] = pieces[item]
            cuda.syncthreads()
            for item in unrolled(ITEMS):
                write(tile, target + piece * unit, item, staged[origin_index(memory, item)])

    return permute


def _index_writer(method: Method, size: int) -> Any:
    ITEMS, locate = method.items, method.locate
    slot_of, index_of_item = method.slot_of, method.index_of_item
    _, write = _item_access(method, size, size)

    @device
    def write_indices(moves: Moves, tile: Tile, memory: SortMemory) -> None:
        zero = 0 if moves.whole_indices else -tile.start
        for item in unrolled(ITEMS):
            origin = int32(memory.words[index_of_item(item)] & memory.origin_mask)
            index, position, _ = locate(tile, zero, 1, item)
            write(tile, moves.indices, item, index + int32(position + origin - slot_of(item)))

    return write_indices


def _key_loader(method: Method, keys: KeyFormat) -> Any:
    """Make `load_keys`, which says whether every key can be had back from its radix key."""
    Raw, Key, ITEMS, index_of_item = (
        keys.raw_type,
        keys.radix_type,
        method.items,
        method.index_of_item,
    )
    radix_key_of = key_reader(keys).radix_key_of
    read, _ = _item_access(method, keys.size, keys.size)
    CAN_INVERT, IS_FLOAT = keys.has_inverse, keys.family != "integer"
    SPARE, LOW_BITS = max(32 - 8 * keys.size, 0), Key.bitwidth - 32
    ALL_BITS = (1 << 8 * keys.size) - 1 if keys.size < 8 else -1

    @device
    def top_word(bits: Any) -> uint32:
        return uint32(Key(bits) >> Key(LOW_BITS))

    @device
    def load_keys(source: int64, order: Order, tile: Tile, _: SortMemory, keys: Any) -> bool:
        raws, least, greatest = registers(Raw, ITEMS), int32(0), uint32(0)
        for item in unrolled(ITEMS):
            raws[item] = read(tile, source, item)
        for item in unrolled(ITEMS):
            keys[item] = radix_key_of(raws[item], order)
            least = min(least, int32(top_word(raws[item]) << SPARE))
            greatest = max(greatest, top_word(keys[item]))
        # As an integer, no float is less than -0.0. And no radix key is greater than NaN's.
        is_lossy = IS_FLOAT & ((least == -(2**31)) | (greatest == top_word(ALL_BITS)))
        is_lossy |= Key(order.mask) != Key(ALL_BITS)
        # A ballot shows the compiler that all the lanes take the same branches.
        return not ballot(cuda.syncthreads_or(int32(is_lossy))) and CAN_INVERT

    @device
    def load_wide_keys(source: int64, order: Order, tile: Tile, memory: Any, keys: Any) -> bool:
        """Keys of 16 bytes come a few at a time, since the registers cannot hold them all."""
        cuda.syncthreads()
        for first in range(0, opaque(int32(ITEMS)), 4):
            for item in unrolled(4):
                raw = read(tile, source, first + item)
                memory.keys[index_of_item(first + item)] = radix_key_of(raw, order)
        for item in unrolled(ITEMS):
            keys[item] = memory.keys[index_of_item(item)]
        return False

    return load_wide_keys if keys.size == 16 else load_keys


def _key_writer(method: Method, keys: KeyFormat) -> Any:
    """Make `write_keys`, which undoes the radix keys, and so need not read the keys again."""
    Key, ITEMS, raw_of = keys.radix_type, method.items, inverse_function(keys, device)
    origin_index, index_of_item = _origin_finder(method), method.index_of_item
    _, write = _item_access(method, min(keys.size, 8), keys.size)

    @device
    def write_keys(target: int64, order: Order, tile: Tile, memory: Any, keys_only: bool) -> None:
        flip = Key(order.flip)
        if keys_only:
            for item in unrolled(ITEMS):
                write(tile, target, item, raw_of(Key(memory.words[index_of_item(item)] ^ flip)))
        else:
            for item in unrolled(ITEMS):
                write(
                    tile, target, item, raw_of(Key(memory.keys[origin_index(memory, item)] ^ flip))
                )

    return write_keys


def build(spec: BlockSortSpec) -> Kernel:
    Key, BY_WARP, HAS_VALUES = spec.keys.radix_type, spec.threads == 32, spec.value_size > 0
    method = (_by_warp if BY_WARP else _by_block)(Key, spec.architecture)
    ITEMS, lay_out, sort_tile = method.items, method.lay_out, method.sort_tile
    load_keys, permute_keys = _key_loader(method, spec.keys), _permuter(method, spec.keys.size)
    write_keys = _key_writer(method, spec.keys)
    permute_values = _permuter(method, spec.value_size or spec.keys.size)
    write_narrow_indices, write_wide_indices = _index_writer(method, 4), _index_writer(method, 8)
    find_tile = _tile_finder(BY_WARP)
    FITS_WORD = Key == uint32 and not HAS_VALUES

    @device
    def sort_and_write(moves: Moves, order: Order, tile: Tile) -> None:
        memory, keys = lay_out(shared(uint8, 0)), registers(Key, ITEMS)
        can_invert = load_keys(moves.keys, order, tile, memory, keys)
        keys_only = FITS_WORD and can_invert and not moves.indices
        sort_tile(keys, tile, memory, keys_only)
        if moves.key_target and can_invert:
            write_keys(moves.key_target, order, tile, memory, keys_only)
        elif moves.key_target:
            permute_keys(moves.keys, moves.key_target, tile, memory)
        if HAS_VALUES:
            permute_values(moves.values, moves.value_target, tile, memory)
        elif moves.index_size == 8:
            write_wide_indices(moves, tile, memory)
        elif moves.index_size == 4:
            write_narrow_indices(moves, tile, memory)

    @cuda.jit
    def sort_tiles(moves: Moves, order: Order, work: Work, lists: Lists) -> None:
        number = int64(cuda.blockIdx.x)
        tile = find_tile(work, lists, number)
        while tile.lanes:
            sort_and_write(moves, order, tile)
            number += cuda.gridDim.x
            tile = find_tile(work, lists, number)

    parameters, memory = (Moves(), Order(), Work(), Lists()), spec.shared_bytes(spec.threads)
    return Kernel(sort_tiles, parameters, spec.threads, spec.blocks_per_sm, memory)
