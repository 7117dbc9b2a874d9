"""Fetching a later tile into L2, so that DRAM stays busy while blocks scan and look back.

A block prefetches only once its own tile has arrived. If it did so sooner, the first wave of
blocks would wait longer for their own tiles, and DRAM would idle while they all look back.

A long scan also *pins* what it fetches: L2 evicts those lines last, until the load of their own
tile makes them ordinary again. So no line is evicted before its use, and none stays pinned.
"""

from typing import Any, NamedTuple

from numba import int64, uint64

from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import (
    evict_first,
    evict_last,
    evict_normal,
    prefetch_range_with,
)
from numba_scan.operators.dialect import Compiled


class Prefetch(NamedTuple):
    """For contiguous sources, which the tiles work through from one end to the other."""

    steps: tuple[int, ...]  # each source's stride from one element to the next
    ahead: int = 0  # how many tiles ahead a block fetches
    tiles: int = 0  # how many blocks fetch anything
    elements: int = 0  # how many a block fetches. Column tiles share out whole rows this way.
    pins: int = 0


@device
def load_policy(plan: Prefetch) -> uint64:
    return evict_normal() if plan.pins else evict_first()


def prefetcher(enabled: bool) -> Compiled:
    return _prefetch if enabled else device(lambda sources, plan, tile: None)


@device
def _prefetch(sources: Any, plan: Prefetch, tile: int64) -> None:
    if thread_index() == 0 and tile < plan.tiles:
        first = (tile + plan.ahead) * plan.elements
        for array in range(len(sources)):
            start = sources[array] + first * plan.steps[array]
            end = start + plan.elements * plan.steps[array]
            low, high = min(start, end) & -16, max(start, end) & -16
            if high > low:
                prefetch_range_with(low, high - low, evict_last() if plan.pins else evict_normal())
