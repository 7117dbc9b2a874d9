"""Quantiles on the CPU, by NumPy's vectorised quickselect.

It is vectorised only for one rank at a time. So each call takes what the last one left above its
rank, and the next key up, which also shows a NaN, is the minimum of that.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_scan.core import dtypes, threads
from numba_scan.core.dtypes import FLOAT32, DType
from numba_scan.core.problems import Quantiles
from numba_scan.core.ranks import pair_at

KEYS_PER_THREAD = 1 << 18
_KEYS_IN_CACHE = 1 << 16  # so many are copied and partitioned at a time, in whole rows
# Sorting is as fast for more ranks, or in shorter rows.
_MOST_RANKS, _SHORTEST = 4, 256

Keys = NDArray[Any]


def quantiles(job: Quantiles, source: Keys, target: Keys, indices: Keys | None) -> None:
    """`source` has shape (rows, length), and any strides."""
    rows, length = source.shape
    step = max(_KEYS_IN_CACHE // length, 1)

    def work(share: slice) -> None:
        for first in range(share.start, share.stop, step):
            part = slice(first, min(first + step, share.stop))
            keys = _cast(source[part], _computed(source.dtype))
            if indices is not None:
                ranks = [(pair.near, pair.far) for pair in job.pairs]
                indices[..., part] = keys.argsort(kind="stable").T[ranks, :]
            found, last = _select(keys, job.lower_ranks)
            with np.errstate(all="ignore"):
                for pair, results in zip(job.pairs, target, strict=True):
                    values = _combine(job, pair.weight, found[pair.near], found[pair.far])
                    dtypes.assign(results[part], np.where(np.isnan(last), last, values))

    threads.for_shares(work, rows, min(threads.worthwhile(source.size, KEYS_PER_THREAD), rows))


def ragged_quantiles(
    job: Quantiles,
    keys: Keys,
    order: Keys | None,
    offsets: Keys | None,
    target: Keys,
    indices: Keys | None,
    weights: Keys | None,
) -> None:
    """`keys` are sorted, and `order` has their indices."""
    offsets = np.arange(0, keys.size + 1, keys.shape[1]) if offsets is None else offsets
    keys = _cast(keys.ravel(), _computed(keys.dtype))
    starts = offsets[:-1]
    counts = np.diff(offsets)
    if job.skips_nan:
        counts = counts - np.diff(np.searchsorted(np.isnan(keys).nonzero()[0], offsets))
    last = keys.take(starts + counts - 1, mode="clip")
    nothing = np.array("NaT" if keys.dtype.kind in "mM" else np.nan, _computed(target.dtype))
    for number, fraction in enumerate(job.fractions):
        *ranks, weight = pair_at(fraction.positions(counts))
        at = starts + np.array(ranks, np.intp)
        with np.errstate(all="ignore"):
            values = _combine(job, weight, *keys.take(at, mode="clip"))
            dtypes.assign(
                target[number], np.where(counts, np.where(np.isnan(last), last, values), nothing)
            )
        if order is not None and indices is not None and weights is not None:
            indices[number], weights[number] = order.take(at, mode="clip"), weight


def _select(keys: Keys, ranks: list[int]) -> tuple[dict[int, Keys], Keys]:
    """Reorder `keys`. Returns those of each rank and the next, and a NaN where a row has one."""
    length = keys.shape[1]
    if len(ranks) > _MOST_RANKS or length < _SHORTEST or keys.dtype.kind == "c":
        keys.sort()
        needed = {min(rank + step, length - 1) for rank in ranks for step in (0, 1)}
        return {rank: keys[:, rank] for rank in needed}, keys[:, -1]
    found, start = {}, 0
    for rank in ranks:
        keys[:, start:].partition(rank - start)
        found[rank], start = keys[:, rank], rank + 1
        found[start] = keys[:, min(start, length - 1) :].min(axis=1)
    return found, found[start]


def _combine(job: Quantiles, weight: Any, near: Keys, far: Keys) -> Keys:
    """NumPy's arithmetic, with each step rounded as it is there.

    Where NumPy's sum or difference would not be finite, each key is weighted first.
    """
    source, target = job.keys.dtype, job.target.dtype
    if job.formula == "take":
        return _rounded(near, target)
    if source.kind in "mM":
        return _between_times(job, weight, near.view(np.int64), far.view(np.int64)).view(target)
    if job.formula == "mean":
        return _halfway(*[_cast(keys, _computed(target)) for keys in (near, far)])
    if source.kind in "iu":
        difference = np.where(near <= far, 1, -1) * _rounded(_distance(near, far), target)
    else:
        difference = _rounded(far - near, source)
    step = _rounded(difference, target) * _rounded(np.array(weight), target)
    weighted = near * np.float64(1 - weight) + far * np.float64(weight)
    stepped = _rounded(near, target) + _rounded(step, target)
    return np.where(near == far, near, np.where(np.isfinite(difference), stepped, weighted))


def _halfway(near: Keys, far: Keys) -> Keys:
    """Complex keys are halved part by part, as an infinity would spoil the other part."""
    first, second = near.view(near.real.dtype), far.view(far.real.dtype)
    middle = (first + second) / 2
    return np.where(np.isfinite(middle), middle, first / 2 + second / 2).view(near.dtype)


def _between_times(job: Quantiles, weight: Any, near: Keys, far: Keys) -> Keys:
    if job.formula == "mean":
        floor = (near >> 1) + (far >> 1) + (near & far & 1)
        return floor + ((near ^ far) & 1) * (floor < 0)
    step = (_distance(near, far) * weight).astype(np.uint64).view(np.int64)
    return np.where(near <= far, near + step, near - step)


def _distance(near: Keys, far: Keys) -> Keys:
    """Between integers, which may not fit in their own type."""
    return np.maximum(near, far).astype(np.uint64) - np.minimum(near, far).astype(np.uint64)


def _computed(dtype: DType) -> DType:
    """The type that NumPy computes in: it has no bfloat16, and is slow with float16."""
    return FLOAT32 if dtype in dtypes.HALVES else dtypes.native(dtype)


def _cast(values: Keys, dtype: DType) -> Keys:
    result = np.empty(values.shape, dtype)
    dtypes.assign(result, values)
    return result


def _rounded(values: Keys, dtype: DType) -> Keys:
    """`values` rounded to `dtype`, in the type that NumPy computes it in."""
    return _cast(_cast(values, dtype), _computed(dtype))
