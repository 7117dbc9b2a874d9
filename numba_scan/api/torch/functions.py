"""The public functions in terms of the operators. PyTorch's compiler traces this file.

Each takes the public function's arguments, and returns None for a call that no operator can do.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from numba_scan.api.sort.rules import check_kind, parse_bits
from numba_scan.api.torch import gradients, operators  # noqa: F401 - registers the gradients
from numba_scan.interop.torch import NO_GRADIENT, refuse_tangent, torch_dtype
from numba_scan.operators.builtin import UFUNCS

_NUMBERS = (bool, int, float, complex)


def call(function: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """Make a call that involves a tensor, through an operator if PyTorch has to know of it."""
    compiling = torch.compiler.is_compiling()
    given = [*args, *kwargs.values()]
    tensors = [x for value in given for x in _members(value) if isinstance(x, Tensor)]
    are_real = all(type(tensor) in (Tensor, torch.nn.Parameter) for tensor in tensors)
    if compiling or not are_real or _needs_gradient(*tensors) or torch.jit.is_tracing():
        for tensor in () if compiling else tensors:
            refuse_tangent(tensor)
        options = {key: value for key, value in kwargs.items() if key not in ("out", "stream")}
        if kwargs.get("out") is None and kwargs.get("stream") is None:
            result = _FUNCTIONS[name](*args, **options)
            if result is not None:
                return result
    # The adapter refuses a tensor that needs a gradient.
    return (torch.compiler.disable(function) if compiling else function)(*args, **kwargs)


def _members(value: Any) -> Any:
    return value if isinstance(value, tuple) else (value,)


def _needs_gradient(*values: Any) -> bool:
    return torch.is_grad_enabled() and any(
        isinstance(x, Tensor) and x.requires_grad for x in values
    )


def _refuse_gradient(*values: Any) -> None:
    if _needs_gradient(*values):
        raise RuntimeError(NO_GRADIENT)


def _tensor(value: Any) -> Any:
    """A tensor for an optional argument. Python's numbers keep their full precision."""
    if value is None or isinstance(value, Tensor):
        return value
    if isinstance(value, _NUMBERS):
        wide = torch.complex128 if isinstance(value, complex) else torch.float64
        return torch.full(
            (), value, dtype=torch.int64 if isinstance(value, int) else wide, device="cpu"
        )
    if hasattr(value, "__cuda_array_interface__"):
        return torch.from_dlpack(value)
    return torch.as_tensor(np.array(value))


def _dtype(dtype: Any) -> Any:
    return (
        dtype if dtype is None or isinstance(dtype, torch.dtype) else torch_dtype(np.dtype(dtype))
    )


def _axis(axis: Any, dimensions: int) -> int:
    axis = operator.index(axis)
    if not -dimensions <= axis < dimensions:
        raise np.exceptions.AxisError(axis, dimensions)
    return axis % dimensions


def _is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def scan(
    x: Any,
    op: Any = "add",
    *,
    axis: int = -1,
    exclusive: bool = False,
    include_initial: bool = False,
    reverse: bool = False,
    initial: Any = None,
    offsets: Any = None,
    keys: Any = None,
    dtype: Any = None,
    device: Any = None,
    method: Any = None,
) -> Any:
    if not isinstance(op, str):
        op = op.__name__ if isinstance(op, np.ufunc) else ""
    if not isinstance(x, Tensor) or op not in UFUNCS:
        return None
    dtype = _dtype(dtype)
    _refuse_gradient(keys, offsets)
    if op != "add" or not _is_inexact(x.dtype if dtype is None else dtype):
        _refuse_gradient(x, initial)
    ends = bool(include_initial), bool(exclusive), bool(reverse)
    extras = _tensor(initial), _tensor(offsets), _tensor(keys)
    return operators.scan(x, op, _axis(axis, x.ndim), dtype, *ends, *extras, device, method)


def _cumulate(
    op: str,
    nan: float | None,
    a: Any,
    axis: int | None = None,
    dtype: Any = None,
    out: Any = None,
    **where: Any,
) -> Any:
    if out is not None or not isinstance(a, Tensor):
        return None
    if nan is not None and _is_inexact(a.dtype):
        a = a.masked_fill(a.isnan(), nan)
    if axis is None or not a.ndim:
        a = a.reshape(-1)
    return scan(a, op, axis=0 if axis is None else axis, dtype=dtype, **where)


def _cumulative(op: str, x: Any, /, *, axis: int | None = None, **options: Any) -> Any:
    if axis is None and x.ndim > 1:
        raise ValueError("for arrays with more than one dimension, axis is required")
    return _cumulate(op, None, x, axis, **options)


