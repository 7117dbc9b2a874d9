"""Scanning across the *groups* of a column tile: the rows of threads that lie one below another."""

from typing import Any, NamedTuple

from numba import int32, uint8

from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import registers
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.operators.algebra import Algebra
from numba_scan.operators.dialect import Compiled

_STEP = 8  # groups whose last values are loaded together, ahead of the serial scan


class GroupTotals(NamedTuple):
    """For each thread, the aggregate of its column from the tile's top to its own last row.

    The arrays are in shared memory. A total starts afresh at each head.
    """

    values: Any
    has_head: Any


def group_scanner(algebra: Algebra, has_heads: bool) -> Compiled:
    """Make `scan_groups`, which returns the column's last total and whether it has a head."""
    State, combine, SEGMENTED = algebra.State, algebra.combine, has_heads

    @device
    def add_group(totals: GroupTotals, thread: int32, running: Any, aggregate: Any) -> Any:
        """Add a thread's `aggregate` to `running`, a (total, has a head) pair, and store that."""
        total, has_head = running
        if SEGMENTED and totals.has_head[thread]:
            total, has_head = aggregate, True
        else:
            total = combine(total, aggregate)
        totals.values[thread] = total
        if SEGMENTED:
            totals.has_head[thread] = uint8(has_head)
        return total, has_head

    @device
    def scan_groups(totals: GroupTotals, running: Any, width: int32, groups: int32) -> Any:
        """One thread for each column turns the aggregates of the threads below it into totals."""
        step, thread = registers(State, _STEP), thread_index()
        for _ in range((groups - 1) // _STEP):
            for turn in unrolled(_STEP):
                step[turn] = totals.values[int32(thread + (turn + 1) * width)]
            for turn in unrolled(_STEP):
                thread = int32(thread + width)
                running = add_group(totals, thread, running, step[turn])
        for _ in range((groups - 1) % _STEP):
            thread = int32(thread + width)
            running = add_group(totals, thread, running, totals.values[thread])
        return running

    return scan_groups
