"""`searchsorted` on the CPU: NumPy's, on threads, and exact for any two dtypes."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np

from numba_scan.core import dtypes
from numba_scan.core.dtypes import DType
from numba_scan.core.keys import key_orders
from numba_scan.cpu.moves import gather, scatter, share_lookups
from numba_scan.cpu.radix import Records
from numba_scan.cpu.sort import radix_sort
from numba_scan.operations.sorts import check_sorter

Side = Literal["left", "right"]

# Converting so many keys takes about as long as one query's search that converts only those that
# it meets. And so many are put in a sorter's order in the time of one search through the sorter.
_CONVERTED_PER_QUERY, _ORDERED_PER_QUERY = 1 << 16, 16
_SAMPLES = 256  # the keys that such a search reads in one step
# Random queries miss the cache and mispredict branches. With so many of them, in so many keys, it
# is quicker to sort them first, unless they already rise in runs that are on average long.
_WORTH_SORTING, _LONG_RUN = 1 << 16, 1 << 12


def search(
    side: Side,
    common: DType,
    results: np.ndarray,
    keys: np.ndarray,
    queries: np.ndarray,
    sorter: np.ndarray | None = None,
) -> None:
    """Each row of `queries` is looked up in that row of `keys`."""
    is_rounded = any(dtypes.is_rounded_in(each.dtype, common) for each in (keys, queries))
    if is_rounded:  # what is rounded stays beyond all queries, unless some are as large
        sizes = abs(dtypes.for_numpy(queries).astype(common))
        is_rounded = bool(((sizes >= 2.0**53) & (sizes <= 2.0**64)).any())
    convert = partial(_comparable, common, is_rounded)
    queries = convert(queries)
    (rows, length), count = keys.shape, queries.shape[1]
    is_copied = keys.dtype != queries.dtype or keys.dtype == bool or not keys.flags.aligned
    is_copied |= sorter is not None and not (sorter.dtype == np.intp and sorter.flags.aligned)
    if is_copied and count * _CONVERTED_PER_QUERY < length:
        for row, column in np.ndindex(queries.shape):
            read = partial(_read, convert, keys[row], None if sorter is None else sorter[row])
            results[row, column] = _narrow_down(side, read, length, queries[row, column])
        return

    keys = convert(keys)
    if sorter is not None and count * _ORDERED_PER_QUERY >= length:
        check_sorter(length, sorter)
        keys, unordered = np.empty(keys.shape, keys.dtype), keys
        gather(keys, unordered, sorter.astype(np.intp, copy=False))
        sorter = None
    if rows > 1 or sorter is not None:
        for row in range(rows):
            order = None if sorter is None else sorter[row].astype(np.intp, copy=False)
            results[row] = keys[row].searchsorted(queries[row], side, order)
    elif min(keys.size, queries.size) < _WORTH_SORTING or _is_mostly_in_order(queries[0]):
        _look_up(side, results[0], keys[0], queries[0])
    else:
        ordered = np.empty_like(queries[0])
        order, found = np.empty((2, len(ordered)), results.dtype)
        orders = key_orders(ordered.dtype)
        radix_sort(orders, Records(queries[0]), Records(ordered, order), len(ordered))
        _look_up(side, found, keys[0], ordered)
        scatter(results[0], found, 0, order)


def _comparable(common: DType, is_rounded: bool, values: np.ndarray) -> np.ndarray:
    """`values` in the dtype that they are compared in.

    If that rounds 64-bit integers, an imaginary part holds what was lost, and so breaks ties.
    """
    values = values.view(np.uint8) != 0 if values.dtype == bool else dtypes.for_numpy(values)
    if not is_rounded:
        return values.astype(dtypes.FLOAT32 if common == dtypes.BFLOAT16 else common, copy=False)
    pairs = values.astype(np.complex128)
    if dtypes.is_rounded_in(values.dtype, common):
        low = values & 2047  # without these bits, a float64 holds the integer exactly
        pairs.imag = (values - low) - pairs.real + low
    return pairs


def _read(
    convert: Callable[[np.ndarray], np.ndarray],
    keys: np.ndarray,
    sorter: np.ndarray | None,
    part: slice,
) -> np.ndarray:
    if sorter is None:
        return convert(keys[part])
    check_sorter(len(keys), sorter[part])
    return convert(keys[sorter[part]])


def _narrow_down(side: Side, read: Callable[[slice], np.ndarray], length: int, query: Any) -> int:
    """Search evenly spaced keys, and go on between the two that the query falls between."""
    low, high = 0, length
    while low < high:
        step = -((low - high) // _SAMPLES)
        low += step * int(read(slice(low + step - 1, high, step)).searchsorted(query, side))
        high = min(high, low + step - 1)
    return low


def _is_mostly_in_order(queries: np.ndarray) -> bool:
    with np.errstate(invalid="ignore"):
        return bool(np.count_nonzero(queries[1:] < queries[:-1]) < len(queries) // _LONG_RUN)


def _look_up(side: Side, results: np.ndarray, keys: np.ndarray, queries: np.ndarray) -> None:
    def look_up(part: slice) -> None:
        results[part] = keys.searchsorted(queries[part], side)

    share_lookups(look_up, len(queries))
