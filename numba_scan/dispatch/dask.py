"""Dask arrays: check the call now, and build a graph whose tasks work on single chunks."""

import math
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np

from numba_scan.core.array import HOST
from numba_scan.core.layout import dense
from numba_scan.core.primitive import Options, Primitive
from numba_scan.dask.arrays import UNKNOWN_SIZES, ChunkedCall, Input, has_unknown_sizes
from numba_scan.dask.chunks import is_cupy, plain
from numba_scan.dask.rows import map_rows
from numba_scan.dispatch.planning import place_of
from numba_scan.interop import NUMBERS, Operand, adapter_for, describe
from numba_scan.interop.numpy import NumpyAdapter, import_dtype


def apply(
    primitive: Primitive[Options],
    inputs: tuple[Any, ...],
    options: Options,
    outs: tuple[Any, ...] = (),
    device: str | None = None,
    stream: Any = None,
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

    lazy = [_as_input(value) for value in inputs]
    operands = [_describe(value) for value in lazy]
    try:
        results = primitive.infer(operands, options, ())
    except ValueError as error:
        if any(isinstance(value, da.Array) and has_unknown_sizes(value) for value in lazy):
            error.add_note(f"A length of 0 may be one that Dask does not know: {UNKNOWN_SIZES}")
        raise
    place_of(primitive, operands, (), device)
    algorithm = primitive.chunked_algorithm() or map_rows
    return algorithm(ChunkedCall(primitive, lazy, options, results, device))


def _as_input(value: Any) -> Input:
    """Python's numbers stay as they are, so that they still adapt to the arrays' dtype."""
    if isinstance(value, da.Array):
        plain(value._meta)
        return value
    if value is None or adapter_for(value) is NUMBERS:
        return value
    if isinstance(adapter_for(value), NumpyAdapter):
        value = describe(value)[2]
        if not value.ndim:
            return np.array(value)  # a copy, since the tasks run later
    return da.from_array(plain(value), chunks=-1, asarray=False)


def _describe(value: Input) -> Operand | None:
    """A length that is unknown counts as 0. Any GPU counts as the first."""
    if not isinstance(value, da.Array):
        return None if value is None else describe(value)[0]
    shape = tuple(0 if math.isnan(length) else int(length) for length in value.shape)
    layout = dense(import_dtype(value.dtype), shape)
    return Operand(adapter_for(value._meta), layout, 0 if is_cupy(value._meta) else HOST)
