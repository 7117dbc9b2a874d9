"""Who is asking: plain arrays, PyTorch, JAX or Dask. Each has one module for all primitives.

PyTorch's compiler traces this file, so it keeps to Python that the compiler can follow.
"""

import functools
import importlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

from numba_scan.core.primitive import Device, Group, Primitive
from numba_scan.dispatch import eager
from numba_scan.interop import versions

Apply = Callable[..., Sequence[Any]]

# For each framework: the module and the name of its class of arrays, which cannot occur until that
# is imported, and our module that serves it.
_FRAMEWORKS = {
    "dask": ("dask.array", "Array", "numba_scan.dask.server"),
    "jax": ("jax", "Array", "numba_scan.dispatch.jax"),
    "torch": ("torch", "Tensor", "numba_scan.dispatch.torch"),
}
# The `apply` of each type that has been seen, or None for plain arrays.
SERVED_BY: dict[type, Apply | None] = {}


def apply(
    primitive: Primitive[Any], inputs: Group, options: Any, outs: Group, device: Device, stream: Any
) -> Sequence[Any]:
    """Apply `primitive` to arrays of any library, and return `outs` or else the new results."""
    if has_dynamo() and _is_traced():
        from numba_scan.dispatch.torch import compiling

        return compiling.apply(apply, primitive, inputs, options, outs, device, stream)
    for value in inputs:
        if value is not None:
            try:
                framework = SERVED_BY[type(value)]
            except KeyError:
                framework = SERVED_BY[type(value)] = _framework_of(value)
            if framework:
                return framework(primitive, inputs, options, outs, device, stream)
    for out in outs:
        if isinstance(out, getattr(sys.modules.get("torch"), "Tensor", ())):
            return server("torch")(primitive, inputs, options, outs, device, stream)
    return untraced_call(eager.apply, primitive, inputs, options, outs, device, stream)


def untraced(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function`, and keep PyTorch's compiler out of it and of all that it calls."""
    if not (has_dynamo() and is_compiling()):
        return function(*arguments)
    from numba_scan.dispatch.torch import compiling

    return compiling.between_graphs(function, *arguments)


def resolved(resolver: Callable[[Any], Any], function: Any) -> Any:
    """`resolver(function)`, which looks into a user's function. PyTorch's compiler cannot."""
    if not (has_dynamo() and _is_traced()):
        return untraced(resolver, function)
    from numba_scan.dispatch.torch import compiling

    return compiling.resolve(resolver, function)


def untraced_call(apply: Apply, primitive: Primitive[Any], *arguments: Any) -> Sequence[Any]:
    """`untraced`, for a function like `apply`, whose options may have been `resolved`."""
    if not (has_dynamo() and is_compiling()):
        return apply(primitive, *arguments)
    from numba_scan.dispatch.torch import compiling

    return compiling.between_graphs(compiling.with_real_options, apply, primitive, *arguments)


def has_dynamo() -> bool:
    """Whether Dynamo, the front end of PyTorch's compiler, has been imported."""
    return "torch._dynamo" in sys.modules


# This is `torch.compiler.assume_constant_result`, without importing PyTorch. To trace the function,
# Dynamo would loop over `sys.modules`, and fail if another thread imported something meanwhile.
vars(has_dynamo)["_dynamo_marked_constant"] = True


def is_compiling() -> bool:
    """Whether PyTorch's compiler, which has been imported, traces this call or those in it.

    It passes over functions that hold no tensor, but still traces those that they call.
    """
    return _is_traced() or bool(_frame_watcher()())


@functools.cache
def _frame_watcher() -> Callable[[], Any]:
    if versions.is_too_old("torch"):
        return bool
    return importlib.import_module("numba_scan.interop.torch._compat").frame_watcher


def _is_traced() -> bool:
    import torch

    try:
        return torch.compiler.is_dynamo_compiling()
    except AttributeError:  # it is very old
        return False


def _framework_of(value: Any) -> Apply | None:
    for library, (module, name, _) in _FRAMEWORKS.items():
        if isinstance(value, getattr(sys.modules.get(module), name, ())):
            return server(library)
    return None


def server(library: str) -> Apply:
    """The `apply` for a framework that has been imported."""
    versions.require(library)
    return importlib.import_module(_FRAMEWORKS[library][-1]).apply
