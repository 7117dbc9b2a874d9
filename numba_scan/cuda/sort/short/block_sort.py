"""The kernel that sorts whole rows and segments in shared memory, and writes each key once.

The sort of a tile gives the origin of each slot's key. Keys, values and indices are then written by
those origins.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint8, uint32

from numba_scan.core.keys import KeyFormat, inverse_function
from numba_scan.cuda.block import sort, warp_sort
from numba_scan.cuda.block.keys import RAW_TYPES, Order, key_reader
from numba_scan.cuda.block.tagged import SortMemory
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import ballot, multiply_add_wide
from numba_scan.cuda.ptx.memory import load, registers, shared, shared_view, store_if
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import opaque
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.sort.short.lists import Lists
from numba_scan.cuda.sort.short.segments import Moves
from numba_scan.cuda.sort.short.tile import Method, Tile, Work, by_block, by_warp


def slot_bytes(keys: KeyFormat, value_size: int) -> int:
    """Values pass through the radix keys' shared memory, which comes last and so can grow."""
    return max(keys.radix_type.bitwidth // 8, min(value_size, 8))


class BlockSortSpec(NamedTuple):
    keys: KeyFormat
    value_size: int  # 0 if there are no values, or only indices
    architecture: int
    threads: int  # the most that a launch has; 32 means the warp's sort
    blocks_per_sm: int

    def shared_bytes(self, threads: int) -> int:
        size = slot_bytes(self.keys, self.value_size)
        if self.threads == 32:
            return warp_sort.shared_bytes(size)
        return sort.shared_bytes(threads, size)


def _item_access(method: Method, size: int, stride: int) -> tuple[Any, Any]:
    """Make `read` and `write`, for `size` bytes of elements that lie `stride` apart."""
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
        zero = 0 if moves.whole_indices else tile.skipped - tile.first
        for item in unrolled(ITEMS):
            origin = int32(memory.words[index_of_item(item)] & memory.origin_mask)
            index, position, _ = locate(tile, zero, 1, item)
            write(tile, moves.indices, item, index + int32(position + origin - slot_of(item)))

    return write_indices


def key_loader(method: Method, keys: KeyFormat) -> Any:
    """Make `load_keys`, which says whether every key can be had back from its radix key."""
    Raw, Key = keys.raw_type, keys.radix_type
    ITEMS, index_of_item = method.items, method.index_of_item
    radix_key_of = key_reader(keys).radix_key_of
    read, _ = _item_access(method, keys.size, keys.size)
    CAN_INVERT, IS_FLOAT = keys.has_inverse, keys.family != "integer"
    SPARE, LOW_BITS = max(32 - 8 * keys.size, 0), Key.bitwidth - 32
    ALL_BITS = (1 << 8 * keys.size) - 1 if keys.size < 8 else -1
    NAN_FLIP = ALL_BITS if keys.nan_first else 0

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
            greatest = max(greatest, top_word(keys[item] ^ Key(NAN_FLIP)))
        # As an integer, no float is less than -0.0. And NaN's radix key is at one end.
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
                key = memory.keys[origin_index(memory, item)]
                write(tile, target, item, raw_of(Key(key ^ flip)))

    return write_keys


def build(spec: BlockSortSpec) -> Kernel:
    Key, KEY, VALUE = spec.keys.radix_type, spec.keys.size, spec.value_size
    BY_WARP, FITS_WORD = spec.threads == 32, Key == uint32 and not VALUE
    method = (by_warp if BY_WARP else by_block)(spec.keys, spec.architecture)
    ITEMS, find_tile, lay_out = method.items, method.find_tile, method.lay_out
    load_keys, sort_tile = key_loader(method, spec.keys), method.sort_tile
    write_keys, permute_keys = _key_writer(method, spec.keys), _permuter(method, KEY)
    permute_values = _permuter(method, VALUE or KEY)
    write_narrow_indices, write_wide_indices = _index_writer(method, 4), _index_writer(method, 8)

    @device
    def write_tile(
        moves: Moves, order: Order, tile: Tile, can_invert: bool, keys_only: bool
    ) -> None:
        memory = lay_out(shared(uint8, 0))
        if moves.key_target and can_invert:
            write_keys(moves.key_target, order, tile, memory, keys_only)
        elif moves.key_target:
            permute_keys(moves.keys, moves.key_target, tile, memory)
        if VALUE:
            permute_values(moves.values, moves.value_target, tile, memory)
        elif moves.index_size == 8:
            write_wide_indices(moves, tile, memory)
        elif moves.index_size == 4:
            write_narrow_indices(moves, tile, memory)

    @cuda.jit
    def sort_tiles(moves: Moves, order: Order, work: Work, lists: Lists) -> None:
        number = uint32(cuda.blockIdx.x)
        while True:
            tile = find_tile(work, lists, int64(number))
            if not tile.lanes:
                return
            keys, memory = registers(Key, ITEMS), lay_out(shared(uint8, 0))
            can_invert = load_keys(moves.keys, order, tile, memory, keys)
            keys_only = FITS_WORD and can_invert and not moves.indices
            sort_tile(keys, tile, memory, keys_only)
            if not BY_WARP:  # the block's sort has no registers to spare for the tile's place
                tile = find_tile(work, lists, int64(opaque(number)))
            write_tile(moves, order, tile, can_invert, keys_only)
            number = uint32(number + cuda.gridDim.x)

    parameters, memory = (Moves(), Order(), Work(), Lists()), spec.shared_bytes(spec.threads)
    return Kernel(sort_tiles, parameters, spec.threads, spec.blocks_per_sm, memory)
