"""Where the elements of a column tile are, and how they get into registers and back.

Threads lie side by side across `width` columns, in `groups` one below the other. Each holds `rows`
consecutive elements of its column. Where columns are very short, it holds several `runs` of them.

Columns that fit one tile are numbered through all of (outer, inner), so no thread idles at the edge
of a narrow array. Longer ones form chains, and tiles are numbered in memory order: sheet (the outer
index), band (down the columns), strip (across them). Narrow sheets are *interleaved* instead, band
by band, so that a tile does not start right behind the one that it depends on.

Rows of a few bytes would give a warp scattered scraps of memory. Such a tile is one contiguous
range, though, so it is *staged*: copied as a whole through shared memory.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint32

from numba_scan.cuda.block.lookback import Place
from numba_scan.cuda.block.tile import Job, Operand, element
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import advance, load_each, registers, shared, store_each
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import opaque, reinterpret
from numba_scan.operators.algebra import Algebra
from numba_scan.operators.dialect import Compiled


class ColumnShape(NamedTuple):
    """What a column tile is compiled for."""

    rows: int
    runs: int  # more than 1 only if a column fits one thread
    staged: bool


class ColumnGrid(NamedTuple):
    length: int
    inner: int
    width: int
    groups: int
    strips: int
    cycle: int  # the bands of a sheet, or if interleaved, the sheets
    interleaved: int
    sheet_columns: int  # `inner`, or all columns if there is one band


class Share(NamedTuple):
    """One thread's part of a tile."""

    lane: int  # which of the tile's `width` columns
    group: int
    first_column: int  # of the tile, counting through (outer, inner)
    first_row: int  # of the tile
    columns: int  # in the tile
    tile_rows: int
    rows: int  # that this thread holds of each run


class ColumnLayout(NamedTuple):
    locate: Compiled  # (job, tile number) -> Place
    share_of: Compiled  # (grid, place) -> Share
    column_of: Compiled  # (grid, share, run) -> (outer, inner)
    load_tile: Compiled  # (job, share, elements)
    store_tile: Compiled  # (job, share, results)


def staged_elements(items: int, threads: int) -> int:
    """The length of the stage: see `padded`."""
    return items * threads * 33 // 32


@device
def padded(index: int32) -> int32:
    """A gap after every 32 elements puts threads that are whole rows apart on different banks."""
    return int32(index + (index >> 5))


