"""Starts a whole range of an array on its way into L2, so that later loads wait for DRAM once."""

from numba import int64

from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import prefetch_range
from numba_scan.operators.dialect import Compiled


def range_fetcher(enabled: bool) -> Compiled:
    """Make `fetch(address, stride, first, count)`, for one thread to call. It needs sm_90."""
    return _fetch if enabled else device(lambda address, stride, first, count: None)


@device
def _fetch(address: int64, stride: int64, first: int64, count: int64) -> None:
    low = (address + first * stride + 15) & -16
    high = (address + (first + count - 1) * stride) & -16  # the array may end within a stride
    if 0 < stride <= 16 and high > low:
        prefetch_range(low, high - low)
