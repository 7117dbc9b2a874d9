"""The derivatives of `reduce` and `reduce_by_key`.

A maximum or a minimum is one of its operands, and takes that one's derivative: of equal operands,
the first. Any other total changes by a weighted sum of its operands' changes.
"""

from collections.abc import Sequence

from numba_scan.core.picking import PickingPrimitive
from numba_scan.core.primitive import present
from numba_scan.core.rules import Point, Value, Values, resized, sliced, with_row_of_zeros
from numba_scan.functions.reduce import REDUCE, ReduceOptions
from numba_scan.functions.rules import custom
from numba_scan.functions.rules.lines import Lines, offsets_of_runs, shares_of_log_sum, total
from numba_scan.functions.runs import REDUCE_BY_KEY, ReduceByKeyOptions
from numba_scan.operators.builtin import EXTREMES
from numba_scan.operators.snapshot import Snapshot


def saves(at: Point[ReduceOptions], wanted: Sequence[bool]) -> Values:
    if custom.has_function(at.options):
        return [*at.inputs, *at.results]
    if at.options.indices:
        return at.results[1:]
    if at.options.op == "add":
        return at.inputs[-1:]
    return [*at.inputs, *at.results] if at.options.op == "logaddexp" else at.inputs


def jvp(at: Point[ReduceOptions], tangents: Values) -> Values:
    if isinstance(at.options.op, Snapshot):
        return custom.reduce_jvp(at, tangents)
    if at.options.transform:
        return custom.jvp_after_transform(jvp, at, tangents)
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
    if isinstance(at.options.op, Snapshot):
        return custom.reduce_vjp(at, cotangents, wanted)
    if at.options.transform:
        return custom.vjp_after_transform(vjp, at, cotangents, wanted)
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


# `reduce_by_key` takes the rules above, with the offsets of its runs.


def by_key_saves(at: Point[ReduceByKeyOptions], wanted: Sequence[bool]) -> Values:
    is_sum = at.options.op == "add" and not at.options.transform
    return at.inputs if any(wanted[1:]) and not is_sum else at.inputs[:1]


def by_key_jvp(at: Point[ReduceByKeyOptions], tangents: Values) -> Values:
    found, size = list(PickingPrimitive.jvp(REDUCE_BY_KEY, at, tangents)), at.results[0].shape[0]
    if present(tangents[1:]):
        moved = jvp(_by_offsets(at), [*tangents[1:], *[None] * len(tangents)])
        found[1 : 1 + len(moved)] = [dy if dy is None else sliced(dy, 0, 0, size) for dy in moved]
    return found


def by_key_vjp(at: Point[ReduceByKeyOptions], cotangents: Values, wanted: Sequence[bool]) -> Values:
    xp, found, count = at.xp, [None] * len(wanted), len(wanted) - 1
    if wanted[0]:
        found = list(PickingPrimitive.vjp(REDUCE_BY_KEY, at, cotangents, wanted))
    if not (any(wanted[1:]) and present(cotangents[1:])):
        return found
    point = _by_offsets(at)
    padded = [
        g if g is None else with_row_of_zeros(xp, g) for g in cotangents[1 : 1 + len(point.results)]
    ]
    found[1:] = vjp(point, padded, [*wanted[1:], *[False] * (count + 1)])[:count]
    if at.options.op in ("multiply", "logaddexp"):  # a weight that is left out may be NaN
        y, length = point.results[0], at.inputs[0].shape[0]
        is_kept = xp.arange(length, y) < point.inputs[-1][-2]
        is_kept = is_kept.reshape(resized((1,) * y.ndim, 0, length))
        found[1:] = [each if each is None else xp.where(is_kept, each, 0) for each in found[1:]]
    return found


def _by_offsets(at: Point[ReduceByKeyOptions]) -> Point[ReduceOptions]:
    """The same call of `reduce`, with one more segment for the runs that have no room."""
    xp, (keys, *x), (firsts, *totals, _), (_, _, method, op, wanted, tuples, transform) = at
    offsets = offsets_of_runs(xp, keys, firsts.shape[0], method)
    offsets = xp.concat([offsets, xp.full((1,), keys.shape[0], offsets)], 0)
    inputs = *x, *[None] * len(x), offsets
    options = ReduceOptions(op, 0, wanted, method, tuples, transform)
    if op == "logaddexp":  # the only rule that reads the totals
        return Point(xp, inputs, xp.apply(REDUCE, inputs, options), options)
    outlines = [xp.full(resized(y.shape, 0, firsts.shape[0] + 1), 0, y) for y in totals]
    return Point(xp, inputs, outlines, options)


REDUCE.define(jvp=jvp, vjp=vjp, saves=saves)
REDUCE_BY_KEY.define(jvp=by_key_jvp, vjp=by_key_vjp, saves=by_key_saves)
