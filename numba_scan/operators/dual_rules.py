"""What each function that an operator may call does to duals. Importing this registers them.

A rule gives the partial derivatives, from the operands' values `x` and `z` and the result `y`.
"""

import builtins
import cmath
import functools
import math
import operator
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import overload, overload_attribute, overload_method, register_jitable

from numba_scan.core.lowering import Kind
from numba_scan.operators.dual import Dual, chained, value_of, value_type
from numba_scan.operators.snapshot import Jit

Rule = Callable[..., Any]

# In single precision, which widens no operand.
ZERO, HALF, ONE, I = np.float32(0), np.float32(0.5), np.float32(1), np.complex64(1j)  # noqa: E741
LOG_2, LOG_10, ERF_SLOPE = math.log(2), math.log(10), 2 / math.sqrt(math.pi)
_FOR_ARRAYS = np.max, np.min, np.bool
_INLINED = {"error_model": "numpy", "forceinline": True}


def _power(x: Any, z: Any, y: Any) -> Any:
    by_base = np.float32(z != 0) * z * x ** (z - (z != 0))
    return by_base, y * np.log(x * ONE + np.float32(y == 0))


def _chosen(x: Any, z: Any, y: Any) -> Any:
    """A maximum or a minimum is one of its operands: of equal ones the first, as in Python."""
    is_first = (x == y) | ((x != x) & (y != y))
    return np.float32(is_first), np.float32(not is_first)


def _shares(x: Any, z: Any, y: Any) -> Any:
    """Those of `logaddexp`. Equal operands share equally, even infinite ones."""
    if x == z:
        return HALF, HALF
    return ONE / (ONE + np.exp(z - x)), ONE / (ONE + np.exp(x - z))


# Each key lists names in `operator`, `math`, `cmath` and NumPy, and Python's own.
UNARY: dict[str, Rule] = {
    "pos positive float real": lambda x, y: ONE,
    "neg negative": lambda x, y: -ONE,
    "imag": lambda x, y: -I,
    "abs absolute fabs": lambda x, y: np.conj(x) / y if y != 0 else ZERO,
    "angle phase": lambda x, y: -I / x if x != 0 else ZERO,
    "square": lambda x, y: x + x,
    "reciprocal": lambda x, y: -y * y,
    "sqrt": lambda x, y: HALF / y,
    "cbrt": lambda x, y: ONE / (np.float32(3) * y * y),
    "exp": lambda x, y: y,
    "exp2": lambda x, y: y * LOG_2,
    "expm1": lambda x, y: np.exp(x),
    "log": lambda x, y: ONE / x,
    "log2": lambda x, y: ONE / (x * LOG_2),
    "log10": lambda x, y: ONE / (x * LOG_10),
    "log1p": lambda x, y: ONE / (ONE + x),
    "sin": lambda x, y: np.cos(x),
    "cos": lambda x, y: -np.sin(x),
    "tan": lambda x, y: ONE + y * y,
    "asin arcsin": lambda x, y: ONE / np.sqrt(ONE - x * x),
    "acos arccos": lambda x, y: -ONE / np.sqrt(ONE - x * x),
    "atan arctan": lambda x, y: ONE / (ONE + x * x),
    "sinh": lambda x, y: np.cosh(x),
    "cosh": lambda x, y: np.sinh(x),
    "tanh": lambda x, y: ONE - y * y,
    "asinh arcsinh": lambda x, y: ONE / np.cosh(y),
    "acosh arccosh": lambda x, y: ONE / np.sinh(y),
    "atanh arctanh": lambda x, y: ONE / (ONE - x * x),
    "erf": lambda x, y: ERF_SLOPE * np.exp(-x * x),
    "erfc": lambda x, y: -ERF_SLOPE * np.exp(-x * x),
    "degrees rad2deg": lambda x, y: 180 / math.pi,
    "radians deg2rad": lambda x, y: math.pi / 180,
}
BINARY: dict[str, Rule] = {
    "add iadd": lambda x, z, y: (ONE, ONE),
    "sub isub subtract": lambda x, z, y: (ONE, -ONE),
    "mul imul multiply": lambda x, z, y: (z, x),
    "truediv itruediv divide": lambda x, z, y: (ONE / z, -y / z),
    "pow ipow power float_power": _power,
    "mod imod fmod remainder": lambda x, z, y: (ONE, np.rint((y - x) / z)),
    "atan2 arctan2": lambda x, z, y: (z / (x * x + z * z), -x / (x * x + z * z)),
    "hypot": lambda x, z, y: (x / y, z / y) if y != 0 else (ZERO, ZERO),
    "copysign": lambda x, z, y: (y / x if x != 0 else ZERO, ZERO),
    "max min maximum minimum fmax fmin": _chosen,
    "logaddexp": _shares,
    "complex": lambda x, z, y: (ONE, I),
}
# These are constant between their jumps, so they give plain numbers.
STEPWISE_UNARY = "floor ceil trunc rint round int bool truth not_ logical_not isnan isinf isfinite "
STEPWISE_UNARY += "signbit sign"
STEPWISE_BINARY = "lt le gt ge eq ne less less_equal greater greater_equal equal not_equal "
STEPWISE_BINARY += "floordiv ifloordiv floor_divide logical_and logical_or logical_xor"


