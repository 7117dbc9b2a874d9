"""The linear recurrence h = a * h + b as an operator: affine maps, which compose associatively."""

from typing import Any

from numba import types

from numba_scan.core.dtypes import DType
from numba_scan.operators.builtin import Carrying, Semigroup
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
    factors = scaled(dtype, dialect)
    enter, multiply, apply = factors.enter, factors.multiply, factors.apply
    shorten, restore = factors.shorten, factors.restore

    def compose(left: Any, right: Any) -> Any:
        (earlier_factor, earlier_term), (factor, term) = left, right
        return multiply(earlier_factor, factor), apply(factor, earlier_term) + term

    def stepper(extend: Compiled) -> Compiled:
        return jit(lambda left, pair: (extend(left[0], pair[0]), pair[0] * left[1] + pair[1]))

    # A tile's factor is only ever applied, so the short form will do. A prefix's is never used.
    carrying = Carrying(
        types.Tuple((factors.Short, number)),
        shorten=jit(lambda state: (shorten(state[0]), state[1])),
        restore=jit(lambda carry: (restore(carry[0]), carry[1])),
        normalise=jit(lambda state: (enter(number(1)), state[1])),
        spare_words=number.bitwidth // 32 + 1,
    )
    return Semigroup(
        types.Tuple((factors.Number, number)),
        jit(compose),
        enter=jit(lambda pair: (enter(pair[0]), pair[1])),
        leave=jit(lambda state: state[1]),
        append=stepper(factors.extend),
        append_lazily=stepper(factors.extend_lazily),
        carrying=carrying,
    )


def gated_sums(dtype: DType, dialect: Dialect) -> Semigroup:
    """`affine_maps` in which each `a` is 0 or 1. A 0 stops even an infinity or a NaN."""
    jit, number = dialect.jit, working_type(dtype)

    def compose(left: Any, right: Any) -> Any:
        return (left[0], left[1] + right[1]) if right[0] != 0 else (right[0], right[1])

    return Semigroup(types.UniTuple(number, 2), jit(compose), leave=jit(lambda state: state[1]))


def delayed(maps: Semigroup, dtype: DType, dialect: Dialect) -> Semigroup:
    """h[i] = a[i - 1] * h[i - 1] + b[i]. A state is one of `maps`, and the `a` not yet applied."""
    jit, number, same = dialect.jit, working_type(dtype), dialect.chain()
    enter, combine, step = maps.enter or same, maps.combine, maps.append or maps.combine
    carrying = maps.carrying or Carrying(maps.state, same, same, same)
    shorten, restore, normalise = carrying.shorten, carrying.restore, carrying.normalise

    @jit
    def waiting(affine: Any, a: Any) -> Any:
        factor, term = affine
        return factor, term, a

    @jit
    def applied(state: Any) -> Any:
        factor, term, a = state
        return step((factor, term), (a, number(0)))

    @jit
    def compose(left: Any, right: Any) -> Any:
        factor, term, a = right
        return waiting(combine(applied(left), (factor, term)), a)

    def late(append: Compiled) -> Compiled:
        def append_late(left: Any, pair: Any) -> Any:
            (factor, term, earlier_a), (a, b) = left, pair
            return waiting(append((factor, term), (earlier_a, b)), a)

        return jit(append_late)

    return Semigroup(
        types.Tuple((*maps.state, number)),
        compose,
        enter=jit(lambda pair: waiting(enter((number(1), pair[1])), pair[0])),
        leave=jit(lambda state: state[1]),
        append=late(step),
        append_lazily=late(maps.append_lazily or step),
        carrying=carrying._replace(
            shorten=jit(lambda state: shorten(applied(state))),
            restore=jit(lambda carry: waiting(restore(carry), number(1))),
            normalise=jit(lambda state: waiting(normalise((state[0], state[1])), state[2])),
        ),
    )
