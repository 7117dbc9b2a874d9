"""The bitmap that says where segments start: bit i is for position i, in the order of the scan."""

from typing import Any

import numpy as np
from numba import int64, uint32
from numpy.typing import NDArray

from numba_scan.core.pointers import pointer
from numba_scan.cpu.dialect import inline
from numba_scan.cpu.intrinsics import leading_zeros, trailing_zeros
from numba_scan.operators.neighbours import run_starts

_CHUNK = 1 << 16  # elements at a time, so that temporaries stay in the cache


def heads_from_offsets(offsets: NDArray[Any], length: int, reverse: bool) -> NDArray[np.uint32]:
    """`offsets` run from 0 to `length` and never decrease."""
    heads = _no_heads(length)
    for start in range(0, len(offsets), _CHUNK):
        positions = offsets[start : start + _CHUNK].astype(np.int64, copy=False)
        if reverse:
            positions = length - positions[::-1]
        first, last = int(positions[0]) >> 5, int(positions[-1]) >> 5
        if last - first > 2 * len(positions):
            np.bitwise_or.at(heads, positions >> 5, (1 << (positions & 31)).astype(np.uint32))
        else:
            flags = np.zeros(32 * (last - first + 1), np.bool)
            flags[positions - 32 * first] = True
            heads[first : last + 1] |= np.packbits(flags, bitorder="little").view("<u4")
    heads[-1] &= (1 << (length & 31)) - 1  # the end of the last segment starts none
    return heads


def heads_from_keys(keys: NDArray[Any], reverse: bool) -> NDArray[np.uint32]:
    """A segment starts wherever a key is `!=` the one before it."""
    length = len(keys)
    heads = _no_heads(length)
    for start in range(0, length, _CHUNK):
        first, stop = max(start, 1), min(start + _CHUNK, length)
        # NumPy compares forwards several times faster than backwards.
        low, high = (length - stop + 1, length - first + 1) if reverse else (first, stop)
        differs = run_starts(keys[low - 1 : high])[1:-1]
        flags = np.zeros(-(-(stop - start) // 32) * 32, np.bool)
        flags[first - start : stop - start] = differs[::-1] if reverse else differs
        words = np.packbits(flags, bitorder="little").view("<u4")
        heads[start >> 5 :][: len(words)] = words
    heads[0] |= 1
    return heads


def _no_heads(length: int) -> NDArray[np.uint32]:
    return np.zeros(length // 32 + 1, np.uint32)


@inline
def is_head(heads: int64, position: int64) -> bool:
    return pointer(heads, uint32)[position >> 5] >> (position & 31) & 1 != 0


@inline
def next_head(heads: int64, start: int64, stop: int64) -> int64:
    """The first head in `range(start, stop)`, or else `stop`."""
    while start < stop:
        ahead = int64(pointer(heads, uint32)[start >> 5]) >> (start & 31)
        if ahead:
            return min(start + trailing_zeros(ahead), stop)
        start = (start | 31) + 1
    return stop


@inline
def last_head(heads: int64, start: int64, stop: int64) -> int64:
    """The last head in `range(start, stop)`, or else `start`."""
    last = stop - 1
    while last > start:
        behind = int64(pointer(heads, uint32)[last >> 5]) << (63 - (last & 31))
        if behind:
            return max(last - leading_zeros(behind), start)
        last = (last & ~31) - 1
    return start
