"""The steps that `unique`, `lexsort` and `searchsorted` add to a sort: NumPy's, on threads."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy import searchsorted  # taken on import, so that a program may put ours in its place

from numba_scan.core import dtypes, threads
from numba_scan.core.keys import key_orders
from numba_scan.cpu.radix import Records
from numba_scan.cpu.sort import radix_sort

Side = Literal["left", "right"]

_LOOKUPS_PER_THREAD = 1 << 16
# Random queries miss the cache and mispredict branches. With so many of them, in so many keys, it
# is quicker to sort them first, unless they already rise in runs that are on average long.
_WORTH_SORTING, _LONG_RUN = 1 << 16, 1 << 12


def _share_out(work: Callable[[slice], object], count: int) -> None:
    threads.for_shares(work, count, threads.worthwhile(count, _LOOKUPS_PER_THREAD))


def take_along_rows(target: np.ndarray, source: np.ndarray, order: np.ndarray) -> None:
    """All three are dense tables of one shape."""
    if len(order) > 1:
        order = order + np.arange(0, order.size, order.shape[1])[:, None]
    target, source, order = target.ravel(), source.ravel(), order.ravel()
    _share_out(lambda part: source.take(order[part], out=target[part], mode="clip"), len(order))


def scatter(target: np.ndarray, order: np.ndarray, source: np.ndarray) -> None:
    def move(part: slice) -> None:
        target[order[part]] = source[part]

    _share_out(move, len(order))


def rank(
    equal_nan: bool, ranks: np.ndarray, items: np.ndarray, order: np.ndarray | None = None
) -> None:
    """For each row of `items`, taken in `order`, count the changes up to it."""
    if items.dtype == dtypes.BFLOAT16:
        items, bits = np.empty(items.shape, np.float32), items
        dtypes.assign(items, bits)
    if order is not None:
        items = items.take(order, 0)
    differs = items[1:] != items[:-1]
    if equal_nan and items.dtype.kind in "fcmM":
        is_nan = items != items
        differs &= ~(is_nan[1:] & is_nan[:-1])
    ranks[0], ranks[1:] = 0, differs.any(1)
    np.add.accumulate(ranks, out=ranks, dtype=ranks.dtype)


def search(
    side: Side,
    results: np.ndarray,
    keys: np.ndarray,
    queries: np.ndarray,
    sorter: np.ndarray | None = None,
) -> None:
    """Each row of `queries` is looked up in that row of `keys`."""
    if sorter is not None:
        keys, unordered = np.empty_like(keys), keys
        take_along_rows(keys, unordered, sorter)
    if len(keys) > 1:
        for row, (own_keys, own_queries) in enumerate(zip(keys, queries, strict=True)):
            results[row] = own_keys.searchsorted(own_queries, side)
    elif min(keys.size, queries.size) < _WORTH_SORTING or _is_mostly_in_order(queries[0]):
        _look_up(side, results[0], keys[0], queries[0])
    else:
        ordered = np.empty_like(queries[0])
        order, found = np.empty((2, len(ordered)), results.dtype)
        orders = key_orders(ordered.dtype)
        radix_sort(orders, Records(queries[0]), Records(ordered, order), len(ordered))
        _look_up(side, found, keys[0], ordered)
        scatter(results[0], order, found)


def _is_mostly_in_order(queries: np.ndarray) -> bool:
    with np.errstate(invalid="ignore"):
        return bool(np.count_nonzero(queries[1:] < queries[:-1]) < len(queries) // _LONG_RUN)


def _look_up(side: Side, results: np.ndarray, keys: np.ndarray, queries: np.ndarray) -> None:
    def look_up(part: slice) -> None:
        results[part] = searchsorted(keys, queries[part], side)

    _share_out(look_up, len(queries))
