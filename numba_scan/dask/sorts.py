"""`sort` of Dask arrays, and `lexsort` and `unique`, which are made of it and of scans."""

import math
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np

from numba_scan.core.layout import dense
from numba_scan.dask import arrays as chunked
from numba_scan.dask.arrays import UNKNOWN_SIZES, ChunkedCall, flatten, rechunk
from numba_scan.dask.rows import map_rows, with_long_rows
from numba_scan.dask.sample_sort import Sorter, sample_sort
from numba_scan.dask.scan import scan
from numba_scan.functions.scan import SCAN, ScanOptions
from numba_scan.functions.sort_primitive import SORT, SortOptions
from numba_scan.interop.numpy import import_dtype
from numba_scan.operators.neighbours import differ, differ_unless_both_nan


def sort(call: ChunkedCall) -> list[da.Array]:
    """Within chunks where the rows fit, and otherwise a sample sort of each row."""
    chunked.refuse_segments(call.inputs[1])
    keys, *values = [value for value in call.inputs if isinstance(value, da.Array)]
    if call.options.axis is None:
        keys = flatten(keys)
    axis = (call.options.axis or 0) % keys.ndim
    index_dtype = call.results[-1].dtype if call.options.indices else None
    options = call.options._replace(axis=axis, index_dtype=index_dtype)

    keys, *values = with_long_rows([keys, *values], axis)
    if keys.numblocks[axis] == 1:
        return map_rows(call._replace(inputs=[keys, None, *values], options=options))
    return _sort_each_row(Sorter(options, call.run), [keys, *values], axis)


def _sort_each_row(sorter: Sorter, arrays: Sequence[da.Array], axis: int) -> list[da.Array]:
    """Split the first other axis off, until only one row is left."""
    keys = arrays[0]
    if keys.ndim == 1:
        return sample_sort(sorter, arrays)
    other, rows = int(axis == 0), []
    for row in range(keys.shape[other]):
        parts = [array[(slice(None),) * other + (row,)] for array in arrays]
        rows.append(_sort_each_row(sorter, parts, max(axis - 1, 0)))
    return [da.stack(same, other) for same in zip(*rows, strict=True)]


def lexsort(call: ChunkedCall) -> list[da.Array]:
    keys, options = _known(call), call.options
    if options.is_stacked:
        keys = list(keys[0])
    axis, directions = options.axis % keys[0].ndim, options.directions(len(keys))
    order = _positions(call, keys[0], axis)
    for descending in directions:  # the keys that are still to come travel as values
        _, *keys, order = _sort(call, [*keys, order], axis, descending)
    return [order]


def unique(call: ChunkedCall) -> list[da.Array | None]:
    """The sorted array keeps its chunks, and each gives the distinct items that start in it."""
    (array,), options = _known(call), call.options
    if options.size is not None:
        raise TypeError("size= is not supported for Dask arrays, which need no length in advance")
    axis = (options.axis or 0) % max(array.ndim, 1)
    items = flatten(array) if options.axis is None else da.moveaxis(array, axis, 0)
    items = rechunk(items, (chunked.common_sizes([items])[0], *[-1] * (items.ndim - 1)))
    is_ordered = options.first_index or options.inverse
    items, *order = _sort_items(call, items, is_ordered)
    count, is_head, is_tail = len(items), *_ends_of_runs(items, options.equal_nan)

    results = [_kept(items, is_head)]
    if options.axis is not None:
        results[0] = da.moveaxis(results[0], 0, axis)
    if options.first_index:
        results.append(_kept(order[0], is_head))
    if options.inverse:
        ranks = _scan(call, is_head, "add") - 1
        inverse = _sort(call, [order[0], ranks])[1]
        results.append(_reshaped(inverse, array.shape) if options.axis is None else inverse)
    if options.counts:
        positions = _positions(call, is_head)
        lasts = _scan(call, da.where(is_tail, positions, count), "minimum", reverse=True)
        results.append(_kept(lasts - positions + 1, is_head))
    return [*results, None]  # no length, as Dask's arrays need none


def _known(call: ChunkedCall) -> list[da.Array]:
    arrays = [value for value in call.inputs if isinstance(value, da.Array)]
    if any(math.isnan(array.size) for array in arrays):
        raise ValueError(f"{call.primitive.name} must count the elements, but {UNKNOWN_SIZES}")
    # A sort would tell apart the bytes that are all true.
    return [array != 0 if array.dtype == bool else array for array in arrays]


def _sort_items(call: ChunkedCall, items: da.Array, is_ordered: bool) -> list[da.Array]:
    """The items along the first axis in order, and if `is_ordered` the indices that they had."""
    arrays = [items, *[_positions(call, items, whole=False)] * is_ordered]
    if items.ndim == 1:
        return _sort(call, arrays)
    for column in reversed(list(np.ndindex(items.shape[1:]))):
        arrays = _sort(call, [arrays[0][(slice(None), *column)], *arrays])[1:]
    return arrays


def _ends_of_runs(items: da.Array, equal_nan: bool) -> tuple[da.Array, da.Array]:
    """Whether each item is the first of its run, and whether it is the last."""
    sizes = items.chunks[:1]
    if len(items) < 2:
        ones = da.ones_like(items, dtype=bool, shape=(len(items),), chunks=sizes)
        return ones, ones
    test = differ_unless_both_nan if equal_nan and items.ndim == 1 else differ
    differs = test(items[:-1], items[1:])
    if items.ndim > 1:
        differs = differs.any(tuple(range(1, items.ndim)))
    edge = differs[:1] | True
    is_head, is_tail = da.concatenate([edge, differs]), da.concatenate([differs, edge])
    return rechunk(is_head, sizes), rechunk(is_tail, sizes)


def _kept(array: da.Array, is_kept: da.Array) -> da.Array:
    return rechunk(array, (is_kept.chunks[0], *array.chunks[1:]))[is_kept]


def _reshaped(array: da.Array, shape: tuple[int, ...]) -> da.Array:
    return array.reshape(shape) if array.size else da.empty_like(array, shape=shape, chunks=-1)


def _positions(call: ChunkedCall, like: da.Array, axis: int = 0, whole: bool = True) -> da.Array:
    """Each element's index along `axis`, or unless `whole` just one line of them."""
    dtype, sizes = call.results[-1].dtype, like.chunks[axis]
    line = da.arange(sum(sizes), chunks=(sizes,), dtype=dtype, like=like._meta)
    if not whole:
        return line
    spread = tuple(slice(None) if each == axis else None for each in range(like.ndim))
    return da.broadcast_to(line[spread], like.shape, like.chunks)


def _sort(
    call: ChunkedCall, arrays: Sequence[da.Array], axis: int = 0, descending: bool = False
) -> list[da.Array]:
    """Sort the first array, and move the others with it."""
    options = SortOptions(axis, descending, None, call.options.method)
    results = [dense(import_dtype(array.dtype), array.shape) for array in arrays]
    return sort(ChunkedCall(SORT, [arrays[0], None, *arrays[1:]], options, results, call.run))


def _scan(call: ChunkedCall, array: da.Array, op: str, **choices: Any) -> da.Array:
    result = dense(call.results[-1].dtype, array.shape)
    options = ScanOptions(op, 0, (result.dtype,), call.options.method, **choices)
    return scan(ChunkedCall(SCAN, [array, None, None, None], options, [result], call.run))[0]
