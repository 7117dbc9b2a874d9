"""The running sum of a long array, which reads and writes each element once."""

import cupy as cp
from numba import cuda, float32

from numba_scan import block

THREADS, ITEMS, BLOCKS_PER_SM = 256, 32, 3
TILE = THREADS * ITEMS

scan_tile = block.scan(float32, threads=THREADS, items=ITEMS)
reduce_tile = block.reduce(float32, threads=THREADS, items=ITEMS)


@cuda.jit(device=True, forceinline=True)
def reduce_stalled_tile(tile, x):
    """The fallback. It gives the same bits as `scan_tile` returns in the tile's own block."""
    items = cuda.local.array(ITEMS, float32)
    count = block.load(x, tile * TILE, items)
    return reduce_tile(items, count)


look_back = block.lookback(float32, threads=THREADS, fallback=reduce_stalled_tile)


@cuda.jit(launch_bounds=(THREADS, BLOCKS_PER_SM))
def single_pass_scan(x, out, states):
    tile = cuda.blockIdx.x
    items = cuda.local.array(ITEMS, float32)
    count = block.load(x, tile * TILE, items)

    # Scan the tile as if nothing came before it.
    aggregate = scan_tile(items, count)

    # Publish the aggregate, and learn the sum of all earlier tiles.
    prefix = look_back(states, tile, aggregate, 0.0, x)

    # The last result is prefix + aggregate, which is exactly the next tile's prefix.
    for item in block.unrolled(ITEMS):
        items[item] += prefix
    block.store(out, tile * TILE, items)


def cumsum(x, out=None):
    """The running sum of a float32 array. `out` may be `x` itself."""
    out = cp.empty_like(x) if out is None else out
    tiles = -(-len(x) // TILE)
    if tiles:
        single_pass_scan[tiles, THREADS](x, out, look_back.new_states(tiles, cp))
    return out


if __name__ == "__main__":
    sums = cumsum(cp.ones(50_000, cp.float32))
    assert (sums == cp.arange(1, 50_001)).all()
    print(sums[-3:])
