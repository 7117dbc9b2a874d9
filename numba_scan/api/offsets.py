"""The `offsets` argument: the CSR boundaries of the segments of a one-dimensional array."""

from typing import Any

from numba_scan.core import dtypes
from numba_scan.interop import HOST, Array, as_numpy, wrap


def wrap_offsets(offsets: Any, length: int) -> Array:
    """Check all that can be checked without waiting for a GPU."""
    array = wrap(offsets)
    dtype, shape, _ = array.layout
    if len(shape) != 1 or shape[0] == 0:
        raise ValueError(f"offsets must be one-dimensional and not empty, but has shape {shape}")
    if dtype.kind not in "iu":
        raise TypeError(f"offsets must be integers, not {dtypes.name(dtype)}")
    if array.device == HOST:
        values = as_numpy(array)
        if values[0] != 0 or values[-1] != length:
            raise ValueError(
                f"offsets must run from 0 to the length, {length}, "
                f"not from {values[0]} to {values[-1]}"
            )
        falls = values[1:] < values[:-1]
        if falls.any():
            raise ValueError(f"offsets must not decrease, but do at index {falls.argmax() + 1}")
    return array
