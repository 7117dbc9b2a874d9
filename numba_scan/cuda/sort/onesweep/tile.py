"""A tile's way through one pass: into registers, sorted into shared memory, and out again.

Each warp holds consecutive keys, and its lanes take turns: CUB's warp-striped arrangement.
"""

from typing import Any, NamedTuple

import numba
from numba import cuda, int32, int64, uint8, uint32, uint64

from numba_scan.core.keys import KeyFormat
from numba_scan.cuda.block import rank as ranking
from numba_scan.cuda.block.keys import BINS, RAW_TYPES, Digit, Order, key_reader
from numba_scan.cuda.block.scans import block_exclusive_sum
from numba_scan.cuda.block.sweep import sweeper
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import evict_normal, prefetch_range
from numba_scan.cuda.ptx.memory import (
    atomic_reference,
    load,
    load_if,
    shared,
    shared_view,
    store_if,
)
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import opaque, reinterpret
from numba_scan.cuda.sort.onesweep import parts as at
from numba_scan.cuda.sort.onesweep import passes
from numba_scan.cuda.sort.onesweep.parts import Parts, tile_count
from numba_scan.cuda.sort.onesweep.passes import NO_WORK, Buffers, PassTypes, TileWork
from numba_scan.cuda.sort.tuning import TileShape
from numba_scan.cuda.tuning import SECTOR_BYTES

_WORK = numba.typeof(NO_WORK)


class SharedTile(NamedTuple):
    """A block's arrays in shared memory."""

    work: Any  # one `TileWork`. Each step reads it afresh, which leaves the registers to the keys.
    counters: Any  # see block/rank.py
    keys: Any  # sorted by the digit, as are the values
    values: Any
    offsets: Any  # for each digit, what to add to a key's slot to get its position in the part


class Items(NamedTuple):
    """A thread's share of the tile, in registers."""

    keys: Any
    values: Any


def shared_bytes(moved: PassTypes, shape: TileShape) -> int:
    """The dynamic shared memory of a `SharedTile`."""
    return ranking.counter_bytes(shape.threads) + shape.tile_size * (
        moved.keys.size + moved.value_size
    )


def tile_allocator(moved: PassTypes, shape: TileShape) -> Any:
    """Make `shared_tile() -> SharedTile`."""
    Raw, Value = moved.keys.raw_type, RAW_TYPES[moved.value_size or 1]
    Position, KEYS_AT = passes.count_type(moved.wide)[0], ranking.counter_bytes(shape.threads)
    VALUES_AT = KEYS_AT + shape.tile_size * moved.keys.size

    @device
    def shared_tile() -> SharedTile:
        memory = shared(uint8, 0)
        keys, values = shared_view(memory, KEYS_AT, Raw), shared_view(memory, VALUES_AT, Value)
        counters = shared_view(memory, 0, int32)
        return SharedTile(shared(_WORK, 1), counters, keys, values, shared(Position, BINS))

    return shared_tile


def tile_taker(moved: PassTypes, tile_for: Any) -> Any:
    """Make `take_tile(tile, parts, buffers, pass_index)`, which says whether it found one.

    With rows, there is a block for each tile. The host does not know how many tiles segments have,
    so there a few blocks draw tickets until none are left. `tile_for(ticket, tiles)` is the tile.
    """
    work_of = passes.work_finder(moved)

    @device
    def next_work(parts: Parts, buffers: Buffers, pass_index: int64) -> TileWork:
        tickets = atomic_reference(parts.control + at.TICKETS + 8 * pass_index, int64)
        tiles = tile_count(parts)
        while True:
            ticket = int64(cuda.atomic.add(tickets, 0, 1) if parts.owners else cuda.blockIdx.x)
            if ticket >= tiles:
                return NO_WORK
            work = work_of(parts, buffers, pass_index, tile_for(ticket, tiles))
            if work.size or not parts.owners:
                return work

    @device
    def take_tile(tile: SharedTile, parts: Parts, buffers: Buffers, pass_index: int64) -> bool:
        if thread_index() == 0:
            tile.work[0] = next_work(parts, buffers, pass_index)
        cuda.syncthreads()
        return tile.work[0].size != 0

    return take_tile


