"""The tile of a compaction, which scans the number of positions that are kept.

Each warp has a stretch of the tile. Before the look-back it reads only the flags, and keeps a bit
for each. Afterwards it lists the positions that are kept in shared memory, and goes down that list,
so that neighbouring lanes store neighbouring results.

For runs, the bit is set at a run's last element. A run's first element and its length then follow
from where the run before it ended, which the scan carries beside the count.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, types, uint16, uint32

from numba_scan.core.dtypes import DType
from numba_scan.cuda.arguments import Vector
from numba_scan.cuda.block.reductions import warp_adder
from numba_scan.cuda.block.scans import warp_inclusive_sum, warp_scanner
from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.groups.flags import STRETCH, flag_code
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import ballot, count_bits, leading_zeros, lowest_bit
from numba_scan.cuda.ptx.memory import (
    advance,
    load_each,
    offset,
    registers,
    shared,
    store,
    store_each,
)
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import register_count, same_type, shuffle
from numba_scan.cuda.scan.prefetch import prefetch_elements
from numba_scan.cuda.scan.tile import Aggregate, Items, Tile, TileCode
from numba_scan.cuda.scan.tuning import ScanTuning
from numba_scan.operators.algebra import Algebra, bare_algebra
from numba_scan.operators.builtin import Carrying
from numba_scan.operators.casts import stored_types
from numba_scan.operators.dialect import Compiled

_LIST_ROOM = STRETCH + STRETCH // 32  # see `_slot`
_LOADED_WORDS = 8  # that a thread has in flight


class CompactionSpec(NamedTuple):
    flags: DType
    runs: bool
    equal_nan: bool
    moved: tuple[DType, ...]
    number: DType  # of the length, the indices, the counts and the offsets
    is_long: bool  # whether the scan needs 64 bits to count the flags
    prefetches: bool
    tuning: ScanTuning
    architecture: int

    def algebra(self) -> Algebra:
        """The state is (how many positions are kept, one past the last of them)."""
        Count, language = int64 if self.is_long else int32, dialect(self.architecture)
        shorten, restore = device(lambda state: state[0]), device(lambda count: (count, Count(0)))
        carrying = None if self.runs else Carrying(Count, shorten, restore, language.chain())
        return bare_algebra(types.UniTuple(Count, 2), _combine, language, carrying)

    def tile_code(self) -> TileCode:
        return _tile(self)


class CompactionArrays(NamedTuple):
    """Addresses, or 0, for the fields of `Compaction` with these names."""

    sources: tuple[int, ...]
    strides: tuple[int, ...]  # of the sources
    targets: tuple[int, ...]
    flags: Vector = Vector()
    size: int = 0
    length: int = 0
    indices: int = 0
    counts: int = 0
    offsets: int = 0


@device
def _combine(left: Any, right: Any) -> Any:
    return same_type(left[0] + right[0], left[0]), max(left[1], right[1])


@device
def _slot(rank: int32) -> int32:
    """Gaps in the list keep lanes that write 32 entries each from sharing a bank."""
    return int32(rank + (rank >> 6 << 1))


def _result_storer(spec: CompactionSpec) -> Compiled:
    """Make the function that stores the results for a warp's list of positions in a stretch."""
    RUNS, MOVES, (Index,) = spec.runs, bool(spec.moved), stored_types((spec.number,))
    Moved, INDEX_BYTES = stored_types(spec.moved or (spec.number,)), spec.number.itemsize
    SIZES = tuple(kind.bitwidth // 8 for kind in Moved)
    BATCH = max(_LOADED_WORDS // register_count(Moved), 1)

    @device
    def start_of(positions: Any, entry: int32, first: int64, earlier_end: int64) -> int64:
        """The position that a list's entry stands for, which for a run is its first."""
        if not RUNS:
            return first + positions[_slot(entry)]
        return first + positions[_slot(int32(entry - 1))] + 1 if entry > 0 else earlier_end

    @device
    def store_results(
        arrays: CompactionArrays, positions: Any, listed: int32, first: int64, before: Any
    ) -> None:
        lane, (rank, earlier_end) = int32(thread_index() & 31), before
        count, values = int32(max(min(arrays.size - rank, listed), 0)), registers(Moved, BATCH)
        targets, entry = advance(arrays.targets, SIZES, rank), lane
        while MOVES and entry < count:
            for turn in unrolled(BATCH):
                wanted = min(int32(entry + 32 * turn), int32(count - 1))
                start = start_of(positions, wanted, first, earlier_end)
                values[turn] = load_each(advance(arrays.sources, arrays.strides, start), Moved)
            for turn in unrolled(BATCH):
                if int32(entry + 32 * turn) < count:
                    store_each(
                        advance(advance(targets, SIZES, entry), SIZES, 32 * turn), values[turn]
                    )
            entry = int32(entry + 32 * BATCH)

        entry = lane
        while entry < count and arrays.indices | arrays.counts | arrays.offsets:
            start = start_of(positions, entry, first, earlier_end)
            end = first + positions[_slot(entry)] + 1
            at = (rank + entry) * INDEX_BYTES
            if arrays.indices:
                store(arrays.indices + at, Index(start))
            if RUNS and arrays.counts:
                store(arrays.counts + at, Index(end - start))
            if RUNS and arrays.offsets:
                store(arrays.offsets + at + INDEX_BYTES, Index(end))
            entry = int32(entry + 32)

    return store_results


def _tile(spec: CompactionSpec) -> TileCode:
    find_flags = flag_code(spec.flags, spec.runs, spec.equal_nan, spec.architecture).find
    store_results = _result_storer(spec)
    warp_total, (Index,) = warp_adder(spec.architecture), stored_types((spec.number,))
    THREADS, WARPS, State = spec.tuning.threads, spec.tuning.threads // 32, spec.algebra().State
    ALL_LISTS, Count, PREFETCHES = WARPS * _LIST_ROOM, State.dtype, spec.prefetches
    scan_warps = warp_scanner(State, _combine, WARPS, has_heads=False)

    @device
    def stretch_start(tile: Tile) -> int64:
        return (tile.idx * WARPS + (thread_index() >> 5)) * STRETCH

    @device
    def state_of(word: uint32, first: int64) -> Any:
        """The state of a stretch, from each lane's word of it."""
        lanes = ballot(word)
        lane = int32(31 - leading_zeros(lanes))
        end = first + 32 * lane + 32 - leading_zeros(shuffle(word, lane))
        return Count(warp_total(count_bits(word))), Count(end if lanes else 0)

    @device
    def scan(arrays: CompactionArrays, tile: Tile, items: Items) -> Any:
        flags, first = arrays.flags, stretch_start(tile)
        if PREFETCHES and thread_index() & 31 == 0:
            prefetch_elements(
                flags.address, flags.stride, first, min(flags.length - first, STRETCH)
            )
        word = find_flags(flags, first)
        warps = scan_warps(state_of(word, first), False, WARPS)
        earlier = warps.earlier if thread_index() >= 32 else (Count(0), Count(0))
        return Aggregate(warps.total, tile.idx == 0, tile.idx > 0), (word, earlier)

    @device
    def finish(
        arrays: CompactionArrays, tile: Tile, items: Items, partial: Any, prefixes: Any
    ) -> None:
        (word, before), thread = partial, thread_index()
        if tile.idx > 0:
            before = _combine(prefixes[0], before)
        positions = offset(shared(uint16, ALL_LISTS), (thread >> 5) * _LIST_ROOM)
        own = int32(count_bits(word))
        entry = int32(warp_inclusive_sum(own) - own)
        listed = shuffle(int32(entry + own), 31)
        while word:
            positions[_slot(entry)] = 32 * (thread & 31) + lowest_bit(word)
            entry, word = int32(entry + 1), uint32(word & uint32(word - 1))
        cuda.syncwarp()
        store_results(arrays, positions, listed, stretch_start(tile), before)
        if thread == THREADS - 1 and stretch_start(tile) + STRETCH >= arrays.flags.length:
            store(arrays.length, Index(before[0] + listed))
            if arrays.offsets:
                store(arrays.offsets, Index(0))

    moved = (0,) * max(len(spec.moved), 1)
    return TileCode(scan, finish, CompactionArrays(moved, moved, moved))
