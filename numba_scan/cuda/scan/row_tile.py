"""Scanning a row tile: within a vector, across lanes, across rounds, across warps.

Every level does the same thing: it combines the last value of a left part into the right part.

A float sum is *nested*: every level is added to every element, innermost level first. An element
and a zero that follows it then go through the same additions, and come out equal. Rounding is
monotone, so a sum of non-negative numbers never steps down. The usual "exclusive prefix plus local
scan" does step down, at the seams between its parts.

Other operators apply the levels only to each vector's last element, which is cheaper. The rest of
the vector stays as it was loaded, and is scanned at the end, starting from the vector before it.
"""

from typing import Any, NamedTuple

from numba import int32, int64, uint32, uint64

from numba_scan.cuda.block.scans import lane_scanner, warp_scanner
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import ballot, lowest_bit
from numba_scan.cuda.ptx.memory import registers, shared
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import opaque, shuffle
from numba_scan.cuda.scan.elements import Arrays, condition_remover, initial_reader, strip_appender
from numba_scan.cuda.scan.row_layout import RowShape, Span, row_layout
from numba_scan.cuda.scan.tile import Aggregate, Items, Tile, TileCode
from numba_scan.cuda.scan.tuning import ScanTuning
from numba_scan.operators.algebra import Algebra


class WarpPrefix(NamedTuple):
    """What comes before a thread's warp in the tile, and which of the thread's items it reaches."""

    heads: int  # a bit for each item, set if it starts a row or a segment
    reach: int  # how many items come before the warp's first head
    earlier_warps: Any  # the aggregate of the warps before this one
    takes_prefix: bool  # whether the tile's prefix reaches this warp


