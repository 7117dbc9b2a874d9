"""Calls under `torch.compile`, whose front end, Dynamo, traces this file and stops here."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from numba_scan.core.array import HOST
from numba_scan.core.primitive import PRIMITIVES, Device, Primitive
from numba_scan.dispatch.torch import operators
from numba_scan.dispatch.torch.calls import NUMBER_TYPES, Call, as_tensors

_CONSTANTS = (*NUMBER_TYPES, str, torch.dtype, type, np.dtype)


def apply(
    uncompiled: Callable[..., Sequence[Any]],
    primitive: Primitive[Any],
    inputs: tuple[Any, ...],
    options: Any,
    outs: tuple[Any, ...],
    device: Device,
    stream: Any,
) -> Sequence[Any]:
    arrays = [x for x in inputs if x is not None and not isinstance(x, NUMBER_TYPES)]
    fits_in_graph = (
        len(outs) == 0
        and stream is None
        and all(isinstance(x, (Tensor, np.ndarray, list, tuple)) for x in arrays)
        and _is_constant(tuple(options))
        and isinstance(inputs[primitive.like(list(map(_outline, inputs)), options, 0)], Tensor)
    )
    if not fits_in_graph:
        return between_graphs(uncompiled, primitive, inputs, options, outs, device, stream)
    inputs = tuple([torch.as_tensor(x) if isinstance(x, np.ndarray) else x for x in inputs])
    return _in_graph(primitive.name, inputs, _without_numpy(tuple(options)), device)


@torch.compiler.disable(
    reason="numba_scan with a Python function, out=, stream= or no size=, or that must pass size="
)
def between_graphs(function: Any, *arguments: Any) -> Any:
    return function(*arguments)


@torch.compiler.allow_in_graph
def _in_graph(name: str, inputs: tuple[Any, ...], fields: tuple[Any, ...], device: Device) -> Any:
    """The compiler's next stage runs this on fake tensors, and records the operator."""
    primitive = PRIMITIVES[name]
    call = Call(primitive, as_tensors(inputs), primitive.options_type(*fields), device)
    return tuple(operators.apply(call))


class _Outline(NamedTuple):
    """As much of an `Operand` as `Primitive.like` looks at."""

    shape: tuple[int, ...]
    device: int


def _outline(value: Any) -> Any:
    if value is None:
        return None
    if isinstance(value, NUMBER_TYPES):
        return _Outline((), HOST)
    shape = (len(value),) if isinstance(value, (list, tuple)) else value.shape
    device = 0 if isinstance(value, Tensor) and value.is_cuda else HOST
    return _Outline(tuple(shape), device)


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(_is_constant(each) for each in value)
    return value is None or isinstance(value, _CONSTANTS)


def _without_numpy(value: Any) -> Any:
    """A graph cannot hold NumPy's dtypes, but it can hold their names."""
    if isinstance(value, tuple):
        return tuple([_without_numpy(each) for each in value])
    return _name_of(value) if isinstance(value, (type, np.dtype)) else value


@torch.compiler.assume_constant_result
def _name_of(dtype: Any) -> str:
    return np.dtype(dtype).name
