"""An operator as plain data, and the functions that a kernel compiles from it."""

import functools
import math
from typing import Any, NamedTuple

from numba import types

from numba_scan.core import dtypes
from numba_scan.core.dtypes import DType
from numba_scan.operators import builtin, custom, recurrence
from numba_scan.operators.builtin import Semigroup
from numba_scan.operators.casts import (
    converter,
    decoder,
    reader,
    stored_types,
    working_type,
    writer,
)
from numba_scan.operators.dialect import Compiled, Dialect
from numba_scan.operators.snapshot import Snapshot


class Operator(NamedTuple):
    """Everything about a scan that happens to single elements. Each tuple has a dtype an array."""

    # A key of `builtin.UFUNCS`, "custom", or "recurrence". That one takes (a, b) to h, or
    # (a, b, weights) to (h, h * weights), which is what its own gradient needs.
    name: str
    sources: tuple[DType, ...]
    dtypes: tuple[DType, ...]  # what it computes in, though 16-bit floats accumulate in float32
    targets: tuple[DType, ...]
    skip_nan: bool = False  # read NaN as the identity
    function: Snapshot | None = None  # of a custom operator
    tuples: bool = False  # whether `function` takes and returns tuples

    @property
    def initials(self) -> tuple[DType, ...]:
        """The types in which initial values enter the scan."""
        return tuple(map(dtypes.accumulated, self.dtypes))

    @property
    def is_float_sum(self) -> bool:
        """Whether results must be monotone."""
        return self.name == "add" and dtypes.kind(self.dtypes[0]) in "fc"


class Algebra(NamedTuple):
    """Numba types and compiled functions. Source, Initial and Target are tuples, as stored."""

    Source: Any
    Initial: Any
    State: Any
    Target: Any
    lift: Compiled  # Source -> State
    seed: Compiled  # Initial -> State
    combine: Compiled  # (State, State) -> State: associative, but perhaps not commutative
    lower: Compiled  # State -> Target
    append: Compiled  # (State, Source) -> State: `combine` with `lift`, or something cheaper
    settle: Compiled  # State -> State, less what only matters if something is combined before it
    neutral: Any  # a State that changes no bit of any other, or None
    nested: bool  # whether results must be monotone
    foreign: bool  # whether `combine` is the user's, and must not be given padding


@functools.lru_cache(256)
def algebra(operator: Operator, dialect: Dialect, regrouped: bool = True) -> Algebra:
    """Pass `regrouped=False` if `combine` only ever adds one element to a row's running result."""
    if operator.name == "recurrence" and len(operator.sources) == 3:
        return _weighted(operator, dialect, regrouped)
    make = {"custom": _custom, "recurrence": _recurrence}.get(operator.name, _builtin)
    state, lift, seed, combine, lower = make(operator, dialect, regrouped)
    source, initial, target = map(
        stored_types, (operator.sources, operator.initials, operator.targets)
    )
    neutral = None
    if operator.name == "add" and operator.dtypes[0].kind != "m":
        neutral = -dtypes.working(operator.dtypes[0]).type(0)  # 0.0 would turn -0.0 into 0.0
    nested, foreign = operator.is_float_sum, operator.name == "custom"
    append, settle = dialect.jit(lambda left, stored: combine(left, lift(stored))), dialect.chain()
    if operator.name == "recurrence" and regrouped:
        read = _read_coefficients(operator, dialect)
        step, settle = recurrence.shortcuts(operator.dtypes[0], dialect)
        append = dialect.jit(lambda left, stored: step(left, read(stored)))
    functions = lift, seed, combine, lower, append, settle
    return Algebra(source, initial, state, target, *functions, neutral, nested, foreign)


