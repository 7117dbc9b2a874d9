"""Scanning a column tile: down each thread's rows, then across the groups of threads.

A thread goes down its rows twice: first for their aggregate, and then for the results. As in a row
tile, a float sum adds every level to every element, so that it never steps down. Other operators
just go on from the result above the thread's first row.

A *head* is the first row of a segment. All columns have their heads in the same rows.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint8, uint64

from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import offset, registers, shared
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import opaque
from numba_scan.cuda.scan import column_layout as layouts
from numba_scan.cuda.scan import elements as steps
from numba_scan.cuda.scan.column_groups import GroupTotals, group_scanner
from numba_scan.cuda.scan.column_layout import ColumnShape, Share, column_of
from numba_scan.cuda.scan.column_resident import resident_moves, resident_width
from numba_scan.cuda.scan.elements import Arrays, load_flags
from numba_scan.cuda.scan.tile import Aggregate, Items, Tile, TileCode
from numba_scan.cuda.scan.tuning import ScanTuning
from numba_scan.operators.algebra import Algebra


class Levels(NamedTuple):
    """What is added to a thread's rows, as far as its first head."""

    groups: Any  # the total of the groups above it in the tile
    takes_groups: bool
    prefix: Any  # the tile's
    takes_prefix: bool
    totals: Any  # `GroupTotals.values`


class Strip(NamedTuple):
    """The consecutive rows of one column that a thread scans."""

    column: tuple[int, int]  # the outer and the inner index
    top: int  # the first row
    rows: int


class Progress(NamedTuple):
    """How far a thread has got with the results of a strip."""

    state: Any
    previous: Any  # the last result
    is_reached: bool  # by the `Levels`: whether there has been no head yet


