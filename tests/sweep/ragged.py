"""Ragged selection, and sampling."""

import numpy as np

import numba_scan as ns
from numba_scan.cuda.sample import tuning as sample_tuning
from numba_scan.cuda.select import tuning as select_tuning
from tests.sample import reference
from tests.sort.inputs import expected_order
from tests.sort.ragged import by_segment, first_keys, uneven_offsets
from tests.sweep.groups import hard_keys
from tests.sweep.stage import BFLOAT16, DTYPES, EITHER, FLOATS, LAYOUTS, METHODS, TIMES, around
from tests.sweep.tables import Table


def _wide(keys):
    return keys.astype("f4") if keys.dtype == BFLOAT16 else keys


def _lengths(stage, size):
    tuned = select_tuning.select_tuning(stage.architecture)
    short = [items * lanes for items, lanes in tuned.short_shapes]
    sizes = {"short": [1, *short], "a block": [tuned.shortest_selected, tuned.block_length]}
    return sizes.get(size, [tuned.block_length + 1, 30 * tuned.block_length + 5])


def check_topk(stage, rng, dtype, cuts, index, size, k, largest, axis, **how):
    tuned = select_tuning.select_tuning(stage.architecture)
    shapes = tuned.segment_shape, *tuned.tournament_shapes
    k = {"few": 3, "some": shapes[0].capacity // 2 + 1, "many": shapes[1].capacity}.get(
        k, shapes[-1].capacity + 1
    )
    for length in _lengths(stage, size):
        table = hard_keys(rng, dtype, (3, length))
        if cuts == "offsets":
            bounds = uneven_offsets(rng, length)
            rows, between = (
                [x for row in table for x in np.split(row, bounds[1:-1])],
                [len(bounds) - 1],
            )
        else:
            bounds = np.array([length, rng.integers(min(k, length) + 1), rng.integers(length + 1)])
            rows, between = [row[:count] for row, count in zip(table, bounds, strict=True)], []
        want = first_keys(
            rows, k, largest, lambda row, **order: expected_order(_wide(row), **order)
        )
        want = tuple(np.moveaxis(x.reshape(3, *between, k), 0, 0 if axis else -1) for x in want)
        options = {cuts: bounds.astype(index), "axis": axis, "largest": largest}
        stage.same_bits(stage.run(ns.topk, table if axis else table.T, k, **options, **how), want)


def check_quantile(stage, rng, dtype, ragged, size, rule, axis, layout):
    for length in _lengths(stage, size):
        # Any quarter of the way between two multiples of 4 is exact in every dtype.
        table = (4 * rng.integers(0, 30, (3, length))).astype(dtype)
        if table.dtype.kind not in "iu":
            table[rng.random(table.shape) < [[0], [0.3], [1]]] = "NaT" if dtype in TIMES else np.nan
        keys, prefix = table if axis else table.T, "" if ragged == "offsets" else "nan"
        name, arguments, options = f"{prefix}quantile", ([0.75, 0.0],), {"method": rule}
        if rule == "median":
            name, arguments, options = f"{prefix}median", (), {}

        def one_row(row, name=name, arguments=arguments, options=options, skips=bool(prefix)):
            kept = row[row == row] if skips and (row == row).any() else row
            return getattr(np, name.removeprefix("nan"))(kept, *arguments, **options)

        def of_rows(part, axis, one_row=one_row):
            return np.stack([one_row(row) for row in np.moveaxis(part, axis, -1)], -1)

        exact = keys if keys.dtype.kind in "cmM" else keys.astype("f8")
        offsets = None if ragged == "NaN" else uneven_offsets(rng, length)[[0, 1, -2, -1]]
        offsets = offsets if offsets is None else np.sort(offsets)
        want = (
            of_rows(exact, axis) if offsets is None else by_segment(of_rows, exact, offsets, axis)
        )
        got = stage.run(
            getattr(ns, name), keys, *arguments, axis, offsets=offsets, layout=layout, **options
        )
        stage.same(got.astype(want.dtype), want)


def check_sample(stage, rng, dtype, size, logits, top_k, top_p, min_p, temperature, layout):
    tuned, rows = sample_tuning.sample_tuning(stage.architecture), 5
    limits = [shape.threads * tuned.keys_per_thread for shape in tuned.shapes]
    lengths = {
        "a warp": [1, 31, limits[0]],
        "a block": around(limits[1]),
        "long": [3 * limits[-1] + 1],
    }
    given = {"top_k": (top_k, 1, 3000), "top_p": (top_p, 0.1, 1), "min_p": (min_p, 0, 0.2)}
    for length in lengths[size]:
        options = {}
        for name, (form, low, high) in (given | {"temperature": (temperature, 0.3, 2)}).items():
            values = (
                np.geomspace(low, high, rows).astype(int)
                if name == "top_k"
                else rng.uniform(low, high, rows)
            )
            if form != "none":
                options[name] = values[2].item() if form == "number" else values.astype(form)
        keys, uniform = (
            reference.logits_of(rng, logits, (rows, length)).astype(dtype),
            rng.random(rows),
        )
        reference.check(
            stage.run(ns.sample, keys, uniform, layout=layout, **options), keys, uniform, **options
        )


_SIZES = {"size": ["short", "a block", "blocks"], "axis": [0, 1], "layout": LAYOUTS}
_FORMS = ["none", "number", "float32", "float64", "float16"]
TABLES = {
    "topk, ragged": Table(
        check_topk,
        {"dtype": DTYPES, "cuts": ["offsets", "lengths"], "index": ["int32", "int64", "uint32"]}
        | {"k": ["few", "some", "many", "too many"], "largest": EITHER, "method": METHODS}
        | _SIZES
        | {"layout": ["dense", "shifted", "byte-swapped"]},
        complete=("cuts", "k", "size"),
    ),
    "quantile, ragged": Table(
        check_quantile,
        {
            "dtype": [*FLOATS, "int16", "uint64", "complex64", *TIMES],
            "ragged": ["offsets", "NaN", "both"],
        }
        | {"rule": ["median", "linear", "nearest", "averaged_inverted_cdf"]}
        | _SIZES,
        lambda case: (
            (case.dtype == "complex64" and case.rule not in ("median", None))
            or (case.dtype == "M8[D]" and case.rule == "median")
        ),
        complete=("dtype", "size"),
    ),
    "sample": Table(
        check_sample,
        {"dtype": FLOATS, "size": ["a warp", "a block", "long"], "logits": reference.KINDS}
        | {
            "top_k": ["none", "number", "int32", "int64", "uint16"],
            "top_p": _FORMS,
            "min_p": _FORMS,
        }
        | {"temperature": _FORMS, "layout": LAYOUTS},
        complete=("dtype", "size", "logits"),
    ),
}
