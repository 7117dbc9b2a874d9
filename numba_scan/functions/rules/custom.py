"""The derivatives of calls with a user's operator or transform.

With a user's operator, a scan's derivative is one call of `DERIVATIVE`, and a reduction is the last
result of a scan. With a built-in operator, that one's own rule goes between the transform's.

The inputs of `scan` and `reduce` are a group of arrays, a group of initial values, and the
segments. Both groups are as long as `options.dtypes`, and are filled up with None.
"""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

from numba_scan.core import dtypes
from numba_scan.core.rules import Point, Value, Values, sliced
from numba_scan.functions import operands
from numba_scan.functions.derivative import DERIVATIVE, DerivativeInputs, DerivativeOptions
from numba_scan.functions.reduce import ReduceOptions
from numba_scan.functions.rules.lines import Lines, lines_of, total
from numba_scan.functions.scan import SCAN, ScanOptions
from numba_scan.operators.snapshot import Snapshot

Rule = Callable[..., Values]


def has_function(options: operands.OperatorOptions) -> bool:
    return isinstance(options.op, Snapshot) or options.transform is not None


# A scan with a user's operator


def scan_jvp(at: Point[ScanOptions], tangents: Values) -> Values:
    lines, (dx, dinitial) = _lines(at), _split(at, tangents)
    dy = _among_floats(at, at.results, _differentiate(at, lines, dx, dinitial))
    if not _is_shifted(at.options):
        return dy
    shift = lines.previous if at.options.exclusive else lines.prepend
    starts = [0 if start is None else start for start in dinitial]
    return [None if each is None else shift(each, s) for each, s in zip(dy, starts, strict=True)]


def scan_vjp(at: Point[ScanOptions], cotangents: Values, wanted: Sequence[bool]) -> Values:
    lines, x, wants_initial = _lines(at), _arrays(at), any(_split(at, wanted)[1])
    is_shifted = _is_shifted(at.options)
    unshift = lines.following if at.options.exclusive else lines.after_first
    g = [unshift(each) if is_shifted and each is not None else each for each in cotangents]
    found = iter(_differentiate(at, lines, g, backward=True, passes_on=wants_initial))
    to_initial = [None] * len(g)
    if wants_initial:
        passed = _among_floats(at, at.results, found)
        to_initial = [None if each is None else lines.at_heads(each) for each in passed]
    if wants_initial and is_shifted:  # the initial value is a result too
        direct = [None if each is None else lines.at_heads(each) for each in cotangents]
        to_initial = list(map(total, to_initial, direct))
    return _joined(at, _among_floats(at, x, found), to_initial)


def _is_shifted(options: ScanOptions) -> bool:
    return options.exclusive or options.include_initial


def _differentiate(
    at: Point[ScanOptions], lines: Lines, seeds: Values, dinitial: Values = (), **which: bool
) -> Values:
    xp, _, results, options = at
    initial, has_previous = _split(at, at.inputs)[1], None
    if options.exclusive:
        previous = list(results)
    elif options.include_initial:
        length = results[0].shape[lines.axis] - 1
        previous = [sliced(y, lines.axis, int(lines.reverse), length) for y in results]
    else:
        pairs = zip(results, initial, strict=True)
        previous = [xp.asarray(lines.previous(y, s), xp.dtype(y), y) for y, s in pairs]
        has_previous = ~lines.is_head(results[0]) if initial[0] is None else None
    starts = [
        None if start is None else xp.asarray(start, xp.dtype(y), y)
        for start, y in zip_longest(dinitial, results)
    ]
    inputs = DerivativeInputs(
        previous, _arrays(at), seeds, has_previous, starts, lines.offsets, lines.keys
    )
    return xp.apply(DERIVATIVE, inputs.flat(), _options(at, options.op, lines.reverse, **which))


def _lines(at: Point[ScanOptions]) -> Lines:
    return lines_of(at, gated=False, initial_count=len(at.options.dtypes))


# A reduction with a user's operator


def reduce_jvp(at: Point[ReduceOptions], tangents: Values) -> Values:
    scanned, dinitial = _as_scan(at), _split(at, tangents)[1]
    ends, found = _lines(scanned).opposite, []
    for dy, start in zip(scan_jvp(scanned, [*tangents, None]), dinitial, strict=True):
        last = None if dy is None else ends.at_heads(dy)
        if last is not None and start is not None:
            last = at.xp.where(_is_empty(ends, dy), at.xp.full(last.shape, start, last), last)
        found.append(last)
    return found


