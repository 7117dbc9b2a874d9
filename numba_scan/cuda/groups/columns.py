"""The tile of a reduction down columns, which reads the array where it lies.

Threads lie side by side across `width` columns, in `groups` one below the other. All columns have
the same merge path, and each group takes a *strip* of it: so many steps, each a row or a marker.

The rows after a strip's last marker are its *tail*. They belong to a segment that ends further
down, so they are all that the groups and tiles below need. `scan` therefore reads only the tails,
and `finish` reads the other rows and stores the totals. No row is read twice.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint8, uint32

from numba_scan.core.dtypes import DType
from numba_scan.cuda.arguments import Lines, Report, element, no_lines
from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.groups.merge_path import Segments, Span, path_code
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import (
    advance,
    load,
    load_each,
    offset,
    registers,
    shared,
    store_each,
)
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import opaque
from numba_scan.cuda.scan.column_groups import GroupTotals, group_scanner
from numba_scan.cuda.scan.elements import Initial, initial_reader, no_initial, strip_appender
from numba_scan.cuda.scan.tile import Aggregate, Items, Tile, TileCode
from numba_scan.cuda.scan.tuning import ScanTuning
from numba_scan.operators.algebra import Algebra, Operator, algebra
from numba_scan.operators.dialect import Compiled


class ColumnsSpec(NamedTuple):
    operator: Operator
    offset: DType
    batch: int  # the rows that a thread loads together
    has_order: bool
    tuning: ScanTuning
    architecture: int

    def algebra(self) -> Algebra:
        return algebra(self.operator, dialect(self.architecture))

    def tile_code(self) -> TileCode:
        return _tile(self, self.algebra())


class ColumnsGrid(NamedTuple):
    columns: int = 0  # numbered through (outer, inner)
    inner: int = 0
    width: int = 0
    groups: int = 0
    strip: int = 0  # its steps
    tiles_across: int = 0


class ColumnsArrays(NamedTuple):
    source: Lines
    target: Lines  # with an entry for each segment, along the middle axis
    initial: Initial  # likewise
    grid: ColumnsGrid = ColumnsGrid()
    segments: Segments = Segments()  # of a single row, which stands for every column
    report: Report = Report()
    order: int = 0  # the address of an int32 for each row of the path, which says where that lies


class Strip(NamedTuple):
    """A thread's share of the merge path."""

    column: tuple[int, int]  # the outer and the inner index
    top: int  # the first row
    bottom: int  # the row after the last
    segment: int  # the one that it starts in
    tail_segment: int  # and the one that it ends in


@device
def locate(arrays: ColumnsArrays, number: int64) -> Tile:
    grid = arrays.grid
    index, across = divide(number, grid.tiles_across)
    return Tile(across * grid.width, index, min(grid.columns - across * grid.width, grid.width))


