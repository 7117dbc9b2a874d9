"""PyTorch's operations, for the primitives' rules."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from numba_scan.core.dtypes import DType
from numba_scan.core.layout import Shape
from numba_scan.core.primitive import Primitive
from numba_scan.core.rules import Namespace, Value, Values, resized
from numba_scan.dispatch.torch.calls import TracedNumber
from numba_scan.interop.torch import our_dtype, torch_dtype


class Unsaved(NamedTuple):
    """What the backward pass knows of a tensor whose elements it does not need."""

    shape: torch.Size
    dtype: torch.dtype
    device: torch.device

    @property
    def ndim(self) -> int:
        return len(self.shape)


class TorchNamespace(Namespace):
    dispatcher: Callable[..., Values]  # set by `__init__.py`: a rule's calls start where users' do

    def apply(self, primitive: Primitive[Any], inputs: tuple[Value, ...], options: Any) -> Values:
        return self.dispatcher(primitive, inputs, options, (), None, None)

    def dtype(self, x: Tensor) -> DType:
        return our_dtype(x.dtype)

    def asarray(self, x: Value, dtype: DType, like: Tensor) -> Tensor:
        if isinstance(x, TracedNumber):
            x = x.tensor
        if not isinstance(x, Tensor):
            return torch.full((), x, dtype=torch_dtype(dtype), device=like.device)
        if x.is_complex() and dtype.kind != "c":
            x = x.real
        return x.to(like.device, torch_dtype(dtype))

    def arange(self, count: int, like: Tensor) -> Tensor:
        return torch.arange(count, device=like.device)

    def broadcast_to(self, x: Tensor, shape: Shape) -> Tensor:
        return x.expand(shape)

    def moveaxis(self, x: Tensor, source: int, target: int) -> Tensor:
        order = [axis for axis in range(x.ndim) if axis != source % x.ndim]
        order.insert(target % x.ndim, source % x.ndim)
        return x.permute(order)  # the older vmap has no `movedim`

    def concat(self, arrays: Values, axis: int) -> Tensor:
        return torch.cat(list(arrays), axis)

    def where(self, condition: Tensor, x: Value, y: Value) -> Tensor:
        return torch.where(condition, x, y)

    def exp(self, x: Tensor) -> Tensor:
        return x.exp()

    def sum(self, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        return x.sum(axes, keepdim=True)

    def take_along_axis(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        return x.gather(axis, indices)

    def add_along_axis(self, x: Tensor, indices: Tensor, axis: int, length: int) -> Tensor:
        return x.new_zeros(resized(x.shape, axis, length)).scatter_add(axis, indices, x)

    def fit(self, gradient: Tensor, x: Tensor) -> Tensor:
        is_alike = (gradient.ndim, gradient.dtype, gradient.device) == (x.ndim, x.dtype, x.device)
        return gradient if is_alike and gradient.shape == x.shape else super().fit(gradient, x)


TORCH = TorchNamespace()
