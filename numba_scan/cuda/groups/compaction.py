"""The tile of a compaction, which scans the number of places that are kept.

Each warp has a stretch of the tile. Before the look-back it reads only the flags, and keeps a bit
for each. Afterwards it lists the places that are kept in shared memory, and goes down that list, so
that neighbouring lanes store neighbouring results.

For runs, the bit is set at a run's last element. A run's first element and its length then follow
from where the run before it ended, which the scan carries beside the count.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, types, uint16, uint32

from numba_scan.core.dtypes import DType
from numba_scan.cuda.block.reductions import warp_adder
from numba_scan.cuda.block.sums import warp_inclusive_sum
from numba_scan.cuda.groups.flags import STRETCH, flag_code
from numba_scan.cuda.groups.prefetch import range_fetcher
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import (
    ballot,
    count_bits,
    leading_zeros,
    lowest_bit,
)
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
from numba_scan.cuda.scan.head_flags import Vector
from numba_scan.cuda.scan.spec import KernelParts
from numba_scan.cuda.scan.tile import Aggregate, Items, Tile, TileCode
from numba_scan.cuda.scan.tile_state import TileStates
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

    def parts(self) -> KernelParts:
        arrays = (0,) * max(len(self.moved), 1)  # a kernel's argument cannot be an empty tuple
        parameters = arrays, arrays, 0, 0, (0, 0), Setup(arrays)
        rules, tuning = _counting(self), self.tuning
        return KernelParts(rules, _tile(self), tuning, self.architecture, parameters, _unpack)


class Setup(NamedTuple):
    """The kernel's arguments beside the addresses of the flags and of the arrays that move."""

    source_strides: tuple[int, ...]
    flag_stride: int = 0
    flag_count: int = 0
    size: int = 0  # the room for results
    # The addresses of the fields of `Compaction` with these names, or 0.
    length: int = 0
    indices: int = 0
    counts: int = 0
    offsets: int = 0
    # What the scan's kernels read.
    tiles: int = 0
    window: int = 0
    in_place: int = 0
    prefetch: int = 0


class Arrays(NamedTuple):
    flags: int
    sources: tuple[int, ...]
    targets: tuple[int, ...]
    setup: Setup


@device
def _unpack(
    sources: Any, targets: Any, initial: int64, flags: int64, memory: Any, setup: Setup
) -> tuple[Arrays, TileStates]:
    return Arrays(flags, sources, targets, setup), TileStates(memory[0], memory[1], setup.tiles, 1)


def carry_words(spec: CompactionSpec) -> int:
    return (1 + spec.runs) * (1 + spec.is_long)


def _counting(spec: CompactionSpec) -> Algebra:
    """The state is (how many places are kept, one past the last of them)."""
    Count, same = int64 if spec.is_long else int32, device(lambda state: state)
    State = types.UniTuple(Count, 2)
    carrying = Carrying(State, same, same, same)
    if not spec.runs:
        shorten, restore = device(lambda state: state[0]), device(lambda count: (count, Count(0)))
        carrying = Carrying(Count, shorten, restore, same)
    return bare_algebra(State, _combine, carrying, same)


@device
def _combine(left: Any, right: Any) -> Any:
    return same_type(left[0] + right[0], left[0]), max(left[1], right[1])


@device
def _slot(rank: int32) -> int32:
    """Gaps in the list keep lanes that write 32 entries each from sharing a bank."""
    return int32(rank + (rank >> 6 << 1))


