"""Who is asking: plain arrays, PyTorch, JAX or Dask. Each has one module for all primitives.

PyTorch's compiler traces this file, so it keeps to Python that the compiler can follow.
"""

import importlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

from numba_scan.core.primitive import Options, Primitive
from numba_scan.dispatch import eager

Apply = Callable[..., Sequence[Any]]

# (module, class) -> the module here that serves it. A class cannot occur until it is imported.
_FRAMEWORKS = {
    ("dask.array", "Array"): "dask",
    ("jax", "Array"): "jax",
    ("torch", "Tensor"): "torch",
}
# The `apply` of each type that has been seen, or None for plain arrays.
_SERVED_BY: dict[type, Apply | None] = {}


def apply(
    primitive: Primitive[Options],
    inputs: tuple[Any, ...],
    options: Options,
    outs: tuple[Any, ...] = (),
    device: str | None = None,
    stream: Any = None,
) -> Sequence[Any]:
    """Apply `primitive` to arrays of any library, and return `outs` or else the new results."""
    pytorch = sys.modules.get("torch")
    if pytorch is not None and pytorch.compiler.is_dynamo_compiling():
        from numba_scan.dispatch.torch import compiling

        return compiling.apply(primitive, inputs, options, outs, device, stream)
    for value in inputs:
        if value is not None:
            try:
                framework = _SERVED_BY[type(value)]
            except KeyError:
                framework = _SERVED_BY[type(value)] = _framework_of(value)
            if framework:
                return framework(primitive, inputs, options, outs, device, stream)
    if pytorch is None:
        return eager.apply(primitive, inputs, options, outs, device, stream)
    if outs and any(isinstance(out, pytorch.Tensor) for out in outs):
        from numba_scan.dispatch import torch

        return torch.apply(primitive, inputs, options, outs, device, stream)
    return untraced(eager.apply, primitive, inputs, options, outs, device, stream)


def untraced(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function`, and keep PyTorch's compiler out of it and of all that it calls."""
    if "torch._dynamo" not in sys.modules:
        return function(*arguments)
    from numba_scan.dispatch.torch import compiling

    if compiling.is_active():
        return compiling.between_graphs(function, *arguments)
    return function(*arguments)


def _framework_of(value: Any) -> Apply | None:
    for (module, name), server in _FRAMEWORKS.items():
        if isinstance(value, getattr(sys.modules.get(module), name, ())):
            return importlib.import_module(f"{__name__}.{server}").apply
    return None
