"""The derivative of a scan with a user's operator or transform, as an operator of its own.

Differentiating `y[i] = op(y[i - 1], x[i])` gives a recurrence whose factors are matrices:

    dy[i] = A[i] @ dy[i - 1] + B[i] @ dx[i]

The Jacobians A and B come from calling `op` on duals, as each element is loaded. The backward pass
is the transpose, and so runs the other way. From the gradient `g` of `y`, it finds:

    total[i] = g[i] + passed[i + 1]
    passed[i] = total[i] @ A[i]        which is what y[i - 1] gets from later results
    gradient[i] = total[i] @ B[i]      which is what x[i] gets

Only `passed` is carried along, so the backward pass is an exclusive scan. Each gradient is made
from the carry before its element, and that element.
"""

import functools
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from numba_scan.core import dtypes
from numba_scan.core.dtypes import DType
from numba_scan.operators import casts, custom, transform
from numba_scan.operators.casts import working_type
from numba_scan.operators.dialect import Compiled, Dialect
from numba_scan.operators.dual import (
    as_inputs,
    chained,
    component_count,
    from_components,
    jacobian_of,
    to_components,
    value_of,
)
from numba_scan.operators.matrices import (
    CAREFULLY,
    AffineMap,
    transposed,
    vector_plus,
    vector_times,
)
from numba_scan.operators.snapshot import Snapshot

ONE = np.float32(1)


class Step(NamedTuple):
    """`function(previous, transform(x))`. At a head, or with no function, just the operand."""

    function: Snapshot | None
    transform: Snapshot | None
    tuples: bool  # whether `x` is a tuple
    results: tuple[DType, ...]
    arrays: tuple[DType, ...]  # of `x`


class Derivative(NamedTuple):
    """An element lists the previous results, `x`, the seeds, and whether it is not a head.

    The *seeds* are the tangents of the floats of `x`. Backward, they are the results' gradients.
    A tile's padding repeats an element, or is zeros and so a head. Either is safe for the operator.
    """

    step: Step
    backward: bool
    passes_on: bool = False  # whether a backward pass stores `passed` too, before the gradients

    @property
    def seeds(self) -> tuple[DType, ...]:
        return floats(self.step.results if self.backward else self.step.arrays)

    @property
    def targets(self) -> tuple[DType, ...]:
        results, arrays = floats(self.step.results), floats(self.step.arrays)
        return results * self.passes_on + arrays if self.backward else results


class DerivativeCode(NamedTuple):
    maps: AffineMap
    read: Compiled  # a stored element -> what `maps` takes: its Jacobian and its seeds
    read_initial: Compiled  # -> a vector
    write: Compiled  # a vector -> what is stored
    write_with: Compiled | None  # the same, from the vector before an element and that element


def floats(of: tuple[DType, ...]) -> tuple[DType, ...]:
    return tuple([dtype for dtype in of if dtypes.kind(dtype) in "fc"])


def _components(of: tuple[DType, ...]) -> int:
    return sum([component_count(working_type(dtype)) for dtype in floats(of)])


def _real_type(step: Step) -> Any:
    """That of the slopes: the widest of the floats' own."""
    sizes = [np.finfo(dtypes.working(x)).bits for x in floats(step.results + step.arrays)]
    return getattr(numba, f"float{max(sizes)}")