@device
def group_and_lane(grid: ColumnsGrid) -> Any:
    group = int32(uint32(thread_index()) // uint32(grid.width))
    return group, int32(thread_index() - group * grid.width)


@device
def _clipped(value: int64, low: int64, high: int64) -> int32:
    return int32(max(min(value, high), low))


def _batch_loader(rules: Algebra, spec: ColumnsSpec) -> Compiled:
    Source, BATCH, HAS_ORDER = rules.Source, spec.batch, spec.has_order

    @device
    def load_batch(
        arrays: ColumnsArrays, strip: Strip, first: int64, count: int32, elements: Any
    ) -> None:
        """If `count` is too few, the last row is read again. A branch would make each load wait."""
        source, (outer, inner) = arrays.source, strip.column
        addresses = element(source, outer, 0 if HAS_ORDER else first, inner)
        rows = registers(int32, BATCH)
        if HAS_ORDER:
            for row in unrolled(BATCH):
                rows[row] = load(arrays.order + 4 * first + 4 * min(row, count - 1), int32)
        for row in unrolled(BATCH):
            if HAS_ORDER:
                elements[row] = load_each(advance(addresses, source.along, rows[row]), Source)
            else:
                elements[row] = load_each(addresses, Source)
                if row + 1 < count:
                    addresses = opaque(advance(addresses, source.along, 1))

    return load_batch


def _row_folder(rules: Algebra, load_batch: Compiled, batch: int) -> Compiled:
    Source, State, lift, append = rules.Source, rules.State, rules.lift, rules.append
    append_in_batch, BATCH = strip_appender(rules, batch), batch

    @device
    def fold_rows(arrays: ColumnsArrays, strip: Strip, first: int64, end: int64) -> Any:
        """The total of the rows from `first` to `end`, of which there is at least one."""
        elements, left, is_begun = registers(Source, BATCH), int32(end - first), False
        total = registers(State, 1)[0]  # the first row sets it
        while left > 0:
            if left >= BATCH:  # the usual case gets its own code, with no tests
                load_batch(arrays, strip, end - left, BATCH, elements)
                total = append(total, elements[0]) if is_begun else lift(elements[0])
                for row in unrolled(BATCH - 1):
                    total = append_in_batch(total, elements[row + 1], row + 1)
            else:
                load_batch(arrays, strip, end - left, left, elements)
                total = append(total, elements[0]) if is_begun else lift(elements[0])
                for row in unrolled(BATCH - 1):
                    if row + 1 < left:
                        total = append(total, elements[row + 1])
            left, is_begun = int32(left - BATCH), True
        return total

    return fold_rows


def _tile(spec: ColumnsSpec, rules: Algebra) -> TileCode:
    State, combine, lower, THREADS = rules.State, rules.combine, rules.lower, spec.tuning.threads
    _, bounds, span_of, check = path_code(spec.offset)
    load_batch, append_in_batch = _batch_loader(rules, spec), strip_appender(rules, spec.batch)
    fold_rows = _row_folder(rules, load_batch, spec.batch)
    scan_groups = group_scanner(rules, has_heads=True)
    read_initial, Source, BATCH = initial_reader(rules), rules.Source, spec.batch
    lift, append, ROOM = rules.lift, rules.append, spec.batch * THREADS
    # A loop cannot index registers. A row that is a batch by itself might not fit shared memory.
    STEP = THREADS if BATCH > 1 else 0  # from one row of a batch to the next
    in_shared_memory = device(lambda: offset(shared(Source, ROOM), thread_index()))
    own_batch = in_shared_memory if BATCH > 1 else device(lambda: registers(Source, 1))

    @device
    def split(arrays: ColumnsArrays, span: Span, group: int32) -> Any:
        """The numbers of rows and of markers before a group's strip, found by binary search."""
        step = span.first + span.segment + group * arrays.grid.strip
        low, high = span.segment, span.segment + span.markers
        if group >= arrays.grid.groups:
            low = high
        while group > 0 and low < high:
            middle = (low + high) >> 1
            if bounds(arrays.segments, middle)[1] + middle < step:
                low = middle + 1
            else:
                high = middle
        return min(max(step - low, 0), arrays.segments.length), low

    @device
    def strip_of(arrays: ColumnsArrays, tile: Tile) -> tuple[Span, Strip]:
        """A thread beyond the tile's columns or groups gets no rows and no markers.

        `scan` and `finish` each call this, as there are too few registers to keep the answer.
        """
        grid = arrays.grid
        span = span_of(arrays.segments, tile.idx, grid.groups * grid.strip)
        group, lane = group_and_lane(grid)
        top, segment = split(arrays, span, group)
        bottom, tail_segment = split(arrays, span, int32(group + 1))
        if lane >= tile.width or group >= grid.groups:
            bottom, tail_segment = top, segment
        column = divide(tile.column + lane, grid.inner)
        return span, Strip(column, top, min(bottom, top + grid.strip), segment, tail_segment)

    @device
    def start_of(arrays: ColumnsArrays, span: Span, segment: int64) -> int64:
        """Rows that follow the last segment are left out, as if theirs started beyond the end."""
        segments = arrays.segments
        return bounds(segments, segment)[0] if segment < span.per_row else segments.length

    @device
    def scan(arrays: ColumnsArrays, tile: Tile, items: Items) -> Any:
        grid, thread = arrays.grid, thread_index()
        totals = GroupTotals(shared(State, THREADS), shared(uint8, THREADS))
        span, strip = strip_of(arrays, tile)
        # This comes first, so that the span is not held in registers while the rows are read.
        needs_prefix = tile.idx > 0 and start_of(arrays, span, span.segment) < span.first
        start = start_of(arrays, span, strip.tail_segment)
        # A strip with no tail counts as a head. So does the next strip, so nothing uses this tail.
        tail, has_head = items.states[0], start >= strip.top or strip.top >= strip.bottom
        if max(start, strip.top) < strip.bottom:
            tail = fold_rows(arrays, strip, max(start, strip.top), strip.bottom)
        totals.values[thread], totals.has_head[thread] = tail, uint8(has_head)
        cuda.syncthreads()
        if thread < tile.width:
            tail, has_head = scan_groups(totals, (tail, has_head), grid.width, grid.groups)
        return Aggregate(tail, has_head or not needs_prefix, needs_prefix), totals

    @device
    def total_above(grid: ColumnsGrid, totals: GroupTotals, prefixes: Any) -> Any:
        """That of the rows which a strip's first segment has above the strip."""
        group, lane = group_and_lane(grid)
        if group == 0:
            return prefixes[lane]
        above = int32(thread_index() - grid.width)
        total = totals.values[above]
        return total if totals.has_head[above] else combine(prefixes[lane], total)

    @device
    def store_total(
        arrays: ColumnsArrays, strip: Strip, segment: int64, total: Any, is_empty: bool
    ) -> None:
        outer, inner = strip.column
        if is_empty or arrays.initial.start.seeded:
            start = read_initial(arrays.initial, outer, segment, inner)
            total = start if is_empty else combine(start, total)
        store_each(element(arrays.target, outer, segment, inner), lower(total))

    @device
    def finish(arrays: ColumnsArrays, tile: Tile, items: Items, totals: Any, prefixes: Any) -> None:
        """Rows are loaded in whole batches, however short the segments are."""
        (span, strip), segments = strip_of(arrays, tile), arrays.segments
        batch, arriving, top = own_batch(), registers(Source, BATCH), strip.top
        # Rows count from the strip's top. Those from `last` on are its tail.
        last = _clipped(start_of(arrays, span, strip.tail_segment) - top, 0, strip.bottom - top)
        if last > 0:
            load_batch(arrays, strip, top, last, arriving)
        cuda.syncthreads()  # for `totals`
        segment, row, total, is_begun = strip.segment, int32(0), items.states[0], False
        if segment < strip.tail_segment and start_of(arrays, span, segment) < top:
            total, is_begun = total_above(arrays.grid, totals, prefixes), True
        while segment < strip.tail_segment:
            first, loaded = row, min(int32(row + BATCH), last)
            is_within = is_begun and loaded < last and bounds(segments, segment)[1] > top + loaded
            for index in unrolled(BATCH):
                if is_within:
                    total = append_in_batch(total, arriving[index], index)
                else:
                    batch[index * STEP] = arriving[index]
            if loaded < last:
                load_batch(arrays, strip, top + loaded, int32(last - loaded), arriving)
            is_complete = not is_within
            while is_complete and segment < strip.tail_segment:
                start, end = bounds(segments, segment)
                stop = _clipped(end - top, row, loaded)
                if row < stop and not is_begun:
                    total, is_begun, row = lift(batch[(row - first) * STEP]), True, int32(row + 1)
                while row < stop:
                    total, row = append(total, batch[(row - first) * STEP]), int32(row + 1)
                is_complete = loaded == last or end - top <= loaded
                if is_complete:
                    check(segments, span, segment, start, end, arrays.report)
                    store_total(arrays, strip, segment, total, not is_begun)
                    segment, is_begun = segment + 1, False
            row = loaded

    source, target = no_lines(len(rules.Source)), no_lines(len(rules.Target))
    example = ColumnsArrays(source, target, no_initial(spec.operator))
    return TileCode(scan, finish, example, locate, columns=THREADS, reads=spec.tuning.column_reads)
