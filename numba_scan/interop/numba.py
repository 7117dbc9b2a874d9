"""Numba device arrays, which also stand in for every other CUDA Array Interface object."""

from typing import Any

import numpy as np
from cuda.bindings import driver
from numba import cuda

from numba_scan.core.adapter import Adapter, Description
from numba_scan.core.layout import Layout, dense
from numba_scan.core.plan import Allocator
from numba_scan.interop.numpy import export_dtype, shared_operand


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

    arrays_have_streams = True

    def describe(self, array: Any) -> Description:
        interface = array.__cuda_array_interface__
        if interface.get("mask") is not None:
            raise TypeError("masked device arrays are not supported")
        dtype = getattr(array, "dtype", None)  # the type string cannot name bfloat16
        dtype = dtype if isinstance(dtype, np.dtype) else np.dtype(interface["typestr"])
        shape = tuple(interface["shape"])
        strides = tuple(interface.get("strides") or dense(dtype, shape).strides)
        address, read_only = interface["data"]
        address = int(address or 0)
        facts = dtype, shape, strides, _device_of(address), address & 15, not read_only
        return shared_operand(self, *facts), address, array

    def allocator(self, layout: Layout, device: int) -> Allocator:
        """Numba's own, whose frees wait for every stream that may still use the array."""
        shape, dtype, strides = layout.shape, export_dtype(layout.dtype), layout.strides

        def allocate() -> tuple[Any, int]:
            array = cuda.device_array(shape, dtype, strides)
            return array, array.__cuda_array_interface__["data"][0] or 0

        return allocate

    def stream(self, owner: Any, device: int) -> int:
        return int(owner.__cuda_array_interface__.get("stream") or 0)

    def attach_stream(self, result: Any, handle: int, origin: Any) -> None:
        """An array must keep its stream alive, says the interface, so it keeps the owner."""
        if isinstance(origin, cuda.devicearray.DeviceNDArrayBase):
            result.stream = origin.stream
        elif handle:
            result.stream = cuda.external_stream(handle)
            result.stream.origin = origin

    def frees_in_order(self, stream: int) -> bool:
        return False


class NumbaAdapter(InterfaceAdapter):
    def frees_in_order(self, stream: int) -> bool:
        return stream == 0  # as a memory manager that is plugged into Numba also does


INTERFACE = InterfaceAdapter()
ADAPTER = NumbaAdapter()