def row_tile(algebra: Algebra, shape: RowShape, has_initial: bool, tuning: ScanTuning) -> TileCode:
    State, Target = algebra.State, algebra.Target
    lift, append, combine = algebra.lift, algebra.append, algebra.combine
    lower_at = algebra.lower_at
    span_of, first_position, rows_crossed, load_heads, find_heads, load_tile, store_round = (
        row_layout(algebra, shape, tuning.threads, has_policy=tuning.prefetch_bytes > 0)
    )
    read_initial, unconditional = initial_reader(algebra), condition_remover(algebra)
    VECTOR, ROUNDS, WARPS = shape.vector, shape.rounds, tuning.threads // 32
    ITEMS, ROUND, LAST = VECTOR * ROUNDS, 32 * VECTOR, VECTOR - 1
    append_in_strip = strip_appender(algebra, VECTOR)
    FIRST_NESTED = 0 if algebra.nested else LAST
    HAS_INITIAL, HIDE_PADDING = has_initial, algebra.is_custom
    SEGMENTED = shape.has_heads or HIDE_PADDING

    @device
    def initial_at(arrays: Arrays, span: Span, item: int64) -> Any:
        position = int32(first_position() + item // VECTOR * ROUND + item % VECTOR)
        position = min(position, int32(span.size - 1))
        rows = rows_crossed(arrays.grid, span, position)
        column = span.column + position - rows * arrays.grid.length
        return read_initial(arrays.initial, span.row + rows, column, 0)

    @device
    def padding(span: Span) -> uint64:
        """Heads for the items past the end, so that a user's operator is never applied to them."""
        rounds, rest = divmod(max(span.size - first_position(), 0), ROUND)
        real = rounds * VECTOR + min(rest, VECTOR)
        return uint64(int64(-1) << real) if real < ITEMS else uint64(0)

    @device
    def is_head(heads: uint64, item: int64) -> bool:
        return (SEGMENTED or item == 0) and (heads >> uint64(item)) & uint64(1) != 0

    @device
    def begin(arrays: Arrays, span: Span, item: int64, element: Any) -> Any:
        """The state at a head."""
        is_seeded = HAS_INITIAL and arrays.initial.start.seeded != 0
        if is_seeded and not (HIDE_PADDING and is_head(padding(span), item)):
            return append(initial_at(arrays, span, item), element)
        return lift(element)

    @device
    def extend(states: Any, first: int64, reach: int32, left: Any, joins: bool) -> None:
        """If `joins`, combine `left` into the vector at `first`, as far as item `reach`."""
        left, joins = unconditional(left, joins)
        for index in unrolled(VECTOR - FIRST_NESTED):
            item = first + FIRST_NESTED + index
            if joins and (not SEGMENTED or item < reach):
                states[item] = combine(left, states[item])

    @device
    def scan_vector(arrays: Arrays, span: Span, items: Items, first: int64, heads: uint64) -> None:
        running = lift(items.elements[first])
        for index in unrolled(VECTOR):
            item = first + index
            if is_head(heads, item):
                running = begin(arrays, span, item, items.elements[item])
            elif index > 0:
                running = append_in_strip(running, items.elements[item], index)
            items.states[item] = running

    scan_lanes = lane_scanner(extend, VECTOR)
    scan_warps = warp_scanner(State, combine, WARPS, SEGMENTED)

    @device
    def scan_stretch(arrays: Arrays, span: Span, items: Items, heads: uint64) -> Any:
        """Returns the warp's last value, whether it has a head, and `WarpPrefix.reach`."""
        states, below = items.states, uint32((1 << (thread_index() & 31)) - 1)
        last, has_head, warp_reach = lift(items.elements[0]), False, int32(0)
        for turn in unrolled(ROUNDS):
            first = turn * VECTOR
            reach, lanes_with_heads = int32(first + VECTOR), uint32(0)
            if SEGMENTED:
                mine = uint32(heads >> uint64(first)) & uint32((1 << VECTOR) - 1)
                reach = int32(first + lowest_bit(mine | (1 << VECTOR)))
                lanes_with_heads = ballot(mine)
            heads_below = uint32(lanes_with_heads & below)
            scan_vector(arrays, span, items, first, heads)
            scan_lanes(states, first, reach, heads_below)
            if turn > 0:
                extend(states, first, reach, last, heads_below == 0)
            last = shuffle(states[first + LAST], 31)
            if SEGMENTED and not has_head and not heads_below:
                warp_reach = reach
            has_head |= lanes_with_heads != 0
        return last, has_head, warp_reach

    @device
    def scan(arrays: Arrays, tile: Tile, items: Items) -> Any:
        span, starts_with_head = span_of(arrays.grid, tile.idx), shared(uint32, 1)
        flags = load_heads(arrays, span)
        load_tile(arrays, span, items.elements)
        heads = find_heads(arrays.grid, span, flags)
        if HIDE_PADDING and span.size < 32 * WARPS * ITEMS:
            heads |= padding(span)
        last, has_head, reach = scan_stretch(arrays, span, items, heads)
        if thread_index() == 0:
            starts_with_head[0] = is_head(heads, 0)
        warps = scan_warps(last, has_head, WARPS)

        needs_prefix = not starts_with_head[0]
        takes_prefix = needs_prefix and not warps.earlier_has_head
        before = WarpPrefix(heads, reach, warps.earlier, takes_prefix)
        return Aggregate(warps.total, warps.has_head or not needs_prefix, needs_prefix), before

    @device
    def finish(arrays: Arrays, tile: Tile, items: Items, before: WarpPrefix, prefixes: Any) -> None:
        span, start, thread = span_of(arrays.grid, tile.idx), first_position(), thread_index()
        states, prefix, results = items.states, prefixes[0], registers(Target, VECTOR)
        heads = opaque(before.heads)
        is_exclusive = HAS_INITIAL and arrays.initial.start.exclusive != 0
        carried = before.earlier_warps  # in lane 0, the result before this round's first
        if before.takes_prefix:
            carried = combine(prefix, carried) if thread >= 32 else prefix
        for turn in unrolled(ROUNDS):
            first = turn * VECTOR
            extend(states, first, before.reach, before.earlier_warps, thread >= 32)
            extend(states, first, before.reach, prefix, before.takes_prefix)
            previous = carried
            if is_exclusive or FIRST_NESTED > 0:
                carried = shuffle(states[first + LAST], thread - 1)
                previous = carried if thread & 31 else previous
            for index in unrolled(VECTOR):
                item = first + index
                at_head, result, held = is_head(heads, item), states[item], items.elements[item]
                if index < FIRST_NESTED:
                    held = opaque(held)
                    result = begin(arrays, span, item, held) if at_head else append(previous, held)
                if is_exclusive and at_head:
                    previous = initial_at(arrays, span, item)
                results[index] = lower_at(previous if is_exclusive else result, held)
                previous = result
            store_round(arrays, span, start, turn, results)

    return TileCode(scan, finish, items=ITEMS)
