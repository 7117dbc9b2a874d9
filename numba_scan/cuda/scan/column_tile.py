"""Scanning a column tile: down each thread's rows, then across the groups of threads.

As in a row tile, a float sum adds every level to every element, so that it never steps down. Other
operators apply the levels only to a thread's last row, and scan its other rows again at the end.

A *head* is the first row of a segment. All columns have their heads in the same rows.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint8, uint64

from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import registers, shared
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import opaque
from numba_scan.cuda.scan.column_layout import ColumnShape, Share, column_layout, staged_elements
from numba_scan.cuda.scan.tile import (
    Aggregate,
    Arrays,
    Items,
    Start,
    Tile,
    TileCode,
    condition_remover,
    initial_reader,
    load_flags,
)
from numba_scan.cuda.scan.tuning import ScanTuning
from numba_scan.operators.algebra import Algebra

_STEP = 8  # groups whose last values are loaded together, ahead of the serial scan


class GroupPrefixes(NamedTuple):
    """What lies above each thread in its tile. The arrays are in shared memory."""

    values: Any  # for each thread, the aggregate of the groups above it
    has_head: Any  # for each thread, whether a segment starts in those groups
    own_heads: int  # a bit for each of this thread's rows, set if it starts a segment


def stage_bytes(algebra: Algebra, items: int, threads: int) -> int:
    """An upper bound on the shared memory that a staged tile passes through."""

    def size(kinds: Any) -> int:
        sizes = [kind.bitwidth // 8 for kind in kinds]
        return max(sizes) * len(sizes)

    return staged_elements(items, threads) * max(size(algebra.Source), size(algebra.Target))


def column_tile(algebra: Algebra, shape: ColumnShape, start: Start, tuning: ScanTuning) -> TileCode:
    State, Target = algebra.State, algebra.Target
    lift, append, combine, lower = algebra.lift, algebra.append, algebra.combine, algebra.lower
    THREADS, SEGMENTED = tuning.threads, shape.segmented
    locate, share_of, column_of, load_tile, store_tile = column_layout(algebra, shape, THREADS)
    read_initial, unconditional = initial_reader(algebra, start), condition_remover(algebra)
    ROWS, RUNS, ITEMS = shape.rows, shape.runs, shape.rows * shape.runs
    FIRST_NESTED = 0 if algebra.nested else ROWS - 1
    EXCLUSIVE, SEEDED, HIDE_PADDING = start.exclusive, start.seeded, algebra.foreign

    @device
    def find_heads(arrays: Arrays, share: Share) -> uint64:
        top = share.first_row + share.group * ROWS
        heads = uint64(top == 0)
        if SEGMENTED and share.rows > 0:
            for word in unrolled((ROWS + 31) // 32):
                heads |= uint64(load_flags(arrays.heads, top + 32 * word)) << uint64(32 * word)
            heads &= uint64(int64(-1)) >> uint64(64 - share.rows)
        return heads

    @device
    def starts_segment(heads: uint64, row: int64) -> bool:
        return (SEGMENTED or row == 0) and (heads >> uint64(row)) & uint64(1) != 0

    @device
    def initial_at(arrays: Arrays, share: Share, column: Any, row: int64) -> Any:
        along = share.first_row + share.group * ROWS + row if SEGMENTED else 0
        return read_initial(arrays, column[0], along, column[1])

    @device
    def real_rows(arrays: Arrays, share: Share, run: int64) -> int32:
        is_padding = HIDE_PADDING and run * arrays.grid.width + share.lane >= share.columns
        return int32(0) if is_padding else share.rows

    @device
    def begin(
        arrays: Arrays, share: Share, column: Any, row: int64, rows: int32, element: Any
    ) -> Any:
        """The state at a head."""
        if SEEDED and rows > 0:
            return append(initial_at(arrays, share, column, row), element)
        return lift(element)

    @device
    def scan_rows(arrays: Arrays, share: Share, items: Items, heads: uint64) -> None:
        for run in unrolled(RUNS):
            column, rows = column_of(arrays.grid, share, run), real_rows(arrays, share, run)
            running = lift(items.elements[run * ROWS])
            for row in unrolled(ROWS):
                element = items.elements[run * ROWS + row]
                if starts_segment(heads, row):
                    running = begin(arrays, share, column, row, rows, element)
                elif row > 0 and (not HIDE_PADDING or row < rows):
                    running = append(running, element)
                items.states[run * ROWS + row] = running

    @device
    def pass_group(above: GroupPrefixes, index: int32, running: Any, last: Any) -> Any:
        """Leave `running`, an (aggregate, has a head) pair, for the thread `index`. Add its own."""
        aggregate, has_head = running
        above.values[index] = aggregate
        if SEGMENTED:
            restarts, above.has_head[index] = above.has_head[index], uint8(has_head)
            if restarts:
                return last, True
        return combine(aggregate, last), has_head

    @device
    def scan_groups(lasts: Any, above: GroupPrefixes, width: int32, groups: int32) -> Any:
        """One thread for each column goes down the groups. Returns the tile's `running` pair."""
        step, index = registers(State, _STEP), thread_index()
        running = lasts[index], SEGMENTED and above.own_heads != 0
        for _ in range((groups - 1) // _STEP):
            for turn in unrolled(_STEP):
                step[turn] = lasts[int32(index + (turn + 1) * width)]
            for turn in unrolled(_STEP):
                index = int32(index + width)
                running = pass_group(above, index, running, step[turn])
        for _ in range((groups - 1) % _STEP):
            index = int32(index + width)
            running = pass_group(above, index, running, lasts[index])
        return running

    @device
    def scan(arrays: Arrays, tile: Tile, items: Items) -> Any:
        share, thread, lasts = share_of(arrays.grid, tile), thread_index(), shared(State, THREADS)
        load_tile(arrays, share, items.elements)
        heads = find_heads(arrays, share)
        above = GroupPrefixes(shared(State, THREADS), shared(uint8, THREADS), heads)
        scan_rows(arrays, share, items, heads)
        aggregate, has_head = items.states[ROWS - 1], False
        lasts[thread] = aggregate
        if SEGMENTED:  # `scan_groups` turns each thread's own flag into that of the groups above
            above.has_head[thread] = uint8(heads != 0)
        cuda.syncthreads()
        if RUNS == 1 and thread < share.columns:
            groups = int32((share.tile_rows + ROWS - 1) // ROWS)
            aggregate, has_head = scan_groups(lasts, above, int32(arrays.grid.width), groups)
        return Aggregate(aggregate, has_head or tile.idx == 0, tile.idx > 0), above

    @device
    def finish(
        arrays: Arrays, tile: Tile, items: Items, above: GroupPrefixes, prefixes: Any
    ) -> None:
        share, results = share_of(arrays.grid, tile), registers(Target, ITEMS)
        heads = above.own_heads if SEGMENTED else find_heads(arrays, share)
        cuda.syncthreads()  # for `above`
        takes_groups = RUNS == 1 and share.group > 0 and share.rows > 0
        takes_prefix = RUNS == 1 and tile.idx > 0 and share.rows > 0
        if SEGMENTED and takes_groups and above.has_head[thread_index()]:
            takes_prefix = False
        groups, prefix = above.values[thread_index()], prefixes[share.lane if takes_prefix else 0]
        before = groups  # the result just above this thread's rows
        if takes_prefix:
            before = combine(prefix, groups) if takes_groups else prefix
        groups, takes_groups = unconditional(groups, takes_groups)
        prefix, takes_prefix = unconditional(prefix, takes_prefix)
        for run in unrolled(RUNS):
            column, rows = column_of(arrays.grid, share, run), real_rows(arrays, share, run)
            previous, is_reached = before, True
            for row in unrolled(ROWS):
                item, result, at_head = run * ROWS + row, previous, starts_segment(heads, row)
                is_reached &= not (SEGMENTED and at_head)
                if row >= FIRST_NESTED:
                    result = items.states[item]
                    result = combine(groups, result) if takes_groups & is_reached else result
                    result = combine(prefix, result) if takes_prefix & is_reached else result
                else:
                    element = opaque(items.elements[item])
                    if at_head:
                        result = begin(arrays, share, column, row, rows, element)
                    elif not HIDE_PADDING or row < rows:
                        result = append(previous, element)
                if EXCLUSIVE and at_head:
                    previous = initial_at(arrays, share, column, row)
                results[item] = lower(previous if EXCLUSIVE else result)
                previous = result
        store_tile(arrays, share, results)

    dynamic = stage_bytes(algebra, ITEMS, THREADS) if shape.staged else 0
    return TileCode(locate, scan, finish, ITEMS, THREADS, tuning.column_reads, dynamic)
