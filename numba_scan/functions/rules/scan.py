"""The rules of `scan`.

Differentiating `y[i] = op(y[i - 1], x[i])` gives a linear recurrence,

    dy[i] = carried[i] * dy[i - 1] + entered[i] * dx[i]

whose factors are the two partial derivatives of `op`. For a sum both are 1, so it is a sum again.
For a maximum one is 1 and the other 0, so they select and do not multiply: 0 * inf would be NaN.
"""

import math
from collections.abc import Sequence

from numba_scan.core import dtypes
from numba_scan.core.rules import Batch, Point, Value, Values, batch_lines
from numba_scan.functions.rules import custom, recurrence
from numba_scan.functions.rules.lines import Lines, lines_of, shares_of_log_sum
from numba_scan.functions.scan import SCAN, ScanOptions
from numba_scan.operators import builtin
from numba_scan.operators.snapshot import Snapshot


def saves(at: Point[ScanOptions], wanted: Sequence[bool]) -> Values:
    if custom.has_function(at.options):
        return [*at.inputs, *at.results]
    x, _, offsets, keys = at.inputs
    if at.options.op == "add":
        return [x, offsets, keys] if at.options.skip_nan else [offsets, keys]
    return [*at.inputs, at.results[0]]


def jvp(at: Point[ScanOptions], tangents: Values) -> Values:
    if at.options.indices:
        return [*jvp(_without_indices(at), tangents), None]
    if isinstance(at.options.op, Snapshot):
        return custom.scan_jvp(at, tangents)
    if at.options.transform:
        return custom.jvp_after_transform(jvp, at, tangents)
    lines = _lines(at)
    (xp, (x, initial, offsets, keys), (y,), options), (dx, dinitial, _, _) = at, tangents
    dx = xp.full(x.shape, 0, y) if dx is None else xp.asarray(dx, xp.dtype(y), y)
    if options.skip_nan:
        dx = xp.where(x != x, 0, dx)
    if options.op == "add":
        linear = options._replace(skip_nan=False)
        return xp.apply(SCAN, (dx, dinitial, offsets, keys), linear)

    x, initial = _operands(lines, at)
    dx, dinitial = _as_inclusive(lines, _flat(dx, options), dinitial, 0, options)
    if options.op == "multiply":
        return [recurrence.tangent(lines, x, y, _or(initial, 1), (dx, None, dinitial))]
    carried, entered = _partials(lines, x, y, initial, options)
    dy = lines.recurrence(carried, lines.scale(entered, dx), dinitial)
    return [xp.asarray(dy, xp.dtype(y), y)]


def vjp(at: Point[ScanOptions], cotangents: Values, wanted: Sequence[bool]) -> Values:
    if isinstance(at.options.op, Snapshot):
        return custom.scan_vjp(at, cotangents, wanted)
    at = _without_indices(at)
    if at.options.transform:
        return custom.vjp_after_transform(vjp, at, cotangents, wanted)
    lines, xp, x, options = _lines(at), at.xp, at.inputs[0], at.options
    rule = _sum_gradients if options.op == "add" else _other_gradients
    to_x, to_initial = rule(lines, at, cotangents[0], wanted[1])
    if options.include_initial:
        to_x = lines.after_first(to_x)
    if options.axis is None:
        to_x = to_x.reshape(x.shape)
    if options.skip_nan:
        to_x = xp.where(x != x, 0, to_x)
    return [to_x, to_initial, None, None]


def _sum_gradients(
    lines: Lines, at: Point[ScanOptions], g: Value, wants_initial: bool
) -> tuple[Value, Value]:
    """An element is in every sum from its own onwards, so its gradient is the opposite scan."""
    to_x = lines.opposite.sums(g, exclusive=at.options.exclusive)
    if not wants_initial:
        return to_x, None
    return to_x, lines.at_heads(to_x + g if at.options.exclusive else to_x)


def _other_gradients(
    lines: Lines, at: Point[ScanOptions], g: Value, wants_initial: bool
) -> tuple[Value, Value]:
    (x, initial), y, options = _operands(lines, at), at.results[0], at.options
    is_seeded = wants_initial and initial is not None
    if options.op == "multiply":  # it is the recurrence with a = x and b = 0, so nothing is divided
        wanted = True, False, is_seeded
        to_x, _, to_initial = recurrence.gradients(lines, x, y, _or(initial, 1), g, wanted)
    else:
        carried, entered = _partials(lines, x, y, initial, options)
        (to_y,) = lines.adjoint(carried, lines.xp.asarray(g, lines.xp.dtype(carried), g))
        to_x = lines.scale(entered, to_y)
        to_initial = lines.at_heads(to_y, carried) if is_seeded else None
    if wants_initial and not is_seeded:  # it was the first operand
        to_initial = lines.at_heads(to_x)
    return lines.following(to_x) if options.exclusive else to_x, to_initial


def _operands(lines: Lines, at: Point[ScanOptions]) -> tuple[Value, Value]:
    """The array and the initial value whose plain inclusive scan is the result."""
    xp, _, (y,), options = at
    x = _flat(xp.asarray(at.inputs[0], xp.dtype(y), y), options)
    identity = float(builtin.identity(str(options.op), dtypes.FLOAT32))
    if options.skip_nan:
        x = xp.where(x != x, identity, x)
    return _as_inclusive(lines, x, at.inputs[1], identity, options)


def _as_inclusive(
    lines: Lines, x: Value, initial: Value, identity: float, options: ScanOptions
) -> tuple[Value, Value]:
    """With `exclusive` or `include_initial`, the initial value becomes the first element."""
    if options.exclusive:
        return lines.previous(x, _or(initial, identity)), None
    if options.include_initial:
        return lines.prepend(x, _or(initial, identity)), None
    return x, initial


def _partials(
    lines: Lines, x: Value, y: Value, initial: Value, options: ScanOptions
) -> tuple[Value, Value]:
    """`carried` and `entered`, for logaddexp, a maximum or a minimum."""
    xp = lines.xp
    if options.op != "logaddexp":  # all goes to the last element that attains the result
        entered = xp.asarray((x == y) | ((x != x) & (y != y)), xp.dtype(y), y)
        return 1 - entered, entered

    wide = xp.asarray(y, dtypes.accumulated(xp.dtype(y)), y)
    carried, entered = shares_of_log_sum(xp, y, lines.previous(wide, _or(initial, -math.inf)), x)
    return carried, entered


def batch(calls: Batch[ScanOptions]) -> Values | None:
    options, count = calls.options, len(calls.options.dtypes)
    if options.axis is None:  # only the drop-ins flatten, and they have no other input
        inputs = calls.flattened(calls.inputs[0]), *calls.inputs[1:]
        calls = calls._replace(inputs=inputs, options=options._replace(axis=0))
    return batch_lines(SCAN, calls, arrays=count, initial=count)


def _without_indices(at: Point[ScanOptions]) -> Point[ScanOptions]:
    return at._replace(results=at.results[:1], options=at.options._replace(indices=False))


def _lines(at: Point[ScanOptions]) -> Lines:
    return lines_of(at, gated=at.options.op in builtin.EXTREMES)


def _flat(x: Value, options: ScanOptions) -> Value:
    return x.reshape((math.prod(x.shape),)) if options.axis is None else x


def _or(initial: Value, identity: float) -> Value:
    return identity if initial is None else initial


SCAN.define(jvp=jvp, vjp=vjp, saves=saves, batch=batch)
