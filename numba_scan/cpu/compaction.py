"""Compactions on the CPU, by NumPy: keeping some elements, or one for each run of equal ones."""

from collections.abc import Sequence

import numpy as np

from numba_scan.core import dtypes
from numba_scan.core.problems import Compaction


def compact(job: Compaction, flags: np.ndarray, length: np.ndarray, *arrays: np.ndarray) -> None:
    """`arrays` are those of the job's indices, counts, offsets, sources and targets that it has."""
    flags = dtypes.for_numpy(flags)
    if job.runs:
        is_boundary = np.ones(len(flags) + 1, np.bool)
        is_boundary[1:-1] = flags[1:] != flags[:-1]
        if job.equal_nan:
            is_missing = flags != flags
            is_boundary[1:-1] &= ~(is_missing[1:] & is_missing[:-1])
        bounds = is_boundary.nonzero()[0]
        places = bounds[:-1]
    else:
        places = flags.nonzero()[0]
    length[()] = len(places)
    count, rest = min(len(places), job.size), iter(arrays)
    if job.indices:
        next(rest)[:count] = places[:count]
    if job.counts:
        np.subtract(bounds[1 : count + 1], bounds[:count], out=next(rest)[:count], casting="unsafe")
    if job.offsets:
        next(rest)[: count + 1] = bounds[: count + 1]
    sources: Sequence[np.ndarray] = [next(rest) for _ in job.sources]
    for source, target in zip(sources, rest, strict=True):
        _take(target[:count], source, places[:count], 0)


def take(
    axis: int, target: np.ndarray, source: np.ndarray, at: np.ndarray, length: np.ndarray
) -> None:
    kept = slice(int(length))
    _take(target[(*[slice(None)] * axis, kept)], source, at[kept], axis)


def pad(axis: int, fill: np.ndarray, target: np.ndarray, length: np.ndarray) -> None:
    target.swapaxes(0, axis)[int(length) :] = fill


def _take(target: np.ndarray, source: np.ndarray, places: np.ndarray, axis: int) -> None:
    if source.dtype == target.dtype:
        source.take(places, axis, target, mode="clip")  # which, unlike "raise", needs no buffer
    else:
        target[...] = source.take(places, axis)
