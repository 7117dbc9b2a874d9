"""The operations that move or keep elements, or work on one at a time: NumPy's, on threads."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numba_scan.core import dtypes, threads
from numba_scan.core.problems import Compaction
from numba_scan.operators.neighbours import run_starts

_COPIED_PER_THREAD = 1 << 20  # elements
_LOOKUPS_PER_THREAD = 1 << 16


def share_lookups(work: Callable[[slice], object], count: int) -> None:
    threads.for_shares(work, count, threads.worthwhile(count, _LOOKUPS_PER_THREAD))


def _in_shares(work: Callable[..., None], *arrays: np.ndarray) -> None:
    """Call `work` on matching slices of some arrays of one shape."""
    count = threads.worthwhile(arrays[0].size, _COPIED_PER_THREAD)
    if count == 1:
        work(*arrays)
        return
    turned = [x.swapaxes(0, x.shape.index(max(x.shape))) for x in arrays]
    threads.for_shares(lambda share: work(*[x[share] for x in turned]), len(turned[0]), count)


def copy(target: np.ndarray, source: np.ndarray) -> None:
    if source.dtype == target.dtype or {source.dtype.kind, target.dtype.kind} <= set("biu"):
        _in_shares(dtypes.assign, target, source)
    else:  # the cast may warn, and other threads would not heed `numpy.errstate`
        dtypes.assign(target, source)


def map_elements(
    function: Callable[..., Any], target: np.ndarray, sources: Sequence[np.ndarray]
) -> None:
    def shown(x: np.ndarray) -> np.ndarray:
        x = dtypes.for_numpy(x)
        working = dtypes.working(dtypes.native(x.dtype))
        return x if x.dtype.kind == "b" else x.astype(working, copy=False)

    @np.errstate(all="ignore")
    def work(results: np.ndarray, *arrays: np.ndarray) -> None:
        dtypes.assign(results, np.asarray(function(*map(shown, arrays))))

    _in_shares(work, target, *sources)


def take(
    target: np.ndarray, source: np.ndarray, axis: int, at: np.ndarray, length: Any = None
) -> None:
    kept = slice(None if length is None else int(length))
    target = target[(*[slice(None)] * axis, kept)]
    if source.dtype == target.dtype:
        source.take(at[kept], axis, target, mode="clip")  # which, unlike "raise", needs no buffer
    else:
        target[...] = source.take(at[kept], axis)


def gather(target: np.ndarray, source: np.ndarray, at: np.ndarray) -> None:
    """`take` along each row of dense tables, with a table of indices."""
    if len(at) > 1:
        at = at + np.arange(0, at.size, at.shape[1])[:, None]
    target, source, at = target.ravel(), source.ravel(), at.ravel()
    share_lookups(lambda share: take(target[share], source, 0, at[share]), len(at))


def scatter(target: np.ndarray, source: np.ndarray, axis: int, at: np.ndarray) -> None:
    def move(share: slice) -> None:
        kept = slice(None) if at[share].min(initial=0) >= 0 else at[share] >= 0
        target.swapaxes(0, axis)[at[share][kept]] = source.swapaxes(0, axis)[share][kept]

    share_lookups(move, len(at))


def pad(fill: np.ndarray, target: np.ndarray, axis: int, length: np.ndarray) -> None:
    target.swapaxes(0, axis)[int(length) :] = fill


def compact(
    job: Compaction,
    flags: np.ndarray,
    sources: Sequence[np.ndarray],
    targets: Sequence[np.ndarray],
    length: np.ndarray,
    indices: np.ndarray | None,
    counts: np.ndarray | None,
    offsets: np.ndarray | None,
) -> None:
    is_kept = run_starts(flags, job.equal_nan) if job.runs else dtypes.for_numpy(flags)
    (bounds,) = is_kept.nonzero()
    length[()] = len(bounds) - job.runs
    count = min(int(length), job.size)
    if indices is not None:
        indices[:count] = bounds[:count]
    if counts is not None:
        np.subtract(bounds[1 : count + 1], bounds[:count], out=counts[:count], casting="unsafe")
    if offsets is not None:
        offsets[: count + 1] = bounds[: count + 1]
    for source, target in zip(sources, targets, strict=True):
        take(target[:count], source, 0, bounds[:count])
