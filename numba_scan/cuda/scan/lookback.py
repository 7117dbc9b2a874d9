"""Merrill and Garland's look-back: how a tile learns the prefix of all that comes before it.

The block reads a *window* of its predecessors' descriptors. It steps back, a window at a time,
until it finds an inclusive prefix, and then adds the aggregates after that one from left to right.
A serial pass over the tiles would add them in the same order, so the bits of the result do not
depend on which inclusive prefix was found.

The block never waits for long. If a descriptor stays invalid for `spin_limit` polls, the look-back
gives up and names that stalled predecessor, and the kernel falls back.
"""

from typing import Any

from numba import cuda, int32, int64, uint32, uint64

from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import atomic_reference, load_relaxed, offset, registers, shared
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.scan.tile import Tile
from numba_scan.cuda.scan.tile_state import TileStates, descriptors, is_valid, tagged
from numba_scan.cuda.scan.tuning import ScanTuning
from numba_scan.operators.algebra import Algebra
from numba_scan.operators.dialect import Compiled

_FOLD_STEP = 8  # aggregates that are loaded together, ahead of the serial fold
_INVALID, _INCLUSIVE = 0, 2  # what a descriptor holds; 1 is an aggregate


def window_steps(algebra: Algebra, tuning: ScanTuning, reads: int) -> tuple[Compiled, Compiled]:
    """Make `read_window` and `fold`. A descriptor's *distance* is 0 for the window's nearest."""
    combine, (Carry, _, restore, normalise, spare_words) = algebra.combine, algebra.carrying
    access = descriptors(Carry, spare_words)
    address_of, read = access.address_of, access.read
    THREADS, READS = tuning.threads, reads

    @device
    def read_window(
        states: TileStates, tile: Tile, window: int32, skipped: int64, values: Any, nearest: Any
    ) -> None:
        """For each column, read the `window` descriptors behind the `skipped` nearest ones.

        `nearest` gets the distance of the nearest invalid one, and of the nearest inclusive one.
        """
        thread, width = uint32(thread_index()), uint32(tile.width)
        first, column = int32(thread // width), int32(thread % width)
        rounds = int32(uint32(THREADS) // width)
        if first >= min(rounds, window):
            return
        seen, status = registers(Carry, READS), registers(uint32, READS)
        for turn in unrolled(READS):
            # Past the window or the first tile, a repeated read is harmless and saves a branch.
            distance = min(int32(first + turn * rounds), int32(window - 1))
            index = max(tile.idx - 1 - skipped - distance, 0)
            has_value, has_prefix, seen[turn] = read(
                states, address_of(states, tile.column + column, index)
            )
            status[turn] = has_value + has_prefix
        invalid, inclusive = window, window
        for turn in unrolled(READS):
            distance = int32(first + turn * rounds)
            if distance < window:
                values[int32(distance * width + column)] = seen[turn]
                invalid = min(invalid, distance) if status[turn] == _INVALID else invalid
                inclusive = min(inclusive, distance) if status[turn] == _INCLUSIVE else inclusive
        cuda.atomic.min(nearest[0], uint32(column), invalid)
        cuda.atomic.min(nearest[1], uint32(column), inclusive)

    @device
    def fold(prefix: Any, values: Any, width: int32, distance: int32) -> Any:
        """Add a column's aggregates that are nearer than `distance` to `prefix`, farthest first."""
        step = registers(Carry, _FOLD_STEP)
        while distance >= _FOLD_STEP:
            for turn in unrolled(_FOLD_STEP):
                step[turn] = values[int32((distance - 1 - turn) * width)]
            for turn in unrolled(_FOLD_STEP):
                prefix = combine(prefix, restore(step[turn]))
            distance = int32(distance - _FOLD_STEP)
        while distance > 0:
            distance = int32(distance - 1)
            prefix = combine(prefix, restore(values[int32(distance * width)]))
        return normalise(prefix)

    return read_window, fold


def prefix_finder(algebra: Algebra, tuning: ScanTuning, columns: int, reads: int) -> Compiled:
    """Make `find_prefix`. No barrier may directly follow it: docs/protocol.md says why."""
    read_window, fold = window_steps(algebra, tuning, reads)
    Carry, restore = algebra.carrying.Carry, algebra.carrying.restore
    COLUMNS, CAPACITY = columns, tuning.threads * reads
    SPIN_LIMIT, SHORT_SPIN_LIMIT = tuning.spin_limit, tuning.short_spin_limit

    @device
    def gives_up(states: TileStates, polls: int32, fallback_flag: uint64) -> bool:
        """One block that reaches the spin limit sets a flag, and all others then give up sooner.

        It has shown that blocks are not running in order, so long waits would be wasted.
        """
        if polls >= SPIN_LIMIT and thread_index() == 0:
            flag = tagged(states, uint32(0), uint32(0))
            cuda.atomic.max(atomic_reference(states.address, uint64), 0, flag)
        is_over = polls >= SPIN_LIMIT or is_valid(states, fallback_flag)
        return cuda.syncthreads_or(int32(is_over)) != 0

    @device
    def find_prefix(
        states: TileStates, tile: Tile, window: int32, resume: int64, prefixes: Any
    ) -> int64:
        """Put each column's exclusive prefix into `prefixes`, and return 0.

        Or give up on a stalled predecessor, and return how many tiles back it is. After the
        fallback, pass that number as `resume`. All threads call this, and thread `i` looks after
        column `i`.
        """
        values, stalled = shared(Carry, CAPACITY), cuda.shared.array(1, int32)
        nearest = cuda.shared.array(COLUMNS, int32), cuda.shared.array(COLUMNS, int32)
        thread, width = uint32(thread_index()), int32(tile.width)
        has_column = thread < width
        if has_column:
            nearest[0][thread] = nearest[1][thread] = window
        cuda.syncthreads()
        skipped, polls, returning = max(resume - 1, 0), int32(0), False
        if skipped:
            skipped -= skipped % window
        while True:
            fallback_flag = uint64(0)
            if polls >= SHORT_SPIN_LIMIT and thread == 0:
                fallback_flag = load_relaxed(states.address, uint64)
            read_window(states, tile, window, skipped, values, nearest)
            cuda.syncthreads()
            invalid, inclusive = window, int32(0)
            if has_column:
                invalid, inclusive = nearest[0][thread], nearest[1][thread]
                nearest[0][thread] = nearest[1][thread] = window

            if cuda.syncthreads_or(int32(invalid < inclusive)):  # a value is missing: poll again
                if polls >= SHORT_SPIN_LIMIT and gives_up(states, polls, fallback_flag):
                    break
                polls = int32(polls + 1)
            elif not returning and cuda.syncthreads_or(int32(inclusive == window)):
                skipped += window  # there are only aggregates here: step back
            else:
                if has_column:
                    own = offset(values, thread)
                    found = inclusive < window
                    start = restore(own[int32(inclusive * width)]) if found else prefixes[thread]
                    prefixes[thread] = fold(start, own, width, inclusive)
                if skipped == 0:
                    return int64(0)
                # Return through the nearer windows. A valid descriptor never becomes invalid.
                skipped, returning = skipped - window, True
                cuda.syncthreads()

        if thread == 0:
            stalled[0] = 0
        cuda.syncthreads()
        if invalid < inclusive:
            cuda.atomic.max(stalled, 0, invalid)
        cuda.syncthreads()
        return skipped + stalled[0] + 1

    return find_prefix
