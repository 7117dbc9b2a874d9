"""Calls under `torch.compile`, whose front end, Dynamo, traces this file and stops here."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from numba_scan import dispatch
from numba_scan.core.primitive import PRIMITIVES, Primitive
from numba_scan.dispatch import torch as tensors
from numba_scan.dispatch.torch.calls import NUMBER_TYPES

_CONSTANTS = (*NUMBER_TYPES, str, torch.dtype, type, np.dtype)


def apply(
    primitive: Primitive[Any],
    inputs: tuple[Any, ...],
    options: Any,
    outs: tuple[Any, ...],
    device: str | None,
    stream: Any,
) -> Sequence[Any]:
    arrays = [x for x in inputs if x is not None and not isinstance(x, NUMBER_TYPES)]
    fits_in_graph = (
        len(outs) == 0
        and stream is None
        and len(arrays) > 0
        and isinstance(arrays[0], Tensor)
        and all(isinstance(x, (Tensor, np.ndarray, list, tuple)) for x in arrays)
        and _is_constant(tuple(options))
    )
    if not fits_in_graph:
        return between_graphs(dispatch.apply, primitive, inputs, options, outs, device, stream)
    inputs = tuple([torch.as_tensor(x) if isinstance(x, np.ndarray) else x for x in inputs])
    return _in_graph(primitive.name, inputs, _without_numpy(tuple(options)), device)


@torch.compiler.disable(reason="numba_scan calls with a Python function, out= or stream=")
def between_graphs(function: Any, *arguments: Any) -> Any:
    return function(*arguments)


@torch.compiler.allow_in_graph
def _in_graph(
    name: str, inputs: tuple[Any, ...], fields: tuple[Any, ...], device: str | None
) -> Any:
    """The compiler's next stage runs this on fake tensors, and records the operator."""
    primitive = PRIMITIVES[name]
    return tuple(tensors.apply(primitive, inputs, primitive.options_type(*fields), (), device))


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
