"""PyTorch tensors, on the CPU or a GPU."""

import functools
from collections.abc import Hashable
from typing import Any

import numpy as np
import torch

from numba_scan.core.adapter import Adapter, Description, Operand
from numba_scan.core.array import HOST
from numba_scan.core.dtypes import BFLOAT16, DType
from numba_scan.core.layout import Layout, Shape
from numba_scan.core.plan import Allocator
from numba_scan.interop.torch import _compat
from numba_scan.interop.torch._compat import current_stream, empty_on_current_gpu

_NAMES = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 "
    "float16 float32 float64 complex64 complex128"
)
OURS = {getattr(torch, name): np.dtype(name) for name in _NAMES.split()}
OURS[torch.bfloat16] = BFLOAT16
THEIRS = {ours: theirs for theirs, ours in OURS.items()}

PLAIN = frozenset([torch.Tensor, torch.nn.Parameter])
NO_GRADIENT = (
    "a call with out= or stream= has no gradient, but a tensor needs one; use the result that is "
    "returned, and choose the stream with torch.cuda.stream"
)


def our_dtype(dtype: torch.dtype) -> DType:
    if dtype not in OURS:
        raise TypeError(f"tensors of dtype {dtype} are not supported")
    return OURS[dtype]


def torch_dtype(dtype: DType) -> torch.dtype:
    if dtype not in THEIRS:
        raise TypeError(f"PyTorch has no dtype {dtype}")
    return THEIRS[dtype]


def layout_of(dtype: torch.dtype, shape: Shape, strides: Shape) -> Layout:
    ours = our_dtype(dtype)
    return Layout(ours, tuple(shape), tuple([ours.itemsize * stride for stride in strides]))


@functools.lru_cache(4096)
def _operand(
    dtype: torch.dtype,
    shape: torch.Size,
    strides: tuple[int, ...],
    device: int,
    misalignment: int,
    writable: bool,
) -> Operand:
    return Operand(ADAPTER, layout_of(dtype, shape, strides), device, misalignment, writable)


def _check_is_dense(tensor: torch.Tensor) -> None:
    if tensor.is_nested:
        raise TypeError("nested tensors are not supported; pass their values, with offsets")
    if tensor.layout is not torch.strided or not (tensor.is_cuda or tensor.is_cpu):
        raise TypeError(
            f"only dense CPU and CUDA tensors are supported, not {tensor.layout} on {tensor.device}"
        )


class TorchAdapter(Adapter):
    has_memory_pool = pool_knows_captures = rounds_numbers = True

    def describe(self, array: torch.Tensor) -> Description:
        try:  # checking each tensor in advance would slow every call down
            address, shape, strides = array.data_ptr(), array.shape, array.stride()
        except RuntimeError:
            _check_is_dense(array)
            raise
        if not array.is_cuda:
            _check_is_dense(array)
        if array.requires_grad and torch.is_grad_enabled():
            raise RuntimeError(NO_GRADIENT)
        dtype = array.dtype
        lazy = array.is_neg() or (dtype.is_complex and array.is_conj())  # not yet in its memory
        if not address and array.numel():
            _check_is_dense(array)
            if not _compat.is_zero_tensor(array):
                raise TypeError(f"this {type(array).__name__} has no memory of its own to work on")
            array, lazy = torch.zeros(array.shape, dtype=dtype, device=array.device), True
        if lazy:
            array = array.resolve_conj().resolve_neg()
            address, strides = array.data_ptr(), array.stride()
        operand = _operand(dtype, shape, strides, array.get_device(), address & 15, not lazy)
        return operand, address, array

    def describe_plain(self, array: torch.Tensor) -> tuple[Hashable, int, Any] | None:
        address, dtype = array.data_ptr(), array.dtype
        if (array.requires_grad and torch.is_grad_enabled()) or type(array) not in PLAIN:
            return None
        if not address or array.is_neg() or (dtype.is_complex and array.is_conj()):
            return None
        return (dtype, array.shape, array.stride(), array.device, address & 15), address, array

    is_watched = staticmethod(_compat.is_watched)

    def allocator(self, layout: Layout, device: int) -> Allocator:
        shape, dtype = layout.shape, torch_dtype(layout.dtype)
        strides = tuple([stride // dtype.itemsize for stride in layout.strides])

        def on_the_host() -> tuple[torch.Tensor, int]:
            tensor = torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
            return tensor, tensor.data_ptr()

        def on_the_gpu() -> tuple[torch.Tensor, int]:
            tensor = empty_on_current_gpu(shape, strides, dtype)
            if tensor.get_device() != device:
                tensor = torch.empty_strided(shape, strides, dtype=dtype, device=device)
            return tensor, tensor.data_ptr()

        return on_the_host if device == HOST else on_the_gpu

    def stream(self, owner: torch.Tensor, device: int) -> int:
        return current_stream(device)

    def numpy_dtype(self, dtype: Any) -> DType:
        return our_dtype(dtype) if isinstance(dtype, torch.dtype) else np.dtype(dtype)

    def widen(self, dtype: DType) -> DType:
        return np.dtype(np.int64) if dtype.kind == "u" else dtype

    def mark_written(self, owner: torch.Tensor) -> None:
        torch.autograd.graph.increment_version(owner)


ADAPTER = TorchAdapter()
