"""Small matrices in registers, and the maps `v -> v @ M + b` as an operator.

A vector is a tuple of numbers, and a matrix a tuple of rows.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from numba_scan.core.lowering import Code, Kind
from numba_scan.core.pointers import intrinsic
from numba_scan.operators.builtin import Carrying, Semigroup
from numba_scan.operators.dialect import Compiled, Dialect

PLAINLY, CAREFULLY = 0, 1  # the values of `is_careful`, which must be constants


def matrix_type(number: Kind, rows: int, columns: int) -> Kind:
    return types.UniTuple(types.UniTuple(number, columns), rows)


def entries(code: Code, matrix: ir.Value) -> list[list[ir.Value]]:
    return [code.members(row) for row in code.members(matrix)]


def as_matrix(code: Code, kind: Kind, rows: Sequence[Sequence[ir.Value]]) -> ir.Value:
    make = functools.partial(code.context.make_tuple, code.builder)
    return make(kind, [make(kind.dtype, row) for row in rows])


def weighted_sum(
    code: Code,
    number: Kind,
    weights: Sequence[ir.Value],
    rows: Sequence[Sequence[ir.Value]],
    is_careful: bool,
) -> list[ir.Value]:
    """`weights @ rows`. If it `is_careful`, 0 times anything is 0, even an infinity or a NaN.

    A derivative needs that, or a member that plays no part could spoil the others. It also lets
    the compiler drop every term that it knows to be 0.
    """
    builder, zero = code.builder, code.context.get_constant_null(number)

    def apply(function: Callable[..., Any], result: Kind, *values: ir.Value) -> ir.Value:
        return code.context.get_function(function, result(number, number))(builder, values)

    def times(left: ir.Value, right: ir.Value) -> ir.Value:
        product = apply(operator.mul, number, left, right)
        if not is_careful:
            return product
        is_zero = builder.or_(*[apply(operator.eq, types.boolean, x, zero) for x in (left, right)])
        return builder.select(is_zero, minus_zero, product)

    # Adding -0.0 changes no bit, so the compiler may leave it out. Adding 0.0 would change -0.0.
    minus_zero = code.context.get_constant_generic(builder, number, -number.cast_python_value(0))
    plus = functools.partial(apply, operator.add, number)
    return [
        functools.reduce(plus, map(times, weights, column)) for column in zip(*rows, strict=True)
    ]


@intrinsic(lambda vector, matrix: matrix.dtype)
def vector_times(code: Code, vector: ir.Value, matrix: ir.Value, is_careful: int) -> ir.Value:
    number, rows = code.result.dtype, entries(code, matrix)
    return code.as_result(weighted_sum(code, number, code.members(vector), rows, bool(is_careful)))


@intrinsic(lambda left: left)
def matrix_times(code: Code, left: ir.Value, right: ir.Value) -> ir.Value:
    """For square matrices."""
    number, rows = code.result.dtype.dtype, entries(code, right)
    products = [weighted_sum(code, number, row, rows, False) for row in entries(code, left)]
    return as_matrix(code, code.result, products)


@intrinsic(lambda left: left)
def vector_plus(code: Code, left: ir.Value, right: ir.Value) -> ir.Value:
    number = code.result.dtype
    add = code.context.get_function(operator.add, number(number, number))
    pairs = zip(code.members(left), code.members(right), strict=True)
    return code.as_result([add(code.builder, pair) for pair in pairs])


@intrinsic(lambda matrix: matrix_type(matrix.dtype.dtype, len(matrix.dtype), len(matrix)))
def transposed(code: Code, matrix: ir.Value) -> ir.Value:
    return as_matrix(code, code.result, list(zip(*entries(code, matrix), strict=True)))


@intrinsic(lambda numbers, size: matrix_type(numbers.dtype, size, size))
def square(code: Code, numbers: ir.Value, size: int) -> ir.Value:
    """The matrix whose rows are the first of these numbers."""
    flat = code.members(numbers)
    return as_matrix(code, code.result, [flat[n * size : (n + 1) * size] for n in range(size)])


class AffineMap(NamedTuple):
    """Functions of an element that stands for `v -> v @ M + b`."""

    Vector: Kind
    matrix: Compiled  # element -> M
    constant: Compiled  # element -> b
    step: Compiled  # (v, element) -> the next v


def vector_maps(maps: AffineMap, dialect: Dialect, regrouped: bool) -> tuple[Semigroup, Compiled]:
    """The semigroup that elements enter and vectors leave, and the way in for a vector.

    Unless it is `regrouped`, a state is only the vector, and only elements can be appended to it.
    """
    jit, (Vector, matrix, constant, step), same = dialect.jit, maps, dialect.chain()
    if not regrouped:
        return Semigroup(Vector, None, enter=constant, leave=same, append=step), same
    size, number = len(Vector), Vector.dtype
    # A state from a line's start is never applied to anything, so any matrix will do for it.
    UNUSED = ((number.cast_python_value(0),) * size,) * size
    seed = jit(lambda vector: (UNUSED, vector))

    def compose(left: Any, right: Any) -> Any:
        vector = vector_plus(vector_times(left[1], right[0], CAREFULLY), right[1])
        return matrix_times(left[0], right[0]), vector

    def append(left: Any, element: Any) -> Any:
        return matrix_times(left[0], matrix(element)), step(left[1], element)

    State = types.Tuple((matrix_type(number, size, size), Vector))
    normalise, spare_words = jit(lambda state: seed(state[1])), size * size * number.bitwidth // 32
    group = Semigroup(
        State,
        jit(compose),
        enter=jit(lambda element: (matrix(element), constant(element))),
        leave=jit(lambda state: state[1]),
        append=jit(append),
        carrying=Carrying(State, same, same, normalise, spare_words),
    )
    return group, seed


def matrix_steps(number: Kind, size: int, dialect: Dialect) -> AffineMap:
    """For elements that list the entries of M, and then those of b."""
    jit, SIZE, ENTRIES = dialect.jit, size, size * size

    def step(vector: Any, element: Any) -> Any:
        return vector_plus(vector_times(vector, square(element, SIZE), PLAINLY), element[ENTRIES:])

    matrix, constant = jit(lambda element: square(element, SIZE)), jit(lambda x: x[ENTRIES:])
    return AffineMap(types.UniTuple(number, size), matrix, constant, jit(step))
