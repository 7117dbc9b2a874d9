"""The reductions and the compactions."""

import numpy as np

import numba_scan as ns
from numba_scan.cuda.groups import tuning
from numba_scan.cuda.scan.two_pass import SPACING
from tests.groups.reference import fitted, run_offsets
from tests.sort.inputs import awkward
from tests.sweep import operators
from tests.sweep.operators import OPERATORS, Operation, cut, keys_of, running
from tests.sweep.stage import BFLOAT16, DTYPES, EITHER, LAYOUTS, METHODS, around
from tests.sweep.tables import Table

LINES = ["one row", "rows", "columns", "wide columns"]
_HOW = {"size": ["short", "a tile", "tiles"], "layout": LAYOUTS, "method": METHODS}
_OPERATION = {"op": OPERATORS, "dtype": DTYPES, "cast": ["none", "wider", "transform"]}
_ROOM = {"room": ["any", "too little", "to spare"]}


def _lengths(stage, size, is_reduction):
    tuned = tuning.groups_tuning(stage.architecture)
    # A thread of a reduction takes an odd number of steps, and fewer if the state is wide.
    steps = {(tuned.state_words >> shift) - 1 | 1 for shift in range(4)} if is_reduction else {32}
    tiles = [tuned.threads * count for count in steps]
    many = [2 * max(tiles), (SPACING + 1) * max(tiles) + 3, (tuned.window + 2) * max(tiles)]
    return {"short": [1, 2, 31, 32, 33], "a tile": around(*tiles), "tiles": many}[size]


def reduced_shapes(stage, lines, size):
    """Shapes, each with its axis."""
    for length in _lengths(stage, size, is_reduction=True):
        shapes = {"one row": (length,), "rows": (3, length), "columns": (2, length, 3)}
        shapes["wide columns"] = 1, length // 16 + 1 if length > 1000 else length, 70
        yield shapes[lines], int(lines != "one row")


def hard_keys(rng, dtype, shape):
    """Random bits, extremes, zeros of both signs, NaNs and NaT."""
    if dtype == "bfloat16":
        return (awkward("f4", shape, rng).view("u4") >> 16).astype("u2").view(BFLOAT16)
    return awkward(dtype, shape, rng)


def sized(rng, room, *results, axis=0):
    """The `size` option for results of this length, and what the call then returns."""
    if room == "any":
        return {}, results
    count = results[0].shape[axis]
    size = count // 2 if room == "too little" else count + int(rng.integers(1, 300))
    return {"size": size}, (*[fitted(each, size, 0, axis) for each in results], np.array(count))


def totals_of(operation, x, offsets, axis, starts, is_seeded):
    """The total of each segment, along the last axis. `starts` is what an empty one gives."""
    heads = np.isin(np.arange(offsets[-1]), offsets)
    values = [np.moveaxis(part, axis, -1) for part in operation.operands(x)]
    totals = [part[..., offsets[1:] - 1] for part in running(operation.combine, values, heads)]
    if starts is None:
        return totals
    totals = operation.combine(starts, totals) if is_seeded else totals
    return [np.where(np.diff(offsets) > 0, *pair) for pair in zip(totals, starts, strict=True)]


def check_reduce(stage, rng, op, dtype, cast, lines, segments, initial, out, size, **how):
    operation = Operation(op, dtype, cast)
    for shape, axis in reduced_shapes(stage, lines, size):
        length = shape[axis]
        x, options = operation.sample(rng, shape), operation.options | how | {"axis": axis}
        offsets = np.array([0, length]) if segments == "none" else cut(rng, length, True)
        kept = (*shape[:axis], len(offsets) - 1, *shape[axis + 1 :])
        result_shape = kept if segments != "none" else (*shape[:axis], *shape[axis + 1 :])
        if segments != "none":
            options["offsets"] = offsets.astype(segments)
        starts = None if op in ("custom", "tuple") else operation.identity()
        if initial != "none":
            own_shape = result_shape if initial == "array" else ()
            options["initial"], starts = operation.initial(rng, own_shape)
            starts = [np.moveaxis(s.reshape(kept), axis, -1) if s.ndim else s for s in starts]
        totals = totals_of(operation, x, offsets, axis, starts, initial != "none")
        want = operation.results(np.moveaxis(t, -1, axis).reshape(result_shape) for t in totals)
        options["out"] = want if out else None
        got = stage.run(ns.reduce, operation.returned(x), operation.op, **options)
        stage.same(got, want, operation.tolerance)


