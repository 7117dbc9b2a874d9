"""Merges the two sorted sides of a row, and writes only the indices.

This is Merge Path (Green, McColl and Bader, 2012). A binary search says how many of the first n
results come from the left side. One such *cut* for each tile, and then one for each thread, leaves
every thread a few keys to merge by itself. Ties go to the left, which keeps the sort stable.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint16, uint32

from numba_scan.cuda.block.digits import Order, key_reader
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import load, registers, shared, store
from numba_scan.cuda.ptx.sorting import load_once
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.keys import KeyFormat

THREADS = 256


class MergeSpec(NamedTuple):
    keys: KeyFormat
    items: int

    @property
    def tile_size(self) -> int:
        return THREADS * self.items


class Side(NamedTuple):
    keys: int = 0
    indices: int = 0  # uint32, counting from the side's start
    length: int = 0


class Tile(NamedTuple):
    """The keys of one tile of the result. In its *slots*, those from the left side go first."""

    left_start: int
    right_start: int
    from_left: int
    size: int


def _cutter(Index: Any, is_in_order: Any) -> Any:
    """`is_in_order(context, i, j)` says whether the left's key i goes before the right's key j."""

    @device
    def cut(context: Any, results: Any, left_length: Any, right_length: Any) -> Any:
        low, high = Index(max(results - right_length, 0)), Index(min(results, left_length))
        while low < high:
            middle = Index(Index(low + high) >> 1)
            if is_in_order(context, middle, Index(results - 1 - middle)):
                low = Index(middle + 1)
            else:
                high = middle
        return low

    return cut


def build_cut(spec: MergeSpec) -> Kernel:
    Raw, KEY, TILE = spec.keys.raw_type, spec.keys.size, spec.tile_size
    ordinal_of = key_reader(spec.keys).ordinal_of

    @device
    def is_in_order(context: Any, i: int64, j: int64) -> bool:
        left, right, order = context
        first, second = load(left + i * KEY, Raw), load(right + j * KEY, Raw)
        return ordinal_of(first, order) <= ordinal_of(second, order)

    cut = _cutter(int64, is_in_order)

    @cuda.jit
    def cut_tiles(left: Side, right: Side, order: Order, cuts: int64) -> None:
        """There is a cut before each tile, and one after the last."""
        tile, length = int64(cuda.grid(1)), left.length + right.length
        if (tile - 1) * TILE < length:
            context, results = (left.keys, right.keys, order), min(tile * TILE, length)
            store(cuts + 8 * tile, cut(context, results, left.length, right.length))

    return Kernel(cut_tiles, (Side(), Side(), Order(), 0), THREADS)


@device
def address_of(slot: int32, tile: Tile, left: int64, right: int64, size: int64) -> int64:
    if slot < tile.from_left:
        return left + (tile.left_start + slot) * size
    return right + (tile.right_start - tile.from_left + slot) * size


def build_merge(spec: MergeSpec) -> Kernel:
    Raw, Ordinal, KEY = spec.keys.raw_type, spec.keys.ordinal_type, spec.keys.size
    ITEMS, TILE, ordinal_of = spec.items, spec.tile_size, key_reader(spec.keys).ordinal_of

    @device
    def is_in_order(context: Any, i: int32, j: int32) -> bool:
        ordinals, from_left = context
        return ordinals[i] <= ordinals[int32(from_left + j)]

    cut = _cutter(int32, is_in_order)

    @device
    def load_ordinals(left: Side, right: Side, order: Order, tile: Tile, ordinals: Any) -> None:
        keys = registers(Raw, ITEMS)
        for item in unrolled(ITEMS):
            slot = min(int32(item * THREADS + thread_index()), int32(tile.size - 1))
            keys[item] = load_once(address_of(slot, tile, left.keys, right.keys, KEY), Raw)
        for item in unrolled(ITEMS):
            ordinals[item * THREADS + thread_index()] = ordinal_of(keys[item], order)
        cuda.syncthreads()

    @device
    def find_origins(tile: Tile, ordinals: Any, origins: Any) -> None:
        """For each result, the slot that it comes from. Those past the tile's end get its last."""
        first, last = int32(thread_index() * ITEMS), int32(tile.size - 1)
        results, from_right = min(first, tile.size), int32(tile.size - tile.from_left)
        left = cut((ordinals, tile.from_left), results, tile.from_left, from_right)
        right = int32(tile.from_left + results - left)
        left_key, right_key = ordinals[min(left, last)], ordinals[min(right, last)]
        for item in unrolled(ITEMS):
            takes_left = (left < tile.from_left) & ((right > last) | (left_key <= right_key))
            origin = left if takes_left else right
            origins[int32(first + item)] = min(origin, last)
            following = ordinals[min(int32(origin + 1), last)]
            if takes_left:
                left, left_key = int32(left + 1), following
            else:
                right, right_key = int32(right + 1), following
        cuda.syncthreads()

    @device
    def write_indices(left: Side, right: Side, tile: Tile, origins: Any, target: int64) -> None:
        indices = registers(uint32, ITEMS)
        for item in unrolled(ITEMS):
            slot = int32(origins[item * THREADS + thread_index()])
            index = load(address_of(slot, tile, left.indices, right.indices, 4), uint32)
            indices[item] = uint32(index + (0 if slot < tile.from_left else left.length))
        for item in unrolled(ITEMS):
            if int32(item * THREADS + thread_index()) < tile.size:
                store(target + (item * THREADS + thread_index()) * 4, indices[item])

    @cuda.jit
    def merge(left: Side, right: Side, order: Order, cuts: int64, target: int64) -> None:
        ordinals, origins = shared(Ordinal, TILE), shared(uint16, TILE)
        first, own_cut = int64(cuda.blockIdx.x) * TILE, cuts + 8 * int64(cuda.blockIdx.x)
        start, stop = load(own_cut, int64), load(own_cut + 8, int64)
        size = int32(min(left.length + right.length - first, TILE))
        tile = Tile(start, first - start, int32(stop - start), size)
        load_ordinals(left, right, order, tile, ordinals)
        find_origins(tile, ordinals, origins)
        write_indices(left, right, tile, origins, target + 4 * first)

    return Kernel(merge, (Side(), Side(), Order(), 0, 0), THREADS, 4 if KEY == 4 else 2)