def linear_recurrence(
    a: Any,
    b: Any,
    *,
    axis: int = -1,
    initial: Any = None,
    reverse: bool = False,
    device: Any = None,
    method: Any = None,
) -> Any:
    pair = [x if isinstance(x, _NUMBERS) else _tensor(x) for x in (a, b)]
    tensors = [x for x in pair if isinstance(x, Tensor)]
    if not tensors:
        return None
    dtype = _result_type(pair, tensors)
    place = tensors[-1].device if tensors[-1].ndim else tensors[0].device
    a, b = [_operand(x, dtype, place) for x in pair]
    if isinstance(initial, _NUMBERS) and (dtype.is_complex or not isinstance(initial, complex)):
        initial = _operand(initial, dtype, place)
    axis = _axis(axis, max(a.ndim, b.ndim))
    return operators.linear_recurrence(a, b, _tensor(initial), axis, bool(reverse), device, method)


def _operand(value: Any, dtype: torch.dtype, place: torch.device) -> Tensor:
    if not isinstance(value, Tensor):
        return torch.full((), value, dtype=dtype, device=place)
    return value.to(place if value.is_cpu and not value.ndim else value.device, dtype)


def _result_type(pair: list[Any], tensors: list[Tensor]) -> torch.dtype:
    """NumPy's rules, which unlike PyTorch's give integers a float that is wide enough for them."""
    if not any(isinstance(x, (float, complex)) for x in pair) and not any(
        _is_inexact(tensor.dtype) for tensor in tensors
    ):
        raise TypeError("linear_recurrence needs a or b to be floats")
    if len(tensors) == 1:
        dtype = tensors[0].dtype if _is_inexact(tensors[0].dtype) else torch.float64
        is_complex = any(isinstance(x, complex) for x in pair)
        return torch.promote_types(dtype, torch.complex64) if is_complex else dtype
    first, second = [tensor.dtype for tensor in tensors]
    if not _is_inexact(first):
        first, second = second, first
    if not _is_inexact(second):
        second = {1: first, 2: torch.float32}.get(second.itemsize, torch.float64)
    return torch.promote_types(first, second)


def _order(
    keys: Tensor,
    axis: Any = -1,
    kind: Any = None,
    order: Any = None,
    *,
    stable: Any = None,
    descending: Any = None,
    offsets: Any = None,
    bits: Any = None,
    device: Any = None,
    method: Any = None,
) -> tuple[Tensor, tuple[Any, ...]]:
    """The keys, flattened if need be, and the arguments that every sorting operator ends with."""
    check_kind(kind, stable, descending)
    if order is not None:
        raise ValueError("Cannot specify order when the array has no fields.")
    if axis is None:
        keys, axis = keys.reshape(-1), 0
    axis = _axis(axis, keys.ndim)
    return keys, (axis, bool(descending), _tensor(offsets), parse_bits(bits), device, method)


def sort(a: Any, *args: Any, **options: Any) -> Any:
    keys, order = _order(a, *args, **options)
    if _needs_gradient(keys):
        return keys.gather(order[0], operators.argsort(keys.detach(), torch.int64, *order))
    return operators.sort(keys, [], *order)[0]


def argsort(a: Any, *args: Any, dtype: Any = None, **options: Any) -> Any:
    _refuse_gradient(a)
    keys, order = _order(a if a.ndim else a.reshape(1), *args, **options)
    return operators.argsort(keys, torch.int64 if dtype is None else _dtype(dtype), *order)


def sort_by_key(keys: Any, values: Any, *, axis: int = -1, **options: Any) -> Any:
    if not all(isinstance(x, Tensor) for x in (keys, *_members(values))):
        return None
    _refuse_gradient(keys, *_members(values))
    keys, order = _order(keys, operator.index(axis), **options)
    results = operators.sort(keys, list(_members(values)), *order)
    return results[0], tuple(results[1:]) if isinstance(values, tuple) else results[1]


def topk(
    a: Any, k: int, *, axis: int = -1, largest: bool = True, device: Any = None, method: Any = None
) -> Any:
    return operators.topk(a, k, _axis(axis, a.ndim), bool(largest), device, method)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "scan": scan,
    "linear_recurrence": linear_recurrence,
    "cumsum": functools.partial(_cumulate, "add", None),
    "cumprod": functools.partial(_cumulate, "multiply", None),
    "nancumsum": functools.partial(_cumulate, "add", 0.0),
    "nancumprod": functools.partial(_cumulate, "multiply", 1.0),
    "cumulative_sum": functools.partial(_cumulative, "add"),
    "cumulative_prod": functools.partial(_cumulative, "multiply"),
    "sort": sort,
    "argsort": argsort,
    "sort_by_key": sort_by_key,
    "topk": topk,
}
