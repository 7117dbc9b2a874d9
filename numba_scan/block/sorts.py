"""The ranking of a tile by one digit, and the radix sort that repeats it."""

from typing import Any

import numba
from numba import cuda, int32, int64, uint8, uint32

from numba_scan.block import checks
from numba_scan.block.tiles import clamped, position
from numba_scan.core.keys import key_orders
from numba_scan.cuda.block import rank as ranking
from numba_scan.cuda.block.keys import BINS, key_reader, order_arguments
from numba_scan.cuda.block.scans import block_exclusive_sum
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.guest import has_dtype, require
from numba_scan.cuda.ptx.memory import registers, shared, shared_view
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import reinterpret
from numba_scan.operators.casts import working_type
from numba_scan.operators.dialect import Compiled


def rank(*, threads: int, items: int, bits: int = 8) -> Compiled:
    """Make the device function `rank_tile(digits, counts, starts, count=threads * items)`.

    It replaces each of `digits` by its *rank*: the position to which a stable sort of the tile's
    first `count` digits would move it. An element past `count` gets its own position.

    `counts` and `starts` are shared arrays of `2**bits` integers. They get the number of elements
    with each digit, and the rank of the first. All threads can read them when the call returns.

    Args:
        threads: The size of the block, a multiple of 32.
        items: The length of each thread's array `digits`, whose integers must hold any rank.
        bits: How many of each integer's low bits are its digit, from 1 to 8.
    """
    threads, ITEMS = checks.block_shape(threads, items)
    DIGITS, TILE = 1 << checks.integer("bits", bits, 1, 8), threads * ITEMS
    COUNTERS, RANK_BITS = ranking.counter_bytes(threads) // 4, (TILE - 1).bit_length()
    check_launch = checks.launch_checker("rank", threads)
    check_lengths = checks.length_checker("rank", ITEMS)

    @device
    def report(outputs: Any, digit: int32, start: int32, total: int32) -> None:
        counts, starts, padding = outputs
        counts[uint32(digit)] = total - padding if digit == DIGITS - 1 else total
        starts[uint32(digit)] = start

    rank_digits = _ranker(threads, ITEMS, DIGITS, report)

    @device
    def rank_tile(digits: Any, counts: Any, starts: Any, count: int64 = TILE) -> None:
        check_launch()
        check_lengths((len(digits),))
        require(min(len(counts), len(starts)) >= DIGITS, "counts and starts need 2**bits entries")
        narrowest = min(digits.itemsize, counts.itemsize, starts.itemsize)
        require(8 * narrowest > RANK_BITS + 1, "the arrays of block.rank need wider integers")
        size, ranks = clamped(count, TILE), registers(int32, ITEMS)
        for item in unrolled(ITEMS):
            ranks[item] = digits[item] & (DIGITS - 1)
        left = int32(size - position(digits, 0))
        rank_digits(ranks, left, shared(int32, COUNTERS), (counts, starts, TILE - size))
        for item in unrolled(ITEMS):
            digits[item] = uint32(ranks[item])

    return rank_tile


