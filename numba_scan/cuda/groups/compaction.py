"""The tile of a compaction, which scans the number of places that are kept.

Before the look-back, a block reads only its flags, and keeps a bit for each. Afterwards each warp
takes a *stretch* of 1,024 places at a time. It lists those that are kept in shared memory, and
goes down that list, so that neighbouring lanes store neighbouring results.

For runs, the bit is set at a run's last element. A run's first element and its length then follow
from where the run before it ended, which the scan carries beside the count.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, types, uint16, uint32

from numba_scan.core.dtypes import DType
from numba_scan.cuda.block.reductions import warp_adder
from numba_scan.cuda.block.sums import warp_inclusive_sum
from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import (
    ballot,
    count_bits,
    leading_zeros,
    lowest_bit,
    multiply_add_wide,
)
from numba_scan.cuda.ptx.memory import (
    advance,
    load,
    load_each,
    offset,
    registers,
    shared,
    store,
    store_each,
)
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import register_count, shuffle
from numba_scan.cuda.scan.spec import KernelParts
from numba_scan.cuda.scan.tile import Aggregate, Items, Tile, TileCode
from numba_scan.cuda.scan.tile_state import TileStates
from numba_scan.cuda.scan.tuning import ScanTuning
from numba_scan.operators.algebra import Algebra
from numba_scan.operators.builtin import Carrying
from numba_scan.operators.casts import NOT_A_TIME, reader, stored_types
from numba_scan.operators.dialect import Compiled

STRETCH = 32 * 32
_LIST_ROOM = STRETCH + STRETCH // 32  # see `_slot`
_LOADED_WORDS = 16  # that a thread has in flight


class CompactionSpec(NamedTuple):
    flags: DType
    runs: bool
    equal_nan: bool
    moved: tuple[DType, ...]
    number: DType  # of the length, the indices, the counts and the offsets
    flag_words: int
    tuning: ScanTuning
    architecture: int

    def parts(self) -> KernelParts:
        arrays = (0,) * max(len(self.moved), 1)  # a kernel's argument cannot be an empty tuple
        parameters = arrays, arrays, 0, 0, (0, 0), Setup(arrays)
        rules, tuning = _counting(self.runs), self.tuning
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


def carry_words(runs: bool) -> int:
    return 4 if runs else 2


def _counting(runs: bool) -> Algebra:
    """The state is (how many places are kept, one past the last of them)."""
    State, same = types.UniTuple(int64, 2), device(lambda state: state)
    carrying = Carrying(State, same, same, same)
    if not runs:
        shorten, restore = device(lambda state: state[0]), device(lambda count: (count, int64(0)))
        carrying = Carrying(int64, shorten, restore, same)
    return Algebra(
        Source=State,
        Initial=State,
        State=State,
        Target=State,
        lift=same,
        seed=same,
        combine=_combine,
        lower=same,
        append=_combine,
        append_hastily=_combine,
        carrying=carrying,
        neutral=None,
        nested=False,
        foreign=False,
    )


@device
def _combine(left: Any, right: Any) -> Any:
    return left[0] + right[0], max(left[1], right[1])


@device
def _slot(rank: int32) -> int32:
    """Gaps in the list keep lanes that write 32 entries each from sharing a bank."""
    return int32(rank + (rank >> 6 << 1))


def _flag_finder(spec: CompactionSpec) -> Compiled:
    """Make the function that gives each lane the 32 bits of its own part of a stretch."""
    (Flag,), RUNS, EQUAL_NAN = stored_types((spec.flags,)), spec.runs, spec.equal_nan
    decode, IS_TIME = (
        reader(spec.flags, spec.flags, dialect(spec.architecture)),
        spec.flags.kind in "mM",
    )
    BATCH = _LOADED_WORDS // register_count(Flag) // (1 + RUNS)

    @device
    def is_missing(value: Any) -> bool:
        return value == NOT_A_TIME if IS_TIME else value != value

    @device
    def differ(left: Any, right: Any) -> bool:
        if EQUAL_NAN:
            return (left != right) & (not (is_missing(left) & is_missing(right)))
        return (left != right) | (IS_TIME and is_missing(left))

    @device
    def find_flags(arrays: Arrays, first: int64) -> uint32:
        lane, stride = int32(thread_index() & 31), int32(arrays.setup.flag_stride)
        if first >= arrays.setup.flag_count:
            return uint32(0)
        start = arrays.flags + first * stride
        last = int32(
            min(arrays.setup.flag_count - 1 - first, STRETCH)
        )  # which stands in for any later
        own, following, word = registers(Flag, BATCH), registers(Flag, BATCH), uint32(0)
        for batch in range(0, 32, BATCH):
            for turn in unrolled(BATCH):
                place = int32(32 * (batch + turn) + lane)
                own[turn] = load(multiply_add_wide(min(place, last), stride, start), Flag)
                if RUNS:
                    after = min(int32(place + 1), last)
                    following[turn] = load(multiply_add_wide(after, stride, start), Flag)
            for turn in unrolled(BATCH):
                value = decode(own[turn])
                bits = ballot(differ(value, decode(following[turn])) if RUNS else value != 0)
                word = bits if lane == int32(batch + turn) else word

        last_bit = int32(last - 32 * lane)
        if last_bit < 0:
            return uint32(0)
        if last_bit < 32:  # the array ends here, and so does its last run
            word = uint32(word & ((2 << last_bit) - 1) | RUNS << last_bit)
        return word

    return find_flags


def _result_storer(spec: CompactionSpec) -> Compiled:
    """Make the function that stores the results for a warp's list of places in a stretch."""
    RUNS, MOVES, (Index,) = spec.runs, bool(spec.moved), stored_types((spec.number,))
    Moved, INDEX_BYTES = stored_types(spec.moved or (spec.number,)), spec.number.itemsize
    SIZES = tuple(kind.bitwidth // 8 for kind in Moved)
    BATCH = max(_LOADED_WORDS // 2 // register_count(Moved), 1)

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
            start, end = (
                start_of(places, entry, first, earlier_end),
                first + places[_slot(entry)] + 1,
            )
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
    find_flags, store_results = _flag_finder(spec), _result_storer(spec)
    warp_total, (Index,) = warp_adder(spec.architecture), stored_types((spec.number,))
    THREADS, WORDS, WARPS = spec.tuning.threads, spec.flag_words, spec.tuning.threads // 32
    ALL_WORDS, ALL_LISTS, State = THREADS * WORDS, WARPS * _LIST_ROOM, _counting(spec.runs).State

    @device
    def locate(arrays: Arrays, number: int64) -> Tile:
        return Tile(0, number, 1)

    @device
    def stretch_start(tile: Tile, turn: int64) -> int64:
        return ((tile.idx * WARPS + (thread_index() >> 5)) * WORDS + turn) * STRETCH

    @device
    def state_of(word: uint32, first: int64) -> Any:
        """The state of a stretch, from each lane's word of it."""
        lanes = ballot(word)
        lane = int32(31 - leading_zeros(lanes))
        end = first + 32 * lane + 32 - leading_zeros(shuffle(word, lane))
        return int64(warp_total(count_bits(word))), end if lanes else int64(0)

    @device
    def scan(arrays: Arrays, tile: Tile, items: Items) -> Any:
        words, totals, thread = shared(uint32, ALL_WORDS), shared(State, WARPS), thread_index()
        total = int64(0), int64(0)
        for turn in range(WORDS):
            first = stretch_start(tile, turn)
            word = words[turn * THREADS + thread] = find_flags(arrays, first)
            total = _combine(total, state_of(word, first))
        if thread & 31 == 0:
            totals[thread >> 5] = total
        cuda.syncthreads()
        aggregate = earlier_warps = int64(0), int64(0)
        for warp in range(WARPS):
            if warp == thread >> 5:
                earlier_warps = aggregate
            aggregate = _combine(aggregate, totals[warp])
        return Aggregate(aggregate, tile.idx == 0, tile.idx > 0), (words, earlier_warps)

    @device
    def finish(arrays: Arrays, tile: Tile, items: Items, partial: Any, prefixes: Any) -> None:
        (words, before), thread, setup = partial, thread_index(), arrays.setup
        if tile.idx > 0:
            before = _combine(prefixes[0], before)
        places = offset(shared(uint16, ALL_LISTS), (thread >> 5) * _LIST_ROOM)
        for turn in range(WORDS):
            first, word = stretch_start(tile, turn), words[turn * THREADS + thread]
            stretch, own = state_of(word, first), int32(count_bits(word))
            entry = int32(warp_inclusive_sum(own) - own)
            while word:
                places[_slot(entry)] = 32 * (thread & 31) + lowest_bit(word)
                entry, word = int32(entry + 1), uint32(word & uint32(word - 1))
            cuda.syncwarp()
            store_results(arrays, places, int32(stretch[0]), first, before)
            cuda.syncwarp()
            before = _combine(before, stretch)
        if tile.idx == setup.tiles - 1 and thread == THREADS - 1:
            store(setup.length, Index(before[0]))
            if setup.offsets:
                store(setup.offsets, Index(0))

    return TileCode(locate, scan, finish, items=1, columns=1, reads=1)