def _prefetcher(moved: PassTypes, shape: TileShape) -> Any:
    KEY, VALUE, TILE = moved.keys.size, moved.value_size, shape.tile_size
    AHEAD, SHARE = shape.prefetch_tiles, 32 * shape.items
    if not AHEAD:
        return device(lambda work, parts: None)

    @device
    def prefetch(work: TileWork, parts: Parts) -> None:
        """Each warp starts fetching its share of a later, whole tile of the row into L2."""
        is_whole = work.tile + AHEAD + 1 < parts.row_tiles
        if thread_index() & 31 == 0 and not parts.owners and is_whole:
            first = (work.tile + AHEAD) * TILE + (thread_index() >> 5) * SHARE
            prefetch_range((work.keys + first * KEY) & -16, SHARE * KEY, evict_normal())
            if VALUE and work.values:
                prefetch_range((work.values + first * VALUE) & -16, SHARE * VALUE, evict_normal())

    return prefetch


def _writer(moved: PassTypes, shape: TileShape, size: int) -> Any:
    """Make `write(target, elements, count, digit, tile)`, which stores `size` bytes for each key.

    L2 is the bottleneck of a pass, and works hardest on a sector that arrives in pieces. So a warp
    writes consecutive slots, and the pieces at least arrive together. With `whole_sectors`, it
    moves on by fewer than 32 slots a turn, and leaves to the next turn any sector that it might
    not finish.
    """
    Position, digit_of = passes.count_type(moved.wide)[0], key_reader(moved.keys).digit_of
    SECTOR = SECTOR_BYTES // size if shape.whole_sectors and size >= 4 else 1  # in elements
    SHARE, STRIDE, SLACK = 32 * shape.items, 33 - SECTOR, SECTOR - 1
    TURNS, stored = -(-(SHARE + SLACK) // STRIDE), uint64 if size == 8 else device(lambda raw: raw)

    @device
    def write(target: int64, elements: Any, count: int32, digit: Digit, tile: SharedTile) -> None:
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
            position = Position(tile.offsets[digit_of(tile.keys[slot], digit)] + Position(slot))
            if SLACK:
                first_lane_of_sector = lane - int32((position + misalignment) & SLACK)
                wanted &= uint32(first_lane_of_sector) < uint32(STRIDE)
            store_if(wanted, target + int64(position) * size, stored(elements[slot]))

    return write


class TileSteps(NamedTuple):
    """The steps of a pass. The whole block calls each, and thread d looks after digit d."""

    load_keys: Any  # (tile, items, order, parts) -> where the part's keys with digit d start
    count_digits: Any  # (tile, items, order) -> how many of the tile's keys have digit d
    rank_keys: Any  # (tile, items, order, that start, that count)
    scatter: Any  # (tile, order), once the earlier tiles' counts have been added to `tile.offsets`


def tile_steps(moved: PassTypes, shape: TileShape) -> TileSteps:
    Raw, KEY, VALUE, WIDENS = moved.keys.raw_type, moved.keys.size, moved.value_size, moved.widens
    Value, (Position, POSITION_BYTES) = RAW_TYPES[VALUE or 1], passes.count_type(moved.wide)
    ITEMS, TILE, GROUP, WARPS = shape.items, shape.tile_size, shape.value_group, shape.threads // 32
    _, digit_at, digit_of, padding = key_reader(moved.keys)
    prefetch = _prefetcher(moved, shape)
    write_keys, write_values, write_widened = (
        _writer(moved, shape, size) for size in (KEY, VALUE or 1, 8)
    )

    @device
    def first_slot() -> int32:
        return int32((thread_index() >> 5) * (32 * ITEMS) + (thread_index() & 31))

    @device
    def load_keys(tile: SharedTile, items: Items, order: Order, parts: Parts) -> Any:
        work, thread = tile.work[0], thread_index()
        start = load_if(thread < BINS, work.starts + thread * POSITION_BYTES, Position(0))
        first = work.keys + (work.tile * TILE + first_slot()) * KEY
        if work.size == TILE:
            for item in unrolled(ITEMS):
                items.keys[item] = load(first + item * 32 * KEY, Raw)
        else:  # the padding ranks last, and is never stored
            left, last = int32(work.size - first_slot()), padding(order)
            for item in unrolled(ITEMS):
                items.keys[item] = load_if(int32(item * 32) < left, first + item * 32 * KEY, last)
        prefetch(tile.work[0], parts)  # after the loads, which would otherwise queue behind it
        return start

    @device
    def load_values(work: TileWork, items: Items, first_item: int64) -> None:
        """Load a group of values, or make up their indices."""
        position = work.tile * TILE + first_slot()
        left = int32(int32(work.size - first_slot()) if work.values else int32(0))
        for within in unrolled(GROUP):
            item = first_item + within
            if item < ITEMS:
                index = reinterpret((work.first_index + position + item * 32, 0), Value)
                address = work.values + position * VALUE + item * 32 * VALUE
                items.values[item] = load_if(int32(item * 32) < left, address, index)

    @device
    def count_digits(tile: SharedTile, items: Items, order: Order) -> int32:
        work, row = tile.work[0], ranking.own_row(tile.counters)
        digit = digit_at(order, work.digit_index)
        ranking.clear_row(row)
        for item in unrolled(ITEMS):
            ranking.count_digit(row, digit_of(items.keys[item], digit))
        if VALUE:
            load_values(work, items, 0)
        cuda.syncthreads()
        return ranking.bin_total(tile.counters, WARPS, thread_index())

    @device
    def rank_keys(tile: SharedTile, items: Items, order: Order, start: Any, count: int32) -> None:
        start_in_tile, _ = block_exclusive_sum(count, BINS // 32, shared(int32, 8))
        ranking.start_bin(tile.counters, WARPS, thread_index(), start_in_tile)
        cuda.syncthreads()
        if thread_index() < BINS:
            tile.offsets[thread_index()] = start - Position(start_in_tile)
        work, row = tile.work[0], ranking.own_row(tile.counters)
        digit = digit_at(order, work.digit_index)
        for item in unrolled(ITEMS):
            rank = ranking.take_rank(row, digit_of(items.keys[item], digit))
            tile.keys[rank] = items.keys[item]
            if VALUE:
                tile.values[rank] = items.values[item]
                if item % GROUP == 0:
                    load_values(work, items, item + GROUP)

    @device
    def scatter(tile: SharedTile, order: Order) -> None:
        """One array after the other, which keeps the pieces of a sector close in time."""
        work = tile.work[0]
        count, digit = int32(work.size), digit_at(order, work.digit_index)
        if work.key_target:
            write_keys(work.key_target, tile.keys, count, digit, tile)
        if WIDENS:  # noqa: SIM102 - Numba prunes only a bare constant
            if work.is_last_pass:
                write_widened(work.value_target, tile.values, count, digit, tile)
                return
        if VALUE:
            write_values(work.value_target, tile.values, count, digit, tile)

    return TileSteps(load_keys, count_digits, rank_keys, scatter)


def tile_counter(keys: KeyFormat, threads: int) -> Any:
    """Make `count_tile(address, count, digit, counters)`, for keys that are not in registers.

    The whole block calls it, and thread d gets the number of keys with digit d.
    """
    digit_of, WARPS = key_reader(keys).digit_of, threads // 32

    @device
    def count_key(context: Any, state: Any, raw: Any, _: int64) -> Any:
        row, digit = context
        ranking.count_digit(row, digit_of(raw, digit))
        return state

    sweep = sweeper(keys, threads, count_key)

    @device
    def count_tile(address: int64, count: int64, digit: Digit, counters: Any) -> int32:
        row = ranking.own_row(counters)
        ranking.clear_row(row)
        sweep(address, count, (row, digit), 0)
        cuda.syncthreads()
        return ranking.bin_total(counters, WARPS, thread_index())

    return count_tile
