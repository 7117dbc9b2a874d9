"""Onesweep's look-back: how many keys with each digit lie in a part's earlier tiles.

This is Merrill and Garland's decoupled look-back, once for each digit. A block whose predecessor
has stalled counts that tile itself, which is the fallback of Smith, Levien and Owens.

Each tile has one *descriptor* for each digit: a word with a flag in the top two bits, and a count
below. It is complete in itself, so nothing here needs a fence. docs/sort.md has the argument.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64

from numba_scan.cuda.block.keys import BINS, Order, key_reader
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import (
    atomic_reference,
    load_relaxed,
    registers,
    shared,
    shared_max,
    store_relaxed,
)
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.sort.onesweep.faults import Faults, fault_hook
from numba_scan.cuda.sort.onesweep.passes import PassTypes, TileWork, count_type
from numba_scan.cuda.sort.onesweep.tile import SharedTile, TileShape, tile_counter
from numba_scan.cuda.tuning import FaultInjection

# The flags: nothing yet in this pass, the tile's own count, and the count up to and including it.
INVALID, AGGREGATE, INCLUSIVE = 0, 1, 2


class LookBackPolicy(NamedTuple):
    window: int  # predecessors that are read in one round trip
    spin_limit: int  # fruitless polls before a block counts a stalled predecessor itself
    injection: FaultInjection


class Column(NamedTuple):
    """The descriptors of one digit in all the tiles of one part, as one pass sees them."""

    address: int  # of the first tile's
    parity: int  # the bits that this pass inverts in each


class LookBack(NamedTuple):
    """The whole block calls the first two, and thread d passes the tile's `count` of digit d."""

    publish_aggregate: Any  # (SharedTile, states, count)
    look_back: Any  # (SharedTile, states, count, order) adds to `tile.offsets`; ends with a barrier
    faults: Faults


@device
def pass_parity(pass_index: int64) -> int64:
    """The bits to invert in the flags that a pass reads and writes.

    A pass leaves every flag INCLUSIVE. Every second pass inverts that bit, so what the pass before
    left reads as INVALID, and the descriptors need clearing only before the first.
    """
    return (pass_index & 1) * INCLUSIVE


def look_back_functions(moved: PassTypes, shape: TileShape, policy: LookBackPolicy) -> LookBack:
    Word, WORD_BYTES = count_type(moved.wide)
    FLAG_SHIFT, PITCH = 8 * WORD_BYTES - 2, BINS * WORD_BYTES
    COUNT_MASK, TILE, KEY = (1 << FLAG_SHIFT) - 1, shape.tile_size, moved.keys.size
    WINDOW, SPIN_LIMIT = policy.window, policy.spin_limit
    count_tile, digit_at = tile_counter(moved.keys, shape.threads), key_reader(moved.keys).digit_at

    @device
    def column_of(work: TileWork, states: int64) -> Column:
        address = states + (work.number - work.tile) * PITCH + thread_index() * WORD_BYTES
        return Column(address, Word(pass_parity(work.pass_index) << FLAG_SHIFT))

    @device
    def read(column: Column, index: int32) -> Any:
        return Word(load_relaxed(column.address + int64(index) * PITCH, Word) ^ column.parity)

    @device
    def encode(column: Column, flag: int64, count: Any) -> Any:
        return Word(Word(flag << FLAG_SHIFT | int64(count)) ^ column.parity)

    @device
    def is_published(work: TileWork, states: int64) -> bool:
        return read(column_of(work, states), int32(work.tile)) >> Word(FLAG_SHIFT) != INVALID

    faults = fault_hook(policy.injection, is_published)
    before_publishing, on_fallback = faults.before_publishing, faults.on_fallback

    @device
    def publish_aggregate(tile: SharedTile, states: int64, count: int32) -> None:
        work = tile.work[0]
        column, index = column_of(work, states), int32(work.tile)
        before_publishing(work, states)
        if thread_index() < BINS:
            store_relaxed(column.address + int64(index) * PITCH, encode(column, AGGREGATE, count))

    @device
    def walk(column: Column, index: int32, prefix: Any) -> Any:
        """Add the counts from tile `index` back to `prefix`, as far as an inclusive one.

        Returns -1, or the index of a tile that has stalled, and then the sum so far.
        """
        words, polls = registers(Word, WINDOW), int32(0)
        while index >= 0 and polls < SPIN_LIMIT:
            for distance in unrolled(WINDOW):
                words[distance] = read(column, max(int32(index - distance), int32(0)))
            polls = int32(polls + (words[0] >> Word(FLAG_SHIFT) == INVALID))
            going = True
            for distance in unrolled(WINDOW):
                flag = words[distance] >> Word(FLAG_SHIFT)
                going &= (flag != INVALID) & (index >= 0)
                if going:
                    prefix = Word(prefix + (words[distance] & Word(COUNT_MASK)))
                    index = int32(-1) if flag == INCLUSIVE else int32(index - 1)
        return index, prefix

    @device
    def fall_back(tile: SharedTile, column: Column, awaited: int32, order: Order) -> None:
        """Count the nearest tile that any thread awaits, and publish that on its block's behalf."""
        nearest = shared(int32, 1)
        on_fallback()
        if thread_index() == 0:
            nearest[0] = 0
        cuda.syncthreads()
        shared_max(nearest, 0, awaited)
        cuda.syncthreads()
        index, work = nearest[0], tile.work[0]
        # This is safe at any time, because a pass never writes the buffer that it reads.
        digit = digit_at(order, work.digit_index)
        count = count_tile(work.keys + index * TILE * KEY, TILE, digit, tile.counters)
        if thread_index() < BINS:
            seen = read(column, index)
            if seen >> Word(FLAG_SHIFT) == INVALID:
                # A plain store could land after the owner's INCLUSIVE, and spoil the next pass.
                descriptor = atomic_reference(column.address + int64(index) * PITCH, Word)
                aggregate = encode(column, AGGREGATE, count)
                cuda.atomic.cas(descriptor, 0, Word(seen ^ column.parity), aggregate)

    @device
    def look_back(tile: SharedTile, states: int64, count: int32, order: Order) -> None:
        work = tile.work[0]
        column, index = column_of(work, states), int32(work.tile)
        prefix, awaited = Word(0), int32(index - 1)
        pending = thread_index() < BINS
        while True:
            if pending:
                awaited, prefix = walk(column, awaited, prefix)
                pending = awaited >= 0
                if not pending:
                    inclusive = encode(column, INCLUSIVE, int64(prefix) + count)
                    store_relaxed(column.address + int64(index) * PITCH, inclusive)
                    tile.offsets[thread_index()] += prefix
            if not cuda.syncthreads_or(int32(pending)):
                return
            fall_back(tile, column, awaited if pending else int32(0), order)

    return LookBack(publish_aggregate, look_back, faults)