def _builtin(operator: Operator, dialect: Dialect, regrouped: bool) -> tuple[Any, ...]:
    (source,), (dtype,) = operator.sources, operator.dtypes
    group = builtin.semigroup(operator.name, dtype, dialect, regrouped)
    jit, chain = dialect.jit, dialect.chain
    replace_nan = None
    if operator.skip_nan and dtypes.kind(source) in "fc":
        neutral = dtypes.working(source).type(builtin.UFUNCS[operator.name].identity)
        replace_nan = jit(lambda value: value if value == value else neutral)
    read = chain(
        decoder(source, dialect), replace_nan, converter(source, dtype, dialect), group.enter
    )
    start = chain(reader(*operator.initials * 2, dialect), group.enter)
    write = _leave(operator, group, dialect, regrouped)
    return (
        group.state,
        jit(lambda stored: read(stored[0])),
        jit(lambda stored: start(stored[0])),
        group.combine,
        jit(lambda state: (write(state),)),
    )


def _custom(operator: Operator, dialect: Dialect, regrouped: bool) -> tuple[Any, ...]:
    assert operator.function is not None
    own = operator.dtypes

    def each(make: Any, before: tuple[DType, ...], after: tuple[DType, ...]) -> Compiled:
        return dialect.each([make(*pair, dialect) for pair in zip(before, after, strict=True)])

    return (
        types.Tuple([working_type(dtype) for dtype in own]),
        each(reader, operator.sources, own),
        each(reader, operator.initials, operator.initials),
        custom.combiner(operator.function, own, operator.tuples, dialect),
        each(writer, own, operator.targets),
    )


def _recurrence(operator: Operator, dialect: Dialect, regrouped: bool) -> tuple[Any, ...]:
    (dtype,) = operator.dtypes
    group = recurrence.affine_maps(dtype, dialect, regrouped)
    jit, chain, one = dialect.jit, dialect.chain, dtypes.working(dtype).type(1)
    start, write = (
        reader(*operator.initials * 2, dialect),
        _leave(operator, group, dialect, regrouped),
    )
    return (
        group.state,
        chain(_read_coefficients(operator, dialect), group.enter),
        chain(jit(lambda stored: (one, start(stored[0]))), group.enter),
        group.combine,
        jit(lambda state: (write(state),)),
    )


def _weighted(operator: Operator, dialect: Dialect, regrouped: bool) -> Algebra:
    """A recurrence whose state also holds the weight of its last element."""
    name, sources, own, targets = operator[:4]
    plain = algebra(Operator(name, sources[:2], own[:1], targets[:1]), dialect, regrouped)
    lift, seed, combine, lower, append, settle = plain[4:10]
    jit, number = dialect.jit, working_type(own[1])
    read, write = reader(sources[2], own[1], dialect), writer(own[1], targets[1], dialect)
    return plain._replace(
        Source=stored_types(sources),
        Initial=stored_types(operator.initials),
        State=types.Tuple((plain.State, number)),
        Target=stored_types(targets),
        lift=jit(lambda stored: (lift(stored[:2]), read(stored[2]))),
        seed=jit(lambda stored: (seed(stored[:1]), number(0))),
        combine=jit(lambda left, right: (combine(left[0], right[0]), right[1])),
        lower=jit(lambda state: (lower(state[0])[0], write(state[0][1] * state[1]))),
        append=jit(lambda left, stored: (append(left[0], stored[:2]), read(stored[2]))),
        settle=jit(lambda state: (settle(state[0]), state[1])),
    )


def _read_coefficients(operator: Operator, dialect: Dialect) -> Compiled:
    return dialect.each(
        [reader(source, operator.initials[0], dialect) for source in operator.sources]
    )


def _leave(operator: Operator, group: Semigroup, dialect: Dialect, regrouped: bool) -> Compiled:
    """A state to a stored result.

    In double precision, which of two NaNs survives depends on an order of operands that the
    compiler may choose, and so on the grouping. Results therefore all get the same NaN.
    """
    (dtype,), (target,) = operator.dtypes, operator.targets
    same_nan = None
    if regrouped and operator.name not in builtin.EXTREMES and dtype.char in "dD":
        real = same_nan = dialect.jit(lambda value: value if value == value else math.nan)
        if dtype.kind == "c":
            same_nan = dialect.jit(lambda value: complex(real(value.real), real(value.imag)))
    return dialect.chain(group.leave, same_nan, writer(dtype, target, dialect))
