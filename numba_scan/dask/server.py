"""Dask arrays: check the call now, and build a graph whose tasks work on single chunks."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np

from numba_scan.core.adapter import Constant
from numba_scan.core.array import HOST
from numba_scan.core.layout import Layout, dense
from numba_scan.core.primitive import Device, Group, Options, Primitive
from numba_scan.dask.arrays import UNKNOWN_SIZES, ChunkedCall, Input, Runner
from numba_scan.dask.chunks import is_cupy, plain
from numba_scan.dask.rows import map_rows, quantile, sample, topk
from numba_scan.dask.scan import recurrence, scan
from numba_scan.dask.sorts import lexsort, sort, unique
from numba_scan.dispatch.planning import device_of
from numba_scan.functions.lexsort import LEXSORT
from numba_scan.functions.quantile_primitive import QUANTILE
from numba_scan.functions.recurrence import RECURRENCE
from numba_scan.functions.sample import SAMPLE
from numba_scan.functions.scan import SCAN
from numba_scan.functions.sort_primitive import SORT
from numba_scan.functions.topk import TOPK
from numba_scan.functions.unique import UNIQUE
from numba_scan.interop import NUMBERS, Operand, adapter_for, describe
from numba_scan.interop.numpy import NumpyAdapter, import_dtype

_LONG = 1 << 50
# The primitives that have a way to work across chunks. Any other gets whole rows in each task.
_ALGORITHMS: dict[Primitive[Any], Callable[[ChunkedCall], Sequence[Any]]] = {
    SCAN: scan,
    RECURRENCE: recurrence,
    SORT: sort,
    LEXSORT: lexsort,
    UNIQUE: unique,
    QUANTILE: quantile,
    TOPK: topk,
    SAMPLE: sample,
}


def apply(
    primitive: Primitive[Any], inputs: Group, options: Any, outs: Group, device: Device, stream: Any
) -> Sequence[da.Array]:
    if da.Array is not da.core.Array:
        raise NotImplementedError(
            "numba_scan does not support Dask's array.query-planning; "
            "set it to False before dask.array is imported"
        )
    if outs:
        raise TypeError("out= is not supported for Dask arrays; use the array that is returned")
    if stream is not None:
        raise TypeError("stream= is not supported for Dask arrays; each task uses its worker's")

    inputs = tuple(map(_as_array, inputs))
    results = _infer(primitive, inputs, options)
    device_of(primitive, [_describe(value) for value in inputs], (), device)
    lazy = [_as_input(value) for value in inputs]
    algorithm = _ALGORITHMS.get(primitive, map_rows)
    return algorithm(ChunkedCall(primitive, lazy, options, results, Runner(device)))


def _infer(
    primitive: Primitive[Options], inputs: tuple[Any, ...], options: Options
) -> Sequence[Layout]:
    """The results' layouts, with 0 for a length that is unknown.

    The call is refused only if it suits neither empty nor long arrays. The tasks check the rest.
    """
    try:
        return primitive.infer([_describe(value) for value in inputs], options, ())
    except (ValueError, IndexError) as error:
        if not any(isinstance(value, da.Array) and math.isnan(value.size) for value in inputs):
            raise
        with contextlib.suppress(ValueError, IndexError):
            results = primitive.infer([_describe(value, _LONG) for value in inputs], options, ())
            return [
                dense(dtype, tuple([length if length < _LONG else 0 for length in shape]))
                for dtype, shape, _ in results
            ]
        error.add_note(f"A length of 0 may be one that Dask does not know: {UNKNOWN_SIZES}")
        raise


def _as_array(value: Any) -> Any:
    """Python's numbers stay as they are, so that they still adapt to the arrays' dtype."""
    if isinstance(value, da.Array):
        plain(value._meta)
    elif value is not None and adapter_for(value) is not NUMBERS:
        return plain(describe(value)[2] if isinstance(adapter_for(value), NumpyAdapter) else value)
    return value


def _describe(value: Any, unknown: int = 0) -> Operand | None:
    """`unknown` stands for a length that Dask does not know. Every GPU counts as the first."""
    if value is None:
        return None
    chunk = value._meta if isinstance(value, da.Array) else value
    if chunk is value and not is_cupy(value):  # so `infer` can check its values too
        values = np.asarray(value)
        return Constant(describe(value)[0], values.view(import_dtype(values.dtype)))
    shape = tuple(unknown if math.isnan(length) else int(length) for length in value.shape)
    layout = dense(import_dtype(value.dtype), shape)
    return Operand(adapter_for(chunk), layout, 0 if is_cupy(chunk) else HOST)


def _as_input(value: Any) -> Input:
    """Both ways copy an array, so that a later change to it does not reach the tasks."""
    if is_cupy(value) or (isinstance(value, np.ndarray) and value.ndim):
        return da.from_array(value, chunks=-1, asarray=False)
    return value.copy() if isinstance(value, np.ndarray) else value
