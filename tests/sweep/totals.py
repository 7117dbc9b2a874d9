"""Totals by index, counts, and their inverse."""

import numpy as np

import numba_scan as ns
from numba_scan.cuda.counts import expansion
from numba_scan.cuda.tuning import hardware
from tests.groups.reference import fitted
from tests.sweep import operators
from tests.sweep.groups import as_tuple, hard_keys, sized, totals_of
from tests.sweep.operators import OPERATORS, Operation
from tests.sweep.stage import INTEGERS, LAYOUTS, METHODS, around
from tests.sweep.tables import Table


def check_reduce_by_index(stage, rng, op, dtype, row, initial, index, length, **how):
    operation = Operation(op, dtype, "none")
    for count in 1, 33, 3000 if row else 70_001:
        indices = rng.integers(-(index == "int64"), min(length, np.iinfo(index).max), count)
        x, options = operation.sample(rng, (count, *row)), operation.options | how
        order = np.argsort(indices, kind="stable")
        offsets = np.array([0, *np.searchsorted(indices[order], range(length + 1))])
        starts = None if op in ("custom", "tuple") else operation.identity()
        if initial != "none":
            options["initial"], starts = operation.initial(
                rng, (length, *row) * (initial == "array")
            )
            # The first segment has the slices that are left out.
            starts = [np.moveaxis(s[[0, *range(length)]], 0, -1) if s.ndim else s for s in starts]
        totals = totals_of(
            operation, [part[order] for part in x], offsets, 0, starts, initial != "none"
        )
        want = operation.results(np.moveaxis(total, -1, 0)[1:] for total in totals)
        arguments = indices.astype(index), operation.returned(x), operation.op
        stage.same(
            stage.run(ns.reduce_by_index, *arguments, length=length, **options),
            want,
            operation.tolerance,
        )


def check_bincount(stage, rng, dtype, bins, keys, weights, room, **how):
    words = 1 << (hardware(stage.architecture).shared_bytes // 4).bit_length() - 1
    bins = {"few": 3, "guessed": 4097, "all that fit": words, "cached": words + 1}[bins]
    bins = min(bins, 2 if dtype == "bool" else int(np.iinfo(dtype).max) + 1)
    for count in 0, 1, 1025, 200_003:
        x = rng.integers(0, bins, count)
        x[rng.random(count) < {"uniform": 0, "skewed": 0.5, "equal": 1}[keys]] = bins - 1
        given = None if weights == "none" else rng.integers(0, 9, count).astype(weights)
        want = np.bincount(x, given if given is None else given.astype("f8"))
        want = want.astype("i8" if given is None else "f8")
        length = {"any": None, "too little": bins // 2, "to spare": bins + 2}[room]
        got = stage.run(ns.bincount, x.astype(dtype), given, length=length, **how)
        stage.same(got, want if length is None else fitted(want, length))


def check_repeat(stage, rng, dtype, counts, index, slices, room, **how):
    for length in 1, 33, *around(expansion.TILE):
        shapes = {"none": ((length,), None), "rows": ((length, 4), 0), "columns": ((3, length), 1)}
        (shape, axis), uneven = shapes[slices], np.minimum(rng.zipf(1.7, length) - 1, 120)
        repeats = {
            "one for all": 3,
            "even": np.ones(length, index),
            "uneven": uneven.astype(index),
        }[counts]
        a = hard_keys(rng, dtype, shape)
        options, want = sized(
            rng, room, np.repeat(a, np.asarray(repeats, int), axis), axis=axis or 0
        )
        stage.same_bits(as_tuple(stage.run(ns.repeat, a, repeats, axis, **options, **how)), want)


_HOW = {"layout": LAYOUTS, "method": METHODS}
_ROOM = {"room": ["any", "too little", "to spare"]}
TABLES = {
    "reduce_by_index": Table(
        check_reduce_by_index,
        {"op": OPERATORS, "dtype": ["bool", "int8", "int64", "bfloat16", "float32", "complex128"]}
        | {"row": [(), (3,), (2, 35)], "initial": ["none", "scalar", "array"]}
        | {"index": ["uint8", "int32", "int64"], "length": [1, 255, 256, 3001]}
        | _HOW,
        lambda case: (
            operators.clash(case) or (case.op in ("custom", "tuple") and case.initial == "none")
        ),
    ),
    "bincount": Table(
        check_bincount,
        {"dtype": ["bool", *INTEGERS], "bins": ["few", "guessed", "all that fit", "cached"]}
        | {
            "keys": ["uniform", "skewed", "equal"],
            "weights": ["none", "int8", "bfloat16", "float64"],
        }
        | _ROOM
        | _HOW,
    ),
    "repeat": Table(
        check_repeat,
        {
            "dtype": ["bool", "int16", "float32", "M8[D]", "complex128"],
            "counts": ["one for all", "even", "uneven"],
        }
        | {"index": ["uint8", "int32", "uint64"], "slices": ["none", "rows", "columns"]}
        | _ROOM
        | _HOW,
    ),
}
