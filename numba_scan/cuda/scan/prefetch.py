"""Fetching a later tile into L2, so that DRAM stays busy while blocks scan and look back.

A block prefetches only once its own tile has arrived. If it did so sooner, the first wave of
blocks would wait longer for their own tiles, and DRAM would idle while they all look back.

A long scan also *pins* what it fetches: L2 evicts those lines last, until the load of their own
tile makes them ordinary again. So no line is evicted before its use, and none stays pinned.
All of this needs sm_90.
"""

from typing import Any, NamedTuple

from numba import int64, uint64

from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import evict_first, evict_last, evict_normal, prefetch_range


class Prefetch(NamedTuple):
    """For contiguous sources, which the tiles work through from one end to the other."""

    steps: tuple[int, ...]  # each source's stride from one element to the next
    ahead: int = 0  # how many tiles ahead a block fetches
    tiles: int = 0  # how many blocks fetch anything
    elements: int = 0  # how many a block fetches. Column tiles share out whole rows this way.
    pins: int = 0


@device
def load_policy(prefetch: Prefetch) -> uint64:
    return evict_normal() if prefetch.pins else evict_first()


@device
def prefetch_later_tile(arrays: Any, tile: int64) -> None:
    sources, (steps, ahead, tiles, elements, pins) = arrays.source.addresses, arrays.prefetch
    if thread_index() == 0 and tile < tiles:
        for array in range(len(sources)):
            start = sources[array] + (tile + ahead) * elements * steps[array]
            end = start + elements * steps[array]
            prefetch_between(
                min(start, end), max(start, end), evict_last() if pins else evict_normal()
            )


@device
def prefetch_elements(address: int64, stride: int64, first: int64, count: int64) -> None:
    """For one thread of a block that is about to read these, so that it waits for DRAM once."""
    if 0 < stride <= 16:  # the array may end within the last element's stride
        start = address + first * stride
        prefetch_between(start + 15, start + (count - 1) * stride, evict_normal())


@device
def prefetch_between(start: int64, end: int64, policy: uint64) -> None:
    low, high = start & -16, end & -16
    if high > low:
        prefetch_range(low, high - low, policy)
