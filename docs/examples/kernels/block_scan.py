"""The running sum of each row of a matrix, with one block for each row."""

import cupy as cp
from numba import cuda, float32

from numba_scan import block

THREADS, ITEMS = 128, 4
TILE = THREADS * ITEMS

scan_tile = block.scan(float32, threads=THREADS, items=ITEMS)


@cuda.jit
def scan_rows(x, out):
    row = cuda.blockIdx.x
    items = cuda.local.array(ITEMS, float32)
    prefix = float32(0)
    for start in range(0, x.shape[1], TILE):
        count = block.load(x[row], start, items)
        prefix += scan_tile(items, count, prefix)
        block.store(out[row], start, items)


def row_sums(x):
    out = cp.empty_like(x)
    scan_rows[len(x), THREADS](x, out)
    return out


if __name__ == "__main__":
    sums = row_sums(cp.ones((3, 1000), cp.float32))
    assert (sums == cp.arange(1, 1001)).all()
    print(sums[:, -1])
