"""The derivatives of `reduce` and `reduce_by_key`.

A maximum or a minimum is one of its operands, and takes that one's derivative: of equal operands,
the first. Any other total changes by a weighted sum of its operands' changes.
"""

from collections.abc import Sequence

from numba_scan.core.picking import PickingPrimitive
from numba_scan.core.rules import NoDerivativeError, Point, Value, Values, resized, sliced
from numba_scan.functions.operands import OperatorOptions
from numba_scan.functions.reduce import REDUCE, ReduceOptions
from numba_scan.functions.rules.lines import Lines, offsets_of_runs, shares_of_log_sum, total
from numba_scan.functions.runs import REDUCE_BY_KEY, ReduceByKeyOptions
from numba_scan.operators.builtin import EXTREMES


def saves(at: Point[ReduceOptions], wanted: Sequence[bool]) -> Values:
    _check_operator("reduce", at.options)
    if at.options.indices:
        return at.results[1:]
    if at.options.op == "add":
        return at.inputs[-1:]
    return [*at.inputs, *at.results] if at.options.op == "logaddexp" else at.inputs


def jvp(at: Point[ReduceOptions], tangents: Values) -> Values:
    _check_operator("reduce", at.options)
    (xp, (x, _, _), (y, *indices), options), (dx, dinitial, _) = at, tangents
    dx = xp.full(x.shape, 0, y) if dx is None else xp.asarray(dx, xp.dtype(y), y)
    if options.op in EXTREMES:
        return [_picked(at, dx, 0 if dinitial is None else dinitial), *[None for _ in indices]]
    if options.op == "add":
        return _reduced(at, "add", dx, dinitial)
    if dinitial is not None:
        dinitial = _weight_of_initial(at, y) * xp.full(y.shape, dinitial, y)
    (dy,) = _reduced(at, "add", _weights(at, y) * dx)
    return [xp.asarray(total(dy, dinitial), xp.dtype(y), y)]


def vjp(at: Point[ReduceOptions], cotangents: Values, wanted: Sequence[bool]) -> Values:
    _check_operator("reduce", at.options)
    x, g = at.inputs[0], cotangents[0]
    if at.options.op in EXTREMES:
        return [*_put_back(at, g), None]
    to_x = _lines(at).spread(g, x.shape) if wanted[0] else None
    if at.options.op == "add":
        return [to_x, g, None]
    to_initial = g * _weight_of_initial(at, g) if wanted[1] else None
    return [to_x * _weights(at, g) if wanted[0] else None, to_initial, None]


def _weights(at: Point[ReduceOptions], like: Value) -> Value:
    """The derivative of a product or a `logaddexp` by each of its elements."""
    xp, (x, initial, _), (y,), options = at
    lines, x = _lines(at), xp.asarray(x, xp.dtype(like), like)
    if options.op == "logaddexp":
        return shares_of_log_sum(xp, lines.spread(y, x.shape), x)[0]
    # It is the product of all the others. Dividing the total would fail where an element is 0.
    before = lines.scan("multiply", x, initial, exclusive=True)
    return before * lines.opposite.scan("multiply", x, exclusive=True)


def _weight_of_initial(at: Point[ReduceOptions], like: Value) -> Value:
    xp, (x, initial, _), (y,), options = at
    if options.op == "logaddexp":
        return shares_of_log_sum(xp, y, initial)[0]
    return _reduced(at, "multiply", xp.asarray(x, xp.dtype(like), like))[0]


def _indices(at: Point[ReduceOptions]) -> Value:
    """Where each maximum or minimum is, or -1. They keep the axis, even if it has one entry."""
    xp, (x, _, offsets), results, options = at
    if not options.indices:
        results = xp.apply(REDUCE, tuple(at.inputs), options._replace(indices=True))
    shape = resized(x.shape, options.axis % x.ndim, 1)
    return results[1].reshape(shape) if offsets is None else results[1]


def _picked(at: Point[ReduceOptions], dx: Value, dinitial: Value) -> Value:
    xp, y, axis = at.xp, at.results[0], at.options.axis % dx.ndim
    if dx.shape[axis] == 0:
        return xp.full(y.shape, dinitial, y)
    indices = _indices(at)
    picked = xp.take_along_axis(dx, indices.clip(0), axis).reshape(y.shape)
    return xp.where(indices.reshape(y.shape) < 0, xp.asarray(dinitial, xp.dtype(y), y), picked)


