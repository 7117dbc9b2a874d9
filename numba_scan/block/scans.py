"""The scan and the reduction of a tile: across lanes, then a thread's items, then warps.

As in cuda/scan/row_tile.py, each level is combined into every element, innermost level first. That
is what keeps a float sum of non-negative numbers from stepping down.
"""

from typing import Any

from numba import cuda, int32, int64, uint32

from numba_scan.block import checks
from numba_scan.block.operands import Operands, operands
from numba_scan.block.tiles import clamped
from numba_scan.cuda.block.scans import lane_scanner, warp_scanner
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import registers
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import shuffle
from numba_scan.operators.dialect import Compiled


def scan(
    dtype: Any, op: Any = "add", *, threads: int, items: int = 1, exclusive: bool = False
) -> Compiled:
    """Make the device function `scan_tile(items, count=threads * items, initial=None)`.

    It scans the tile's first `count` elements in place, and may overwrite the others. `initial`, if
    given, is combined into each result from the left. Every thread gets back the aggregate of
    those elements, which does not include `initial`.

    Args:
        dtype: The type to compute in, or a tuple of types for a function of tuples.
        op: An operator that `numba_scan.scan` takes: a name, a ufunc or an associative function.
        threads: The size of the block, a multiple of 32.
        items: The length of each thread's array.
        exclusive: Leave each element out of its own result. The first result is then `initial`,
            which must be given if `op` is a function.
    """
    (threads, ITEMS), rules = checks.block_shape(threads, items), operands(dtype, op)
    scan_stretches, aggregate_of = _stretch_scanner("scan", rules, threads, ITEMS), _finisher(rules)
    enter, leave, write, IDENTITY = rules.enter, rules.leave, rules.write, rules.identity
    State, combine, EXCLUSIVE = rules.algebra.State, rules.algebra.combine, bool(exclusive)
    HAS_IDENTITY, takes_part = IDENTITY is not None, _padding_test(rules)

    @device
    def first_result(initial: Any) -> Any:
        if HAS_IDENTITY:  # noqa: SIM102 - Numba prunes only a bare constant
            if initial is None:
                return IDENTITY
        return leave(enter(initial))

    @device
    def result_of(initial: Any, state: Any) -> Any:
        if initial is None:
            return leave(state)
        return leave(combine(enter(initial), state))

    @device
    def scan_tile(items: Any, count: int64 = threads * ITEMS, initial: Any = None) -> Any:
        states, thread = registers(State, ITEMS), thread_index()
        aggregate, earlier_warps, reach = scan_stretches(items, count, states)
        carried = earlier_warps  # in lane 0, the state before this round's first
        for item in unrolled(ITEMS):
            state = states[item]
            if (thread >= 32) & takes_part(item, reach):
                state = combine(earlier_warps, state)
            if EXCLUSIVE:
                before = shuffle(state, thread - 1)
                state, carried = before if thread & 31 else carried, before
                if item == 0 and thread == 0:
                    write(items, item, first_result(initial))
                    continue
            if takes_part(item, reach):
                write(items, item, result_of(initial, state))
        return aggregate_of(aggregate, count)

    if EXCLUSIVE and not HAS_IDENTITY:  # there is nothing to start from but `initial`
        return device(lambda items, count, initial: scan_tile(items, count, initial))
    return scan_tile


def reduce(dtype: Any, op: Any = "add", *, threads: int, items: int = 1) -> Compiled:
    """Make the device function `reduce_tile(items, count=threads * items)`.

    Every thread gets back the aggregate of the tile's first `count` elements. It has the same bits
    as the one from a `scan` with the same arguments, which are described there.
    """
    (threads, ITEMS), rules = checks.block_shape(threads, items), operands(dtype, op)
    scan_stretches = _stretch_scanner("reduce", rules, threads, ITEMS)
    aggregate_of = _finisher(rules)
    State = rules.algebra.State

    @device
    def reduce_tile(items: Any, count: int64 = threads * ITEMS) -> Any:
        return aggregate_of(scan_stretches(items, count, registers(State, ITEMS))[0], count)

    return reduce_tile


def _padding_test(rules: Operands) -> Compiled:
    """Make `takes_part(item, reach)`, which keeps a user's operator from the items past `count`.

    Ours come to no harm there, and nothing flows back from those items, so they need no test.
    """
    if rules.algebra.is_custom:
        return device(lambda item, reach: int32(item) < reach)
    return device(lambda item, reach: True)


def _finisher(rules: Operands) -> Compiled:
    """Make the function that gives an aggregate as a value. An empty tile's is the identity."""
    leave, IDENTITY = rules.leave, rules.identity
    if IDENTITY is None:
        return device(lambda state, count: leave(state))
    return device(lambda state, count: leave(state) if count > 0 else IDENTITY)


def _stretch_scanner(factory: str, rules: Operands, threads: int, items: int) -> Compiled:
    """Make `scan_stretches(items, count, states)`, in which each warp scans its own into `states`.

    It returns the aggregates of the tile and of the warps before this one, and the thread's
    *reach*: how many of its items lie within `count`.
    """
    State, combine = rules.algebra.State, rules.algebra.combine
    enter, read, lengths, takes_part = rules.enter, rules.read, rules.lengths, _padding_test(rules)
    ITEMS, WARPS, STRETCH = items, threads // 32, 32 * items
    check_launch = checks.launch_checker(factory, threads)
    check_lengths = checks.length_checker(factory, items)

    @device
    def extend(states: Any, item: int64, reach: int32, left: Any, joins: bool) -> None:
        if joins & takes_part(item, reach):
            states[item] = combine(left, states[item])

    scan_lanes = lane_scanner(extend, vector=1)
    scan_warps = warp_scanner(State, combine, WARPS, has_heads=False)

    @device
    def scan_stretches(items: Any, count: int64, states: Any) -> Any:
        check_launch()
        check_lengths(lengths(items))
        lane, warp = int32(thread_index() & 31), int32(thread_index() >> 5)
        size = clamped(count, WARPS * STRETCH)
        in_warp = clamped(size - warp * STRETCH, STRETCH)
        reach = int32((in_warp - lane + 31) >> 5)
        for item in unrolled(ITEMS):
            states[item] = enter(read(items, item))
        last = states[0]
        for item in unrolled(ITEMS):
            scan_lanes(states, item, reach, uint32(0))
            extend(states, item, reach, last, item > 0)
            last = shuffle(states[item], 31)
        if in_warp < STRETCH:  # then the aggregate is in some other lane and item
            for item in unrolled(ITEMS):
                last = states[item] if int32(item) < reach else last
            last = shuffle(last, in_warp - 1)

        cuda.syncthreads()  # an earlier call may still be in `scan_warps`
        totals = scan_warps(last, False, int32((size + STRETCH - 1) // STRETCH))
        return totals.total, totals.earlier, reach

    return scan_stretches
