"""The `offsets` and `keys` arguments of a scan."""

from typing import Any, NamedTuple

from numba_scan.api.offsets import wrap_offsets
from numba_scan.core import dtypes
from numba_scan.interop import HOST, Array, wrap


class Segments(NamedTuple):
    array: Array
    by_keys: bool


def parse(offsets: Any, keys: Any, shape: tuple[int, ...], include_initial: bool) -> Segments:
    if offsets is not None and keys is not None:
        raise ValueError("offsets and keys cannot be combined")
    if include_initial:
        raise ValueError("include_initial cannot be combined with offsets or keys")
    if len(shape) != 1:
        raise ValueError(f"offsets and keys need one-dimensional input, not shape {shape}")
    if keys is None:
        return Segments(wrap_offsets(offsets, shape[0]), by_keys=False)
    array = wrap(keys)
    if array.layout.shape != shape:
        raise ValueError(f"keys has shape {array.layout.shape}, but the input has shape {shape}")
    if array.device != HOST and not dtypes.is_supported(array.layout.dtype):
        raise TypeError(f"keys of dtype {dtypes.name(array.layout.dtype)} are not supported")
    return Segments(array, by_keys=True)
