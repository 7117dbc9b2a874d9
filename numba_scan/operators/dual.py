"""Dual numbers, for which Numba compiles a user's function to find its derivatives.

A *dual* is a value with its *slopes*: its derivatives by each of the function's inputs. Arithmetic
on duals follows the chain rule, and comparisons look only at the values. So branches, loops and
helper functions need nothing of their own. `dual_rules.py` has the functions of duals.

Slopes are real. A complex number has two *components*, and so counts as two inputs, and has two
rows of slopes. Integers and bools have none. A dual never turns into a plain number by itself, so
a function that has no rule for duals does not compile.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_cast, models, register_model

from numba_scan.core.lowering import Code, Kind
from numba_scan.core.pointers import intrinsic
from numba_scan.operators.matrices import as_matrix, entries, weighted_sum

_PLAIN = types.Number | types.Boolean


def component_count(kind: Kind) -> int:
    return 2 if isinstance(kind, types.Complex) else int(isinstance(kind, types.Float))


class Dual(types.Type):
    """The Numba type of a dual. `row` is that of one component's slopes."""

    def __init__(self, value: Kind, row: Kind) -> None:
        self.value, self.row, self.slopes = value, row, types.UniTuple(row, component_count(value))
        super().__init__(f"dual({value}, {len(row)} x {row.dtype})")

    def unify(self, context: Any, other: Kind) -> Kind | None:
        """For a variable that is a dual on one branch, and a constant or wider on another."""
        if not isinstance(other, Dual | _PLAIN):
            return None
        return Dual(context.unify_pairs(self.value, value_type(other)), self.row)


@register_model(Dual)
class _Model(models.StructModel):
    def __init__(self, manager: Any, kind: Dual) -> None:
        super().__init__(manager, kind, [("value", kind.value), ("slopes", kind.slopes)])


def value_type(kind: Kind) -> Kind:
    return kind.value if isinstance(kind, Dual) else types.unliteral(kind)


def _dual(code: Code, kind: Dual, value: ir.Value, rows: list[list[ir.Value]]) -> ir.Value:
    """Rows that are missing are zeros, and one too many is dropped."""
    zeros = [code.llvm(kind.row.dtype)(0)] * len(kind.row)
    slopes = as_matrix(code, kind.slopes, [*rows, zeros, zeros][: len(kind.slopes)])
    made = code.builder.insert_value(code.llvm(kind)(ir.Undefined), value, 0)
    return code.builder.insert_value(made, slopes, 1)


def _parts(code: Code, kind: Kind, x: ir.Value) -> tuple[ir.Value, list[list[ir.Value]]]:
    """The value and the rows of slopes. A plain number has no rows."""
    if not isinstance(kind, Dual):
        return x, []
    value, slopes = code.members(x)
    return value, entries(code, slopes)


def _components(code: Code, kind: Kind, value: ir.Value, real: Kind) -> list[ir.Value]:
    """The real part, and the imaginary one if there is one, in the type `real`."""
    is_complex = isinstance(kind, types.Complex)
    parts, kind = (code.members(value), kind.underlying_float) if is_complex else ([value], kind)
    return [code.context.cast(code.builder, part, kind, real) for part in parts]


def _negated(code: Code, real: ir.Value) -> ir.Value:
    return code.builder.fsub(real.type(-0.0), real)  # the GPU's compiler is too old for `fneg`


@lower_cast(types.Number, Dual)
@lower_cast(types.Boolean, Dual)
@lower_cast(Dual, Dual)
def widen(context: Any, builder: ir.IRBuilder, source: Kind, target: Dual, x: ir.Value) -> ir.Value:
    code = Code(context, builder, {}, target)
    value, rows = _parts(code, source, x)
    return _dual(code, target, context.cast(builder, value, value_type(source), target.value), rows)


@intrinsic(lambda x: value_type(x) if isinstance(x, Dual | _PLAIN) else None)
def value_of(code: Code, x: ir.Value) -> ir.Value:
    return _parts(code, code.types["x"], x)[0]


def _as_precise(value: Kind, other: Kind) -> Kind:
    is_double = other in (types.float64, types.complex128)
    wider = {types.float32: types.float64, types.complex64: types.complex128}
    return wider.get(value, value) if is_double else value


