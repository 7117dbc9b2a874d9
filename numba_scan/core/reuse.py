"""Lets kernels share their compiled helpers.

A kernel's helpers are closures, made anew for each kernel. Numba would compile every one, though
many differ in nothing from a helper of an earlier kernel.
"""

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from types import CellType, FunctionType
from typing import Any

import numpy as np

from numba_scan.core import _compat

Function = Callable[..., Any]


def reusing(jit: Callable[[Function], Any]) -> Callable[[Function], Any]:
    """`jit`, but closures of this package with the same code and constants get the same result.

    A closure's constants are the values that its variables have when it is decorated.
    """

    def decorate(function: Function) -> Any:
        names, code, defaults = function.__globals__, function.__code__, function.__defaults__
        if str(names.get("__package__")).partition(".")[0] != "numba_scan":
            return jit(function)  # a user's, whose globals may change
        constants = [cell.cell_contents for cell in function.__closure__ or ()]
        frozen = FunctionType(code, names, None, defaults, tuple(map(CellType, constants)))
        facts = _exactly((names["__name__"], code, defaults, *constants))
        return _jitted(jit, _Closure(facts, frozen))

    return decorate


# The decorator for a function that only compiled code on the CPU calls.
inline_on_cpu = reusing(functools.partial(_compat.jit, forceinline=True, no_cpython_wrapper=True))


@dataclass(frozen=True)
class _Closure:
    facts: Hashable
    function: Function = field(compare=False)


@functools.lru_cache(4096)
def _jitted(jit: Callable[[Function], Any], closure: _Closure) -> Any:
    return jit(closure.function)


def _exactly(value: Any) -> tuple[Any, ...]:
    """A key that tells apart what `==` does not, such as 1 and True, or 0.0 and -0.0."""
    if isinstance(value, tuple):
        return type(value), *map(_exactly, value)
    if isinstance(value, float | complex | np.generic):
        return type(value), np.asarray(value).tobytes()
    return type(value), value
