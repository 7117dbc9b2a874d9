"""Tables in shared memory, of how many keys and how much weight lie in each of some bins.

A table is first a histogram. `accumulate` makes running totals of it, which are then searched.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint32

from numba_scan.cuda.block.scans import block_exclusive_sum
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import shared, shared_add
from numba_scan.cuda.ptx.unroll import unrolled

NEVER = 2**63 - 1


class Tally(NamedTuple):
    """Of a row's first keys in order. A *goal* means the key that takes either count past it."""

    keys: int
    weight: int


class Table(NamedTuple):
    keys: Any  # uint32 arrays
    low: Any  # the two halves of each weight
    high: Any


class TableCode(NamedTuple):
    """Device functions. The whole block calls the first two."""

    clear: Callable[..., None]  # with no barrier
    accumulate: Callable[..., None]
    search: Callable[..., int]


@device
def passes(tally: Tally, goal: Tally) -> bool:
    return tally.keys > goal.keys or tally.weight > goal.weight


@device
def add_mantissa(table: Table, index: int32, mantissa: uint32) -> None:
    if uint32(shared_add(table.low, index, mantissa) + mantissa) < mantissa:
        shared_add(table.high, index, 1)


@device
def entry(table: Table, index: int32) -> Tally:
    return Tally(int64(table.keys[index]), int64(table.high[index]) << 32 | table.low[index])


@device
def before(table: Table, index: int32, first: Tally) -> Tally:
    """The running total before a bin, in a table that starts after `first`."""
    return entry(table, int32(index - 1)) if index > 0 else first


def table_code(threads: int, bins: int) -> TableCode:
    THREADS, BINS, SHARE = threads, bins, bins // threads

    @device
    def clear(table: Table) -> None:
        for item in unrolled(SHARE):
            index = item * THREADS + thread_index()
            table.keys[index] = table.low[index] = table.high[index] = 0

    @device
    def accumulate(table: Table, first: Tally, counts: Any, weights: Any) -> None:
        """Each thread has the `counts` and the `weights` of its share of the bins."""
        keys, weight = uint32(0), int64(0)
        for item in unrolled(SHARE):
            keys, weight = uint32(keys + counts[item]), weight + weights[item]
        keys = uint32(first.keys + block_exclusive_sum(keys, THREADS // 32, shared(uint32, 32))[0])
        weight = first.weight + block_exclusive_sum(weight, THREADS // 32, shared(int64, 32))[0]
        for item in unrolled(SHARE):
            index = thread_index() * SHARE + item
            keys, weight = uint32(keys + counts[item]), weight + weights[item]
            table.keys[index], table.low[index], table.high[index] = keys, weight, weight >> 32
        cuda.syncthreads()

    @device
    def search(table: Table, goal: Tally) -> int32:
        """The bin that has the goal."""
        index, step = int32(0), int32(BINS // 2)
        while step:
            if not passes(entry(table, int32(index + step - 1)), goal):
                index = int32(index + step)
            step = int32(step >> 1)
        return index

    return TableCode(clear, accumulate, search)