def column_tile(
    algebra: Algebra, shape: ColumnShape, has_initial: bool, tuning: ScanTuning
) -> TileCode:
    State, Target = algebra.State, algebra.Target
    lift, append, combine = algebra.lift, algebra.append, algebra.combine
    lower_at = algebra.lower_at
    THREADS, SEGMENTED, RESIDENT = tuning.threads, shape.segmented, shape.direction != 0
    locate, share_of = layouts.column_layout(shape)
    moves = (resident_moves if RESIDENT else layouts.register_moves)(algebra, shape, THREADS)
    load_tile, load_chunk, store_chunk, store_tile, shared_bytes = moves
    read_initial, unconditional = steps.initial_reader(algebra), steps.condition_remover(algebra)
    ROWS, STRIPS, CHUNK, ITEMS = shape.rows, shape.strips, shape.chunk, shape.chunk * shape.strips
    scan_groups = group_scanner(algebra, SEGMENTED)
    append_in_strip = steps.strip_appender(algebra, CHUNK)
    NESTED, HIDE_PADDING, HAS_INITIAL = algebra.nested, algebra.is_custom, has_initial

    @device
    def strip_of(arrays: Arrays, share: Share, number: int64) -> Strip:
        column = int64(0), int64(0)
        if RESIDENT or (HAS_INITIAL and arrays.initial.start.is_array != 0):
            column = column_of(arrays.grid, share, number)
        is_padding = HIDE_PADDING and number * arrays.grid.width + share.lane >= share.columns
        top = share.first_row + share.group * ROWS
        return Strip(column, top, int32(0) if is_padding else share.rows)

    @device
    def find_heads(arrays: Arrays, share: Share, first: int32) -> uint64:
        """A bit for each row of the chunk that starts at the thread's row `first`."""
        top = share.first_row + share.group * ROWS + first
        heads = uint64(top == 0)
        if SEGMENTED and share.rows > 0:
            for word in unrolled((CHUNK + 31) // 32):
                heads |= uint64(load_flags(arrays.heads, top + 32 * word)) << uint64(32 * word)
            heads &= uint64(int64(-1)) >> uint64(64 - min(share.rows - first, CHUNK))
        return heads

    @device
    def starts_segment(heads: uint64, row: int64) -> bool:
        return (SEGMENTED or row == 0) and (heads >> uint64(row)) & uint64(1) != 0

    @device
    def initial_at(arrays: Arrays, strip: Strip, row: int32) -> Any:
        outer, inner = strip.column
        return read_initial(arrays.initial, outer, strip.top + row if SEGMENTED else 0, inner)

    @device
    def begin(arrays: Arrays, strip: Strip, row: int32, element: Any) -> Any:
        """The state at a head."""
        if HAS_INITIAL and arrays.initial.start.seeded and strip.rows > 0:
            return append(initial_at(arrays, strip, row), element)
        return lift(element)

    @device
    def reduce_chunk(
        arrays: Arrays, strip: Strip, first: int32, heads: uint64, state: Any, elements: Any
    ) -> Any:
        for index in unrolled(CHUNK):
            row, element = int32(first + index), elements[index]
            if starts_segment(heads, index):
                state = begin(arrays, strip, row, element)
            elif index == 0 and first == 0:
                state = lift(element)
            elif not HIDE_PADDING or row < strip.rows:
                state = append_in_strip(state, element, index)
        return state

    @device
    def reduce_rows(arrays: Arrays, share: Share, elements: Any) -> Any:
        """The aggregate of this thread's rows, and whether there is a head among them."""
        strip, first = strip_of(arrays, share, 0), int32(0)
        state, has_head = registers(State, 1)[0], False  # the first row sets `state`
        while first < (share.rows if RESIDENT else ROWS):
            heads = find_heads(arrays, share, first)
            load_chunk(arrays, share, strip.column, first, elements)
            if SEGMENTED and heads == 0:  # the usual case gets its own code, with no tests
                state = reduce_chunk(arrays, strip, first, uint64(0), state, elements)
            else:
                state = reduce_chunk(arrays, strip, first, heads, state, elements)
            has_head |= heads != 0
            first = int32(first + CHUNK)
        return state, has_head

    @device
    def scan(arrays: Arrays, tile: Tile, items: Items) -> Any:
        share, thread = share_of(arrays.grid, tile), thread_index()
        totals = GroupTotals(shared(State, THREADS), shared(uint8, THREADS))
        load_tile(arrays, share, items.elements)
        aggregate, has_head = reduce_rows(arrays, share, items.elements)
        if STRIPS == 1:
            totals.values[thread] = aggregate
        if SEGMENTED:
            totals.has_head[thread] = uint8(has_head)
        cuda.syncthreads()
        if STRIPS == 1 and thread < share.columns:
            width, groups = int32(arrays.grid.width), int32((share.tile_rows + ROWS - 1) // ROWS)
            aggregate, has_head = scan_groups(totals, (aggregate, has_head), width, groups)
        return Aggregate(aggregate, has_head if SEGMENTED else tile.idx == 0, tile.idx > 0), totals

    @device
    def find_levels(arrays: Arrays, share: Share, totals: GroupTotals, prefixes: Any) -> Any:
        """The `Levels` of this thread's rows, and the result just above those rows."""
        takes_groups = STRIPS == 1 and share.group > 0 and share.rows > 0
        takes_prefix = STRIPS == 1 and share.first_row > 0 and share.rows > 0
        above = int32(thread_index() - arrays.grid.width if takes_groups else 0)
        if SEGMENTED and takes_groups and totals.has_head[above]:
            takes_prefix = False
        groups, prefix = totals.values[above], prefixes[share.lane if takes_prefix else 0]
        before = groups
        if takes_prefix:
            before = combine(prefix, groups) if takes_groups else prefix
        groups, takes_groups = unconditional(groups, takes_groups)
        prefix, takes_prefix = unconditional(prefix, takes_prefix)
        return Levels(groups, takes_groups, prefix, takes_prefix, totals.values), before

    @device
    def add_prefix(levels: Levels, state: Any, is_reached: bool) -> Any:
        return combine(levels.prefix, state) if levels.takes_prefix & is_reached else state

    @device
    def scan_chunk(
        arrays: Arrays,
        strip: Strip,
        first: int32,
        heads: uint64,
        levels: Levels,
        progress: Progress,
        elements: Any,
        results: Any,
    ) -> Progress:
        state, previous, is_reached = progress
        is_exclusive = HAS_INITIAL and arrays.initial.start.exclusive != 0
        for index in unrolled(CHUNK):
            row, element = int32(first + index), opaque(elements[index])
            at_head = starts_segment(heads, index)
            is_reached &= not (SEGMENTED and at_head)
            if at_head:
                state = begin(arrays, strip, row, element)
            elif NESTED and index == 0 and first == 0:
                state = lift(element)
            elif not HIDE_PADDING or row < strip.rows:
                state = append(state, element)
            result = state
            if NESTED:
                if levels.takes_groups & is_reached:
                    result = combine(levels.groups, result)
                result = add_prefix(levels, result, is_reached)
            elif STRIPS == 1 and index == CHUNK - 1 and first == ROWS - CHUNK:
                # The last row must have the very bits from which the next thread down starts.
                result = add_prefix(levels, levels.totals[thread_index()], is_reached)
            if is_exclusive and at_head:
                previous = initial_at(arrays, strip, row)
            results[index] = lower_at(previous if is_exclusive else result, element)
            previous = result
        return Progress(state, previous, is_reached)

    @device
    def finish(
        arrays: Arrays, tile: Tile, items: Items, totals: GroupTotals, prefixes: Any
    ) -> None:
        share, results = share_of(arrays.grid, tile), registers(Target, ITEMS)
        cuda.syncthreads()  # for `totals`
        levels, before = find_levels(arrays, share, totals, prefixes)
        for number in unrolled(STRIPS):
            strip, first = strip_of(arrays, share, number), int32(0)
            done = Progress(before, before, True)
            given, made = offset(items.elements, number * CHUNK), offset(results, number * CHUNK)
            while first < (share.rows if RESIDENT else ROWS):
                heads = find_heads(arrays, share, first)
                load_chunk(arrays, share, strip.column, first, given)
                if SEGMENTED and heads == 0:
                    done = scan_chunk(arrays, strip, first, uint64(0), levels, done, given, made)
                else:
                    done = scan_chunk(arrays, strip, first, heads, levels, done, given, made)
                store_chunk(arrays, share, strip.column, first, made)
                first = int32(first + CHUNK)
        store_tile(arrays, share, results)

    columns = resident_width(len(algebra.Source), tuning) if RESIDENT else THREADS
    return TileCode(
        scan,
        finish,
        locate=locate,
        items=ITEMS,
        columns=columns,
        reads=tuning.column_reads,
        dynamic_shared_bytes=shared_bytes,
    )