def _reduce_clash(case):
    has_no_identity = case.op in ("custom", "tuple") and case.initial == "none"
    return operators.clash(case) or (has_no_identity and case.segments in ("int32", "int64"))


def check_reduce_by_key(stage, rng, op, dtype, cast, keys, columns, room, size, **how):
    operation = Operation(op, dtype, cast)
    for length in _lengths(stage, size, is_reduction=True):
        x, offsets = operation.sample(rng, (length, *[3] * columns)), cut(rng, length, False)
        labels = keys_of(rng, offsets).astype(keys)
        totals = totals_of(operation, x, offsets, 0, None, False)
        totals = [np.moveaxis(part, -1, 0).astype(operation.dtype) for part in totals]
        options, (firsts, *totals) = sized(rng, room, labels[offsets[:-1]], *totals)
        options |= operation.options | how
        got = stage.run(ns.reduce_by_key, labels, operation.returned(x), operation.op, **options)
        stage.same(got[0], firsts)
        stage.same(got[1], operation.returned(totals[: operation.count]), operation.tolerance)
        stage.same(got[2:], tuple(totals[operation.count :]))


def _flags(rng, dtype, shape):
    flags = hard_keys(rng, dtype, shape)
    flags[rng.random(shape) < rng.random() ** 0.3] = np.zeros((), flags.dtype)
    return flags


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def check_compress(stage, rng, dtype, condition, slices, room, size, **how):
    for length in _lengths(stage, size, is_reduction=False):
        shapes = {"none": ((length,), None), "rows": ((length, 4), 0), "columns": ((3, length), 1)}
        shape, axis = shapes[slices]
        a, flags = hard_keys(rng, dtype, shape), _flags(rng, condition, length)
        options, want = sized(rng, room, np.compress(flags, a, axis), axis=axis or 0)
        stage.same_bits(as_tuple(stage.run(ns.compress, flags, a, axis, **options, **how)), want)


def check_flatnonzero(stage, rng, dtype, room, size, **how):
    for length in _lengths(stage, size, is_reduction=False):
        a = _flags(rng, dtype, (2, length // 2) if length % 2 == 0 else length)
        options, want = sized(rng, room, np.flatnonzero(a != np.zeros((), a.dtype)))
        stage.same(as_tuple(stage.run(ns.flatnonzero, a, **options, **how)), want)


def check_run_length_encode(stage, rng, dtype, room, size, **how):
    for length in _lengths(stage, size, is_reduction=False):
        lengths = np.diff(cut(rng, length, False))
        a = np.repeat(hard_keys(rng, dtype, len(lengths)), lengths)
        offsets = run_offsets(a)
        options, want = sized(rng, room, a[offsets[:-1]], np.diff(offsets))
        stage.same_bits(stage.run(ns.run_length_encode, a, **options, **how), want)


TABLES = {
    "reduce": Table(
        check_reduce,
        _OPERATION
        | {"lines": LINES, "segments": ["none", "int32", "int64"]}
        | {"initial": ["none", "scalar", "array"], "out": EITHER}
        | _HOW,
        _reduce_clash,
    ),
    "reduce_by_key": Table(
        check_reduce_by_key,
        _OPERATION | {"keys": ["uint8", "int32", "float64"], "columns": EITHER} | _ROOM | _HOW,
        operators.clash,
    ),
    "compress": Table(
        check_compress,
        {"dtype": DTYPES, "condition": ["bool", "int32", "float64"]}
        | {"slices": ["none", "rows", "columns"]}
        | _ROOM
        | _HOW,
    ),
    "flatnonzero": Table(check_flatnonzero, {"dtype": DTYPES} | _ROOM | _HOW),
    "run_length_encode": Table(check_run_length_encode, {"dtype": DTYPES} | _ROOM | _HOW),
}
