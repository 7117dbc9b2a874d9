"""The tile of `reduce_by_key`, which scans the number of heads and the open run's total together.

A *head* is the first element of a run. It gives its own run's key, and the total of the run before.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, types, uint32, uint64

from numba_scan.core.dtypes import DType
from numba_scan.cuda.arguments import Vector
from numba_scan.cuda.block.scans import warp_inclusive_sum
from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.groups.flags import STRETCH, flag_code
from numba_scan.cuda.groups.strips import strip_code
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import count_bits
from numba_scan.cuda.ptx.memory import advance, load, shared, store, store_each
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import shuffle
from numba_scan.cuda.scan.prefetch import prefetch_elements
from numba_scan.cuda.scan.tile import Aggregate, Items, Tile, TileCode
from numba_scan.cuda.scan.tuning import ScanTuning
from numba_scan.operators.algebra import Algebra, Operator, algebra, bare_algebra
from numba_scan.operators.casts import stored_types


class ByKeySpec(NamedTuple):
    operator: Operator
    key: DType
    number: DType  # of the length
    is_long: bool  # whether the scan needs 64 bits to count the runs
    strip: int
    prefetches: bool
    tuning: ScanTuning
    architecture: int

    def algebra(self) -> Algebra:
        """The state is (the number of heads, the total from the last of them on)."""
        plain = algebra(self.operator, dialect(self.architecture))
        Count = int64 if self.is_long else int32
        combine_totals = plain.combine

        @device
        def combine(left: Any, right: Any) -> Any:
            total = right[1] if right[0] else combine_totals(left[1], right[1])
            return Count(left[0] + right[0]), total

        return bare_algebra(types.Tuple((Count, plain.State)), combine, dialect(self.architecture))

    def tile_code(self) -> TileCode:
        return _tile(self, algebra(self.operator, dialect(self.architecture)), self.algebra())


class ByKeyArrays(NamedTuple):
    sources: tuple[int, ...]
    strides: tuple[int, ...]  # of the sources
    totals: tuple[int, ...]
    keys: Vector = Vector()
    firsts: int = 0  # the address of each run's first key
    length: int = 0  # the address of the number of runs
    size: int = 0  # the room for results


class Ranks(NamedTuple):
    """How many heads a tile has up to some positions."""

    through_lane: int  # in this warp
    before_warp: int
    in_all: int


@device
def _find_head(heads: uint32, through_lane: int32, entry: int32) -> Any:
    """The lane that has the warp's head number `entry`, and its bit there, by binary searches."""
    lane, bit = int32(0), int32(0)
    for level in unrolled(5):
        if shuffle(through_lane, lane + (16 >> level) - 1) <= entry:
            lane = int32(lane + (16 >> level))
    heads = shuffle(heads, lane)
    later = int32(shuffle(through_lane, lane) - entry)  # counting this one
    for level in unrolled(5):
        if int32(count_bits(heads >> (bit + (16 >> level)))) >= later:
            bit = int32(bit + (16 >> level))
    return lane, bit


