"""Fetching a later tile into L2, so that DRAM stays busy while blocks scan and look back.

A block does so once its own tile has arrived. Any sooner, and the fetch would hold up the first
wave of blocks, and then leave DRAM idle while they all look back at once.

A long scan also *pins* what it fetches: L2 evicts those lines last, until the load of their own
tile makes them ordinary again. None is then lost before it is used, and none stays pinned.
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


class Prefetch(NamedTuple):
    """For contiguous sources, which the tiles work through from one end to the other."""

    ahead: int  # in tiles
    tiles: int  # how many fetch anything
    elements: int  # a tile's share, though a column tile's own elements lie elsewhere in its band
    pins: int
    steps: tuple[int, ...]  # each source's stride from one element to the next


@device
def load_policy(plan: Prefetch) -> uint64:
    return evict_normal() if plan.pins else evict_first()


@device
def prefetch(sources: Any, plan: Prefetch, tile: int64) -> None:
    if thread_index() == 0 and tile < plan.tiles:
        first = (tile + plan.ahead) * plan.elements
        for array in range(len(sources)):
            start = sources[array] + first * plan.steps[array]
            end = start + plan.elements * plan.steps[array]
            low, high = min(start, end) & -16, max(start, end) & -16
            if high > low:
                prefetch_range_with(low, high - low, evict_last() if plan.pins else evict_normal())