def column_layout(algebra: Algebra, shape: ColumnShape, threads: int) -> ColumnLayout:
    Source, Target = algebra.Source, algebra.Target
    ROWS, RUNS, ITEMS, THREADS = shape.rows, shape.runs, shape.rows * shape.runs, threads
    NO_BITS = (0, 0) * len(Source)

    @device
    def locate(job: Job, tile: int64) -> Place:
        grid = job.grid
        rest, strip = divide(tile, grid.strips)
        slow, fast = divide(rest, grid.cycle)
        sheet, band = (fast, slow) if grid.interleaved else (slow, fast)
        start = strip * grid.width * RUNS
        width = min(grid.sheet_columns - start, grid.width * RUNS)
        return Place(sheet * grid.sheet_columns + start, band, width)

    @device
    def share_of(grid: ColumnGrid, place: Place) -> Share:
        thread = uint32(opaque(thread_index()))
        group = int32(thread // uint32(grid.width))
        first_row = place.band * grid.groups * ROWS
        tile_rows = int32(min(grid.length - first_row, grid.groups * ROWS))
        rows = int32(max(min(tile_rows - group * ROWS, ROWS), 0))
        lane = int32(thread - group * grid.width)
        if lane >= place.width:
            rows = int32(0)
        return Share(lane, group, place.chain, first_row, int32(place.width), tile_rows, rows)

    # Past the tile's edge, a thread holds zeros or a repeated element, and stores nothing.

    @device
    def own_column(grid: ColumnGrid, share: Share, run: int64) -> int32:
        return min(int32(run * grid.width + share.lane), int32(share.columns - 1))

    @device
    def own_row(share: Share) -> int32:
        return min(int32(share.group * ROWS), int32(share.tile_rows - 1))

    @device
    def rows_to_store(grid: ColumnGrid, share: Share, run: int64) -> int32:
        return share.rows if int32(run * grid.width + share.lane) < share.columns else int32(0)

    @device
    def column_of(grid: ColumnGrid, share: Share, run: int64) -> Any:
        return divide(share.first_column + own_column(grid, share, run), grid.inner)

    @device
    def run_addresses(operand: Operand, grid: ColumnGrid, share: Share, run: int64) -> Any:
        outer, inner = column_of(grid, share, run)
        return element(operand, outer, share.first_row + own_row(share), inner)

    @device
    def load_direct(job: Job, share: Share, elements: Any) -> None:
        for item in unrolled(ITEMS):
            elements[item] = reinterpret(NO_BITS, Source)
        # Without this branch, `ptxas` starts scanning between the loads, and so waits for each.
        if opaque(share.rows) > 0:
            for run in unrolled(RUNS):
                addresses = run_addresses(job.source, job.grid, share, run)
                for row in unrolled(ROWS):
                    if row < share.rows:
                        elements[run * ROWS + row] = load_each(addresses, Source)
                    addresses = opaque(advance(addresses, job.source.strides.along, 1))

    @device
    def store_direct(job: Job, share: Share, results: Any) -> None:
        for run in unrolled(RUNS):
            addresses = run_addresses(job.target, job.grid, share, run)
            count = rows_to_store(job.grid, share, run)
            for row in unrolled(ROWS):
                if row < count:
                    store_each(addresses, results[run * ROWS + row])
                addresses = advance(addresses, job.target.strides.along, 1)

    @device
    def range_addresses(operand: Operand, grid: ColumnGrid, share: Share) -> Any:
        return element(operand, divide(share.first_column, grid.inner)[0], share.first_row, 0)

    @device
    def stage_index(grid: ColumnGrid, share: Share, run: int64) -> int32:
        """Where in the tile's range this thread's run starts. `width` is a multiple of `inner`."""
        inner = uint32(share.lane) % uint32(grid.inner)
        sheets_start = (run * grid.width + share.lane - inner) * share.tile_rows
        return int32(sheets_start + own_row(share) * grid.inner + inner)

    @device
    def load_staged(job: Job, share: Share, elements: Any) -> None:
        grid, stage, stored = job.grid, shared(Source, 0), registers(Source, ITEMS)
        start, thread = range_addresses(job.source, grid, share), int32(opaque(thread_index()))
        last = int32(share.columns * share.tile_rows - 1)
        for item in unrolled(ITEMS):
            index = uint32(min(int32(item * THREADS + thread), last))
            stored[item] = load_each(advance(start, job.source.strides.inner, index), Source)
        for item in unrolled(ITEMS):
            stage[padded(thread) + item * (THREADS + THREADS // 32)] = stored[item]
        cuda.syncthreads()
        for run in unrolled(RUNS):
            top = stage_index(grid, share, run)
            for row in unrolled(ROWS):
                index = min(int32(top + row * grid.inner), last)
                elements[run * ROWS + row] = stage[padded(index)]

    @device
    def store_staged(job: Job, share: Share, results: Any) -> None:
        grid, stage, thread = job.grid, shared(Target, 0), thread_index()
        for run in unrolled(RUNS):
            top, count = stage_index(grid, share, run), rows_to_store(grid, share, run)
            for row in unrolled(ROWS):
                if row < count:
                    stage[padded(int32(top + row * grid.inner))] = results[run * ROWS + row]
        cuda.syncthreads()
        step, size = job.target.strides.inner, int32(share.columns * share.tile_rows)
        addresses = advance(range_addresses(job.target, grid, share), step, thread)
        for item in unrolled(ITEMS):
            result = stage[padded(thread) + item * (THREADS + THREADS // 32)]
            if int32(item * THREADS + thread) < size:
                store_each(addresses, result)
            addresses = advance(addresses, step, THREADS)

    moves = (load_staged, store_staged) if shape.staged else (load_direct, store_direct)
    return ColumnLayout(locate, share_of, column_of, *moves)