def _put_back(at: Point[ReduceOptions], g: Value) -> tuple[Value, Value]:
    """The transpose of `_picked`."""
    xp, x = at.xp, at.inputs[0]
    axis = at.options.axis % x.ndim
    if x.shape[axis] == 0:
        return xp.full(x.shape, 0, g), g
    indices = _indices(at)
    to_elements = xp.where(indices < 0, 0, g.reshape(indices.shape))
    to_x = xp.add_along_axis(to_elements, indices.clip(0), axis, x.shape[axis])
    return to_x, xp.where(indices.reshape(g.shape) < 0, g, 0)


def _reduced(at: Point[ReduceOptions], op: str, x: Value, initial: Value = None) -> Values:
    """Another reduction of the same rows or segments."""
    options = ReduceOptions(op, at.options.axis, (None,), at.options.method)
    return at.xp.apply(REDUCE, (x, initial, at.inputs[2]), options)


def _lines(at: Point[ReduceOptions]) -> Lines:
    xp, (x, _, offsets), _, options = at
    return Lines(xp, options.axis % x.ndim, False, options.method, offsets, None)


def _check_operator(name: str, options: OperatorOptions) -> None:
    if options.transform:
        raise NoDerivativeError(f"{name} with transform= has no derivative; transform x before it")
    if not isinstance(options.op, str):
        raise NoDerivativeError(f"{name} has a derivative only with a built-in operator")


# `reduce_by_key` takes the rules above, with the offsets of its runs.


def by_key_saves(at: Point[ReduceByKeyOptions], wanted: Sequence[bool]) -> Values:
    return at.inputs if any(wanted[1:]) and at.options.op != "add" else at.inputs[:1]


def by_key_jvp(at: Point[ReduceByKeyOptions], tangents: Values) -> Values:
    found, totals = list(PickingPrimitive.jvp(REDUCE_BY_KEY, at, tangents)), at.results[1]
    if any(tangent is not None for tangent in tangents[1:]):
        (dy,) = jvp(_by_offsets(at, totals), (tangents[1], None, None))
        found[1] = sliced(dy, 0, 0, totals.shape[0])
    return found


def by_key_vjp(at: Point[ReduceByKeyOptions], cotangents: Values, wanted: Sequence[bool]) -> Values:
    xp, g, found = at.xp, cotangents[1], [None] * len(wanted)
    if wanted[0]:
        found = list(PickingPrimitive.vjp(REDUCE_BY_KEY, at, cotangents, wanted))
    if any(wanted[1:]) and any(cotangent is not None for cotangent in cotangents[1:]):
        point, x = _by_offsets(at, g), at.inputs[1]
        padded = xp.concat([g, xp.full(resized(g.shape, 0, 1), 0, g)], 0)
        found[1] = vjp(point, [padded], (True, False, False))[0]
        if at.options.op in ("multiply", "logaddexp"):  # a weight that is left out may be NaN
            is_kept = xp.arange(x.shape[0], g) < point.inputs[2][-2]
            found[1] = xp.where(is_kept.reshape((-1, *[1] * (x.ndim - 1))), found[1], 0)
    return found


def _by_offsets(at: Point[ReduceByKeyOptions], like: Value) -> Point[ReduceOptions]:
    """The same call of `reduce`, with one more segment for the runs that have no room."""
    _check_operator("reduce_by_key", at.options)
    xp, (keys, x), size = at.xp, at.inputs, like.shape[0]
    offsets = offsets_of_runs(xp, keys, size, at.options.method)
    inputs = x, None, xp.concat([offsets, xp.full((1,), x.shape[0], offsets)], 0)
    options = ReduceOptions(at.options.op, 0, at.options.dtypes, at.options.method)
    if options.op == "logaddexp":  # the only rule that reads the totals
        return Point(xp, inputs, xp.apply(REDUCE, inputs, options), options)
    return Point(xp, inputs, [xp.full(resized(like.shape, 0, size + 1), 0, like)], options)


REDUCE.define(jvp=jvp, vjp=vjp, saves=saves)
REDUCE_BY_KEY.define(jvp=by_key_jvp, vjp=by_key_vjp, saves=by_key_saves)
