"""Where the elements of a column tile are, and how they get into registers and back.

Threads lie side by side across `width` columns, in `groups` one below the other. Each holds a
*strip*: `rows` consecutive elements of its column. Where columns are very short, it holds several
strips.

Columns that fit one tile are numbered through all of (outer, inner), so that no thread idles at the
edge of a narrow array. Longer columns take several tiles, which are numbered in memory order: by
*batch* (the outer index), then down the columns, then across them. Batches that are only one tile
wide are *interleaved* instead, so that a tile does not start right behind its own predecessor.

If rows have only a few bytes, a warp's loads would be scattered. Such a tile is one contiguous
range of memory, though, so it is *staged*: copied as a whole through shared memory.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint32

from numba_scan.cuda.arguments import Lines, element
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import advance, load_each, registers, shared, store_each
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import opaque, reinterpret
from numba_scan.cuda.scan.elements import Arrays
from numba_scan.cuda.scan.tile import Tile
from numba_scan.operators.algebra import Algebra
from numba_scan.operators.dialect import Compiled


class ColumnShape(NamedTuple):
    """What a column tile is compiled for."""

    rows: int
    strips: int  # more than 1 only if a column fits one thread
    chunk: int  # how many of its rows a thread has in registers at a time
    segmented: bool
    staged: bool = False
    direction: int = 0  # if the tile is resident in shared memory, the sign of the strides

    @property
    def broadcast(self) -> int:
        """It reads every source from memory, even one that is a single value."""
        return 0


class ColumnGrid(NamedTuple):
    length: int = 0
    inner: int = 0
    width: int = 0
    groups: int = 0
    tiles_across: int = 0  # one batch
    cycle: int = 0  # the tiles down a column or, if interleaved, the batches
    interleaved: int = 0
    batch_columns: int = 0  # `inner`, or all the columns if each fits one tile
    # For a resident tile: the least pitch of its rows, or 0 if it is one band, and its bytes.
    pitch: int = 0
    array_bytes: int = 0  # for each source


class Share(NamedTuple):
    """One thread's share of a tile."""

    lane: int  # which of the tile's `width` columns
    group: int
    first_column: int  # of the tile, counting through (outer, inner)
    first_row: int  # of the tile
    columns: int  # in the tile
    tile_rows: int
    rows: int  # that this thread holds of each strip


class ColumnLayout(NamedTuple):
    locate: Compiled  # (arrays, tile number) -> Tile
    share_of: Compiled  # (grid, tile) -> Share


class Moves(NamedTuple):
    """How a tile is loaded and stored. A tile in registers is one chunk, which needs no moving."""

    load_tile: Compiled  # (arrays, share, elements)
    load_chunk: Compiled  # (arrays, share, `column_of` the thread, its first row, elements)
    store_chunk: Compiled  # the same, with results
    store_tile: Compiled  # (arrays, share, results)
    shared_bytes: int


