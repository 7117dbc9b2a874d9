"""The derivatives of `reduce_by_index`: those of `reduce`, on its slices in sorted order.

The slices that are left out make one more segment, whose total is dropped.
"""

from collections.abc import Sequence

from numba_scan.core import rules
from numba_scan.core.primitive import present
from numba_scan.core.rules import Point, Value, Values, resized, sliced, take_rows
from numba_scan.functions import operands
from numba_scan.functions.reduce import ReduceOptions
from numba_scan.functions.reduce_by_index import REDUCE_BY_INDEX, ByIndexOptions
from numba_scan.functions.rules import reduce
from numba_scan.functions.searchsorted import SEARCHSORTED, SearchOptions
from numba_scan.functions.sort_primitive import SORT, SortOptions


def saves(at: Point[ByIndexOptions], wanted: Sequence[bool]) -> Values:
    return at.inputs[-1:] if _is_sum(at.options) else [*at.inputs, *at.results]


def jvp(at: Point[ByIndexOptions], tangents: Values) -> Values:
    xp, inputs, results, options = at
    if _is_sum(options):
        (dx, dinitial, _), (y,) = tangents, results
        dx = xp.full(inputs[0].shape, 0, y) if dx is None else xp.asarray(dx, xp.dtype(y), y)
        return xp.apply(REDUCE_BY_INDEX, (dx, dinitial, inputs[-1]), options)
    point, order = _as_reduce(at)
    found = reduce.jvp(point, [*_in_order(at, tangents, order), None])
    return [dy if dy is None else sliced(dy, 0, 0, options.length) for dy in found]


def vjp(at: Point[ByIndexOptions], cotangents: Values, wanted: Sequence[bool]) -> Values:
    xp, inputs, _, options = at
    if _is_sum(options):
        (g,) = cotangents
        return [rules.spread_by_index(xp, g, inputs[-1]) if wanted[0] else None, g, None]
    (point, order), count = _as_reduce(at), len(options.dtypes)
    padded = [g if g is None else rules.with_row_of_zeros(xp, g) for g in cotangents]
    found = reduce.vjp(point, padded, wanted)
    to_x = [g if g is None else _put_back(at, g, order, point.inputs[-1]) for g in found[:count]]
    to_initial = [g if g is None else sliced(g, 0, 0, options.length) for g in found[count:-1]]
    return [*to_x, *to_initial, None]


def _is_sum(options: ByIndexOptions) -> bool:
    """Its rules need no sort."""
    return options.op == "add" and not options.transform


def _as_reduce(at: Point[ByIndexOptions]) -> tuple[Point[ReduceOptions], Value]:
    """The same call of `reduce`, and the order in which that has the slices."""
    xp, inputs, results, (op, length, wanted, method, tuples, transform) = at
    keys = rules.rows_of_totals(xp, inputs[-1], results[0])
    keys, order = xp.apply(SORT, (keys, None), SortOptions(0, False, None, method, indices=True))
    numbers = xp.arange(length + 2, keys)
    (offsets,) = xp.apply(SEARCHSORTED, (keys, numbers, None), SearchOptions("left", method))
    options = ReduceOptions(op, 0, wanted, method, tuples, transform)
    totals = [rules.with_row_of_zeros(xp, y) for y in results]
    return Point(xp, (*_in_order(at, inputs, order), offsets), totals, options), order


def _in_order(at: Point[ByIndexOptions], values: Values, order: Value) -> Values:
    """The arrays and the initial values, or their tangents, as that call of `reduce` takes them."""
    xp, count, shape = at.xp, len(at.options.dtypes), _shape(at)
    x = [
        x if x is None else take_rows(xp, xp.broadcast_to(x, shape), order) for x in values[:count]
    ]
    initial = [
        start if start is None else rules.with_row_of_zeros(xp, xp.full(y.shape, start, y))
        for start, y in zip(values[count:-1], at.results, strict=False)
    ]
    return [*x, *initial, *[None] * (count - len(initial))]


def _put_back(at: Point[ByIndexOptions], g: Value, order: Value, offsets: Value) -> Value:
    """The transpose of `_in_order`. A slice that was left out gets 0, even if its weight is NaN."""
    xp, shape = at.xp, _shape(at)
    column = resized((1,) * len(shape), 0, shape[0])
    g = xp.where((xp.arange(shape[0], order) < offsets[-2]).reshape(column), g, 0)
    return xp.add_along_axis(g, xp.broadcast_to(order.reshape(column), shape), 0, shape[0])


def _shape(at: Point[ByIndexOptions]) -> tuple[int, ...]:
    return operands.common_shape(present(at.inputs[: len(at.options.dtypes)]))


REDUCE_BY_INDEX.define(jvp=jvp, vjp=vjp, saves=saves)