def reduce_vjp(at: Point[ReduceOptions], cotangents: Values, wanted: Sequence[bool]) -> Values:
    xp, scanned = at.xp, _as_scan(at)
    ends, y = _lines(scanned).opposite, scanned.results[0]
    is_last = ends.is_head(y)
    at_ends = [
        g if g is None else xp.where(is_last, ends.spread(g, y.shape), 0) for g in cotangents
    ]
    to_x, to_initial = _split(at, scan_vjp(scanned, at_ends, [*wanted, False]))
    if any(_split(at, wanted)[1]):  # an empty segment's total is the initial value
        direct = [g if g is None else xp.where(_is_empty(ends, y), g, 0) for g in cotangents]
        to_initial = list(map(total, to_initial, direct))
    return _joined(at, to_x, to_initial)


def _as_scan(at: Point[ReduceOptions]) -> Point[ScanOptions]:
    op, axis, wanted, method, tuples, transform, _ = at.options
    options = ScanOptions(op, axis, wanted, method, tuples=tuples, transform=transform)
    inputs = *at.inputs, None
    return Point(at.xp, inputs, at.xp.apply(SCAN, inputs, options), options)


def _is_empty(lines: Lines, like: Value) -> Value:
    return lines.at_heads(lines.xp.full(like.shape, 1, like)) == 0


# A built-in operator after a transform


def jvp_after_transform(jvp: Rule, at: Point[Any], tangents: Values) -> Values:
    dx, dinitial = _split(at, tangents)
    (dz,) = _through_transform(at, dx, backward=False)
    plain = _on_operands(at)
    return jvp(plain, [dz, dinitial[0], *[None] * (len(plain.inputs) - 2)])


def vjp_after_transform(
    vjp: Rule, at: Point[Any], cotangents: Values, wanted: Sequence[bool]
) -> Values:
    plain, (wants_x, wants_initial) = _on_operands(at), _split(at, wanted)
    to_z, to_initial, *_ = vjp(plain, cotangents, [any(wants_x), wants_initial[0], False, False])
    to_x: Values = []
    if any(wants_x):
        to_x = _among_floats(at, _arrays(at), _through_transform(at, [to_z], backward=True))
    return _joined(at, to_x, [to_initial])


def _on_operands(at: Point[Any]) -> Point[Any]:
    """The same call, on the array that the transform gives."""
    xp, inputs, (y, *_), options = at
    count, x = len(options.dtypes), _arrays(at)
    shape = operands.common_shape(x)
    z = xp.full(shape, 0, y)  # the rule of a sum reads no elements
    if options.op != "add":  # each line of this scan has a single element
        alone = [array.reshape((*array.shape, 1)) for array in x]
        wanted = xp.dtype(y), *[None] * (count - 1)
        mapping = ScanOptions("add", -1, wanted, options.method, tuples=options.tuples)
        given = *alone, *[None] * (2 * count + 2 - len(x))
        z = xp.apply(SCAN, given, mapping._replace(transform=options.transform))[0].reshape(shape)
    plain = options._replace(transform=None, tuples=False, dtypes=(None,))
    return Point(xp, (z, inputs[count], *inputs[2 * count :]), at.results, plain)


def _through_transform(at: Point[Any], seeds: Values, backward: bool) -> Values:
    inputs = DerivativeInputs([None], _arrays(at), seeds, None, [None], None, None)
    return at.xp.apply(DERIVATIVE, inputs.flat(), _options(at, None, False, backward=backward))


# The groups of a call's inputs


def _arrays(at: Point[Any]) -> list[Value]:
    return operands.named(at.inputs, at.options).arrays


def _result_count(at: Point[Any]) -> int:
    return len(at.results) if isinstance(at.options.op, Snapshot) else 1


def _split(at: Point[Any], values: Values) -> tuple[Values, Values]:
    """Of one value for each input, those for the arrays and those for the initial values."""
    count = len(at.options.dtypes)
    initial = [*values[count : 2 * count], *[None] * len(at.results)]
    return values[: len(_arrays(at))], initial[: _result_count(at)]


def _joined(at: Point[Any], to_x: Values, to_initial: Values) -> Values:
    """The inverse of `_split`."""
    count = len(at.options.dtypes)
    groups = [[*values, *[None] * count][:count] for values in (to_x, to_initial)]
    return [*groups[0], *groups[1], *[None] * (len(at.inputs) - 2 * count)]


def _among_floats(at: Point[Any], arrays: Values, found: Any) -> Values:
    """The next of `found` for each array of floats, and None for the others."""
    remaining = iter(found)
    return [next(remaining) if dtypes.kind(at.xp.dtype(x)) in "fc" else None for x in arrays]


def _options(
    at: Point[Any], op: Any, reverse: bool, backward: bool = False, passes_on: bool = False
) -> DerivativeOptions:
    x, options = _arrays(at), at.options
    return DerivativeOptions(
        op,
        options.transform,
        options.tuples,
        dtypes=tuple(map(at.xp.dtype, at.results[: _result_count(at)])),
        arrays=len(x),
        axis=options.axis % max(array.ndim for array in x),
        reverse=reverse,
        method=options.method,
        backward=backward,
        passes_on=passes_on,
    )
