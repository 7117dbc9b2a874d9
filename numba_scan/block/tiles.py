"""How a block holds a tile: each warp has a stretch of it, and the lanes take turns.

That is CUB's *warp-striped* arrangement. Its loads and stores are coalesced as they are.
"""

from typing import Any

from numba import cuda, int32, int64, uint64

from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.unroll import unrolled


@device
def position(items: Any, item: int64) -> int64:
    """Where in the tile this thread's `items[item]` lies."""
    thread = thread_index()
    return int32((thread >> 5) * 32 * len(items) + (thread & 31)) + 32 * item


@device
def clamped(count: int64, tile_size: int64) -> int32:
    return int32(min(max(int64(count), 0), tile_size))


@device
def load(source: Any, start: int64, items: Any) -> int32:
    """Load the tile that begins at `source[start]`, and return how many elements it has.

    Items past the end of `source` become 0.
    """
    tile_size = cuda.blockDim.x * len(items)
    count, first = clamped(len(source) - start, tile_size), start + position(items, 0)
    if count == tile_size:
        for item in unrolled(len(items)):
            items[item] = source[uint64(first + 32 * item)]
    else:
        left = int32(count - position(items, 0))
        for item in unrolled(len(items)):
            items[item] = 0
            if int32(32 * item) < left:
                items[item] = source[uint64(first + 32 * item)]
    return count


@device
def store(target: Any, start: int64, items: Any) -> None:
    """Store the tile from `target[start]` on, as far as the end of `target`."""
    count = clamped(len(target) - start, cuda.blockDim.x * len(items))
    first, left = start + position(items, 0), int32(count - position(items, 0))
    for item in unrolled(len(items)):
        if int32(32 * item) < left:
            target[uint64(first + 32 * item)] = items[item]
