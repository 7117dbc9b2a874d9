"""Host input that NumPy sorts: what the kernels do not take, and what is too small for them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import argsort, sort  # taken on import, so that a program may put ours in their place

from numba_scan.core.primitive import Operands
from numba_scan.functions.arguments import check_out_for_numpy
from numba_scan.interop.columns import has_missing_values, own_ranks
from numba_scan.operations.sorts import check_index_dtype, check_out_dtype

_MOST_KEYS = 512  # NumPy sorts so many in less time than our kernels take to start


def are_small(arrays: Operands) -> bool:
    """Whether NumPy does a whole call sooner. It has no bfloat16, and tells true bytes apart."""
    layouts = [array.layout for array in arrays if array]
    return all(x.size <= _MOST_KEYS and x.dtype.kind in "iufcmM" for x in layouts)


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
    ranks = None if isinstance(a, np.ndarray) else own_ranks(a)
    if ranks is not None and hasattr(type(a), "iloc") and not (descending or wants_keys):
        ranks = None  # the `argsort` of a Series knows its order, and gives a Series
    if descending or (wants_keys and wants_indices) or ranks is not None:
        keys = np.asanyarray(a)
        keys, axis = (keys.flatten(), -1) if axis is None else (keys, axis)
        compared = keys if ranks is None else ranks
        indices = (_descending if descending else _ascending)(compared, axis, order)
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
