"""An operator as plain data, and the functions that a kernel compiles from it."""

import functools
import math
from typing import Any, Literal, NamedTuple

from numba import types

from numba_scan.core import dtypes
from numba_scan.core.dtypes import DType
from numba_scan.operators import builtin, casts, custom, matrices, recurrence, transform
from numba_scan.operators.builtin import Carrying, Semigroup
from numba_scan.operators.casts import reader, stored_types, working_type, writer
from numba_scan.operators.derivative import Derivative, derivative_code
from numba_scan.operators.dialect import Compiled, Dialect
from numba_scan.operators.snapshot import Snapshot

LAZY_STEPS = 3  # so many of the smallest factors leave a product's mantissa in range


class Operator(NamedTuple):
    """What a scan does to single elements. Each tuple holds one dtype for each array."""

    # A key of `builtin.UFUNCS`, "custom", "recurrence", "matrix" or "derivative". A recurrence
    # takes (a, b) to h, or (a, b, weights) to (h, h * weights), which its gradient needs and which
    # is never exclusive. "matrix" takes the entries of M and b to those of h = h @ M + b.
    name: str
    sources: tuple[DType, ...]
    dtypes: tuple[DType, ...]  # what it computes in, though 16-bit floats accumulate in float32
    targets: tuple[DType, ...]
    skip_nan: bool = False  # read NaN as the identity
    function: Snapshot | None = None  # of a custom operator
    tuples: bool = False  # whether `function` takes and returns tuples
    delayed: bool = False  # whether a recurrence applies each `a` one step late, as in its adjoint
    # Maps the sources' elements to the operands. `tuples` then says whether it takes a tuple.
    transform: Snapshot | None = None
    gated: bool = False  # whether each `a` of a recurrence is 0 or 1, and selects
    # If set, a maximum or a minimum also gives its index: that of the first or the last of equals.
    # Each tuple then has one more dtype at its end, and the last source holds the positions.
    ties: Literal["first", "last"] | None = None
    derivative: Derivative | None = None

    @property
    def maps_vectors(self) -> bool:
        """Whether it is far cheaper from left to right, where no matrices are multiplied."""
        return self.name in ("matrix", "derivative")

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
    # Cheaper still. It may be used `LAZY_STEPS` times running, and `append` must then follow.
    append_lazily: Compiled
    carrying: Carrying
    neutral: Any  # a State that changes no bit of any other, or None
    nested: bool  # whether results must be monotone
    is_custom: bool  # whether `combine` is the user's, and must not be given padding
    # (State, Source) -> Target. Scans call it in place of `lower`, with the element whose result
    # it is. Only a backward pass looks at that, and it is exclusive: the state is the one before.
    lower_at: Compiled = None


class _Parts(NamedTuple):
    """A semigroup on working values, and the casts that connect it to stored tuples."""

    group: Semigroup
    read: Compiled  # Source -> what `group.enter` takes
    read_initial: Compiled  # Initial -> the same
    lower: Compiled  # State -> Target


@functools.lru_cache(256)
def algebra(operator: Operator, dialect: Dialect, regrouped: bool = True) -> Algebra:
    """Pass `regrouped=False` if `combine` only ever adds one element to a row's running result."""
    make = _of_vectors if operator.maps_vectors else _indexed if operator.ties else _of_numbers
    rules = make(operator, dialect, regrouped)
    if operator.derivative and operator.derivative.backward:
        return rules
    lower = rules.lower
    return rules._replace(lower_at=dialect.jit(lambda state, stored: lower(state)))


def _of_numbers(operator: Operator, dialect: Dialect, regrouped: bool) -> Algebra:
    if operator.transform:
        return _transformed(operator, operator.transform, dialect, regrouped)
    if operator.name == "recurrence" and len(operator.sources) == 3:
        return _weighted(operator, dialect, regrouped)
    make = {"custom": _custom, "recurrence": _recurrence}.get(operator.name, _builtin)
    group, read, read_initial, lower = make(operator, dialect, regrouped)
    combine, lift, same = group.combine, dialect.chain(read, group.enter), dialect.chain()
    step, enter = (group.append, read) if group.append else (combine, lift)
    lazy_step = group.append_lazily or step
    neutral = None
    if operator.name == "add" and operator.dtypes[0].kind != "m":
        neutral = -dtypes.working(operator.dtypes[0]).type(0)  # 0.0 would turn -0.0 into 0.0
    return Algebra(
        Source=stored_types(operator.sources),
        Initial=stored_types(operator.initials),
        State=group.state,
        Target=stored_types(operator.targets),
        lift=lift,
        seed=dialect.chain(read_initial, group.enter),
        combine=combine,
        lower=lower,
        append=dialect.jit(lambda left, stored: step(left, enter(stored))),
        append_lazily=dialect.jit(lambda left, stored: lazy_step(left, enter(stored))),
        carrying=group.carrying or Carrying(group.state, same, same, same),
        neutral=neutral,
        nested=operator.is_float_sum,
        is_custom=operator.name == "custom",
    )


