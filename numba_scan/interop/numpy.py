"""NumPy arrays."""

import functools
import sys
from typing import Any

import numpy as np

from numba_scan.core.adapter import Adapter, Description, Operand
from numba_scan.core.array import HOST
from numba_scan.core.dtypes import BFLOAT16, DType
from numba_scan.core.layout import Layout, Shape
from numba_scan.core.plan import Allocator


def import_dtype(dtype: DType) -> DType:
    """Our dtype for one of NumPy's, where bfloat16 comes from the ml_dtypes package."""
    return BFLOAT16 if dtype.kind == "V" and dtype.name == "bfloat16" else dtype


def export_dtype(dtype: DType) -> DType:
    """The inverse of `import_dtype`."""
    if dtype.kind == "V" and dtype == BFLOAT16 and "ml_dtypes" in sys.modules:
        return np.dtype(sys.modules["ml_dtypes"].bfloat16)
    return dtype


@functools.lru_cache(4096)
def shared_operand(
    adapter: Adapter,
    dtype: DType,
    shape: Shape,
    strides: Shape,
    device: int,
    misalignment: int,
    writable: bool,
) -> Operand:
    """The one `Operand` for all arrays with these facts, which are in NumPy's terms."""
    layout = Layout(import_dtype(dtype), shape, strides)
    return Operand(adapter, layout, device, misalignment, writable)


class NumpyAdapter(Adapter):
    def describe(self, array: np.ndarray) -> Description:
        address, writable = array.ctypes.data, array.flags.writeable
        facts = array.dtype, array.shape, array.strides, HOST, address & 15, writable
        if array.dtype.metadata:
            # Dtypes with different metadata, such as h5py's enums, compare equal. A shared operand
            # would give this array's results the metadata of an earlier one.
            return shared_operand.__wrapped__(self, *facts), address, array
        return shared_operand(self, *facts), address, array

    def describe_plain(self, array: Any) -> Description | None:
        return self.describe(array) if type(array) is np.ndarray else None

    def allocator(self, layout: Layout, device: int = HOST) -> Allocator:
        shape, dtype = layout.shape, export_dtype(layout.dtype)
        strides = layout.strides if layout.size else None

        def allocate() -> tuple[np.ndarray, int]:
            array: np.ndarray = np.ndarray(shape, dtype, None, 0, strides)
            return array, array.ctypes.data

        return allocate


NUMPY = NumpyAdapter()
