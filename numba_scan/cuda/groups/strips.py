"""A segmented scan of a tile in shared memory, for reductions to pick their totals from.

Each thread scans a *strip* of neighbouring elements, and the block then scans the strips' totals.
A *head* is the first element of a segment. Nothing from the left reaches it or what follows it.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, uint32

from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import ballot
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
    # (the tile's size) -> a bit for each place of this thread's strip that is past the end. They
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
    def scan(tile: Scanned) -> None:
        lasts, has_head = shared(State, WARPS), shared(uint32, WARPS)
        thread = thread_index()
        lane, warp, first = int32(thread & 31), int32(thread >> 5), int32(thread * STRIP)
        heads, running = tile.heads[thread], tile.states[first]
        for item in unrolled(STRIP - 1):
            state = tile.states[first + item + 1]
            running = state if heads & uint32(2 << item) else combine(running, state)
            tile.states[first + item + 1] = running

        lanes = ballot(heads)
        up_to_here = uint32(lanes << (31 - lane))  # the top bit is this lane's
        for level in unrolled(5):
            left = shuffle(running, lane - (1 << level))
            if lane >> level and not up_to_here >> (32 - (1 << level)):
                running = combine(left, running)
        if lane == 31:
            lasts[warp], has_head[warp] = running, lanes
        cuda.syncthreads()

        if warp > 0 and not up_to_here:
            earlier = lasts[0]
            for other in range(1, WARPS - 1):
                if other < warp:
                    earlier = lasts[other] if has_head[other] else combine(earlier, lasts[other])
            running = combine(earlier, running)
        tile.carries[thread] = running
        cuda.syncthreads()

    @device
    def result_at(tile: Scanned, position: uint32) -> Any:
        strip = uint32(position // uint32(STRIP))
        heads_so_far = uint32(tile.heads[strip] << (31 - position + strip * STRIP))
        state = tile.states[position]
        return combine(tile.carries[strip - 1], state) if strip and not heads_so_far else state

    return StripCode(allocate, padding, load, scan, result_at)
