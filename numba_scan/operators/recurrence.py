"""The linear recurrence h = a * h + b as an operator: affine maps, which compose associatively."""

from typing import Any

from numba import int32, types

from numba_scan.core.dtypes import DType
from numba_scan.operators.builtin import Semigroup
from numba_scan.operators.casts import working_type
from numba_scan.operators.dialect import Compiled, Dialect
from numba_scan.operators.scaled import scaled


def affine_maps(dtype: DType, dialect: Dialect, regrouped: bool) -> Semigroup:
    """States enter as (a, b) and leave as b.

    A row's first map is never applied to anything, so its `a` does not matter.
    """
    jit, number = dialect.jit, working_type(dtype)
    if not regrouped:
        return Semigroup(
            types.UniTuple(number, 2),
            jit(lambda left, right: (right[0], right[0] * left[1] + right[1])),
            leave=jit(lambda state: state[1]),
        )
    split, multiply, apply = scaled(dtype, dialect)

    def compose(left: Any, right: Any) -> Any:
        return multiply(left[0], right[0]), apply(right[0], left[1]) + right[1]

    return Semigroup(
        types.Tuple((types.Tuple((number, int32)), number)),
        jit(compose),
        jit(lambda pair: (split(pair[0]), pair[1])),
        jit(lambda state: state[1]),
    )


def shortcuts(dtype: DType, dialect: Dialect) -> tuple[Compiled, Compiled]:
    """For regrouped maps: one step of the recurrence itself, and forgetting the factor."""
    split, multiply, _ = scaled(dtype, dialect)
    one = working_type(dtype)(1)

    def step(left: Any, pair: Any) -> Any:
        return multiply(left[0], split(pair[0])), pair[0] * left[1] + pair[1]

    return dialect.jit(step), dialect.jit(lambda state: ((one, int32(0)), state[1]))
