"""The sorts, selection, and the functions that sort to group and search."""

import numpy as np

import numba_scan as ns
from numba_scan.core.ranks import METHODS as QUANTILE_METHODS
from numba_scan.cuda.move import tuning as move_tuning
from numba_scan.cuda.search import tuning as search_tuning
from numba_scan.cuda.select import tuning as select_tuning
from numba_scan.cuda.sort import tuning as sort_tuning
from numba_scan.operations.lexsort import WIDE_ROW
from tests.groups.reference import fitted, run_offsets
from tests.sort.checks import sort_with_nan_first, topk_with_nan_first
from tests.sort.inputs import expected_order, order_with_nan_first
from tests.sweep.groups import hard_keys
from tests.sweep.operators import WIDER, cut
from tests.sweep.stage import (
    BFLOAT16,
    COMPLEX,
    DTYPES,
    EITHER,
    FLOATS,
    INTEGERS,
    LAYOUTS,
    METHODS,
    TIMES,
    around,
    kind,
)
from tests.sweep.tables import Table

_HOW = {"layout": LAYOUTS, "method": METHODS}
_MIXING = [name for name, method in QUANTILE_METHODS.items() if not method.takes_keys]
_LINES = {"lines": ["one row", "rows", "columns"]}


def _comparable(keys):
    return keys.astype(np.float32) if keys.dtype == BFLOAT16 else keys


def _order(keys, axis=-1, **options):
    return expected_order(_comparable(keys), axis, **options)


def _shaped(stage, lines, length):
    """A shape and its axis. Short rows are many enough to fill the GPU."""
    rows = 3 if length > 5000 else stage.multiprocessors + 3
    return {"rows": ((rows, length), 1), "columns": ((length, rows), 0)}.get(lines, ((length,), 0))