def jacobian_finder(step: Step, dialect: Dialect) -> Compiled:
    """Make the function that gives the matrix [A, B] of a stored element."""
    from numba_scan.operators.dual_rules import for_duals  # registering them takes time

    jit, (function, mapping, tuples, results, arrays) = dialect.jit, step
    RESULTS, END, FIRST = len(results), len(results) + len(arrays), _components(results)
    Row = types.UniTuple(_real_type(step), FIRST + _components(arrays))

    def shown(of: tuple[DType, ...]) -> Compiled:
        return dialect.each(
            [dialect.chain(casts.decoder(x, dialect), custom.shown(x, dialect)) for x in of]
        )

    def cast(given: DType, dtype: DType) -> Compiled:
        """As the scan itself casts a number that a user's function returns."""
        steps = custom.cast_back(given, dialect), casts.converter(given, dtype, dialect)
        convert = dialect.chain(*steps, custom.shown(dtype, dialect))
        if not floats((dtype,)):
            return jit(lambda x: convert(value_of(x)))
        return jit(lambda x: chained(convert(value_of(x)), (ONE,), (x,), Row))

    show_results, show_arrays = shown(results), shown(arrays)
    only, as_tuple = jit(lambda values: values[0]), jit(lambda value: (value,))
    given, call = arrays, None
    if mapping:
        given = transform.operand_dtypes(mapping, arrays, tuples)
        ends = None if tuples else only, None if len(given) > 1 else as_tuple
        call = dialect.chain(ends[0], mapping.compile_with(for_duals(jit)), ends[1])
    operands_of = dialect.chain(call, dialect.each(list(map(cast, given, results))))

    combine = jit(lambda left, right: right)
    if function:
        op = function.compile_with(for_duals(jit))
        keep = dialect.each(list(map(cast, results, results)))
        if len(results) > 1 or (tuples and not mapping):
            combine = jit(lambda left, right: keep(op(left, right)))
        else:
            combine = jit(lambda left, right: keep((op(left[0], right[0]),)))

    @jit
    def jacobian(stored: Any) -> Any:
        result = operands_of(as_inputs(show_arrays(stored[RESULTS:END]), Row, FIRST))
        if stored[-1]:
            result = combine(as_inputs(show_results(stored[:RESULTS]), Row, 0), result)
        return jacobian_of(result)

    return jacobian


@functools.lru_cache(64)
def derivative_code(
    derivative: Derivative, seeds: tuple[DType, ...], dialect: Dialect
) -> DerivativeCode:
    """`seeds` are the dtypes in which those are stored."""
    jit, step, BACKWARD = dialect.jit, derivative.step, int(derivative.backward)
    jacobian, Real, carried = jacobian_finder(step, dialect), _real_type(step), floats(step.results)
    SIZE, FIRST_SEED = _components(carried), len(step.results) + len(step.arrays)
    Vector, ZEROS = types.UniTuple(Real, SIZE), (Real.cast_python_value(0),) * SIZE

    def reader(stored: tuple[DType, ...], own: tuple[DType, ...]) -> Compiled:
        """A gradient is conjugated, so that its components pair with those of a tangent."""
        read = dialect.each(
            [casts.reader(*pair, dialect) for pair in zip(stored, own, strict=True)]
        )
        return jit(lambda values: to_components(read(values), Real, BACKWARD))

    targets = derivative.targets
    Numbers = types.Tuple([working_type(dtype) for dtype in targets])
    encode = dialect.each([casts.writer(dtype, dtype, dialect) for dtype in targets])
    write = jit(lambda vector: encode(from_components(vector, Numbers, BACKWARD)))
    initials = tuple(map(dtypes.accumulated, carried))
    read_initial, read_seeds = reader(initials, initials), jit(lambda values: ())
    if seeds:
        read_seeds = reader(seeds, tuple(map(dtypes.accumulated, derivative.seeds)))
    read = jit(lambda stored: (jacobian(stored), read_seeds(stored[FIRST_SEED:-1])))

    if not BACKWARD:

        @jit
        def advance(dy: Any, element: Any) -> Any:
            jacobian, dx = element
            both = dy + dx  # the two tuples, end to end
            return vector_times(both, transposed(jacobian), CAREFULLY)

        matrix = jit(lambda element: transposed(element[0])[:SIZE])
        maps = AffineMap(Vector, matrix, jit(lambda element: advance(ZEROS, element)), advance)
        return DerivativeCode(maps, read, read_initial, write, None)

    @jit
    def pulled_back(passed: Any, element: Any) -> Any:
        """What it passes on, and then the gradient of `x`."""
        return vector_times(vector_plus(passed, element[1]), element[0], CAREFULLY)

    advance = jit(lambda passed, element: pulled_back(passed, element)[:SIZE])
    matrix = jit(lambda element: transposed(transposed(element[0])[:SIZE]))
    maps = AffineMap(Vector, matrix, jit(lambda element: advance(ZEROS, element)), advance)
    SKIPPED, NOTHING = 0 if derivative.passes_on else SIZE, ZEROS[:1] * _components(targets)
    write_with = jit(lambda passed, stored: write(pulled_back(passed, read(stored))[SKIPPED:]))
    return DerivativeCode(maps, read, read_initial, jit(lambda _: write(NOTHING)), write_with)
