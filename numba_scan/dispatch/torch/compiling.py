"""Calls under `torch.compile`, whose front end, Dynamo, traces this file and stops here."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from numba_scan.core.array import HOST
from numba_scan.core.primitive import PRIMITIVES, Device, Primitive
from numba_scan.dispatch.torch import encoding, operators
from numba_scan.dispatch.torch.calls import NUMBER_TYPES, Call, as_tensors
from numba_scan.interop.torch._dynamo_compat import comptime, guarded, uses_numpy_arrays

_CONSTANTS = (*NUMBER_TYPES, str, torch.dtype, type, np.dtype)


class Function(NamedTuple):
    """What stands for a `Snapshot` while Dynamo traces, since a graph cannot hold one."""

    name: str


# Passes a result from `comptime`, which returns nothing, to the traced code: whether it is a user's
# function, and its name. There is no name if the graph must break.
_found: list[tuple[bool, str]] = []


def resolve(resolver: Callable[[Any], Any], function: Any) -> Any:
    """`resolver(function)`, which is a name or a `Snapshot`, with no break in the graph."""
    comptime(_resolve_while_tracing)
    is_users, name = _take_found()
    if not name:
        return _resolve_between_graphs(resolver, function)
    return Function(name) if is_users else name


def _resolve_while_tracing(context: Any) -> None:
    try:
        found = guarded(context, "function", context.get_local("resolver").as_python_constant())
    except Exception:  # the call between two graphs does without, or raises it again
        found = ""
    if isinstance(found, str):
        _found.append((False, found))
    elif torch.compiler.is_exporting() or (found.reads_arrays and uses_numpy_arrays(context)):
        _found.append((True, ""))
    else:
        _found.append((True, encoding.name_function(found, keep=True)))


@torch.compiler.assume_constant_result
def _take_found() -> tuple[bool, str]:
    return _found.pop()


@torch.compiler.disable(
    reason="numba_scan with a Python function to export, or with one that is no plain function, "
    "reads a tensor, or reads a variable or an array that the compiled code may change"
)
def _resolve_between_graphs(resolver: Callable[[Any], Any], function: Any) -> Any:
    return resolver(function)


def with_functions(options: Any) -> Any:
    """`options`, with a `Snapshot` again for each `Function`. A graph makes those plain tuples."""
    named = {name: getattr(options, name, None) for name in ("op", "transform")}
    return options._replace(
        **{name: encoding.named_function(x[0]) for name, x in named.items() if isinstance(x, tuple)}
    )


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
        return between_graphs(
            with_real_options, uncompiled, primitive, inputs, options, outs, device, stream
        )
    inputs = tuple([torch.as_tensor(x) if isinstance(x, np.ndarray) else x for x in inputs])
    return _in_graph(primitive.name, inputs, _without_numpy(tuple(options)), device)


@torch.compiler.disable(reason="numba_scan with out= or stream=, or that must pass size=")
def between_graphs(function: Any, *arguments: Any) -> Any:
    return function(*arguments)


def with_real_options(
    apply: Callable[..., Any], primitive: Primitive[Any], inputs: Any, options: Any, *rest: Any
) -> Any:
    return apply(primitive, inputs, with_functions(options), *rest)


@torch.compiler.allow_in_graph
def _in_graph(name: str, inputs: tuple[Any, ...], fields: tuple[Any, ...], device: Device) -> Any:
    """The compiler's next stage runs this on fake tensors, and records the operator."""
    primitive = PRIMITIVES[name]
    call = Call(
        primitive, as_tensors(inputs), with_functions(primitive.options_type(*fields)), device
    )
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