def stage_bytes(algebra: Algebra, items: int, threads: int) -> int:
    """An upper bound on the shared memory that a staged tile passes through: see `padded`."""

    def size(kinds: Any) -> int:
        sizes = [kind.bitwidth // 8 for kind in kinds]
        return max(sizes) * len(sizes)

    return items * threads * 33 // 32 * max(size(algebra.Source), size(algebra.Target))


@device
def padded(index: int32) -> int32:
    """A gap after every 32 elements puts threads that are whole rows apart on different banks."""
    return int32(index + (index >> 5))


def column_layout(shape: ColumnShape) -> ColumnLayout:
    ROWS, STRIPS = shape.rows, shape.strips

    @device
    def locate(arrays: Arrays, number: int64) -> Tile:
        grid = arrays.grid
        rest, across = divide(number, grid.tiles_across)
        slow, fast = divide(rest, grid.cycle)
        batch, index = (fast, slow) if grid.interleaved else (slow, fast)
        start = across * grid.width * STRIPS
        width = min(grid.batch_columns - start, grid.width * STRIPS)
        return Tile(batch * grid.batch_columns + start, index, width)

    @device
    def share_of(grid: ColumnGrid, tile: Tile) -> Share:
        thread = uint32(opaque(thread_index()))
        group = int32(thread // uint32(grid.width))
        first_row = tile.idx * grid.groups * ROWS
        tile_rows = int32(min(grid.length - first_row, grid.groups * ROWS))
        rows = int32(max(min(tile_rows - group * ROWS, ROWS), 0))
        lane = int32(thread - group * grid.width)
        if lane >= tile.width:
            rows = int32(0)
        return Share(lane, group, tile.column, first_row, int32(tile.width), tile_rows, rows)

    return ColumnLayout(locate, share_of)


# Past the tile's edge, a thread holds zeros or a repeated element, and stores nothing.


@device
def own_column(grid: ColumnGrid, share: Share, strip: int64) -> int32:
    return min(int32(strip * grid.width + share.lane), int32(share.columns - 1))


@device
def own_row(share: Share, rows: int64) -> int32:
    return min(int32(share.group * rows), int32(share.tile_rows - 1))


@device
def rows_to_store(grid: ColumnGrid, share: Share, strip: int64) -> int32:
    return share.rows if int32(strip * grid.width + share.lane) < share.columns else int32(0)


@device
def column_of(grid: ColumnGrid, share: Share, strip: int64) -> Any:
    """The outer and the inner index of a strip."""
    return divide(share.first_column + own_column(grid, share, strip), grid.inner)


def register_moves(algebra: Algebra, shape: ColumnShape, threads: int) -> Moves:
    Source, Target = algebra.Source, algebra.Target
    ROWS, STRIPS, ITEMS, THREADS = shape.rows, shape.strips, shape.rows * shape.strips, threads
    NO_BITS = (0, 0) * len(Source)

    @device
    def strip_addresses(lines: Lines, grid: ColumnGrid, share: Share, strip: int64) -> Any:
        outer, inner = column_of(grid, share, strip)
        return element(lines, outer, share.first_row + own_row(share, ROWS), inner)

    @device
    def load_direct(arrays: Arrays, share: Share, elements: Any) -> None:
        for item in unrolled(ITEMS):
            elements[item] = reinterpret(NO_BITS, Source)
        # Without this branch, `ptxas` starts scanning between the loads, and so waits for each.
        if opaque(share.rows) > 0:
            for strip in unrolled(STRIPS):
                addresses = strip_addresses(arrays.source, arrays.grid, share, strip)
                for row in unrolled(ROWS):
                    if row < share.rows:
                        elements[strip * ROWS + row] = load_each(addresses, Source)
                    addresses = opaque(advance(addresses, arrays.source.along, 1))

    @device
    def store_direct(arrays: Arrays, share: Share, results: Any) -> None:
        for strip in unrolled(STRIPS):
            addresses = strip_addresses(arrays.target, arrays.grid, share, strip)
            count = rows_to_store(arrays.grid, share, strip)
            for row in unrolled(ROWS):
                if row < count:
                    store_each(addresses, results[strip * ROWS + row])
                addresses = advance(addresses, arrays.target.along, 1)

    @device
    def range_addresses(lines: Lines, grid: ColumnGrid, share: Share) -> Any:
        return element(lines, divide(share.first_column, grid.inner)[0], share.first_row, 0)

    @device
    def stage_index(grid: ColumnGrid, share: Share, strip: int64) -> int32:
        """Where this thread's strip starts in the stage. `width` is a multiple of `inner`."""
        inner = uint32(share.lane) % uint32(grid.inner)
        batch_start = (strip * grid.width + share.lane - inner) * share.tile_rows
        return int32(batch_start + own_row(share, ROWS) * grid.inner + inner)

    @device
    def load_staged(arrays: Arrays, share: Share, elements: Any) -> None:
        grid, stage, stored = arrays.grid, shared(Source, 0), registers(Source, ITEMS)
        start, thread = range_addresses(arrays.source, grid, share), int32(opaque(thread_index()))
        last = int32(share.columns * share.tile_rows - 1)
        for item in unrolled(ITEMS):
            index = uint32(min(int32(item * THREADS + thread), last))
            stored[item] = load_each(advance(start, arrays.source.inner, index), Source)
        for item in unrolled(ITEMS):
            stage[padded(thread) + item * (THREADS + THREADS // 32)] = stored[item]
        cuda.syncthreads()
        for strip in unrolled(STRIPS):
            top = stage_index(grid, share, strip)
            for row in unrolled(ROWS):
                index = min(int32(top + row * grid.inner), last)
                elements[strip * ROWS + row] = stage[padded(index)]

    @device
    def store_staged(arrays: Arrays, share: Share, results: Any) -> None:
        grid, stage, thread = arrays.grid, shared(Target, 0), thread_index()
        for strip in unrolled(STRIPS):
            top, count = stage_index(grid, share, strip), rows_to_store(grid, share, strip)
            for row in unrolled(ROWS):
                if row < count:
                    stage[padded(int32(top + row * grid.inner))] = results[strip * ROWS + row]
        cuda.syncthreads()
        step, size = arrays.target.inner, int32(share.columns * share.tile_rows)
        addresses = advance(range_addresses(arrays.target, grid, share), step, thread)
        for item in unrolled(ITEMS):
            result = stage[padded(thread) + item * (THREADS + THREADS // 32)]
            if int32(item * THREADS + thread) < size:
                store_each(addresses, result)
            addresses = advance(addresses, step, THREADS)

    stay = device(lambda arrays, share, column, first_row, items: None)
    if shape.staged:
        return Moves(load_staged, stay, stay, store_staged, stage_bytes(algebra, ITEMS, THREADS))
    return Moves(load_direct, stay, stay, store_direct, shared_bytes=0)
