"""A segmented scan of a tile in shared memory, for reductions to pick their totals from.

Each thread scans a *strip* of neighbouring elements, and the block then scans the strips' totals.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint32

from numba_scan.cuda.block.scans import lane_scanner, warp_scanner
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import ballot, lane_masks
from numba_scan.cuda.ptx.memory import advance, load_each, registers, shared
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import register_count, shuffle
from numba_scan.operators.algebra import Algebra
from numba_scan.operators.dialect import Compiled

_LOADED_WORDS = 16  # that a thread has in flight


class Scanned(NamedTuple):
    """Arrays in shared memory. The last two have an entry for each strip."""

    states: Any  # each strip, scanned by itself
    heads: Any  # a bit for each head in the strip
    carries: Any  # the result at the strip's last element


class StripCode(NamedTuple):
    """Device functions. All threads call `load` and `scan`, and there is a barrier between them."""

    allocate: Compiled  # () -> Scanned
    # (the tile's size) -> a bit for each position of this thread's strip that is past the end. They
    # must count as heads, so that a user's operator is never applied to them.
    padding: Compiled
    load: Compiled  # (scanned, the first element's addresses, strides, the tile's size)
    scan: Compiled  # (scanned), once its heads are set. It ends with a barrier.
    result_at: Compiled  # (scanned, position) -> the inclusive result there, within the tile


def strip_code(rules: Algebra, threads: int, strip: int) -> StripCode:
    """`strip` is odd, so that threads which walk their strips use different banks."""
    Source, State, lift, combine = rules.Source, rules.State, rules.lift, rules.combine
    THREADS, WARPS, STRIP, TILE = threads, threads // 32, strip, threads * strip
    BATCH = max(_LOADED_WORDS // register_count(Source), 1)
    BATCHES = -(-STRIP // BATCH)

    @device
    def allocate() -> Scanned:
        return Scanned(shared(State, TILE), shared(uint32, THREADS), shared(State, THREADS))

    @device
    def padding(size: int32) -> uint32:
        own = min(max(size - thread_index() * STRIP, 0), STRIP)
        return uint32((1 << STRIP) - (1 << own))

    @device
    def load(tile: Scanned, sources: Any, strides: Any, size: int32) -> None:
        """Past the end of the tile, its last element is read again."""
        elements, last = registers(Source, BATCH), uint32(size - 1)
        for batch in unrolled(BATCHES):
            first = batch * BATCH * THREADS + thread_index()
            for turn in unrolled(BATCH):
                if batch * BATCH + turn < STRIP:
                    position = min(uint32(first + turn * THREADS), last)
                    elements[turn] = load_each(advance(sources, strides, position), Source)
            for turn in unrolled(BATCH):
                if batch * BATCH + turn < STRIP:
                    tile.states[first + turn * THREADS] = lift(elements[turn])

    @device
    def extend(totals: Any, _: int64, is_open: bool, left: Any, joins: bool) -> None:
        if joins & is_open:
            totals[0] = combine(left, totals[0])

    scan_lanes = lane_scanner(extend, vector=1)
    scan_warps = warp_scanner(State, combine, WARPS, has_heads=True)

    @device
    def scan(tile: Scanned) -> None:
        thread, total = thread_index(), registers(State, 1)
        heads, first = tile.heads[thread], int32(thread * STRIP)
        total[0] = tile.states[first]
        for item in unrolled(STRIP - 1):
            state = tile.states[first + item + 1]
            total[0] = state if heads & uint32(2 << item) else combine(total[0], state)
            tile.states[first + item + 1] = total[0]

        lanes = ballot(heads)
        heads_below = uint32(lanes & lane_masks()[0])
        scan_lanes(total, 0, heads == 0, heads_below)
        earlier = scan_warps(shuffle(total[0], 31), lanes != 0, thread >> 5).total
        extend(total, 0, heads == 0, earlier, thread >= 32 and heads_below == 0)
        tile.carries[thread] = total[0]
        cuda.syncthreads()

    @device
    def result_at(tile: Scanned, position: uint32) -> Any:
        strip = uint32(position // uint32(STRIP))
        heads_so_far = uint32(tile.heads[strip] << (31 - position + strip * STRIP))
        state = tile.states[position]
        return combine(tile.carries[strip - 1], state) if strip and not heads_so_far else state

    return StripCode(allocate, padding, load, scan, result_at)
