"""Scans, sorts and look-back for use inside your own `@cuda.jit` kernels.

Each factory takes a dtype and a block shape, and returns a device function that all threads of a
block call together. Importing this module needs numba-cuda, but no GPU.
"""

from numba_scan.block.look_back import load_relaxed, lookback
from numba_scan.block.scans import reduce, scan
from numba_scan.block.sorts import rank, sort
from numba_scan.block.tiles import load, position, store
from numba_scan.cuda.ptx.unroll import unrolled

__all__ = [
    "load",
    "load_relaxed",
    "lookback",
    "position",
    "rank",
    "reduce",
    "scan",
    "sort",
    "store",
    "unrolled",
]
