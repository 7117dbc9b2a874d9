"""Counting keys and repeating them, by NumPy."""

import numpy as np
from numpy import bincount, repeat  # so that a program may put ours in their place

from numba_scan.core import dtypes


def histogram(
    minlength: int,
    keys: np.ndarray,
    weights: np.ndarray | None,
    bins: np.ndarray,
    length: np.ndarray,
) -> None:
    needed = int(keys.max()) + 1 if keys.size else 0
    length[()] = min(max(needed, minlength), np.iinfo(length.dtype).max)
    if not len(bins):
        return
    kept = slice(None) if needed <= len(bins) else keys.astype(np.uint64) < len(bins)
    weights = None if weights is None else dtypes.for_numpy(weights[kept])
    dtypes.assign(bins, bincount(keys[kept].astype(np.intp, copy=False), weights, len(bins)))


def expand(target: np.ndarray, source: np.ndarray, ends: np.ndarray) -> None:
    copies = repeat(source, np.diff(ends.clip(0, len(target)), prepend=0))
    target[: len(copies)] = copies
