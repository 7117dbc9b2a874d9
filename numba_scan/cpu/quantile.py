"""Quantiles on the CPU, by NumPy's vectorised quickselect.

It is vectorised only for one rank at a time. So each call takes what the last one left above its
rank, and the next key up, which also shows a NaN, is the minimum of that.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_scan.core import dtypes, threads
from numba_scan.core.dtypes import FLOAT32, DType
from numba_scan.core.quantile_problem import Cut, QuantileProblem

KEYS_PER_THREAD = 1 << 18
_KEYS_IN_CACHE = 1 << 16  # so many are copied and partitioned at a time, in whole rows
# Sorting is as fast for more ranks, or in shorter rows.
_MOST_RANKS, _SHORTEST = 4, 256

Keys = NDArray[Any]


def quantiles(
    problem: QuantileProblem, source: Keys, target: Keys, indices: Keys | None = None
) -> None:
    """`source` has shape (rows, length), and any strides."""
    rows, length = source.shape
    step = max(_KEYS_IN_CACHE // length, 1)

    def work(share: slice) -> None:
        for first in range(share.start, share.stop, step):
            part = slice(first, min(first + step, share.stop))
            keys = _cast(source[part], _computed(source.dtype))
            if indices is not None:
                ranks = [(cut.near, cut.far) for cut in problem.cuts]
                indices[..., part] = np.argsort(keys, kind="stable").T[ranks, :]
            found, last = _select(keys, problem.lower_ranks)
            with np.errstate(all="ignore"):
                for cut, results in zip(problem.cuts, target, strict=True):
                    values = _combine(problem, cut, found[cut.near], found[cut.far])
                    dtypes.assign(results[part], np.where(np.isnan(last), last, values))

    threads.for_shares(work, rows, min(threads.worthwhile(source.size, KEYS_PER_THREAD), rows))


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


def _combine(problem: QuantileProblem, cut: Cut, near: Keys, far: Keys) -> Keys:
    """NumPy's arithmetic, with each step rounded as it is there."""
    source, target = problem.keys.dtype, problem.dtype
    if problem.formula == "take":
        return _rounded(near, target)
    if problem.formula == "mean":
        total = np.add(near, far, dtype=None if source.kind == "m" else dtypes.accumulated(target))
        return total / 2
    if source.kind in "mM":
        return near + (far - near) * cut.weight
    if source.kind in "iu":  # whose difference may not fit in their own type
        distance = np.maximum(near, far).astype(np.uint64) - np.minimum(near, far).astype(np.uint64)
        difference = np.where(near <= far, 1, -1) * _rounded(distance, target)
    else:
        difference = _rounded(far - near, source)
    step = _rounded(difference, target) * _rounded(np.array(cut.weight), target)
    return _rounded(near, target) + _rounded(step, target)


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