@intrinsic(_as_precise)
def as_precise_as(code: Code, value: ir.Value, other: ir.Value) -> ir.Value:
    """`value`, in double precision if it is a float and `other` has that."""
    return code.context.cast(code.builder, value, code.types["value"], code.result)


@intrinsic(lambda value, partials, operands, row: Dual(value, row))
def chained(
    code: Code, value: ir.Value, partials: ir.Value, operands: ir.Value, row: Kind
) -> ir.Value:
    """The chain rule: the dual with this value, whose derivative by each operand is its partial.

    A partial may be complex. If the value is real, only the real part of the change counts.
    """
    zero, kinds = code.llvm(row.dtype)(0), code.types
    to_real, to_imaginary, rows = [], [], []
    given = code.members(partials), kinds["partials"], code.members(operands), kinds["operands"]
    for partial, partial_kind, operand, kind in zip(*given, strict=True):
        own = _parts(code, kind, operand)[1]
        real, imaginary, *_ = *_components(code, partial_kind, partial, row.dtype), zero
        to_real += [real, _negated(code, imaginary)][: len(own)]
        to_imaginary += [imaginary, real][: len(own)]
        rows += own
    sums = [weighted_sum(code, row.dtype, x, rows, True) for x in (to_real, to_imaginary) if rows]
    return _dual(code, code.result, value, sums)


def _as_inputs(kinds: Kind, row: Kind) -> Kind:
    return types.Tuple([Dual(kind, row) if component_count(kind) else kind for kind in kinds])


@intrinsic(_as_inputs)
def as_inputs(code: Code, values: ir.Value, row: Kind, first: int) -> ir.Value:
    """A tuple with duals for its floats, whose components are the inputs from number `first` on."""
    real, found = code.llvm(row.dtype), []
    for value, kind in zip(code.members(values), code.result, strict=True):
        if isinstance(kind, Dual):
            inputs = range(first, first := first + len(kind.slopes))
            rows = [[real(float(n == own)) for n in range(len(row))] for own in inputs]
            value = _dual(code, kind, value, rows)
        found.append(value)
    return code.as_result(found)


def _jacobian(results: Kind) -> Kind:
    rows = [row for kind in results if isinstance(kind, Dual) for row in kind.slopes]
    return types.UniTuple(rows[0], len(rows))


@intrinsic(_jacobian)
def jacobian_of(code: Code, results: ir.Value) -> ir.Value:
    """The matrix with a row for each component of a tuple's duals."""
    pairs = zip(code.types["results"], code.members(results), strict=True)
    rows = [row for kind, x in pairs for row in _parts(code, kind, x)[1]]
    return as_matrix(code, code.result, rows)


def _vector(numbers: Kind, real: Kind) -> Kind:
    return types.UniTuple(real, sum(map(component_count, numbers)))


@intrinsic(_vector)
def to_components(code: Code, numbers: ir.Value, real: Kind, conjugates: int) -> ir.Value:
    """The components of a tuple of floats, or of their conjugates."""
    found = []
    for kind, number in zip(code.types["numbers"], code.members(numbers), strict=True):
        first, *rest = _components(code, kind, number, real)
        found += [first, *[_negated(code, part) if conjugates else part for part in rest]]
    return code.as_result(found)


@intrinsic(lambda vector, kinds: kinds)
def from_components(code: Code, vector: ir.Value, kinds: Kind, conjugates: int) -> ir.Value:
    """The inverse of `to_components`."""
    builder, remaining, found = code.builder, iter(code.members(vector)), []
    for kind in kinds:
        real = getattr(kind, "underlying_float", kind)
        first, *rest = [
            code.context.cast(builder, next(remaining), code.types["vector"].dtype, real)
            for _ in range(component_count(kind))
        ]
        if rest:
            pair = builder.insert_value(code.llvm(kind)(ir.Undefined), first, 0)
            first = builder.insert_value(
                pair, _negated(code, rest[0]) if conjugates else rest[0], 1
            )
        found.append(first)
    return code.as_result(found)
