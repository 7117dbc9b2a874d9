"""What scans and sorts both ask of Dask arrays and of their options."""

import math
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np

from numba_scan.core import dtypes
from numba_scan.interop.numpy import import_dtype

_INSTEAD = {
    "out": "use the array that is returned",
    "stream": "each task runs on its worker's current stream",
    "offsets": "give each chunk whole segments, and use map_blocks",
    "keys": "give each chunk whole segments, and use map_blocks",
}


def refuse(**options: Any) -> None:
    """Raise if any of these options, which Dask arrays do not take, was given."""
    for name, value in options.items():
        if value is not None:
            raise TypeError(f"{name}= is not supported for Dask arrays; {_INSTEAD[name]}")


def is_cupy(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] == "cupy"


def as_dask(value: Any) -> da.Array:
    """`value` as a Dask array with known chunk sizes, whose chunks are NumPy or CuPy arrays."""
    if not isinstance(value, da.Array):
        value = np.asarray(value) if isinstance(value, list | tuple | range | np.memmap) else value
        _check_kind(value)
        return da.from_array(value, asarray=False)
    _check_kind(value._meta)
    if any(map(math.isnan, value.shape)):
        raise ValueError("the Dask array has unknown chunk sizes; call compute_chunk_sizes() first")
    return value


def _check_kind(chunk: Any) -> None:
    if type(chunk) not in (np.ndarray, np.memmap) and not is_cupy(chunk):
        raise TypeError(f"chunks must be NumPy or CuPy arrays, not {type(chunk).__name__}")


def check_dtype(dtype: np.dtype[Any], verb: str) -> None:
    ours = import_dtype(dtype)
    if not dtypes.is_supported(dtypes.native(ours)):
        raise TypeError(f"cannot {verb} a Dask array of dtype {dtype}")


def check_place(arrays: Sequence[da.Array], device: Any) -> None:
    on_gpu = {is_cupy(array._meta) for array in arrays}
    if len(on_gpu) > 1:
        raise ValueError("the arrays mix NumPy and CuPy chunks; move one with map_blocks")
    if device == "cpu" and True in on_gpu:
        raise ValueError("device='cpu' takes host arrays; copy the chunks to the host first")


def on_client(device: Any) -> Any:
    """The `device` for a trial call on empty arrays. Only the workers need to have a GPU."""
    return None if device == "cuda" else device


def hollow(array: da.Array, shape: Sequence[int]) -> np.ndarray:
    """A host array with the dtype of `array`, for a trial call. `shape` must have a 0."""
    return np.empty(shape, array.dtype)


def flatten(array: da.Array) -> da.Array:
    if array.ndim > 1 and not array.size:  # which Dask cannot always reshape
        return da.empty_like(array, shape=(0,), chunks=-1)
    return without_empty_chunks(array).reshape(-1)


def without_empty_chunks(array: da.Array) -> da.Array:
    """`array` with no chunk of length 0, except along an axis of length 0."""
    if not any(0 in sizes and len(sizes) > 1 for sizes in array.chunks):
        return array
    kept = [[at for at, size in enumerate(sizes) if size] or [0] for sizes in array.chunks]
    for axis, blocks in enumerate(kept):
        array = array.blocks[(slice(None),) * axis + (blocks,)]
    return array


def rechunk(array: da.Array, chunks: Any) -> da.Array:
    """`Array.rechunk`, also for an empty array, whose chunks that would leave as they are."""
    if array.size:
        method = "tasks" if is_cupy(array._meta) else None  # the other one is for host memory
        return without_empty_chunks(array).rechunk(chunks, method=method)
    return da.empty_like(array, chunks=chunks)
