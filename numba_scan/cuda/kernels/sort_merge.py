"""Merges the two sorted sides of a row, one array of *cargo* at a time.

This is Merge Path (Green, McColl and Bader, 2012). A binary search says how many of the first n
results come from the left side. One such *cut* for each tile, and then one for each thread, leaves
every thread a few keys to merge by itself. Ties go to the left, which keeps the sort stable.

If the row has segments, only the one that lies on both sides is *contested*. Keys before it count
as the least and keys after it as the greatest, so they stay where they are, and are not read.
"""

from typing import Any, NamedTuple

import numba
from numba import cuda, int32, int64, uint16, uint64

from numba_scan.core.keys import KeyFormat
from numba_scan.cuda.block import parts as at
from numba_scan.cuda.block.batch import Segments, listed
from numba_scan.cuda.block.digits import RAW_TYPES, Order, key_reader
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import load, registers, shared, store
from numba_scan.cuda.ptx.sorting import load_if, load_once_if, load_raw, store_raw
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import reinterpret
from numba_scan.cuda.runtime.compiler import Kernel

THREADS = 256
TURNS = 8  # in each, a block moves as many pieces as a tile has keys; wider cargo gets more blocks
# After the control block: where the contested keys start on the left and stop on the right, and
# then a cut before each tile and one after the last. All are 64-bit words.
CONTESTED, CUTS = at.CONTROL_BYTES, at.CONTROL_BYTES + 16


class CutSpec(NamedTuple):
    keys: KeyFormat
    items: int
    # If not 0, the keys lie unsorted, and the cargo is their indices, of so many bytes.
    lookup_size: int = 0

    @property
    def tile_size(self) -> int:
        return THREADS * self.items


class MergeSpec(NamedTuple):
    cut: CutSpec
    unit: int  # the cargo moves in pieces of this many bytes
    axes: int  # that walk the pieces of one element of the target; 0 if there is only one piece
    index_size: int  # 0 unless the cargo is indices


class Side(NamedTuple):
    keys: int = 0
    key_step: int = 0
    length: int = 0
    first_index: int = 0  # what its indices count from
    cargo: int = 0  # dense


class Target(NamedTuple):
    address: int = 0
    step: int = 0
    length: int = 0  # which may leave out the last results
    units: int = 1  # in one element


class Axis(NamedTuple):
    length: int = 1
    stride: int = 0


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


def _whole_ordinal(keys: KeyFormat) -> tuple[Any, Any]:
    """A type and `ordinal_of(raw, order)`. For complex128 it is a pair, so one merge is enough."""
    if keys.size < 16:
        return keys.ordinal_type, key_reader(keys).ordinal_of
    major, minor = (key_reader(KeyFormat(half, 16)).ordinal_of for half in ("major", "minor"))
    pair = device(lambda raw, order: (major(raw, order), minor(raw, order)))
    return numba.types.UniTuple(uint64, 2), pair


def _key_finder(spec: CutSpec) -> Any:
    LOOKUP, Index = spec.lookup_size, RAW_TYPES[spec.lookup_size or 8]

    @device
    def key_address(side: Side, position: int64) -> int64:
        index = int64(load(side.cargo + position * LOOKUP, Index)) if LOOKUP else position
        return side.keys + index * side.key_step

    return key_address


@device
def contested(segments: Segments, control: int64, left_length: int64) -> Any:
    """The start and the end of the segment with the right side's first key."""
    if not segments.number or load(control + at.BAD_OFFSETS, int64):
        return 0, segments.length
    low, high = 0, segments.number - 1
    while low < high:
        middle = (low + high + 1) >> 1
        if listed(segments, middle)[0] <= left_length:
            low = middle
        else:
            high = middle - 1
    return listed(segments, low)


def build_cut(spec: CutSpec) -> Kernel:
    Raw, TILE = spec.keys.raw_type, spec.tile_size
    (_, ordinal_of), key_address = _whole_ordinal(spec.keys), _key_finder(spec)

    @device
    def is_in_order(context: Any, i: int64, j: int64) -> bool:
        left, right, order, start, stop = context
        if i < start or j >= stop:
            return True
        first, second = load_raw(key_address(left, i), Raw), load_raw(key_address(right, j), Raw)
        return ordinal_of(first, order) <= ordinal_of(second, order)

    cut = _cutter(int64, is_in_order)

    @cuda.jit
    def cut_tiles(
        left: Side, right: Side, order: Order, scratch: int64, results: int64, segments: Segments
    ) -> None:
        tile = int64(cuda.grid(1))
        start, stop = contested(segments, scratch, left.length)
        if tile == 0:
            store(scratch + CONTESTED, start)
            store(scratch + CONTESTED + 8, stop - left.length)
        if (tile - 1) * TILE < results:
            context = left, right, order, start, stop - left.length
            found = cut(context, min(tile * TILE, results), left.length, right.length)
            store(scratch + CUTS + 8 * tile, found)

    return Kernel(cut_tiles, (Side(), Side(), Order(), 0, 0, Segments()), THREADS)


@device
def origin_of(slot: int32, tile: Tile, left: Side, right: Side) -> Any:
    """A slot's side, and its position there."""
    if slot < tile.from_left:
        return left, tile.left_start + slot
    return right, tile.right_start - tile.from_left + slot


