"""A call of a primitive on tensors, and what can be known of its results without making it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from numba_scan.core.array import HOST
from numba_scan.core.dtypes import DType, native
from numba_scan.core.layout import Layout, Shape
from numba_scan.core.primitive import Device, Primitive
from numba_scan.dispatch import eager
from numba_scan.dispatch.planning import device_of
from numba_scan.interop import NUMBERS, Operand, describe
from numba_scan.interop.torch import ADAPTER, _compat, layout_of, torch_dtype
from numba_scan.operators.snapshot import Snapshot

NUMBER_TYPES = (bool, int, float, complex)


class TracedNumber(NamedTuple):
    """A Python number that changes from run to run of a traced program, held in a host tensor."""

    tensor: Tensor


class Call(NamedTuple):
    primitive: Primitive[Any]
    inputs: tuple[Any, ...]  # tensors, Python's numbers, traced numbers and None
    options: Any
    device: Device

    def run(self) -> Sequence[Tensor]:
        return eager.apply(self.primitive, self.inputs, self.options, (), self.device, None)

    def infer(self, outs: Sequence[DType] = ()) -> Sequence[Layout]:
        """Check the call, and return its results' layouts. Sizes may be symbolic."""
        layouts = self.primitive.infer(list(map(_operand, self.inputs)), self.options, outs)
        sizes = [size for x in self.inputs if isinstance(x, Tensor) for size in x.shape]
        pairs = [(_assume_long(size), size) for size in sizes if _compat.depends_on_data(size)]

        def restored(values: Shape) -> Shape:
            return tuple([_compat.substitute(value, pairs) for value in values])

        return [
            Layout(dtype, restored(shape), restored(strides)) for dtype, shape, strides in layouts
        ]

    def check_derivative(self) -> None:
        if Snapshot in map(type, self.options):
            self.primitive.check_derivative(list(map(_operand, self.inputs)), self.options)

    def empty_results(self) -> list[Tensor]:
        """Uninitialised tensors with the shapes, strides and device that `run` gives."""
        layouts = self.infer()
        home = device_of(self.primitive, list(map(_operand, self.inputs)), (), self.device)
        device = torch.device("cpu") if home == HOST else torch.device("cuda", home)
        if any(isinstance(value, Tensor) and value.is_meta for value in self.inputs):
            device = torch.device("meta")
        results = []
        for dtype, shape, strides in layouts:
            steps, kind = [stride // dtype.itemsize for stride in strides], torch_dtype(dtype)
            results.append(torch.empty_strided(shape, steps, dtype=kind, device=device))
        return results


def _operand(value: Any) -> Operand | None:
    if isinstance(value, TracedNumber):
        value = 0.0 if value.tensor.is_floating_point() else 0
    if isinstance(value, Tensor):
        layout = layout_of(value.dtype, tuple(map(_assume_long, value.shape)), value.stride())
        return Operand(ADAPTER, layout, value.device.index if value.is_cuda else HOST)
    return None if value is None else NUMBERS.describe(value)[0]


def _assume_long(size: int) -> int:
    """`infer` asks if a size is 0 or 1, but only to choose strides that do not matter then."""
    return torch.sym_max(size, 2) if _compat.depends_on_data(size) else size


def as_tensors(inputs: Sequence[Any]) -> tuple[Any, ...]:
    """The inputs of a `Call`, from those of a public function."""
    return tuple([x if x is None or isinstance(x, Tensor) else _convert(x) for x in inputs])


def _convert(value: Any) -> Any:
    if type(value) in (*NUMBER_TYPES, TracedNumber):
        return value
    if isinstance(value, (torch.SymFloat, torch.SymInt)):
        # The compiler keeps a number symbolic in a product, but not as an argument of `torch.full`.
        dtype = torch.float64 if isinstance(value, torch.SymFloat) else torch.int64
        return TracedNumber(torch.ones((), dtype=dtype, device="cpu") * value)
    if isinstance(value, (list, tuple)) and any(isinstance(x, torch.SymInt) for x in value):
        return torch.stack([torch.full((), x, device="cpu") for x in value])
    operand, _, owner = describe(value)
    if operand.device != HOST:
        return torch.as_tensor(value, device=torch.device("cuda", operand.device))
    array = np.asarray(owner)
    torch_dtype(native(array.dtype))  # raises if there is none
    # It is copied, as PyTorch would not notice a change between the forward and backward passes.
    return torch.from_numpy(array.astype(native(array.dtype)))
