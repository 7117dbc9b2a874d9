"""`scan`, its drop-ins, and `linear_recurrence` with its backward pass."""

from unittest import mock

import numpy as np

import numba_scan as ns
from numba_scan.cuda.scan import plan, tuning, two_pass
from numba_scan.dispatch import apply
from numba_scan.functions.adjoint import ADJOINT
from numba_scan.functions.recurrence import RecurrenceOptions
from tests.sweep import operators
from tests.sweep.operators import OPERATORS, Operation, compose, cut, keys_of, running
from tests.sweep.stage import COMPLEX, DTYPES, EITHER, FLOATS, LAYOUTS, METHODS, TIMES, around
from tests.sweep.tables import Table

OWNED = ["long rows", "short rows", "many columns", "packed columns"]
LINES = {
    "lines": ["one row", "rows", "columns", *OWNED],
    "size": ["short", "a tile", "tiles", "long"],
    "layout": LAYOUTS,
    "method": METHODS,
}
_SEGMENTS = {"reverse": EITHER, "segments": ["none", "offsets", "keys"]}
_INITIAL = {"initial": ["none", "scalar", "array"]}
_OUT = {"out": ["none", "given", "in place"]}


def owned_shapes(tuned, lines):
    """Shapes, each with its axis, in which there are enough lines for each to have one owner.

    Their lengths end at the edge of a tile or a chunk, or to one side of it.
    """
    tile, shortest = 32 * tuned.walked_items, tuned.shortest_serial_line
    fewest = max(tuned.fewest_serial_lines)
    if lines == "long rows":
        return [((tuned.fewest_walked_rows + 1, n), 1) for n in (tile, 3 * tile + 1, 2 * tile - 4)]
    if lines == "short rows":
        return [((fewest, shortest // 32 * 32 + 32), 1), ((fewest + 5, shortest + 33), 1)]
    if lines == "many columns":
        return [
            ((shortest, 2 * fewest // 64 * 64 + 64), 0),
            ((fewest // 80 + 1, shortest + 91, 80), 1),
        ]
    width = -(-fewest // tuned.counted_pieces // 32) * 32
    return [(((tuned.counted_pieces + 1) * tuned.piece + 7, width), 0)]


def sweep_shapes(stage, rng, lines, size, check):
    """Call `check(shape, axis)` on shapes that lie at the seams of the kernel's tiles.

    A tile's size depends on nearly every option, so it is read from the plan of the first call.
    """
    tuned = tuning.scan_tuning(stage.architecture)
    if lines in OWNED:
        for shape, axis in owned_shapes(tuned, lines):
            check(shape, axis)
        return
    full = tuned.threads * tuned.state_words
    widths = {"short": [3, 70], "a tile": [2, 33], "tiles": [5, 64], "long": [257]}[size]
    width = int(rng.choice(widths))

    def shaped(length, elements=3 * full):
        if lines == "one row":
            return (length,), 0
        if lines == "rows":
            return (elements // length + 2, length), 1
        return (2, length, width), 1

    if size == "short":
        for length in [1, 2, 31, 32, 33, 96] if lines != "columns" else [2, 31, 32]:
            check(*shaped(length))
        return
    tilings, cut_into_tiles = [], plan.cut
    with mock.patch.object(
        plan, "cut", lambda *a: tilings.append(cut_into_tiles(*a)) or tilings[-1]
    ):
        check(*shaped(full // 4 if lines == "columns" else full))
    tile = 1 << 15 if lines != "columns" else 256  # the CPU's
    for shape, grid, tuned, *_ in tilings[-1:]:
        is_row = hasattr(shape, "rounds")
        tile = tuned.threads * shape.vector * shape.rounds if is_row else grid.groups * shape.rows
    longest = tuned.pin_from // 8 // (2 * width if lines == "columns" else 1)
    lengths = {
        "a tile": around(tile),
        "tiles": [2 * tile + 32, two_pass.SPACING * tile + 1],
        "long": [min((tuned.window + 2) * tile + 5, longest) if lines == "rows" else longest + 5],
    }
    for length in lengths[size]:
        check(*shaped(length, 0))


class Segments:
    """The `offsets` or `keys` of a call, and the arrays of its reference."""

    def __init__(self, rng, name, shape, axis, reverse):
        self.name, self.axis, self.step, length = name, axis, -1 if reverse else 1, shape[axis]
        bounds = np.array([0, length]) if name == "none" else cut(rng, length, name == "offsets")
        self.options = {"axis": axis, "reverse": reverse}
        if name != "none":
            self.options[name] = bounds if name == "offsets" else keys_of(rng, bounds)
        count = () if name == "none" else (len(bounds) - 1,)
        self.initial_shape = (*shape[:axis], *count, *shape[axis + 1 :])
        self.numbers = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))[:: self.step]
        self.heads = np.diff(self.numbers, prepend=-1) != 0

    def in_order(self, array):
        """`array` with the scanned axis last, in the order of the scan."""
        return np.moveaxis(array, self.axis, -1)[..., :: self.step]

    def restored(self, array):
        return np.moveaxis(array[..., :: self.step], -1, self.axis)

    def spread(self, initial):
        """Each element's initial value, as `in_order` has the elements."""
        if not initial.ndim or self.name == "none":
            return initial[..., None]
        return np.moveaxis(initial, self.axis, -1)[..., self.numbers]

    def previous(self, values, starts):
        return np.where(self.heads, starts, np.roll(values, 1, -1))

    def with_ends(self, values, starts, ends):
        """The results of a scan with such ends, from the inclusive ones."""
        if ends == "include_initial":
            edges = [np.broadcast_to(start, values[0][..., :1].shape) for start in starts]
            return [np.concatenate(pair, -1) for pair in zip(edges, values, strict=True)]
        return list(map(self.previous, values, starts)) if ends == "exclusive" else values


def _out(out, x, want):
    """An array can be written over only if it is like the result."""
    first, result = (value[0] if isinstance(value, tuple) else value for value in (x, want))
    fits = (first.dtype, first.shape) == (result.dtype, result.shape)
    return None if out == "none" else x if out == "in place" and fits else want


def check_scan(stage, rng, op, dtype, cast, ends, reverse, initial, segments, out, **how):
    operation = Operation(op, dtype, cast)

    def check(shape, axis):
        x, parts = operation.sample(rng, shape), Segments(rng, segments, shape, axis, reverse)
        options = parts.options | operation.options | {"method": how["method"]}
        values = running(operation.combine, map(parts.in_order, operation.operands(x)), parts.heads)
        if initial != "none":
            own_shape = parts.initial_shape if initial == "array" else ()
            options["initial"], starts = operation.initial(rng, own_shape)
            starts = [parts.spread(start) for start in starts]
            values = operation.combine(starts, values)
        elif ends != "inclusive":
            starts = operation.identity()
        if ends != "inclusive":
            values, options[ends] = parts.with_ends(values, starts, ends), True
        x, want = operation.returned(x), operation.results(map(parts.restored, values))
        options |= {"layout": how["layout"], "out": _out(out, x, want)}
        stage.same(stage.run(ns.scan, x, operation.op, **options), want, operation.tolerance)

    sweep_shapes(stage, rng, how["lines"], how["size"], check)


def adds_nothing(case):
    """Lines with one owner have their own sizes, and no method."""
    is_other = case.size not in ("short", None) or case.method not in (METHODS[0], None)
    # Rows have an owner only if the state is wide.
    is_wide = case.op in ("multiply", "logaddexp", None) and case.dtype in (*FLOATS, *COMPLEX, None)
    return case.lines in OWNED and (is_other or ("rows" in case.lines and not is_wide))


def clash(case):
    needs_initial = case.op in ("custom", "tuple") and case.ends in ("exclusive", "include_initial")
    return (
        operators.clash(case)
        or adds_nothing(case)
        or (case.ends == "include_initial" and case.segments in ("offsets", "keys"))
        or (needs_initial and case.initial == "none")
    )


def check_drop_in(stage, rng, name, dtype, flattens, out, lines, size, layout, method):
    operation = Operation("add" if "sum" in name else "multiply", dtype, "none")

    def check(shape, axis):
        (x,), options = operation.sample(rng, shape), {"axis": None if flattens else axis}
        if name.startswith("nan") and dtype in FLOATS + COMPLEX:
            x[rng.random(shape) < 0.1] = np.nan
        if name.startswith("cumulative"):
            options = {"axis": axis, "include_initial": flattens}
        want = getattr(np, name)(x.astype(operation.exact), **options).astype(operation.dtype)
        options |= {"layout": layout, "method": method, "out": _out(out, x, want)}
        stage.same(stage.run(getattr(ns, name), x, **options), want)

    sweep_shapes(stage, rng, lines, size, check)


def _coefficients(rng, shape, dtype, factors, gated=False):
    """The argument `a`, and `a` and `b` as whole arrays of an exact type."""
    exact = np.dtype("c16" if dtype in COMPLEX else "f8")
    own_shape = {"array": shape, "broadcast": shape[-1:], "scalar": ()}[factors]
    units = [-1, 1, 1j] if dtype in COMPLEX else [-1, 1]
    a = rng.choice([0, *[1] * 300] if gated else units, own_shape).astype(exact)
    given = a.astype(dtype) if own_shape else a.item()
    return given, np.broadcast_to(a, shape), rng.integers(-3, 4, shape).astype(exact)


def _initial(rng, initial, parts, dtype):
    """The argument, and each element's initial value."""
    if initial == "none":
        return None, np.array(0)
    start = rng.integers(-3, 4, parts.initial_shape if initial == "array" else ())
    return start.astype(dtype) if start.ndim else float(start), parts.spread(start)


def check_recurrence(stage, rng, dtype, factors, reverse, initial, segments, out, **how):
    def check(shape, axis):
        given, a, b = _coefficients(rng, shape, dtype, factors)
        parts = Segments(rng, segments, shape, axis, reverse)
        first, starts = _initial(rng, initial, parts, dtype)
        scale, shift = running(compose, map(parts.in_order, (a, b)), parts.heads)
        b, want = b.astype(dtype), parts.restored(scale * starts + shift).astype(dtype)
        options = {"layout": how["layout"], "method": how["method"], "out": _out(out, b, want)}
        got = stage.run(ns.linear_recurrence, given, b, initial=first, **options, **parts.options)
        stage.same(got, want)

    sweep_shapes(stage, rng, how["lines"], how["size"], check)


def check_backward_pass(stage, rng, dtype, factors, reverse, initial, segments, results, **how):
    """The frameworks reach this primitive through their gradients of scans and recurrences."""
    products, gated = results == "products", results == "gated"

    def backward(a, g, h, initial, axis, reverse, offsets=None, keys=None, device=None):
        options = RecurrenceOptions(axis, reverse, None, how["method"], gated)
        return tuple(apply(ADJOINT, (a, g, h, initial, offsets, keys), options, (), device, None))

    def check(shape, axis):
        given, a, g = _coefficients(rng, shape, dtype, factors, gated)
        parts, h = Segments(rng, segments, shape, axis, reverse), rng.integers(-1, 2, shape)
        first, starts = _initial(rng, initial, parts, dtype)
        late = np.roll(parts.in_order(a), -1, -1)[..., ::-1], parts.in_order(g)[..., ::-1]
        adjoint = running(compose, late, np.roll(parts.heads, -1)[::-1])[1][..., ::-1]
        want = adjoint, adjoint * parts.previous(parts.in_order(h), starts)
        arrays = given, g.astype(dtype), h.astype(dtype) if products else None, first
        got = stage.run(backward, *arrays, layout=how["layout"], **parts.options)
        want = tuple(parts.restored(each).astype(dtype) for each in want[: 1 + products])
        # A segment's last step reads the result before it, which 16 bits have rounded.
        stage.same(got, want, 2**-6 * (dtype in FLOATS[:2]))

    sweep_shapes(stage, rng, how["lines"], how["size"], check)


_DROP_INS = ["cumsum", "cumprod", "nancumsum", "nancumprod", "cumulative_sum", "cumulative_prod"]
_RECURRENCE = {"dtype": FLOATS + COMPLEX, "factors": ["array", "broadcast", "scalar"]}
_RECURRENCE |= _SEGMENTS | _INITIAL | LINES
TABLES = {
    "scan": Table(
        check_scan,
        {"op": OPERATORS, "dtype": DTYPES, "cast": ["none", "wider", "transform"]}
        | {"ends": ["inclusive", "exclusive", "include_initial"]}
        | _SEGMENTS
        | _INITIAL
        | LINES
        | _OUT,
        clash,
        complete=("ends", "reverse", "initial", "segments", "lines", "method"),
    ),
    "cumulative": Table(
        check_drop_in,
        {"name": _DROP_INS, "dtype": [each for each in DTYPES if each not in TIMES]}
        | {"flattens": EITHER}
        | LINES
        | _OUT,
        adds_nothing,
    ),
    "linear_recurrence": Table(
        check_recurrence,
        _RECURRENCE | _OUT,
        adds_nothing,
        complete=("initial", "segments", "lines", "method"),
    ),
    "backward": Table(
        check_backward_pass,
        # Only the frameworks call it, and their arrays are never byte-swapped.
        _RECURRENCE | {"results": ["adjoint", "products", "gated"], "layout": LAYOUTS[:-1]},
        lambda case: (
            adds_nothing(case)
            or (case.segments == "keys" and case.initial == "array")
            or (case.results == "gated" and case.factors == "scalar")
        ),
    ),
}
