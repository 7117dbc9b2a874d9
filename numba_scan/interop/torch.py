"""PyTorch tensors, on the CPU or a GPU."""

import functools
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from numba_scan.core.dtypes import BFLOAT16, DType
from numba_scan.core.layout import Layout
from numba_scan.interop.base import HOST, Adapter, Array, Pool

_NAMES = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 "
    "float16 float32 float64 complex64 complex128"
)
OURS = {getattr(torch, name): np.dtype(name) for name in _NAMES.split()}
OURS[torch.bfloat16] = BFLOAT16
THEIRS = {ours: theirs for theirs, ours in OURS.items()}

NO_GRADIENT = (
    "this call has no gradient, but a tensor requires one; pass tensor.detach(). Sums, "
    "linear_recurrence, sort and topk have gradients, when called without out= and stream="
)

# The public forms of these cost microseconds, of the few that a small call may take. The code that
# PyTorch's compiler generates uses the same ones.
_current_stream = getattr(
    torch._C,
    "_cuda_getCurrentRawStream",
    lambda index: torch.cuda.current_stream(index).cuda_stream,
)
_empty_on_current_gpu = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None)


def our_dtype(dtype: torch.dtype) -> DType:
    if dtype not in OURS:
        raise TypeError(f"tensors of dtype {dtype} are not supported")
    return OURS[dtype]


def torch_dtype(dtype: DType) -> torch.dtype:
    if dtype not in THEIRS:
        raise TypeError(f"PyTorch has no dtype {dtype}")
    return THEIRS[dtype]


@functools.lru_cache(1024)
def _import_layout(dtype: torch.dtype, shape: torch.Size, strides: tuple[int, ...]) -> Layout:
    ours = our_dtype(dtype)
    return Layout(ours, tuple(shape), tuple(ours.itemsize * stride for stride in strides))


@functools.lru_cache(1024)
def _export_layout(layout: Layout) -> tuple[tuple[int, ...], tuple[int, ...], torch.dtype]:
    dtype, shape, strides = layout
    return shape, tuple(stride // dtype.itemsize for stride in strides), torch_dtype(dtype)


def refuse_tangent(tensor: torch.Tensor) -> None:
    if forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None:
        raise RuntimeError("forward-mode gradients are not supported; use backward mode")


class TorchAdapter(Adapter):
    def wrap(self, array: torch.Tensor) -> Array:
        if array.layout is not torch.strided or not (array.is_cuda or array.is_cpu):
            raise TypeError(
                f"only dense CPU and CUDA tensors are supported, "
                f"not {array.layout} on {array.device}"
            )
        if array.requires_grad and torch.is_grad_enabled():
            raise RuntimeError(NO_GRADIENT)
        if forward_ad._current_level >= 0:
            refuse_tangent(array)
        dtype = array.dtype
        lazy = array.is_neg() or (dtype.is_complex and array.is_conj())  # not yet in its memory
        if lazy:
            array = array.resolve_conj().resolve_neg()
        layout = _import_layout(dtype, array.shape, array.stride())
        return Array(array, self, array.data_ptr(), layout, array.get_device(), not lazy)

    def empty(self, layout: Layout, device: int, pool: Pool | None) -> Array:
        shape, strides, dtype = _export_layout(layout)
        if device != HOST and _empty_on_current_gpu:
            tensor = _empty_on_current_gpu(shape, strides, dtype)
            if tensor.get_device() == device:
                return Array(tensor, self, tensor.data_ptr(), layout, device)
        place = torch.device("cpu") if device == HOST else torch.device("cuda", device)
        tensor = torch.empty_strided(shape, strides, dtype=dtype, device=place)
        return Array(tensor, self, tensor.data_ptr(), layout, device)

    def stream(self, array: Array) -> int:
        return _current_stream(array.device)

    def numpy_dtype(self, dtype: Any) -> DType:
        return our_dtype(dtype) if isinstance(dtype, torch.dtype) else np.dtype(dtype)

    def widen(self, dtype: DType) -> DType:
        return np.dtype(np.int64) if dtype.kind == "u" else dtype

    def mark_written(self, array: Array) -> None:
        torch.autograd.graph.increment_version(array.owner)


ADAPTER = TorchAdapter()