def sort(
    key_dtype: Any,
    value_dtype: Any = None,
    *,
    threads: int,
    items: int = 1,
    descending: bool = False,
) -> Compiled:
    """Make the device function `sort_tile(keys, count=threads * items)`.

    With a `value_dtype`, it is `sort_tile(keys, values, count=threads * items)`. It sorts the
    tile's first `count` elements in place, and leaves the others alone. The order is that of
    `numba_scan.sort`: stable, with NaN last.

    Args:
        key_dtype: The type of the keys, of at most 8 bytes.
        value_dtype: The type of the values that move with the keys, if there are any.
        threads: The size of the block, a multiple of 32.
        items: The length of each thread's arrays.
        descending: Put the greatest key first.
    """
    threads, ITEMS = checks.block_shape(threads, items)
    key_dtype = checks.element_dtype(key_dtype)
    moved = key_dtype if value_dtype is None else checks.element_dtype(value_dtype)
    if key_dtype.itemsize > 8:
        raise TypeError(f"unsupported dtype {key_dtype}: a key has at most 8 bytes")
    # The counters, the keys and the values take turns in the same shared memory.
    TILE = threads * ITEMS
    BYTES = max(ranking.counter_bytes(threads), TILE * key_dtype.itemsize, TILE * moved.itemsize)
    checks.check_shared_bytes(BYTES + 4 * threads // 32)

    (order,) = key_orders(key_dtype, bool(descending))
    _, digit_at, digit_of, _ = key_reader(order.format)
    Key, Raw, ORDER = working_type(key_dtype), order.format.raw_type, order_arguments(order)
    rank_digits = _ranker(threads, ITEMS, BINS, device(lambda outputs, digit, start, total: None))
    move_keys, move_values = (_mover(working_type(each), ITEMS) for each in (key_dtype, moved))
    check_launch = checks.launch_checker("sort", threads)
    check_lengths = checks.length_checker("sort", ITEMS)
    GivenKey, GivenValue = numba.from_dtype(key_dtype), numba.from_dtype(moved)
    HAS_VALUES, KEY_BYTES = value_dtype is not None, key_dtype.itemsize

    @device
    def sort_tile(keys: Any, values: Any, count: int64 = TILE) -> None:
        check_launch()
        check_lengths((len(keys), len(values)))
        is_declared = has_dtype(keys, GivenKey) & has_dtype(values, GivenValue)
        require(is_declared, "block.sort needs arrays of the dtypes that it was made for")
        memory, ranks = shared(uint8, BYTES), registers(int32, ITEMS)
        left = int32(clamped(count, TILE) - position(keys, 0))
        for index in range(KEY_BYTES):
            digit = digit_at(ORDER, index)
            for item in unrolled(ITEMS):
                ranks[item] = digit_of(reinterpret(Key(keys[item]), Raw), digit)
            rank_digits(ranks, left, shared_view(memory, 0, int32), 0)
            move_keys(keys, ranks, memory)
            if HAS_VALUES:
                move_values(values, ranks, memory)

    return (
        sort_tile if HAS_VALUES else device(lambda keys, count=TILE: sort_tile(keys, keys, count))
    )


def _mover(Element: Any, items: int) -> Compiled:
    """Make `move(elements, ranks, memory)`, which takes each element to its rank."""

    @device
    def move(elements: Any, ranks: Any, memory: Any) -> None:
        staged = shared_view(memory, 0, Element)
        cuda.syncthreads()
        for item in unrolled(items):
            staged[ranks[item]] = elements[item]
        cuda.syncthreads()
        for item in unrolled(items):
            elements[item] = staged[position(elements, item)]

    return move


def _ranker(threads: int, items: int, digits: int, report: Compiled) -> Compiled:
    """Make `rank_digits(ranks, left, counters, outputs)`, by the steps of cuda/block/rank.py.

    `ranks` comes holding the digits, and `left` is the distance from the thread's first item to the
    end of the tile. One thread calls `report(outputs, digit, start, total)` for each digit.
    """
    WARPS, SHARE = threads // 32, -(-digits // threads)  # each thread looks after SHARE digits
    SUMMING_WARPS = min(WARPS, -(-digits // 32))

    @device
    def start_digits(counters: Any, outputs: Any) -> None:
        """Turn each warp's count of a digit into the rank of its first element with that digit."""
        first, total = int32(thread_index() * SHARE), int32(0)
        for within in range(SHARE):
            if first + within < digits:
                total = int32(total + ranking.bin_total(counters, WARPS, first + within))
        start, _ = block_exclusive_sum(total, SUMMING_WARPS, shared(int32, SUMMING_WARPS))
        for within in range(SHARE):
            if first + within < digits:
                end = ranking.start_bin(counters, WARPS, first + within, start)
                report(outputs, first + within, start, int32(end - start))
                start = end

    @device
    def rank_digits(ranks: Any, left: int32, counters: Any, outputs: Any) -> None:
        row = ranking.own_row(counters)
        if left <= 32 * (items - 1):  # what lies past the end takes the last digit, and stays put
            for item in unrolled(items):
                ranks[item] = ranks[item] if int32(32 * item) < left else int32(digits - 1)
        cuda.syncthreads()  # an earlier call may still be using the memory
        ranking.clear_row(row)
        for item in unrolled(items):
            ranking.count_digit(row, ranks[item])
        cuda.syncthreads()
        start_digits(counters, outputs)
        cuda.syncthreads()
        for item in unrolled(items):
            ranks[item] = ranking.take_rank(row, ranks[item])

    return rank_digits
