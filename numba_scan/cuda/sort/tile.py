"""A tile's way through one sort pass: into registers, sorted into shared memory, and out again.

Each warp holds consecutive keys, and its lanes take turns.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint32, uint64

from numba_scan.cuda.block.digits import RAW_TYPES, Digit, Order, key_reader
from numba_scan.cuda.block.rank import clear_row, count_digit, take_rank
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import load, load_if, store_if
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import opaque, reinterpret
from numba_scan.cuda.sort.passes import Job, Load

SECTOR_BYTES = 32


class TileShape(NamedTuple):
    threads: int  # at least 256
    items: int  # keys for each thread
    blocks_per_sm: int
    value_group: int = 8  # a thread loads its values in groups of so many, one group ahead
    prefetch_tiles: int = 0  # how far ahead a block fetches into L2, which needs sm_90
    whole_sectors: bool = False  # see `_writer`

    @property
    def tile_size(self) -> int:
        return self.threads * self.items


class Held(NamedTuple):
    """A thread's share of the tile, in registers."""

    keys: Any
    values: Any


class Ranked(NamedTuple):
    """The tile in shared memory, sorted by the digit."""

    keys: Any
    values: Any
    moves: Any  # for each digit, what to add to a slot to get the position in the part


class TileSteps(NamedTuple):
    load_keys: Any  # (Job, Order, Held)
    count_keys: Any  # (Job, Digit, Held, the warp's counters)
    rank_keys: Any  # (Job, Digit, Held, the warp's counters, Ranked)
    scatter: Any  # (Job, Digit, Ranked)


def _writer(moved: Load, shape: TileShape, size: int) -> Any:
    """Make `write(target, elements, count, digit, ranked)`, which stores `size` bytes for each key.

    L2 is the bottleneck of a pass, and works hardest on a sector that arrives in parts. So a warp
    writes consecutive slots, and the parts at least arrive together. With `whole_sectors`, it moves
    on by less than its 32 lanes, and leaves a sector that they might not finish to the next turn.
    """
    Position, digit_of = uint64 if moved.wide else uint32, key_reader(moved.keys).digit_of
    SECTOR = SECTOR_BYTES // size if shape.whole_sectors and size >= 4 else 1  # in elements
    SHARE, STRIDE, SLACK = 32 * shape.items, 33 - SECTOR, SECTOR - 1
    TURNS, stored = -(-(SHARE + SLACK) // STRIDE), uint64 if size == 8 else device(lambda raw: raw)

    @device
    def write(target: int64, elements: Any, count: int32, digit: Digit, ranked: Ranked) -> None:
        lane, first = int32(thread_index() & 31), int32((thread_index() >> 5) * SHARE)
        left = opaque(int32(min(count - first, SHARE) - lane))
        misalignment = uint32(uint64(target) // uint64(size))
        for turn in unrolled(TURNS):
            start = int32(turn * STRIDE - SLACK)
            index, wanted = int32(start + lane), start < left
            if start < 0 or start + 32 > SHARE:  # some lanes are beyond the warp's share
                wanted &= index >= 0
                index = int32(min(max(index, 0), SHARE - 1))
            slot = int32(first + index)
            position = Position(ranked.moves[digit_of(ranked.keys[slot], digit)] + Position(slot))
            if SLACK:
                first_lane_of_sector = lane - int32((position + misalignment) & SLACK)
                wanted &= uint32(first_lane_of_sector) < uint32(STRIDE)
            store_if(wanted, target + int64(position) * size, stored(elements[slot]))

    return write


def tile_steps(moved: Load, shape: TileShape) -> TileSteps:
    Raw, KEY, VALUE, WIDENS = moved.keys.raw_type, moved.keys.size, moved.value_size, moved.widens
    Value, ITEMS, TILE, GROUP = (
        RAW_TYPES[VALUE or 1],
        shape.items,
        shape.tile_size,
        shape.value_group,
    )
    _, _, digit_of, padding = key_reader(moved.keys)
    write_keys, write_values, write_widened = (
        _writer(moved, shape, n) for n in (KEY, VALUE or 1, 8)
    )

    @device
    def first_slot() -> int32:
        return int32((thread_index() >> 5) * (32 * ITEMS) + (thread_index() & 31))

    @device
    def load_keys(job: Job, order: Order, held: Held) -> None:
        first = job.keys + (job.tile * TILE + first_slot()) * KEY
        if job.size == TILE:
            for item in unrolled(ITEMS):
                held.keys[item] = load(first + item * 32 * KEY, Raw)
        else:  # the padding ranks last, and is never stored
            left, last = int32(job.size - first_slot()), padding(order)
            for item in unrolled(ITEMS):
                held.keys[item] = load_if(int32(item * 32) < left, first + item * 32 * KEY, last)

    @device
    def load_values(job: Job, held: Held, first_item: int64) -> None:
        """Load a group of values, or make up their indices."""
        position = job.tile * TILE + first_slot()
        left = int32(int32(job.size - first_slot()) if job.values else int32(0))
        for within in unrolled(GROUP):
            item = first_item + within
            if item < ITEMS:
                index = reinterpret((job.first_index + position + item * 32, 0), Value)
                address = job.values + position * VALUE + item * 32 * VALUE
                held.values[item] = load_if(int32(item * 32) < left, address, index)

    @device
    def count_keys(job: Job, digit: Digit, held: Held, row: Any) -> None:
        clear_row(row)
        for item in unrolled(ITEMS):
            count_digit(row, digit_of(held.keys[item], digit))
        if VALUE:
            load_values(job, held, 0)
        cuda.syncthreads()

    @device
    def rank_keys(job: Job, digit: Digit, held: Held, row: Any, ranked: Ranked) -> None:
        for item in unrolled(ITEMS):
            rank = take_rank(row, digit_of(held.keys[item], digit))
            ranked.keys[rank] = held.keys[item]
            if VALUE:
                ranked.values[rank] = held.values[item]
                if item % GROUP == 0:
                    load_values(job, held, item + GROUP)

    @device
    def scatter(job: Job, digit: Digit, ranked: Ranked) -> None:
        """One array after the other, which keeps the parts of a sector close in time."""
        if job.key_target:
            write_keys(job.key_target, ranked.keys, int32(job.size), digit, ranked)
        if WIDENS:  # noqa: SIM102 - Numba prunes only a bare constant
            if job.is_last_step:
                write_widened(job.value_target, ranked.values, int32(job.size), digit, ranked)
                return
        if VALUE:
            write_values(job.value_target, ranked.values, int32(job.size), digit, ranked)

    return TileSteps(load_keys, count_keys, rank_keys, scatter)
