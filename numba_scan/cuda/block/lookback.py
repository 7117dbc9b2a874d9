"""The look-back: how a tile learns what came before it, without ever waiting for long.

The block reads a window of the slots before its own. It steps back, a window at a time, until it
finds a complete value, and then folds the aggregates after that one from left to right. That is
the order of a serial pass over the tiles, so the bits do not depend on which value it found.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint32, uint64

from numba_scan.cuda.block.posts import Board, is_current, posts, tagged
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import atomic_reference, load_relaxed, offset, registers, shared
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.tuning import ScanTuning
from numba_scan.operators.algebra import Algebra
from numba_scan.operators.dialect import Compiled

_FOLD_STEP = 8  # aggregates that are loaded together, ahead of the serial fold


class Place(NamedTuple):
    """Where a tile is: at `band` in each of `width` neighbouring chains, from `chain` on."""

    chain: int
    band: int
    width: int


def look_back(algebra: Algebra, tuning: ScanTuning, chains: int, reads: int) -> Compiled:
    """Make `find_prefix` for tiles of up to `chains` chains. A thread reads up to `reads` slots."""
    State, combine, settle = algebra.State, algebra.combine, algebra.settle
    slot, *_, read = posts(State)
    THREADS, PATIENCE, SHORT_PATIENCE = tuning.threads, tuning.patience, tuning.short_patience
    CHAINS, READS, SLOTS = chains, reads, tuning.threads * reads

    @device
    def read_window(
        board: Board, place: Place, window: int32, skipped: int64, values: Any, nearest: Any
    ) -> None:
        """Read each chain's `window` slots beyond the `skipped` nearest, into `values`.

        `nearest` gets the depths of the nearest slot that is missing, and that is complete.
        """
        thread, width = uint32(thread_index()), uint32(place.width)
        first, column = int32(thread // width), int32(thread % width)
        rounds = int32(uint32(THREADS) // width)
        if first >= min(rounds, window):
            return
        seen, flags = registers(State, READS), registers(uint32, READS)
        for turn in unrolled(READS):
            # Past the window or the first band, a repeat is harmless and saves a branch.
            depth = min(int32(first + turn * rounds), int32(window - 1))
            address = slot(board, place.chain + column, max(place.band - 1 - skipped - depth, 0))
            is_posted, is_complete, seen[turn] = read(board, address)
            flags[turn] = is_posted + is_complete
        missing, complete = window, window
        for turn in unrolled(READS):
            depth = int32(first + turn * rounds)
            if depth < window:
                values[int32(depth * width + column)] = seen[turn]
                missing = min(missing, depth) if flags[turn] == 0 else missing
                complete = min(complete, depth) if flags[turn] == 2 else complete
        cuda.atomic.min(nearest[0], uint32(column), missing)
        cuda.atomic.min(nearest[1], uint32(column), complete)

    @device
    def fold(prefix: Any, values: Any, width: int32, depth: int32) -> Any:
        """Add a chain's values above `depth` to `prefix`, from the farthest to the nearest."""
        step = registers(State, _FOLD_STEP)
        while depth >= _FOLD_STEP:
            for turn in unrolled(_FOLD_STEP):
                step[turn] = values[int32((depth - 1 - turn) * width)]
            for turn in unrolled(_FOLD_STEP):
                prefix = combine(prefix, step[turn])
            depth = int32(depth - _FOLD_STEP)
        while depth > 0:
            depth = int32(depth - 1)
            prefix = combine(prefix, values[int32(depth * width)])
        return settle(prefix)

    @device
    def out_of_patience(board: Board, polls: int32, notice: uint64) -> bool:
        """One wait that ran out shows that blocks are not in step, so all others are cut short."""
        if polls >= PATIENCE and thread_index() == 0:
            cuda.atomic.max(
                atomic_reference(board.address, uint64), 0, tagged(board, uint32(0), uint32(0))
            )
        return cuda.syncthreads_or(int32(polls >= PATIENCE or is_current(board, notice))) != 0

    @device
    def find_prefix(
        board: Board, place: Place, window: int32, resume: int64, prefixes: Any
    ) -> int64:
        """Put each chain's exclusive prefix into `prefixes`, and return 0.

        Or give up on a tile that has not posted, and return how many bands back it is. After
        posting for that tile, pass the same number as `resume`. All threads take part, and thread
        `i` looks after chain `i`.
        """
        values, late = shared(State, SLOTS), cuda.shared.array(1, int32)
        nearest = cuda.shared.array(CHAINS, int32), cuda.shared.array(CHAINS, int32)
        thread, width = uint32(thread_index()), int32(place.width)
        has_chain = thread < width
        if has_chain:
            nearest[0][thread] = nearest[1][thread] = window
        cuda.syncthreads()
        skipped, polls, returning = max(resume - 1, 0), int32(0), False
        if skipped:
            skipped -= skipped % window
        while True:
            notice = uint64(0)
            if polls >= SHORT_PATIENCE and thread == 0:
                notice = load_relaxed(board.address, uint64)
            read_window(board, place, window, skipped, values, nearest)
            cuda.syncthreads()
            missing, complete = window, int32(0)
            if has_chain:
                missing, complete = nearest[0][thread], nearest[1][thread]
                nearest[0][thread] = nearest[1][thread] = window

            if cuda.syncthreads_or(int32(missing < complete)):
                if polls >= SHORT_PATIENCE and out_of_patience(board, polls, notice):
                    break
                polls = int32(polls + 1)
            elif not returning and cuda.syncthreads_or(int32(complete == window)):
                skipped += window
            else:
                if has_chain:
                    own = offset(values, thread)
                    start = own[int32(complete * width)] if complete < window else prefixes[thread]
                    prefixes[thread] = fold(start, own, width, complete)
                if skipped == 0:
                    return int64(0)
                # Slots only ever gain, so the nearer windows are still fully posted.
                skipped, returning = skipped - window, True
                cuda.syncthreads()

        if thread == 0:
            late[0] = 0
        cuda.syncthreads()
        if missing < complete:
            cuda.atomic.max(late, 0, missing)
        cuda.syncthreads()
        return skipped + late[0] + 1

    return find_prefix
