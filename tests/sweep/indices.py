"""`scan` and `reduce` with `return_indices`."""

import numpy as np

import numba_scan as ns
from tests.sweep import groups, operators, scans
from tests.sweep.operators import Operation, cut, running
from tests.sweep.stage import DTYPES, EITHER, LAYOUTS, METHODS
from tests.sweep.tables import Table


def _with_indices(operation, ties):
    """`combine` for pairs of values and their indices."""

    def combine(left, right):
        (best,) = operation.combine(left[:1], right[:1])
        attains = [
            (side[0] == best) | (side[0] != side[0]) & (best != best) for side in (left, right)
        ]
        return best, np.where(attains[0] if ties == "first" else ~attains[1], left[1], right[1])

    return combine


def _pairs(operation, x, in_order, axis):
    (values,) = operation.operands(x)
    return in_order(values), in_order(np.indices(values.shape)[axis])


def check_scan(stage, rng, op, dtype, cast, ends, reverse, initial, segments, lines, size, **how):
    operation = Operation(op, dtype, cast)
    combine = _with_indices(operation, "last")

    def check(shape, axis):
        x, parts = operation.sample(rng, shape), scans.Segments(rng, segments, shape, axis, reverse)
        options = parts.options | operation.options | how | {"return_indices": True}
        pairs = running(combine, _pairs(operation, x, parts.in_order, axis), parts.heads)
        starts = *operation.identity(), -1
        if initial != "none":
            own_shape = parts.initial_shape if initial == "array" else ()
            options["initial"], (start,) = operation.initial(rng, own_shape)
            starts = parts.spread(start), -1
            pairs = combine(starts, pairs)
        values, indices = map(parts.restored, parts.with_ends(pairs, starts, ends))
        options |= {ends: True} if ends != "inclusive" else {}
        stage.same(stage.run(ns.scan, *x, op, **options), (operation.results([values]), indices))

    scans.sweep_shapes(stage, rng, lines, size, check)


def check_reduce(stage, rng, op, dtype, cast, lines, segments, initial, size, **how):
    operation = Operation(op, dtype, cast)
    combine = _with_indices(operation, "first")
    for shape, axis in groups.reduced_shapes(stage, lines, size):
        x, length = operation.sample(rng, shape), shape[axis]
        options = operation.options | how | {"axis": axis, "return_indices": True}
        offsets = np.array([0, length])
        if segments:
            options["offsets"] = offsets = cut(rng, length, True)
        pairs = _pairs(operation, x, lambda array, axis=axis: np.moveaxis(array, axis, -1), axis)
        pairs = running(combine, pairs, np.isin(np.arange(length), offsets))
        pairs, starts = [part[..., offsets[1:] - 1] for part in pairs], (*operation.identity(), -1)
        if initial:
            options["initial"], (start,) = operation.initial(rng, ())
            starts = start, -1
            pairs = combine(starts, pairs)
        pairs = [np.where(np.diff(offsets) > 0, *each) for each in zip(pairs, starts, strict=True)]
        values, indices = [np.moveaxis(p, -1, axis) if segments else p[..., 0] for p in pairs]
        stage.same(stage.run(ns.reduce, *x, op, **options), (operation.results([values]), indices))


_COMMON = {"op": ["maximum", "minimum", "fmax", "fmin"], "dtype": DTYPES}
_COMMON |= {"cast": ["none", "wider", "transform"], "layout": LAYOUTS, "method": METHODS}
TABLES = {
    "scan, with indices": Table(
        check_scan,
        _COMMON
        | {"ends": ["inclusive", "exclusive", "include_initial"], "reverse": EITHER}
        | {"initial": ["none", "scalar", "array"], "segments": ["none", "offsets", "keys"]}
        | {"lines": ["one row", "rows", "columns", "many columns", "packed columns"]}
        | {"size": ["short", "a tile", "tiles"]},
        scans.clash,
    ),
    "reduce, with indices": Table(
        check_reduce,
        _COMMON
        | {"segments": EITHER, "initial": EITHER}
        | {"lines": groups.LINES, "size": ["short", "a tile", "tiles"]},
        operators.clash,
    ),
}