def bare_algebra(
    State: Any, combine: Compiled, dialect: Dialect, carrying: Carrying | None = None
) -> Algebra:
    """An algebra whose elements are states already."""
    same = dialect.chain()
    return Algebra(
        Source=State,
        Initial=State,
        State=State,
        Target=State,
        lift=same,
        seed=same,
        combine=combine,
        lower=same,
        append=combine,
        append_lazily=combine,
        carrying=carrying or Carrying(State, same, same, same),
        neutral=None,
        nested=False,
        is_custom=False,
    )


def _transformed(
    operator: Operator, function: Snapshot, dialect: Dialect, regrouped: bool
) -> Algebra:
    """The algebra of an array that holds the transform's results, with the transform in front."""
    operands = transform.operand_dtypes(function, operator.sources, operator.tuples)
    plain = operator._replace(sources=operands, tuples=len(operands) > 1, transform=None)
    rules = algebra(plain, dialect, regrouped)
    mapped = transform.mapper(function, operator.sources, operator.tuples, dialect)

    def after_mapping(append: Compiled) -> Compiled:
        return dialect.jit(lambda left, stored: append(left, mapped(stored)))

    return rules._replace(
        Source=stored_types(operator.sources),
        lift=dialect.chain(mapped, rules.lift),
        append=after_mapping(rules.append),
        append_lazily=after_mapping(rules.append_lazily),
    )


def _builtin(operator: Operator, dialect: Dialect, regrouped: bool) -> _Parts:
    (source,), (dtype,), (initial,) = operator.sources, operator.dtypes, operator.initials
    group, jit = builtin.semigroup(operator.name, dtype, dialect, regrouped), dialect.jit
    replace_nan = None
    if operator.skip_nan and dtypes.kind(source) in "fc":
        neutral = dtypes.working(source).type(builtin.UFUNCS[operator.name].identity)
        replace_nan = jit(lambda value: value if value == value else neutral)
    read = dialect.chain(
        casts.decoder(source, dialect), replace_nan, casts.converter(source, dtype, dialect)
    )
    start, write = reader(initial, initial, dialect), _leave(operator, group, dialect)
    return _Parts(
        group,
        read=jit(lambda stored: read(stored[0])),
        read_initial=jit(lambda stored: start(stored[0])),
        lower=jit(lambda state: (write(state),)),
    )


def _custom(operator: Operator, dialect: Dialect, regrouped: bool) -> _Parts:
    assert operator.function is not None
    own = operator.dtypes

    def each(make: Any, before: tuple[DType, ...], after: tuple[DType, ...]) -> Compiled:
        return dialect.each([make(*pair, dialect) for pair in zip(before, after, strict=True)])

    combine = custom.combiner(operator.function, own, operator.tuples, dialect)
    return _Parts(
        Semigroup(types.Tuple([working_type(dtype) for dtype in own]), combine),
        read=each(reader, operator.sources, own),
        read_initial=each(reader, operator.initials, operator.initials),
        lower=each(writer, own, operator.targets),
    )


def _recurrence(operator: Operator, dialect: Dialect, regrouped: bool) -> _Parts:
    (dtype,), (initial,) = operator.dtypes, operator.initials
    one = dtypes.working(dtype).type(1)
    if operator.gated:
        group = recurrence.gated_sums(dtype, dialect)
    else:
        group = recurrence.affine_maps(dtype, dialect, regrouped)
    if operator.delayed:
        group = recurrence.delayed(group, dtype, dialect)
    start, write = reader(initial, initial, dialect), _leave(operator, group, dialect)
    return _Parts(
        group,
        read=dialect.each([reader(source, initial, dialect) for source in operator.sources]),
        read_initial=dialect.jit(lambda stored: (one, start(stored[0]))),
        lower=dialect.jit(lambda state: (write(state),)),
    )


