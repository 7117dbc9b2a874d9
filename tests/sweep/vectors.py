"""The scans whose steps are matrices: `matrix_recurrence`, and the derivative of an operator."""

import numpy as np

import numba_scan as ns
from numba_scan.dispatch import apply
from numba_scan.functions.derivative import DERIVATIVE, DerivativeOptions
from numba_scan.interop.numpy import import_dtype
from numba_scan.operators.snapshot import snapshot
from tests.sweep import scans
from tests.sweep.operators import compose, running
from tests.sweep.stage import COMPLEX, EITHER, FLOATS, LAYOUTS
from tests.sweep.tables import Table


def _units(rng, shape, dtype):
    """Factors whose products neither grow nor round."""
    return rng.choice([-1, 1, 1j] if dtype in COMPLEX else [-1.0, 1], shape)


def check_matrix_recurrence(stage, rng, dtype, n, matrices, reverse, initial, segments, **how):
    """Each matrix moves the entries on by one place and scales them. So each is a recurrence."""

    def check(shape, axis):
        parts, length = scans.Segments(rng, segments, shape, axis, reverse), shape[axis]
        a = _units(rng, shape if matrices == "array" else (), dtype)
        b = rng.integers(-3, 4, (n, *shape))
        first, starts = None, [np.array(0)] * n
        if initial != "none":
            first = rng.integers(-3, 4, (n, *parts.initial_shape) if initial == "array" else n)
            starts = [parts.spread(np.asarray(start)) for start in first]
            first = np.moveaxis(first, 0, -1).astype(dtype)

        # Following an entry as it moves gives a plain recurrence.
        places = np.arange(length)
        steps = places - np.maximum.accumulate(places * parts.heads) + 1
        terms, want = np.stack(list(map(parts.in_order, b))), 0
        factors = parts.in_order(np.broadcast_to(a, shape))
        for entry, start in enumerate(starts):
            is_there = np.arange(n).reshape(n, *[1] * len(shape)) == (entry + steps) % n
            scale, shift = running(
                compose, (factors, (terms * is_there).sum(0) + 0 * factors), parts.heads
            )
            want = want + is_there * (scale * start + shift)
        want = np.stack(list(map(parts.restored, want)), -1).astype(dtype)

        A = (a[..., None, None] * np.roll(np.eye(n), 1, 0)).astype(dtype)
        options = parts.options | {
            "initial": first,
            "layout": how["layout"],
            "method": how["method"],
        }
        stage.same(
            stage.run(ns.matrix_recurrence, A, np.moveaxis(b, 0, -1).astype(dtype), **options), want
        )

    scans.sweep_shapes(stage, rng, how["lines"], how["size"], check)


def turn(left, right):
    """Its Jacobian has zeros in other places than its transpose has."""
    return left[1] * right[0], left[0] * right[1]


def turn_three_pairs(left, right):
    """Its matrices are too wide for a tile."""
    return turn(left[:2], right[:2]) + turn(left[2:4], right[2:4]) + turn(left[4:], right[4:])


def check_derivative(stage, rng, dtype, pairs, mode, reverse, segments, **how):
    """The frameworks reach this primitive through their derivatives of a user's operator.

    It takes the previous results as they are given, so the step need not be associative.
    """
    backward, count = mode != "forward", 2 * pairs
    op = snapshot(turn if pairs == 1 else turn_three_pairs)

    def derivative(*inputs, axis, reverse, offsets=None, keys=None, device=None):
        own = (import_dtype(np.dtype(dtype)),) * count
        options = DerivativeOptions(
            op, None, True, own, count, axis, reverse, how["method"], backward
        )
        options = options._replace(passes_on=mode == "to initial")
        inputs = *inputs, None, *[None] * count, offsets, keys
        return tuple(apply(DERIVATIVE, inputs, options, (), device, None))

    def check(shape, axis):
        parts = scans.Segments(rng, segments, shape, axis, reverse)
        previous, x = _units(rng, (2, 2, *shape), dtype)
        seeds = rng.integers(-2, 3, (2, *shape)) * _units(rng, (2, *shape), dtype)
        ordered = [np.stack(list(map(parts.in_order, pair))) for pair in (previous, x, seeds)]
        found = (_gradients if backward else _tangents)(*ordered, parts.heads)
        groups = found if mode == "to initial" else found[-1:]
        want = [parts.restored(each).astype(dtype) for group in groups for each in [*group] * pairs]
        arrays = [each.astype(dtype) for pair in (previous, x, seeds) for each in [*pair] * pairs]
        stage.same(
            stage.run(derivative, *arrays, layout=how["layout"], **parts.options), tuple(want)
        )

    scans.sweep_shapes(stage, rng, how["lines"], how["size"], check)


def _crossing(factors, terms, heads):
    """`h[i] = factors[i] * h[i - 1][::-1] + terms[i]`, for pairs along the first axis."""

    def untwisted(pair):
        return np.where(np.arange(len(heads)) % 2, pair[::-1], pair)

    return untwisted(running(compose, (untwisted(factors), untwisted(terms)), heads)[1])


def _tangents(previous, x, dx, heads):
    return [_crossing(x, previous[::-1] * dx, heads)]


def _gradients(previous, x, g, heads):
    """What each step passes on, and the gradient of `x`."""
    later, tails = np.roll(x, -1, -1)[::-1], np.roll(heads, -1)
    total = _crossing(later[..., ::-1], g[..., ::-1], tails[::-1])[..., ::-1]
    return [(total * x)[::-1], total * previous[::-1]]


def _clash(case):
    """Lines with owners have many elements, and these cases many arrays."""
    is_large = case.lines in scans.OWNED or case.size == "tiles"
    return scans.adds_nothing(case) or (is_large and (case.pairs == 3 or case.n == 7))


_COMMON = scans.LINES | {"size": ["short", "a tile", "tiles"], "dtype": FLOATS + COMPLEX}
_COMMON |= {"reverse": EITHER, "segments": ["none", "offsets", "keys"]}
TABLES = {
    "matrix_recurrence": Table(
        check_matrix_recurrence,
        _COMMON
        | {"n": [1, 2, 3, 7], "matrices": ["array", "one"], "initial": ["none", "one", "array"]},
        _clash,
    ),
    "derivative": Table(
        check_derivative,
        # Only the frameworks call it, and their arrays are never byte-swapped.
        _COMMON
        | {"pairs": [1, 3], "mode": ["forward", "backward", "to initial"]}
        | {"layout": LAYOUTS[:-1]},
        _clash,
    ),
}
