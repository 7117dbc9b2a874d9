"""The rules of `linear_recurrence` and of its adjoint.

Differentiating `h[i] = a[i] * h[i - 1] + b[i]` gives a recurrence with the same factors,

    dh[i] = a[i] * dh[i - 1] + (da[i] * h[i - 1] + db[i])

and transposing that gives one in the opposite direction, the adjoint.
"""

from collections.abc import Sequence
from functools import partial

from numba_scan.core import dtypes
from numba_scan.core.primitive import Primitive
from numba_scan.core.rules import Batch, Namespace, Point, Value, Values, batch_lines
from numba_scan.functions.adjoint import ADJOINT
from numba_scan.functions.recurrence import RECURRENCE, RecurrenceOptions
from numba_scan.functions.rules.lines import Lines, lines_of, total


def tangent(lines: Lines, a: Value, h: Value, initial: Value, tangents: Values) -> Value:
    """The tangent of `h`, from those of `a`, `b` and `initial`."""
    da, db, dinitial = tangents
    if da is not None:
        da = lines.xp.full(h.shape, da, h) * lines.previous(h, initial)
    terms = total(da, None if db is None else lines.xp.full(h.shape, db, h))
    return lines.recurrence(a, lines.xp.full(h.shape, 0, h) if terms is None else terms, dinitial)


def gradients(
    lines: Lines, a: Value, h: Value, initial: Value, g: Value, wanted: Sequence[bool]
) -> tuple[Value, Value, Value]:
    """The gradients of `a`, `b` and `initial`, from the cotangent `g` of `h`."""
    wants_a, _, wants_initial = wanted
    to_a = to_initial = None
    if wants_a:
        to_b, to_a = lines.adjoint(a, g, h, initial)
    else:
        (to_b,) = lines.adjoint(a, g)
    if wants_initial:
        to_initial = lines.at_heads(to_b, _on_device(lines.xp, a, g))
    return to_a, to_b, to_initial


def jvp(at: Point[RecurrenceOptions], tangents: Values) -> Values:
    a, _, initial, _, _ = at.inputs
    return [tangent(lines_of(at, at.options.gated), a, at.results[0], initial, tangents[:3])]


def vjp(at: Point[RecurrenceOptions], cotangents: Values, wanted: Sequence[bool]) -> Values:
    (a, _, initial, _, _), (h,), (g,) = at.inputs, at.results, cotangents
    return [*gradients(lines_of(at, at.options.gated), a, h, initial, g, wanted[:3]), None, None]


def saves(at: Point[RecurrenceOptions], wanted: Sequence[bool]) -> Values:
    """Never `b`. Only the gradient of `a` needs `initial` and `h`."""
    (a, _, initial, offsets, keys), (h,) = at.inputs, at.results
    return [a, initial, offsets, keys, h] if wanted[0] else [a, offsets, keys]


def adjoint_saves(at: Point[RecurrenceOptions], wanted: Sequence[bool]) -> Values:
    """All inputs but `g`, and the adjoint if it is multiplied by anything."""
    (a, _, *others), (adjoint, *products) = at.inputs, at.results
    return [a, *others, adjoint] if wanted[0] or products else [a, *others]


def adjoint_jvp(at: Point[RecurrenceOptions], tangents: Values) -> Values:
    xp, lines, adjoint = at.xp, lines_of(at, at.options.gated), at.results[0]
    (a, _, h, initial, _, _), (da, dg, dh, dinitial, _, _) = at.inputs, tangents
    if da is not None:
        dg = total(dg, lines.following(xp.full(adjoint.shape, da, adjoint) * adjoint))
    dadjoint = None if dg is None else lines.adjoint(a, dg)[0]
    if h is None:
        return [dadjoint]
    dproducts = None if dadjoint is None else dadjoint * lines.previous(h, initial)
    if dh is not None or dinitial is not None:
        dh = xp.full(h.shape, 0, h) if dh is None else dh
        dproducts = total(dproducts, adjoint * lines.previous(dh, dinitial))
    return [dadjoint, dproducts]


def adjoint_vjp(at: Point[RecurrenceOptions], cotangents: Values, wanted: Sequence[bool]) -> Values:
    lines, adjoint = lines_of(at, at.options.gated), at.results[0]
    a, _, h, initial, _, _ = at.inputs
    wants_a, _, wants_h, wants_initial, _, _ = wanted
    of_adjoint, to_h, to_initial = cotangents[0], None, None
    if h is not None and cotangents[1] is not None:
        of_adjoint = total(of_adjoint, cotangents[1] * lines.previous(h, initial))
        to_previous = cotangents[1] * adjoint
        to_h = lines.following(to_previous) if wants_h else None
        to_initial = lines.at_heads(to_previous) if wants_initial else None
    to_g = lines.recurrence(a, of_adjoint)
    to_a = adjoint * lines.previous(to_g) if wants_a else None
    return [to_a, to_g, to_h, to_initial, None, None]


def batch(
    primitive: Primitive[RecurrenceOptions], calls: Batch[RecurrenceOptions]
) -> Values | None:
    """Both primitives end with `initial`, `offsets` and `keys`."""
    return batch_lines(primitive, calls, arrays=len(calls.inputs) - 3, initial=1)


def _on_device(xp: Namespace, a: Value, like: Value) -> Value:
    """A scalar keeps the precision that the scan gave it."""
    if getattr(a, "ndim", 0):
        return a
    return xp.asarray(a, dtypes.accumulated(xp.dtype(like)), like)


RECURRENCE.define(jvp=jvp, vjp=vjp, saves=saves, batch=partial(batch, RECURRENCE))
ADJOINT.define(jvp=adjoint_jvp, vjp=adjoint_vjp, saves=adjoint_saves, batch=partial(batch, ADJOINT))