def _weighted(operator: Operator, dialect: Dialect, regrouped: bool) -> Algebra:
    """A recurrence whose state also holds the weight of its last element."""
    sources, own, targets = operator.sources, operator.dtypes, operator.targets
    unweighted = operator._replace(sources=sources[:2], dtypes=own[:1], targets=targets[:1])
    plain = algebra(unweighted, dialect, regrouped)
    lift, seed, combine, lower = plain.lift, plain.seed, plain.combine, plain.lower
    shorten, restore = plain.carrying.shorten, plain.carrying.restore
    normalise = plain.carrying.normalise
    jit, number = dialect.jit, working_type(own[1])
    read, write = reader(sources[2], own[1], dialect), writer(own[1], targets[1], dialect)

    def with_weight(append: Compiled) -> Compiled:
        return jit(lambda left, stored: (append(left[0], stored[:2]), read(stored[2])))

    return plain._replace(
        Source=stored_types(sources),
        Initial=stored_types(operator.initials),
        State=types.Tuple((plain.State, number)),
        Target=stored_types(targets),
        lift=jit(lambda stored: (lift(stored[:2]), read(stored[2]))),
        seed=jit(lambda stored: (seed(stored[:1]), number(0))),
        combine=jit(lambda left, right: (combine(left[0], right[0]), right[1])),
        lower=jit(lambda state: (lower(state[0])[0], write(state[0][1] * state[1]))),
        append=with_weight(plain.append),
        append_lazily=with_weight(plain.append_lazily),
        carrying=plain.carrying._replace(  # an inclusive scan needs no earlier tile's weight
            shorten=jit(lambda state: shorten(state[0])),
            restore=jit(lambda carry: (restore(carry), number(0))),
            normalise=jit(lambda state: (normalise(state[0]), state[1])),
        ),
    )


def _indexed(operator: Operator, dialect: Dialect, regrouped: bool) -> Algebra:
    """A maximum or a minimum whose state also holds the position where it was found."""
    sources, own, targets = operator.sources, operator.dtypes, operator.targets
    alone = operator._replace(sources=sources[:-1], dtypes=own[:1], targets=targets[:1], ties=None)
    plain, jit = algebra(alone, dialect, regrouped), dialect.jit
    lift_value, seed, lower = plain.lift, plain.seed, plain.lower
    wins, TAKES_LAST = builtin.winner_test(operator.name, own[0], dialect), operator.ties == "last"
    position, index = working_type(own[1]), working_type(targets[1])

    @jit
    def combine(left: Any, right: Any) -> Any:
        keeps_left = not wins(right[0], left[0]) if TAKES_LAST else wins(left[0], right[0])
        return left if keeps_left else right

    lift = jit(lambda stored: (lift_value(stored[:-1]), position(stored[-1])))
    append = jit(lambda left, stored: combine(left, lift(stored)))
    return bare_algebra(types.Tuple((plain.State, position)), combine, dialect)._replace(
        Source=stored_types(sources),
        Initial=stored_types(operator.initials),
        Target=stored_types(targets),
        lift=lift,
        seed=jit(lambda stored: (seed(stored[:1]), stored[1])),
        lower=jit(lambda state: (lower(state[0])[0], index(state[1]))),
        append=append,
        append_lazily=append,
    )


def _of_vectors(operator: Operator, dialect: Dialect, regrouped: bool) -> Algebra:
    """A recurrence with a matrix for each step. Unless `regrouped`, it has no `combine`."""
    jit, write_with = dialect.jit, None
    if operator.derivative:
        step = operator.derivative.step
        seeds = operator.sources[len(step.results) + len(step.arrays) : -1]
        maps, read, start, write, write_with = derivative_code(operator.derivative, seeds, dialect)
    else:
        dtype, initial = operator.dtypes[0], operator.initials[0]
        maps = matrices.matrix_steps(working_type(dtype), len(operator.dtypes), dialect)
        read = dialect.each([reader(source, initial, dialect) for source in operator.sources])
        start = dialect.chain()
        write = dialect.each([writer(dtype, target, dialect) for target in operator.targets])
    group, seed = matrices.vector_maps(maps, dialect, regrouped)
    extend, leave = group.append, group.leave
    assert extend is not None
    assert leave is not None
    append = jit(lambda left, stored: extend(left, read(stored)))
    return bare_algebra(group.state, group.combine, dialect, group.carrying)._replace(
        Source=stored_types(operator.sources),
        Initial=stored_types(operator.initials),
        Target=stored_types(operator.targets),
        lift=dialect.chain(read, group.enter),
        seed=dialect.chain(start, seed),
        lower=dialect.chain(leave, write),
        lower_at=write_with and jit(lambda state, stored: write_with(leave(state), stored)),
        append=append,
        append_lazily=append,
    )


def _leave(operator: Operator, group: Semigroup, dialect: Dialect) -> Compiled:
    """A state to a stored result.

    In double precision, which of two NaNs survives depends on an order of operands that the
    compiler may choose, and so on the grouping. Results therefore all get the same NaN.
    """
    (dtype,), (target,) = operator.dtypes, operator.targets
    same_nan = None
    if dialect.has_one_nan and operator.name not in builtin.EXTREMES and dtype.char in "dD":
        real = same_nan = dialect.jit(lambda value: value if value == value else math.nan)
        if dtype.kind == "c":
            same_nan = dialect.jit(lambda value: complex(real(value.real), real(value.imag)))
    return dialect.chain(group.leave, same_nan, writer(dtype, target, dialect))