def _result_storer(spec: CompactionSpec) -> Compiled:
    """Make the function that stores the results for a warp's list of places in a stretch."""
    RUNS, MOVES, (Index,) = spec.runs, bool(spec.moved), stored_types((spec.number,))
    Moved, INDEX_BYTES = stored_types(spec.moved or (spec.number,)), spec.number.itemsize
    SIZES = tuple(kind.bitwidth // 8 for kind in Moved)
    BATCH = max(_LOADED_WORDS // register_count(Moved), 1)

    @device
    def start_of(places: Any, entry: int32, first: int64, earlier_end: int64) -> int64:
        """The place that a list's entry stands for, which for a run is its first."""
        if not RUNS:
            return first + places[_slot(entry)]
        return first + places[_slot(int32(entry - 1))] + 1 if entry > 0 else earlier_end

    @device
    def store_results(
        arrays: Arrays, places: Any, listed: int32, first: int64, before: Any
    ) -> None:
        setup, lane, (rank, earlier_end) = arrays.setup, int32(thread_index() & 31), before
        count, values = int32(max(min(setup.size - rank, listed), 0)), registers(Moved, BATCH)
        targets, entry = advance(arrays.targets, SIZES, rank), lane
        while MOVES and entry < count:
            for turn in unrolled(BATCH):
                wanted = min(int32(entry + 32 * turn), int32(count - 1))
                start = start_of(places, wanted, first, earlier_end)
                values[turn] = load_each(
                    advance(arrays.sources, setup.source_strides, start), Moved
                )
            for turn in unrolled(BATCH):
                if int32(entry + 32 * turn) < count:
                    store_each(
                        advance(advance(targets, SIZES, entry), SIZES, 32 * turn), values[turn]
                    )
            entry = int32(entry + 32 * BATCH)

        entry = lane
        while entry < count and setup.indices | setup.counts | setup.offsets:
            start = start_of(places, entry, first, earlier_end)
            end = first + places[_slot(entry)] + 1
            at = (rank + entry) * INDEX_BYTES
            if setup.indices:
                store(setup.indices + at, Index(start))
            if RUNS and setup.counts:
                store(setup.counts + at, Index(end - start))
            if RUNS and setup.offsets:
                store(setup.offsets + at + INDEX_BYTES, Index(end))
            entry = int32(entry + 32)

    return store_results


def _tile(spec: CompactionSpec) -> TileCode:
    find_flags = flag_code(spec.flags, spec.runs, spec.equal_nan, spec.architecture).find
    store_results = _result_storer(spec)
    warp_total, (Index,) = warp_adder(spec.architecture), stored_types((spec.number,))
    THREADS, WARPS, State = spec.tuning.threads, spec.tuning.threads // 32, _counting(spec).State
    ALL_LISTS, Count, fetch = WARPS * _LIST_ROOM, State.dtype, range_fetcher(spec.prefetches)

    @device
    def locate(arrays: Arrays, number: int64) -> Tile:
        return Tile(0, number, 1)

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
    def scan(arrays: Arrays, tile: Tile, items: Items) -> Any:
        totals, thread, first = shared(State, WARPS), thread_index(), stretch_start(tile)
        flags = Vector(arrays.flags, arrays.setup.flag_stride, arrays.setup.flag_count)
        if thread & 31 == 0:
            fetch(flags.address, flags.stride, first, min(flags.length - first, STRETCH))
        word = find_flags(flags, first)
        own = state_of(word, first)
        if thread & 31 == 0:
            totals[thread >> 5] = own
        cuda.syncthreads()
        aggregate = earlier_warps = Count(0), Count(0)
        for warp in range(WARPS):
            if warp == thread >> 5:
                earlier_warps = aggregate
            aggregate = _combine(aggregate, totals[warp])
        return Aggregate(aggregate, tile.idx == 0, tile.idx > 0), (word, earlier_warps)

    @device
    def finish(arrays: Arrays, tile: Tile, items: Items, partial: Any, prefixes: Any) -> None:
        (word, before), thread, setup = partial, thread_index(), arrays.setup
        if tile.idx > 0:
            before = _combine(prefixes[0], before)
        places = offset(shared(uint16, ALL_LISTS), (thread >> 5) * _LIST_ROOM)
        own = int32(count_bits(word))
        entry = int32(warp_inclusive_sum(own) - own)
        listed = shuffle(int32(entry + own), 31)
        while word:
            places[_slot(entry)] = 32 * (thread & 31) + lowest_bit(word)
            entry, word = int32(entry + 1), uint32(word & uint32(word - 1))
        cuda.syncwarp()
        store_results(arrays, places, listed, stretch_start(tile), before)
        if tile.idx == setup.tiles - 1 and thread == THREADS - 1:
            store(setup.length, Index(before[0] + listed))
            if setup.offsets:
                store(setup.offsets, Index(0))

    return TileCode(locate, scan, finish, items=1, columns=1, reads=1)
