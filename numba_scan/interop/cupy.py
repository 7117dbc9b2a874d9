"""CuPy arrays."""

import cupy

from numba_scan.core.layout import Layout
from numba_scan.interop.base import Adapter, Array, Pool
from numba_scan.interop.numpy import export_dtype, import_dtype


class CupyAdapter(Adapter):
    def wrap(self, array: cupy.ndarray) -> Array:
        memory = array.data
        layout = Layout(import_dtype(array.dtype), array.shape, array.strides)
        return Array(array, self, memory.ptr, layout, memory.device_id)

    def empty(self, layout: Layout, device: int, pool: Pool | None) -> Array:
        dtype, shape, strides = layout
        dtype = export_dtype(dtype)
        if len(shape) < 2:
            array = cupy.ndarray(shape, dtype)
        else:
            array = cupy.ndarray(shape, dtype, cupy.cuda.alloc(layout.nbytes), strides)
        return Array(array, self, array.data.ptr, layout, device)

    def stream(self, array: Array) -> int:
        return cupy.cuda.get_current_stream(array.device).ptr


ADAPTER = CupyAdapter()
