"""Host input that NumPy sorts: what the kernels do not take, and what is too small for them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import argsort, sort  # taken on import, so that a program may put ours in their place

from numba_scan.core import dtypes
from numba_scan.core.dtypes import DType
from numba_scan.core.layout import Layout
from numba_scan.core.primitive import NumpyCall
from numba_scan.functions.arguments import check_out_for_numpy
from numba_scan.functions.planning.rows import check_index_dtype, check_out_dtype
from numba_scan.interop.host import has_missing_values

_MOST_KEYS = 512  # NumPy sorts so many in less time than our kernels take to start


def are_small(*arrays: Any) -> bool:
    """Whether these are NumPy's own arrays, and so small that it does a whole call sooner."""
    return all(
        type(x) is np.ndarray and x.size <= _MOST_KEYS and dtypes.is_supported(x.dtype)
        for x in arrays
    )


def small_sort(keys: Layout, axis: int | None, indices: bool, dtype: DType) -> NumpyCall | None:
    if keys.size > _MOST_KEYS or keys.dtype == dtypes.BFLOAT16:
        return None
    function: Any = argsort if indices else sort

    def call(x: np.ndarray, out: np.ndarray | None) -> np.ndarray:
        result = function(x, axis, kind="stable")
        if out is None:
            return result.astype(dtype, copy=False)
        out[...] = result
        return out

    return call


def answer(
    a: Any,
    axis: int | None,
    order: Any,
    descending: bool,
    wants_keys: bool,
    wants_indices: bool,
    index_dtype: Any,
    outs: Sequence[Any],
) -> Sequence[Any]:
    """The sorted keys, the indices or both, in `outs` if there are any."""
    if not isinstance(a, np.ndarray) and has_missing_values(a) and (descending or wants_keys):
        raise TypeError(f"the {type(a).__name__} has missing values; fill or drop them first")
    if descending or (wants_keys and wants_indices):
        keys = np.asanyarray(a)
        keys, axis = (keys.flatten(), -1) if axis is None else (keys, axis)
        indices = (_descending if descending else _ascending)(keys, axis, order)
        results = [np.take_along_axis(keys, indices, axis)] * wants_keys + [indices] * wants_indices
    else:
        function: Any = argsort if wants_indices else sort
        results = [function(a, axis, kind="stable", order=order)]

    if wants_indices and (index_dtype is not None or outs):
        dtype = np.dtype(outs[-1].dtype if index_dtype is None else index_dtype)
        check_index_dtype(dtype, int(np.max(np.asarray(results[-1]), initial=0)) + 1)
        results[-1] = results[-1].astype(dtype)
    for out, result in zip(outs, results, strict=False):
        if not isinstance(out, np.ndarray):
            raise TypeError(f"out must be a NumPy array here, not {type(out).__name__}")
        if np.ma.is_masked(result) and not np.ma.isMaskedArray(out):
            raise TypeError("the result has masked elements, so out must be a masked array")
        check_out_for_numpy(out, result.shape)
        check_out_dtype(out.dtype, result.dtype)
    for out, result in zip(outs, results, strict=False):
        out[...] = result
    return outs or results


def _ascending(keys: np.ndarray, axis: int, order: Any) -> np.ndarray:
    return np.asarray(argsort(keys, axis, kind="stable", order=order))


def _descending(keys: np.ndarray, axis: int, order: Any) -> np.ndarray:
    """Sorting the reversed keys and reversing that keeps ties in their order."""
    indices = np.flip(keys.shape[axis] - 1 - _ascending(np.flip(keys, axis), axis, order), axis)
    if keys.dtype.names:
        return indices
    # NaNs and masked keys have come first, and belong last.
    values = np.asarray(keys)
    rank = 4 * np.ma.getmaskarray(keys)
    if values.dtype.kind == "c":  # NumPy's order is x + NaN j, then NaN + y j, then NaN + NaN j
        rank += 2 * np.isnan(values.real) + np.isnan(values.imag)
    elif values.dtype.kind in "fmMT":
        rank += np.isnan(values)
    rank = np.take_along_axis(rank, indices, axis)
    return np.take_along_axis(indices, argsort(rank, axis, kind="stable"), axis)