def _functions(names: str) -> Iterator[Any]:
    modules = operator, math, cmath, np, builtins
    found = [vars(module).get(name) for name in names.split() for module in modules]
    # NumPy's `max` and its like are for arrays, and its `bool` is a type.
    return (f for f in dict.fromkeys(found) if f is not None and f not in _FOR_ARRAYS)


def _row(*kinds: Kind) -> Kind | None:
    """The type of the slopes, if these are numbers and one is a dual."""
    are_numbers = all(isinstance(value_type(x), types.Number | types.Boolean) for x in kinds)
    return next((kind.row for kind in kinds if isinstance(kind, Dual) and are_numbers), None)


def _unary(function: Any, rule: Rule | None) -> None:
    partial: Any = rule and register_jitable(**_INLINED)(rule)

    @overload(function, jit_options=_INLINED, strict=False)
    def choose(a: Kind) -> Any:
        Row = _row(a)

        def smooth(a: Any) -> Any:
            y = function(value_of(a))
            return chained(y, (partial(value_of(a), y),), (a,), Row)

        is_stepwise = rule is None and not (
            function is np.sign and len(getattr(a, "slopes", ())) > 1
        )
        if Row is None or not (rule or is_stepwise):
            return None
        return smooth if rule else lambda a: function(value_of(a))


def _binary(function: Any, rule: Rule | None) -> None:
    partials: Any = rule and register_jitable(**_INLINED)(rule)

    @overload(function, jit_options=_INLINED, strict=False)
    def choose(a: Kind, b: Kind) -> Any:
        Row = _row(a, b)

        def smooth(a: Any, b: Any) -> Any:
            y = function(value_of(a), value_of(b))
            return chained(y, partials(value_of(a), value_of(b), y), (a, b), Row)

        if Row is None:
            return None
        return smooth if rule else lambda a, b: function(value_of(a), value_of(b))


def _of_several(function: Any) -> None:
    """`max` or `min` of more than two numbers, or of a tuple."""

    @overload(function, jit_options=_INLINED, strict=False)
    def choose_of_many(a: Kind, b: Kind, *rest: Kind) -> Any:
        if rest and _row(a, b, *rest):
            return lambda a, b, *rest: function(function(a, b), *rest)
        return None

    @overload(function, jit_options=_INLINED, strict=False)
    def choose_of_tuple(a: Kind) -> Any:
        if isinstance(a, types.BaseTuple) and _row(*a):
            return (lambda a: function(*a)) if len(a) > 1 else lambda a: a[0]
        return None


def _conjugate(a: Kind) -> Any:
    if not isinstance(a, Dual):
        return None
    return (lambda a: complex(a.real, -a.imag)) if len(a.slopes) > 1 else lambda a: a


def _real(a: Dual) -> Any:
    Row = a.row
    return lambda a: chained(value_of(a).real, (ONE,), (a,), Row)


def _imaginary(a: Dual) -> Any:
    Row = a.row
    return lambda a: chained(value_of(a).imag, (-I,), (a,), Row)


for _names, _rule in [*UNARY.items(), (STEPWISE_UNARY, None)]:
    for _function in _functions(_names):
        _unary(_function, _rule)
for _names, _rule in [*BINARY.items(), (STEPWISE_BINARY, None)]:
    for _function in _functions(_names):
        _binary(_function, _rule)
_of_several(max)
_of_several(min)
overload(np.conjugate, jit_options=_INLINED, strict=False)(_conjugate)
overload_method(Dual, "conjugate", jit_options=_INLINED, strict=False)(_conjugate)
overload_attribute(Dual, "real", jit_options=_INLINED, strict=False)(_real)
overload_attribute(Dual, "imag", jit_options=_INLINED, strict=False)(_imaginary)


# A cast such as `np.float32(x)` calls a type, and Numba lets no one add a rule to those. So the
# user's function gets other functions under their names.


@functools.cache
def _cast_to(to: Kind) -> Callable[[Any], Any]:
    def cast(x: Any) -> Any: ...

    @overload(cast, jit_options=_INLINED, strict=False)
    def choose(x: Kind) -> Any:
        Row = _row(x)
        if Row is None or not isinstance(to, types.Float | types.Complex):
            return lambda x: to(value_of(x))
        return lambda x: chained(to(value_of(x)), (ONE,), (x,), Row)

    return cast


def _for_duals(value: Any) -> Any:
    if isinstance(value, type) and issubclass(value, np.number):
        return _cast_to(numba.from_dtype(np.dtype(value)))
    if isinstance(value, types.Number):
        return _cast_to(value)
    return _with_casts(value) if value is np or value is numba else value


@functools.cache
def _with_casts(library: ModuleType) -> ModuleType:
    module = ModuleType(library.__name__)
    vars(module)["__getattr__"] = lambda name: _for_duals(getattr(library, name))
    return module


@functools.cache
def for_duals(jit: Jit) -> Jit:
    """`jit`, for the copies of a user's functions that a `Snapshot` makes."""

    def compile_copy(function: FunctionType) -> Any:
        names = function.__globals__
        names.update({name: _for_duals(value) for name, value in names.items()})
        for cell in function.__closure__ or ():
            cell.cell_contents = _for_duals(cell.cell_contents)
        return jit(function)

    return compile_copy