def _sort_lengths(stage, size, dtype):
    tuned, width = sort_tuning.sort_tuning(stage.architecture), np.dtype(dtype).itemsize
    block, small = tuned.longest_in_block, tuned.small_keys_per_sm * stage.multiprocessors
    return {
        "a thread": [1, 2, 5, 16, 17, 32],
        "a warp": [33, *around(tuned.longest_in_warp)],
        "a block": [block // 4 + 1, *around(block // 2, block)],
        "blocks": [*around(2 * block), 4 * block + 1, 9 * block],
        "passes": [max(small, 9 * block) + 1],
        "counted": [tuned.counting_from[width > 1] + step for step in (-1, 0)],
        "hybrid": [tuned.hybrid_from[width == 8]],
    }[size]


def check_sort(stage, rng, name, dtype, size, lines="one row", bits=False, out="none", **options):
    for length in _sort_lengths(stage, size, dtype):
        shape, axis = _shaped(stage, lines, length)
        keys, ordering = hard_keys(rng, dtype, shape), {"descending": options["descending"]}
        if size == "hybrid":  # which is only for keys that are spread out
            keys = rng.integers(0, 256, keys.nbytes, np.uint8).view(keys.dtype)
        if lines == "segments":
            ordering["offsets"] = cut(rng, length, True)
        if bits:
            ordering["bits"] = 1, 8 * keys.itemsize - 2
        order = _order(keys, axis, **ordering)
        function, arguments, extra = ns.sort, (keys,), {}
        want = np.take_along_axis(keys, order, axis)
        if name == "with indices":
            extra, want = {"return_indices": True}, (want, order)
        elif name.startswith("argsort"):
            extra = {"dtype": name.split()[1]}
            function, want = ns.argsort, order.astype(extra["dtype"])
        elif name.startswith("by key"):
            width = int(name.split()[2])
            values = rng.integers(0, 256, (*shape, width), np.uint8)
            values = values if width == 3 else values.view("c16" if width == 16 else f"u{width}")
            function, arguments = ns.sort_by_key, (keys, values)
            want = want, np.take_along_axis(values, order[..., None], axis)
        target = None if out == "none" else want
        if out == "in place" and not name.startswith("argsort"):
            target = {"sort": keys, "with indices": (keys, order)}.get(name, arguments)
        got = stage.run(function, *arguments, axis=axis, out=target, **options | ordering | extra)
        stage.same_bits(got, want)


def check_nan_first(stage, rng, dtype, size, lines, **how):
    """The descending order of `numba_scan.torch`."""
    for length in _sort_lengths(stage, size, dtype):
        shape, axis = _shaped(stage, lines, length)
        keys = hard_keys(rng, dtype, shape)
        order = order_with_nan_first(keys, axis)
        got = stage.run(sort_with_nan_first, keys, axis, **how)
        stage.same_bits(got, (np.take_along_axis(keys, order, axis), order))


def _sort_clash(case):
    is_counted = case.size == "counted"
    return (
        (case.bits and case.dtype not in (*INTEGERS, None))
        or (is_counted and case.dtype not in (*INTEGERS[:4], "bool", None))
        or (is_counted and (case.bits or case.name not in ("sort", None)))
        or (is_counted and case.lines not in ("one row", None))
    )


def _selection_lengths(stage, size):
    tuned = select_tuning.select_tuning(stage.architecture)
    return {
        "short": [1, 2, *around(*[items * lanes for items, lanes in tuned.short_shapes])],
        "selected": around(tuned.shortest_selected),
        "a block": around(tuned.block_length),
        "blocks": [17 * tuned.block_length + 1],
    }[size]


def check_topk(stage, rng, dtype, size, k, largest, lines, **how):
    tuned = select_tuning.select_tuning(stage.architecture)
    for length in _selection_lengths(stage, size):
        shape, axis = _shaped(stage, lines, length)
        keys = hard_keys(rng, dtype, shape)
        function, options = ns.topk, {"largest": largest}
        order = _order(keys, axis, descending=bool(largest))
        if largest == "NaN first":
            function, options = topk_with_nan_first, {}
            order = order_with_nan_first(keys, axis)
        thresholds = {
            "few": [1, tuned.short_most_k],
            "some": [tuned.tournament_shapes[0].capacity // 2, length // tuned.tournament_ratio],
            "most": [length // tuned.compaction_ratio, length],
        }
        for count in {min(count, length) for count in around(*thresholds[k])} - {-1}:
            first = order.take(range(count), axis)
            got = stage.run(function, keys, count, axis=axis, **options, **how)
            stage.same_bits(tuple(got), (np.take_along_axis(keys, first, axis), first))


def check_quantile(stage, rng, dtype, size, rule, q, lines, layout):
    for length in _selection_lengths(stage, size):
        shape, axis = _shaped(stage, lines, length)
        # Any quarter of the way between two multiples of 4 is exact in every dtype.
        keys = (4 * rng.integers(0, 2 if dtype == "bool" else 30, shape)).astype(dtype)
        if keys.dtype.kind in "fVmM" and lines != "one row":
            np.moveaxis(keys, axis, 0)[rng.integers(length), 1] = (
                "NaT" if dtype in TIMES else np.nan
            )
        if rule == "median":
            got, want = (
                stage.run(ns.median, keys, axis, layout=layout),
                np.median(_comparable(keys), axis),
            )
        else:
            fractions = {"one": 0.25, "two": [0.75, 0.0], "many": [0.25, 0.5, 0.75, 1.0] * 3}[q]
            got = stage.run(ns.quantile, keys, fractions, axis, method=rule, layout=layout)
            wide = keys.astype("f8") if keys.dtype.kind in "fV" else keys
            want = np.quantile(wide, fractions, axis, method=rule)
        is_kept = rule not in _MIXING or q == "one"
        is_float = keys.dtype.kind in "fV"
        want = np.asarray(want, keys.dtype if is_float and is_kept else None)
        is_exact = "unbiased" not in rule or want.dtype.kind in "mM"  # those mix by 12ths and 16ths
        stage.same(got, want, 0 if is_exact else {2: 2**-7, 4: 2**-21, 8: 2**-50}[want.itemsize])


def _quantile_clash(case):
    return (
        (case.dtype in COMPLEX and case.rule not in ("median", None))
        or (case.dtype in COMPLEX and case.q in ("two", "many"))
        or (case.dtype == "bool" and case.rule in _MIXING)
        or (case.dtype == "M8[D]" and case.rule == "median")
        or (case.rule == "median" and case.q in ("two", "many"))
    )


def _grouping_lengths(stage, size):
    block = sort_tuning.sort_tuning(stage.architecture).longest_in_block
    tuned = search_tuning.search_tuning(stage.architecture)
    return {
        "short": [1, 2, 33, 513],
        "blocks": [block, 5 * block + 1],
        "a tree": [tuned.tree_from - 1, tuned.tree_from],
        "buckets": [move_tuning.move_tuning(stage.architecture).buckets_from],
    }[size]


def _with_repeats(rng, dtype, shape, distinct):
    return rng.choice(hard_keys(rng, dtype, distinct), shape)


def check_unique(stage, rng, dtype, size, wanted, slices, equal_nan, room, **how):
    for length in _grouping_lengths(stage, size):
        ar = _with_repeats(rng, dtype, length, length // 3 + 1)
        if slices:
            kinds = _with_repeats(rng, dtype, (length // 3 + 1, slices), 2)
            ar = rng.choice(kinds, length)
        table = _comparable(ar).reshape(length, -1)
        order = np.lexsort(table.T[::-1])
        differs = table[order[1:]] != table[order[:-1]]
        if equal_nan and not slices:
            differs &= (table == table)[order[1:]] | (table == table)[order[:-1]]
        ranks = np.concatenate([[0], differs.any(1).cumsum()])
        bounds = run_offsets(ranks)
        first, count = order[bounds[:-1]], len(bounds) - 1
        fixed = {"any": None, "too little": count // 2, "to spare": count + 70}[room]
        values, first, counts = (
            each if fixed is None else fitted(each, fixed)
            for each in (ar[first], first, np.diff(bounds))
        )
        others = {"index": first, "inverse": ranks[np.argsort(order)], "counts": counts}
        options = {f"return_{name}": name in wanted for name in others}
        want = values, *[others[name] for name in others if name in wanted]
        options |= {"axis": 0 if slices else None, "equal_nan": equal_nan, "size": fixed}
        got = stage.run(ns.unique, ar, **options, **how)
        got = got if isinstance(got, tuple) else (got,)
        stage.same_bits(got, want if fixed is None else (*want, np.array(count)))


def check_lexsort(stage, rng, dtype, others, size, descending, lines, **how):
    for length in _grouping_lengths(stage, size):
        shape, axis = _shaped(stage, lines, length)
        keys = tuple(_with_repeats(rng, each, shape, 9) for each in (*others.split(), dtype))
        directions = tuple(descending and number % 2 == 0 for number in range(len(keys)))
        want = np.indices(shape)[axis]
        for key, is_descending in zip(keys, directions, strict=True):
            further = _order(np.take_along_axis(key, want, axis), axis, descending=is_descending)
            want = np.take_along_axis(want, further, axis)
        stage.same(stage.run(ns.lexsort, keys, axis, descending=directions, **how), want)


def check_searchsorted(stage, rng, dtype, queries, size, side, sorter, rows, **how):
    for count in _grouping_lengths(stage, size):
        for length in {1, 17, count // 2 + 1, 3 * count}:
            pool = hard_keys(rng, dtype, length // 2 + 4)
            a, v = (rng.choice(pool, (2, n) if rows else n) for n in (length, count))
            if queries == "wider":
                v = v.astype(WIDER[kind(v.dtype)])
            order = _order(a)
            ordered = np.take_along_axis(a, order, -1)
            pairs = zip(*(np.atleast_2d(_comparable(each)) for each in (ordered, v)), strict=True)
            want = np.reshape([np.searchsorted(*pair, side) for pair in pairs], v.shape)
            arguments = (
                (a, v, side, order.astype(sorter)) if sorter != "none" else (ordered, v, side)
            )
            stage.same(stage.run(ns.searchsorted, *arguments, **how), want)


_SORTS = ["sort", "with indices", "argsort int32", "argsort int64"]
_SORTS += [f"by key {width} bytes" for width in (1, 3, 8, 16)]
_SELECTION = {"dtype": DTYPES, "size": ["short", "selected", "a block", "blocks"]}
TABLES = {
    "sort": Table(
        check_sort,
        {"name": _SORTS, "dtype": DTYPES, "descending": EITHER, "bits": EITHER}
        | {"size": ["a thread", "a warp", "a block", "blocks", "passes", "counted"]}
        | {
            "lines": ["one row", "rows", "columns", "segments"],
            "out": ["none", "given", "in place"],
        }
        | _HOW,
        _sort_clash,
    ),
    "hybrid sort": Table(
        check_sort,
        {"name": ["sort", "argsort int64"], "dtype": ["int32", "uint64", "float64", "complex64"]}
        | {"size": ["hybrid"], "descending": EITHER, "method": METHODS},
        lambda case: case.dtype == "int32" and case.name == "argsort int64",
    ),
    "sort, NaN first": Table(
        check_nan_first,
        {"dtype": FLOATS, "size": ["a thread", "a warp", "a block", "blocks", "passes"]}
        | _LINES
        | _HOW,
    ),
    "topk": Table(
        check_topk,
        _SELECTION
        | {"k": ["few", "some", "most"], "largest": [False, True, "NaN first"]}
        | _LINES
        | _HOW,
        lambda case: case.largest == "NaN first" and case.dtype not in (*FLOATS, None),
    ),
    "quantile": Table(
        check_quantile,
        _SELECTION
        | {"rule": ["median", *QUANTILE_METHODS]}
        | {"q": ["one", "two", "many"], "layout": LAYOUTS}
        | _LINES,
        _quantile_clash,
    ),
    "unique": Table(
        check_unique,
        {"dtype": DTYPES, "size": ["short", "blocks", "buckets"]}
        | {"wanted": ["values", "index", "inverse", "index inverse counts"]}
        | {
            "slices": [0, 3, WIDE_ROW],
            "equal_nan": EITHER,
            "room": ["any", "too little", "to spare"],
        }
        | _HOW,
        lambda case: case.size == "buckets" and case.slices,
    ),
    "lexsort": Table(
        check_lexsort,
        {"dtype": DTYPES, "others": ["int8", "float32 int16", "uint8 int64 bool float16"]}
        | {"size": ["short", "blocks"], "descending": EITHER}
        | _LINES
        | _HOW,
    ),
    "searchsorted": Table(
        check_searchsorted,
        {"dtype": DTYPES, "size": ["short", "a tree"], "side": ["left", "right"]}
        | {"sorter": ["none", "int32", "int64"], "queries": ["alike", "wider"]}
        | {"rows": EITHER, "layout": LAYOUTS},
        lambda case: case.queries == "wider" and case.dtype in TIMES,
    ),
}
