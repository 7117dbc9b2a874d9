"""Sorts of Dask arrays: within chunks where the rows fit, and otherwise a sample sort of each."""

from collections.abc import Sequence

import dask.array as da

from numba_scan.dask.arrays import ChunkedCall, flatten, refuse_segments
from numba_scan.dask.rows import map_rows, with_long_rows
from numba_scan.dask.sample_sort import Sorter, sample_sort


def sort(call: ChunkedCall) -> list[da.Array]:
    refuse_segments(call.inputs[1])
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