def _orderer(spec: CutSpec) -> Any:
    """Make `order_tile`, which fills `origins` with the slot that each result comes from."""
    Raw, ITEMS, TILE = spec.keys.raw_type, spec.items, spec.tile_size
    (Ordinal, ordinal_of), key_address = _whole_ordinal(spec.keys), _key_finder(spec)
    load_key = load_if if spec.lookup_size else load_once_if

    @device
    def is_in_order(context: Any, i: int32, j: int32) -> bool:
        ordinals, from_left = context
        return ordinals[i] <= ordinals[int32(from_left + j)]

    cut = _cutter(int32, is_in_order)

    @device
    def load_ordinals(sides: Any, order: Order, tile: Tile, scratch: int64, ordinals: Any) -> None:
        before = load(scratch + CONTESTED, int64) - tile.left_start
        after = load(scratch + CONTESTED + 8, int64) - tile.right_start + tile.from_left
        start = int32(min(max(before, 0), tile.from_left))
        stop = int32(min(max(after, tile.from_left), tile.size))
        addresses, keys = registers(int64, ITEMS), registers(Raw, ITEMS)
        for item in unrolled(ITEMS):
            slot = min(int32(item * THREADS + thread_index()), int32(tile.size - 1))
            addresses[item] = key_address(*origin_of(slot, tile, *sides))
        for item in unrolled(ITEMS):
            slot = int32(item * THREADS + thread_index())
            is_contested = (slot >= start) & (slot < stop)
            keys[item] = load_key(is_contested, addresses[item], reinterpret((0, 0), Raw))
        least, greatest = reinterpret((0, 0), Ordinal), reinterpret((-1, -1), Ordinal)
        for item in unrolled(ITEMS):
            slot, ordinal = int32(item * THREADS + thread_index()), ordinal_of(keys[item], order)
            ordinals[slot] = least if slot < start else ordinal if slot < stop else greatest
        cuda.syncthreads()

    @device
    def order_tile(sides: Any, order: Order, tile: Tile, scratch: int64, origins: Any) -> None:
        """Results past the tile's end get its last slot."""
        ordinals = shared(Ordinal, TILE)
        load_ordinals(sides, order, tile, scratch, ordinals)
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

    return order_tile


def _mover(spec: MergeSpec) -> Any:
    """Make `move_tile`. Neighbouring threads write neighbouring pieces."""
    cut, UNIT, AXES, INDEX = spec
    Unit, Index, ITEMS, TILE = RAW_TYPES[UNIT], RAW_TYPES[INDEX or 8], cut.items, cut.tile_size

    @device
    def read_index(side: Side, position: int64, piece: int64, units: int64) -> Any:
        index = int64(load(side.cargo + position * INDEX, Index)) + side.first_index
        return Unit(index >> 8 * UNIT * piece)

    @device
    def read_value(side: Side, position: int64, piece: int64, units: int64) -> Any:
        return load_raw(side.cargo + (position * units + piece) * UNIT, Unit)

    read = read_index if INDEX else read_value
    split = divide if AXES else device(lambda number, units: (number, 0))

    @device
    def move_tile(
        sides: Any, tile: Tile, origins: Any, target: Target, axes: Any, share: int64
    ) -> None:
        units = target.units if AXES else 1
        pieces, places, count = registers(Unit, ITEMS), registers(int64, ITEMS), tile.size * units
        for turn in range(share * TURNS, min((share + 1) * TURNS, units)):
            first = turn * TILE + thread_index()
            for item in unrolled(ITEMS):
                result, piece = split(min(first + item * THREADS, count - 1), units)
                side, position = origin_of(int32(origins[result]), tile, *sides)
                pieces[item] = read(side, position, piece, units)
                places[item] = target.address + result * target.step
                for level in range(AXES):
                    piece, within = divide(piece, axes[level].length)
                    places[item] += within * axes[level].stride
            for item in unrolled(ITEMS):
                if first + item * THREADS < count:
                    store_raw(places[item], pieces[item])

    return move_tile


def build_merge(spec: MergeSpec) -> Kernel:
    TILE, order_tile, move_tile = spec.cut.tile_size, _orderer(spec.cut), _mover(spec)
    HAS_PIECES = spec.axes > 0

    @cuda.jit
    def merge(
        left: Side, right: Side, order: Order, scratch: int64, target: Target, axes: Any
    ) -> None:
        """`axes` run from the innermost out."""
        number, share = int64(cuda.blockIdx.x), int64(0)
        if HAS_PIECES:
            number, share = divide(number, (target.units + TURNS - 1) // TURNS)
        first, own_cut = number * TILE, scratch + CUTS + 8 * number
        start, stop = load(own_cut, int64), load(own_cut + 8, int64)
        size = int32(min(target.length - first, TILE))
        tile, origins = Tile(start, first - start, int32(stop - start), size), shared(uint16, TILE)
        order_tile((left, right), order, tile, scratch, origins)
        own = Target(target.address + first * target.step, target.step, int64(size), target.units)
        move_tile((left, right), tile, origins, own, axes, share)

    parameters = Side(), Side(), Order(), 0, Target(), (Axis(),) * max(spec.axes, 1)
    is_light = spec.cut.keys.size <= 4 and spec.unit <= 4 and not spec.axes
    return Kernel(merge, parameters, THREADS, 4 if is_light else 2)
