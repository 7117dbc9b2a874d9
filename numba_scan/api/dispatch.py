"""The wrapper around each public function, which passes on what is more than a plain array.

PyTorch's compiler traces this file, so it keeps to Python that the compiler can follow. It
remembers nothing between calls, since any change would make the compiler start again.
"""

import functools
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numpy as np

from numba_scan.out_of_core import room

F = TypeVar("F", bound=Callable[..., Any])

# The public functions, for Dask's tasks to call on single chunks. It can be pickled.
SINGLE = SimpleNamespace()

_PLAIN = frozenset([np.ndarray, np.memmap, list, int, float])


def public(function: F, operands: int = 1) -> F:
    """`function` for arrays of every library. Its first `operands` parameters are its inputs."""
    name, last = function.__name__, operands - 1
    parameters = function.__code__.co_varnames[:operands]
    at_any_size = room.at_any_size(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) > last:
            kind = type(args[0])
            if kind in _PLAIN or kind.__module__ == "cupy":
                is_plain = not last or type(args[last]) is kind
            else:  # a tensor is plain if neither autograd nor a tracer is watching
                torch = sys.modules.get("torch")
                is_plain = (
                    torch is not None
                    and kind is torch.Tensor
                    and not torch.compiler.is_dynamo_compiling()
                    and not (last or "initial" in kwargs or args[0].requires_grad)
                    and not torch._C._is_tracing()
                )
            if is_plain:  # `at_any_size`, without the cost of its frame
                try:
                    return function(*args, **kwargs)
                except room.GpuFullError:
                    pass
                return room.again(function, args, kwargs)
        inputs = [*args[:operands], *[kwargs[key] for key in parameters if key in kwargs]]
        arrays = [part for x in inputs for part in (x if isinstance(x, tuple) else (x,))]
        return _route(at_any_size, name, arrays, args, kwargs)

    call.__module__ = "numba_scan"  # where pickle finds it
    setattr(SINGLE, name, call)
    return cast(F, call)


def _route(
    function: Callable[..., Any], name: str, arrays: list[Any], args: Any, kwargs: dict[str, Any]
) -> Any:
    """Make the call in the way that the library of `arrays` needs."""
    arrays = [array for array in arrays if not isinstance(array, (int, float, complex))]
    others = [array for array in arrays if not _is_from("torch", "Tensor", array)]
    if any(_is_from("dask.array", "Array", array) for array in others):
        import numba_scan.dask

        return getattr(numba_scan.dask, name)(SINGLE, *args, **kwargs)
    if any(_is_from("jax", "Array", array) for array in others):
        from numba_scan.api import jax

        return jax.call(function, args, kwargs)
    if len(others) < len(arrays):
        from numba_scan.api.torch import functions

        return functions.call(function, name, args, kwargs)
    return function(*args, **kwargs)


def _is_from(module: str, name: str, array: Any) -> bool:
    """Whether `array` is a `module.name`. It cannot be if nobody has imported `module`."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(array, kind)
