"""CuPy arrays."""

from typing import Any

import cupy

from numba_scan.core.adapter import Adapter, Description
from numba_scan.core.layout import Layout
from numba_scan.core.plan import Allocator
from numba_scan.interop.numpy import export_dtype, shared_operand


class CupyAdapter(Adapter):
    has_memory_pool = True

    def describe(self, array: cupy.ndarray) -> Description:
        facts, address, _ = self.describe_plain(array)
        return shared_operand(self, *facts, True), address, array

    def describe_plain(self, array: cupy.ndarray) -> tuple[Any, int, cupy.ndarray]:
        memory = array.data
        address = memory.ptr
        facts = array.dtype, array.shape, array.strides, memory.device_id, address & 15
        return facts, address, array

    def allocator(self, layout: Layout, device: int) -> Allocator:
        dtype, shape, strides = export_dtype(layout.dtype), layout.shape, layout.strides
        size = layout.nbytes

        def allocate() -> tuple[cupy.ndarray, int]:
            memory = cupy.cuda.alloc(size)
            return cupy.ndarray(shape, dtype, memory, strides), memory.ptr

        return allocate

    def stream(self, owner: cupy.ndarray, device: int) -> int:
        return cupy.cuda.get_current_stream(device).ptr


ADAPTER = CupyAdapter()