def _tile(spec: ByKeySpec, rules: Algebra, counted: Algebra) -> TileCode:
    THREADS, WARPS, STRIP = spec.tuning.threads, spec.tuning.threads // 32, spec.strip
    allocate, padding, load_strips, scan_strips, result_at = strip_code(rules, THREADS, STRIP)
    find_tails, differ = flag_code(spec.key, True, False, spec.architecture)
    combine, lower, combine_counted = rules.combine, rules.lower, counted.combine
    (Key, Number), Count = stored_types((spec.key, spec.number)), counted.State[0]
    TILE, TAIL_WORDS, KEY_BYTES = THREADS * STRIP, THREADS + 1, spec.key.itemsize
    SIZES = tuple(kind.bitwidth // 8 for kind in rules.Target)
    PREFETCHES = spec.prefetches

    @device
    def size_of(keys: Vector, first: int64) -> int32:
        return int32(min(keys.length - first, TILE))

    @device
    def find_heads(keys: Vector, first: int64) -> uint32:
        """Those of this thread's strip. Each follows a *tail*, the last element of a run."""
        tails, thread = shared(uint32, TAIL_WORDS), thread_index()
        stretch = (thread >> 5) * STRETCH
        tails[thread + 1] = find_tails(keys, first + stretch) if stretch < TILE else uint32(0)
        if thread == 0:  # the first word has only the bit of the element before the tile
            own = keys.address + first * keys.stride
            is_tail = first == 0 or differ(load(own - keys.stride, Key), load(own, Key))
            tails[0] = is_tail << 31
        cuda.syncthreads()
        bit = 31 + thread * STRIP
        both = uint64(tails[bit >> 5]) | uint64(tails[(bit >> 5) + 1]) << uint64(32)
        return uint32(uint32(both >> uint64(bit & 31)) & uint32((1 << STRIP) - 1))

    @device
    def scan(arrays: ByKeyArrays, tile: Tile, items: Items) -> Any:
        scanned, counts, thread = allocate(), shared(int32, WARPS), thread_index()
        keys, strides, first = arrays.keys, arrays.strides, tile.idx * TILE
        size = size_of(keys, first)
        if PREFETCHES and thread == THREADS - 1:
            prefetch_elements(keys.address, keys.stride, first, size)
            for array in range(len(strides)):
                prefetch_elements(arrays.sources[array], strides[array], first, size)
        load_strips(scanned, advance(arrays.sources, strides, first), strides, size)
        heads = uint32(find_heads(keys, first) & ~padding(size))
        scanned.heads[thread] = heads | padding(size)
        through_lane = warp_inclusive_sum(int32(count_bits(heads)))
        if thread & 31 == 31:
            counts[thread >> 5] = through_lane
        scan_strips(scanned)

        before_warp = in_all = int32(0)
        for warp in range(WARPS):
            before_warp = in_all if warp == thread >> 5 else before_warp
            in_all = int32(in_all + counts[warp])
        aggregate = Count(in_all), result_at(scanned, uint32(size - 1))
        partial = scanned, heads, Ranks(through_lane, before_warp, in_all)
        return Aggregate(aggregate, tile.idx == 0, tile.idx > 0), partial

    @device
    def store_total(arrays: ByKeyArrays, run: int64, total: Any) -> None:
        if run < arrays.size:
            store_each(advance(arrays.totals, SIZES, run), lower(total))

    @device
    def finish(arrays: ByKeyArrays, tile: Tile, items: Items, partial: Any, prefixes: Any) -> None:
        (scanned, heads, ranks), thread = partial, thread_index()
        keys, first = arrays.keys, tile.idx * TILE
        earlier_runs = (prefixes[0][0] if tile.idx else 0) + ranks.before_warp
        count = shuffle(ranks.through_lane, 31)
        for start in range(0, min(count, arrays.size + 1 - earlier_runs), 32):
            entry = int32(start + (thread & 31))
            lane, bit = _find_head(heads, ranks.through_lane, entry)
            position, run = uint32(((thread & -32) + lane) * STRIP + bit), earlier_runs + entry
            if entry < count and run < arrays.size:
                key = load(keys.address + (first + position) * keys.stride, Key)
                store(arrays.firsts + run * KEY_BYTES, key)
            if entry < count and run > 0:
                total = result_at(scanned, uint32(position - 1)) if position else prefixes[0][1]
                if position and ranks.before_warp + entry == 0:  # it began in an earlier tile
                    total = combine(prefixes[0][1], total)
                store_total(arrays, run - 1, total)

        if first + TILE >= keys.length and thread == 0:  # no head follows the last run
            whole = Count(ranks.in_all), result_at(scanned, uint32(size_of(keys, first) - 1))
            runs, total = combine_counted(prefixes[0], whole) if tile.idx else whole
            store_total(arrays, runs - 1, total)
            store(arrays.length, Number(runs))

    sources = (0,) * len(rules.Source)
    return TileCode(scan, finish, ByKeyArrays(sources, sources, (0,) * len(SIZES)))
