"""Numba device arrays, which also stand in for every other CUDA Array Interface object."""

import ctypes
from typing import Any

import numpy as np
from cuda.bindings import driver
from numba import cuda

from numba_scan.core.layout import Layout, dense
from numba_scan.interop.base import Adapter, Array, Pool
from numba_scan.interop.numpy import export_dtype, import_dtype


def _device_of(address: int) -> int:
    if not address:  # an empty array lies nowhere
        status, current = driver.cuCtxGetDevice()
        return 0 if status else int(current)
    attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    status, ordinal = driver.cuPointerGetAttribute(attribute, address)
    if status:
        raise ValueError(f"the array's address {address:#x} is not CUDA memory ({status.name})")
    return ordinal


class InterfaceAdapter(Adapter):
    """Any object with `__cuda_array_interface__`. Results are Numba device arrays."""

    def wrap(self, array: Any) -> Array:
        interface = array.__cuda_array_interface__
        if interface.get("mask") is not None:
            raise TypeError("masked device arrays are not supported")
        dtype = getattr(array, "dtype", None)  # the type string cannot name bfloat16
        dtype = import_dtype(
            dtype if isinstance(dtype, np.dtype) else np.dtype(interface["typestr"])
        )
        shape, strides = tuple(interface["shape"]), interface.get("strides")
        layout = dense(dtype, shape) if strides is None else Layout(dtype, shape, tuple(strides))
        address, read_only = interface["data"]
        return Array(array, self, address or 0, layout, _device_of(address), not read_only)

    def empty(self, layout: Layout, device: int, pool: Pool | None) -> Array:
        assert pool is not None
        loan, address = pool.lend(layout.nbytes)
        memory = cuda.cudadrv.driver.MemoryPointer(
            cuda.current_context(), ctypes.c_void_p(address), layout.nbytes
        )
        memory.loan = loan  # views of the array share `memory`, so the last of them frees it
        array = cuda.devicearray.DeviceNDArray(
            layout.shape,
            layout.strides,
            export_dtype(layout.dtype),
            stream=cuda.external_stream(pool.stream) if pool.stream else 0,
            gpu_data=memory,
        )
        return Array(array, self, address, layout, device)

    def stream(self, array: Array) -> int:
        return array.owner.__cuda_array_interface__.get("stream") or 0

    def frees_in_order(self, stream: int) -> bool:
        return False


class NumbaAdapter(InterfaceAdapter):
    def frees_in_order(self, stream: int) -> bool:
        return stream == 0  # Numba's own frees wait for the GPU, and ours for the default stream


INTERFACE = InterfaceAdapter()
ADAPTER = NumbaAdapter()
