"""NumPy arrays."""

import ctypes
import sys
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_scan.core.dtypes import BFLOAT16, DType
from numba_scan.core.layout import Layout
from numba_scan.interop.base import HOST, Adapter, Array, Pool


def import_dtype(dtype: DType) -> DType:
    """Our dtype for one of NumPy's, where bfloat16 comes from the ml_dtypes package."""
    return BFLOAT16 if dtype.kind == "V" and dtype.name == "bfloat16" else dtype


def export_dtype(dtype: DType) -> DType:
    """The inverse of `import_dtype`."""
    if dtype.kind == "V" and dtype == BFLOAT16 and "ml_dtypes" in sys.modules:
        return np.dtype(sys.modules["ml_dtypes"].bfloat16)
    return dtype


def as_numpy(array: Array) -> NDArray[Any]:
    """A NumPy view of a host array of any library."""
    dtype, shape, strides = array.layout
    interface = {
        "version": 3,
        "data": (array.address, not array.writable),
        "typestr": f"V{dtype.itemsize}",
        "shape": shape,
        "strides": strides,
    }
    holder = SimpleNamespace(__array_interface__=interface, owner=array.owner)
    return np.asarray(holder).view(dtype)


def address_of(array: NDArray[Any]) -> int:
    """`array.ctypes.data`, but sooner. NumPy's C interface has it after the object's header."""
    if type(array) is not np.ndarray:
        return array.ctypes.data
    return ctypes.c_size_t.from_address(id(array) + object.__basicsize__).value


class NumpyAdapter(Adapter):
    def wrap(self, array: NDArray[Any]) -> Array:
        layout = Layout(import_dtype(array.dtype), array.shape, array.strides)
        return Array(array, self, address_of(array), layout, HOST, array.flags.writeable)

    def empty(self, layout: Layout, device: int = HOST, pool: Pool | None = None) -> Array:
        dtype, shape, strides = layout
        array: NDArray[Any] = np.ndarray(
            shape, export_dtype(dtype), strides=strides if layout.size else None
        )
        return Array(array, self, address_of(array), layout, HOST)


NUMPY = NumpyAdapter()
