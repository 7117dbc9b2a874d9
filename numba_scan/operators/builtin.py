"""The built-in operators, on working values."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types

from numba_scan.core import dtypes
from numba_scan.core.dtypes import DType
from numba_scan.operators.casts import NOT_A_TIME, working_type
from numba_scan.operators.dialect import Compiled, Dialect
from numba_scan.operators.scaled import scaled

UFUNCS: dict[str, np.ufunc] = {
    name: getattr(np, name)
    for name in (
        *("add", "multiply", "maximum", "minimum", "fmax", "fmin", "logaddexp"),
        *("bitwise_and", "bitwise_or", "bitwise_xor", "logical_and", "logical_or", "logical_xor"),
    )
}
EXTREMES = ("maximum", "minimum", "fmax", "fmin")


class Carrying(NamedTuple):
    """How states pass from tile to tile. Each step may drop what cannot change a result."""

    Carry: Any  # the Numba type of what a tile publishes
    shorten: Compiled  # state -> carry
    restore: Compiled  # carry -> state
    normalise: Compiled  # state -> state, for a prefix: nothing will be combined on its left
    spare_words: int = 0  # how many of a carry's first 32-bit words do not matter in a prefix


class Semigroup(NamedTuple):
    """An associative `combine` on states, with the ways into a state and out of it.

    No identity is needed: a scan never combines anything but real elements.
    """

    state: Any  # a Numba type
    combine: Compiled
    enter: Compiled | None = None
    leave: Compiled | None = None
    append: Compiled | None = None  # (state, value) -> state, if cheaper than entering the value
    append_lazily: Compiled | None = None  # see `Algebra`
    carrying: Carrying | None = None  # by default, tiles pass on whole states


def semigroup(name: str, dtype: DType, dialect: Dialect, regrouped: bool) -> Semigroup:
    """The operator `name` on `dtype`. Unless `regrouped`, it is only applied from left to right."""
    if name == "logaddexp":
        return _log_sum(dtype, dialect)
    if name == "multiply" and dtypes.kind(dtype) in "fc" and regrouped:
        return _product(dtype, dialect)
    if name in EXTREMES:
        wins = winner_test(name, dtype, dialect)
        return Semigroup(working_type(dtype), dialect.jit(lambda a, b: a if wins(a, b) else b))
    return Semigroup(working_type(dtype), dialect.jit(_arithmetic(name, dtype)))


def identity(name: str, dtype: DType) -> Any:
    """What an exclusive scan starts with, as a value that NumPy can cast to `dtype`."""
    kind, upward = dtypes.kind(dtype), "max" in name
    if name not in EXTREMES:
        return np.asarray(UFUNCS[name].identity)
    if kind == "b":
        return not upward
    if kind in "fc":
        extreme = math.nan if name[0] == "f" else -math.inf if upward else math.inf
        return complex(extreme, extreme) if kind == "c" else extreme
    if kind in "mM" and name[0] == "f":
        return NOT_A_TIME
    limits = np.iinfo(dtypes.storage(dtype))
    return limits.min + (kind in "mM") if upward else limits.max


def _arithmetic(name: str, dtype: DType) -> Callable[[Any, Any], Any]:
    to = working_type(dtype)  # Numba widens integers, so each result is cast back
    if dtype.kind == "m":
        return lambda a, b: NOT_A_TIME if a == NOT_A_TIME or b == NOT_A_TIME else a + b
    if dtype.kind == "b":
        name = {"add": "or", "multiply": "and"}.get(name, name)
    return {
        "add": lambda a, b: to(a + b),
        "multiply": lambda a, b: to(a * b),
        "and": lambda a, b: to(a & b),
        "or": lambda a, b: to(a | b),
        "xor": lambda a, b: to(a ^ b),
    }[name.rpartition("_")[2]]


def winner_test(name: str, dtype: DType, dialect: Dialect) -> Compiled:
    """Make the function that says whether its first operand is the extreme, or ties for it.

    For maximum and minimum, NaN and NaT beat all numbers. For fmax and fmin, they lose to all.
    """
    jit, upward, skips_missing = dialect.jit, "max" in name, name[0] == "f"
    if dtype.kind in "mM":
        is_missing = jit(lambda value: value == NOT_A_TIME)
    else:
        is_missing = jit(lambda value: value != value)
    if dtype.kind == "c":
        at_least = jit(lambda a, b: (a.real > b.real) | ((a.real == b.real) & (a.imag >= b.imag)))
    else:
        at_least = jit(lambda a, b: a >= b)

    def left_wins(left: Any, right: Any) -> bool:
        wins = at_least(left, right) if upward else at_least(right, left)
        if skips_missing:
            return is_missing(right) | (wins & (not is_missing(left)))
        return is_missing(left) | (wins & (not is_missing(right)))

    return jit(left_wins)


def _product(dtype: DType, dialect: Dialect) -> Semigroup:
    numbers = scaled(dtype, dialect)
    return Semigroup(
        numbers.Number,
        numbers.multiply,
        numbers.enter,
        numbers.leave,
        append=numbers.extend,
        append_lazily=numbers.extend_lazily,
    )


def _log_sum(dtype: DType, dialect: Dialect) -> Semigroup:
    """The state (peak, excess) stands for peak + log1p(excess), so combining takes no logarithm."""
    jit, real = dialect.jit, working_type(dtype)

    def combine(left: Any, right: Any) -> Any:
        high, low = (left, right) if left[0] >= right[0] else (right, left)
        drop = real(0) if low[0] == high[0] else low[0] - high[0]  # equal infinities: not NaN
        return high[0], high[1] + (real(1) + low[1]) * math.exp(drop)

    return Semigroup(
        types.UniTuple(real, 2),
        jit(combine),
        jit(lambda value: (value, real(0))),
        jit(lambda state: state[0] + math.log1p(state[1])),
    )
