"""A merge sort of a table's rows, for rows so wide that comparing them beats sorting by digits.

A comparison stops at the first key that differs, where a radix sort must read every key.
"""

from typing import NamedTuple

from numba import cuda, int32, int64

from numba_scan.core.dtypes import DType
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import ballot, lowest_bit
from numba_scan.cuda.ptx.memory import load, store
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.search.keys import pair_loader, precedes

WARPS = 4


class Table(NamedTuple):
    """Dense rows, in each of which the first key counts most."""

    keys: int = 0
    rows: int = 0
    width: int = 0


class Round(NamedTuple):
    """Merges each two neighbouring sorted lists of the rows' int64 numbers."""

    source: int = 0  # or 0 in the first round, when each row is a list of its own
    target: int = 0
    length: int = 0  # of a list; a power of two


def build(dtype: DType) -> Kernel:
    pair_at = pair_loader(dtype)

    @device
    def is_before(table: Table, first: int64, second: int64) -> bool:
        """The warp compares two rows, 32 keys at a time. Equal rows keep their order."""
        lane, start, unlike, less = thread_index() & 31, 0, int32(0), int32(0)
        while start < table.width and not unlike:
            column = min(start + lane, table.width - 1)
            mine = pair_at(table.keys, first * table.width + column)
            theirs = pair_at(table.keys, second * table.width + column)
            unlike = int32(ballot((mine[0] != theirs[0]) | (mine[1] != theirs[1])))
            less, start = int32(ballot(precedes(mine, theirs, False))), start + 32
        return (less >> lowest_bit(unlike)) & 1 != 0 if unlike else first < second

    @device
    def row_at(merge: Round, position: int64) -> int64:
        return load(merge.source + 8 * position, int64) if merge.source else position

    @cuda.jit
    def merge_rows(table: Table, merge: Round) -> None:
        """A warp moves one row on by as many positions as the other list has rows before it."""
        position = int64(cuda.blockIdx.x) * WARPS + (thread_index() >> 5)
        if position >= table.rows:
            return
        row, own = row_at(merge, position), position & -merge.length
        other = own ^ merge.length
        low, high = other, min(other + merge.length, table.rows)
        while low < high:
            middle = (low + high) >> 1
            is_earlier = is_before(table, row_at(merge, middle), row)
            low, high = (middle + 1, high) if is_earlier else (low, middle)
        if thread_index() & 31 == 0:
            store(merge.target + 8 * (min(own, other) + position - own + low - other), row)

    return Kernel(merge_rows, (Table(), Round()), 32 * WARPS)
