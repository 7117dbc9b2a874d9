"""Any object with `__dlpack__`. Results are NumPy arrays on the host, and Numba's on a GPU."""

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np

from numba_scan.core.adapter import Adapter, Description
from numba_scan.core.array import HOST
from numba_scan.core.dtypes import BFLOAT16, DType
from numba_scan.core.layout import Layout, dense
from numba_scan.core.plan import Allocator
from numba_scan.interop.numpy import NUMPY, shared_operand

DEFAULT_STREAM = 1  # DLPack's name for the stream that the driver also calls 0
_HOST_MEMORY, _GPU_MEMORY = (1, 3), (2, 13)  # plain and pinned; CUDA's plain and managed
_KINDS = {0: "int", 1: "uint", 2: "float", 5: "complex"}
_OTHER_DTYPES = {(4, 16): BFLOAT16, (6, 8): np.dtype(bool)}
_READ_ONLY_OR_COPIED = 0b11


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@dataclass
class Export:
    """We never mark the capsule as used, so dropping it hands the memory back to its library."""

    array: Any
    capsule: Any


def is_needed(value: Any) -> bool:
    """Whether to read `value` through DLPack. NumPy reads the host arrays that it can."""
    if isinstance(value, np.ndarray | type) or not hasattr(value, "__dlpack_device__"):
        return False
    if not hasattr(value, "__array__"):
        return True
    try:
        return value.__dlpack_device__()[0] not in _HOST_MEMORY
    except (BufferError, TypeError):  # these values have no DLPack form, as with Arrow's nulls
        return False


def describe(array: Any, adapter: Adapter) -> Description:
    """On a GPU, the library makes the default stream wait until `array` is ready."""
    memory, ordinal = array.__dlpack_device__()
    if memory in _HOST_MEMORY:
        device, capsule = HOST, _export(array)
    elif memory in _GPU_MEMORY:
        from numba_scan.interop import contexts

        with contexts.on_gpu(ordinal):
            device, capsule = int(ordinal), _export(array, stream=DEFAULT_STREAM)
    else:
        raise TypeError(f"only CPU and CUDA arrays are supported, not DLPack device {memory!r}")

    name = _capsule_name(capsule)
    if name == b"dltensor":
        tensor, writable = _Tensor.from_address(_capsule_pointer(capsule, name)), True
    else:
        managed = _Versioned.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
        if managed.major != 1:
            raise BufferError(f"DLPack {managed.major}.{managed.minor} is not supported")
        tensor, writable = managed.tensor, not managed.flags & _READ_ONLY_OR_COPIED
    layout = dense(_dtype(tensor), tuple(tensor.shape[: tensor.ndim]))
    if tensor.strides and layout.size:
        size = layout.dtype.itemsize
        layout = layout._replace(strides=tuple(size * s for s in tensor.strides[: tensor.ndim]))
    address = (tensor.data or 0) + tensor.byte_offset
    operand = shared_operand(adapter, *layout, device, address & 15, writable)
    return operand, address, Export(array, capsule)


def _export(array: Any, **options: Any) -> Any:
    try:
        return array.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # a library from before DLPack 1.0
        return array.__dlpack__(**options)


def _dtype(tensor: _Tensor) -> DType:
    code, bits = tensor.code, tensor.bits
    name = f"{_KINDS.get(code)}{bits}"
    if tensor.lanes == 1 and (code, bits) in _OTHER_DTYPES:
        return _OTHER_DTYPES[code, bits]
    if tensor.lanes == 1 and name in np.sctypeDict and name not in ("float128", "complex256"):
        return np.dtype(name)
    raise TypeError(
        f"the DLPack dtype {(code, bits, tensor.lanes)} (code, bits, lanes) is not supported"
    )


class DlpackAdapter(Adapter):
    def describe(self, array: Any) -> Description:
        return describe(array, self)

    def allocator(self, layout: Layout, device: int) -> Allocator:
        if device == HOST:
            return NUMPY.allocator(layout)
        from numba_scan.interop.numba import INTERFACE

        return INTERFACE.allocator(layout, device)

    def attach_stream(self, result: Any, handle: int, origin: Any) -> None:
        from numba_scan.interop.numba import INTERFACE

        INTERFACE.attach_stream(result, handle, origin)

    def frees_in_order(self, stream: int) -> bool:
        return False


ADAPTER = DlpackAdapter()
