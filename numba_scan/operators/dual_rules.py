"""What each function that an operator may call does to duals. Importing this registers them.

A rule gives the partial derivatives, from the operands' values `x` and `z` and the result `y`.
"""

import builtins
import cmath
import functools
import math
import operator
from collections.abc import Callable, Hashable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import (
    lower_builtin,
    overload,
    overload_attribute,
    overload_method,
    register_jitable,
)

from numba_scan.core.lowering import Kind
from numba_scan.operators.dual import Dual, as_precise_as, chained, value_of, value_type
from numba_scan.operators.snapshot import Jit

Rule = Callable[..., Any]

# In single precision, which widens no operand.
ZERO, HALF, ONE, I = np.float32(0), np.float32(0.5), np.float32(1), np.complex64(1j)  # noqa: E741
LOG_2, LOG_10, ERF_SLOPE = math.log(2), math.log(10), 2 / math.sqrt(math.pi)
_FOR_ARRAYS = np.max, np.min, np.bool
_INLINED = {"error_model": "numpy", "forceinline": True}


def _power(x: Any, z: Any, y: Any) -> Any:
    """Where `z` or `y` is 0, so is a partial. The plain formulas would give 0 times infinity."""
    by_base = z * x ** (z - 1) if z != 0 else ZERO
    return by_base, y * np.log(x * ONE) if y != 0 else ZERO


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
    "asin arcsin": lambda x, y: ONE / np.cos(y),
    "acos arccos": lambda x, y: -ONE / np.sin(y),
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
        if Row is None or (function is np.sign and isinstance(a.value, types.Complex)):
            return None  # the sign of a complex number is not stepwise

        def smooth(a: Any) -> Any:
            y = function(value_of(a))
            return chained(y, (partial(value_of(a), y),), (a,), Row)

        return smooth if rule else lambda a: function(value_of(a))


def _binary(function: Any, rule: Rule | None) -> None:
    partials: Any = rule and register_jitable(**_INLINED)(rule)

    @overload(function, jit_options=_INLINED, strict=False)
    def choose(a: Kind, b: Kind) -> Any:
        Row = _row(a, b)

        def smooth(a: Any, b: Any) -> Any:
            y = function(value_of(a), value_of(b))
            x, z = as_precise_as(value_of(a), y), as_precise_as(value_of(b), y)
            return chained(y, partials(x, z, y), (a, b), Row)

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


def _is(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
    """Numba would compare the operands' types, and so tell a dual from an equal number."""
    return context.compile_internal(
        builder, lambda a, b: value_of(a) is value_of(b), signature, operands
    )


for _kinds in (Dual, Dual), (Dual, types.Number), (types.Number, Dual):
    lower_builtin(operator.is_, *_kinds)(_is)


# Some names can have no rule. A cast such as `np.float32(x)` calls a type, and a test such as
# `np.isscalar(x)` takes any type already, and would answer for the dual in place of its value. So
# a user's function gets *stand-ins* under those names.


def _stand_in(original: Any) -> Callable[[Any], Any]:
    def stand_in(x: Any) -> Any: ...

    @overload(stand_in, jit_options=_INLINED, strict=False)
    def choose(x: Kind) -> Any:
        Row = _row(x)
        if Row is None:
            return lambda x: original(x)
        if isinstance(original, types.Float | types.Complex):
            return lambda x: chained(original(value_of(x)), (ONE,), (x,), Row)
        return lambda x: original(value_of(x))

    return stand_in


_NUMBERS = {numba.from_dtype(np.dtype(code)): np.dtype(code).type for code in "?bBhHiIlLfdFD"}
_TESTS = np.isscalar, np.iscomplexobj, np.isrealobj
_STAND_INS: dict[Any, Any] = {test: _stand_in(test) for test in _TESTS}
for _number, _numpys in _NUMBERS.items():
    _STAND_INS[_number] = _STAND_INS[_numpys] = _stand_in(_number)
# These look at a type too, and mean nothing for a dual. Numba refuses a name that is an `object`.
_REFUSED = dict.fromkeys(("hasattr", "getattr", "str", "repr"), object())


def _for_duals(value: Any) -> Any:
    if any(value is library for library in (np, numba, types)):
        return _with_stand_ins(value)
    return (
        _STAND_INS.get(value, value) if callable(value) and isinstance(value, Hashable) else value
    )


@functools.cache
def _with_stand_ins(library: ModuleType) -> ModuleType:
    module = ModuleType(library.__name__)
    vars(module)["__getattr__"] = lambda name: _for_duals(getattr(library, name))
    return module


@functools.cache
def for_duals(jit: Jit) -> Jit:
    """`jit`, for the copies of a user's functions that a `Snapshot` makes."""

    def compile_copy(function: FunctionType) -> Any:
        names = function.__globals__
        names.update(_REFUSED | {name: _for_duals(value) for name, value in names.items()})
        function.__defaults__ = tuple(map(_for_duals, function.__defaults__ or ())) or None
        for cell in function.__closure__ or ():
            cell.cell_contents = _for_duals(cell.cell_contents)
        return jit(function)

    return compile_copy
