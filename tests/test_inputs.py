"""Input as people have it: masks, columns, scalars beside narrow arrays, and awkward outs."""

import numpy as np
import pandas as pd
import pytest

import numba_scan as ns
from numba_scan.dispatch import planning
from tests.processes import run_python

X = np.array([3.0, 100, 1])
WITH_MISSING = {
    "masked": np.ma.array([3, 100, 1], mask=[0, 1, 0]),
    "nullable integers": pd.Series([3, None, 1], dtype="Int64"),
    "nullable floats": pd.array([3.0, None, 1], dtype="Float64"),
    "list with a masked element": [3, np.ma.masked, 1],
}
EVERY_ARGUMENT = {
    "scan": lambda bad: ns.scan(bad),
    "scan, reversed": lambda bad: ns.scan(bad, reverse=True),
    "tuple": lambda bad: ns.scan((X, bad), lambda a, b: b),
    "initial": lambda bad: ns.scan(np.ones((3, 2)), initial=bad),
    "keys": lambda bad: ns.scan(X, keys=bad),
    "offsets": lambda bad: ns.scan(X, offsets=bad),
    "a": lambda bad: ns.linear_recurrence(bad, X),
    "b": lambda bad: ns.linear_recurrence(0.5, bad),
    "A": lambda bad: ns.matrix_recurrence(bad, X),
    "vectors": lambda bad: ns.matrix_recurrence(np.eye(3), bad),
    "sort keys": lambda bad: ns.sort_by_key(bad, X),
    "sort values": lambda bad: ns.sort_by_key(X, bad),
    "sort offsets": lambda bad: ns.sort(X, offsets=bad),
    "topk": lambda bad: ns.topk(bad, 1),
    "lengths": lambda bad: ns.topk(np.ones((3, 2)), 1, lengths=bad),
    "nanmedian": lambda bad: ns.nanmedian(bad),
    "median offsets": lambda bad: ns.median(X, offsets=bad),
    "logits": lambda bad: ns.sample(bad, 0.5),
    "temperature": lambda bad: ns.sample(np.ones((3, 2)), 0.5, temperature=bad),
    "indices": lambda bad: ns.reduce_by_index(bad, X, length=101),
    "slices": lambda bad: ns.reduce_by_index([0, 0, 1], bad, length=2),
    "bincount": lambda bad: ns.bincount(bad),
    "weights": lambda bad: ns.bincount([0, 0, 1], bad),
    "repeats": lambda bad: ns.repeat(X, bad),
}


@pytest.mark.parametrize("call", EVERY_ARGUMENT.values(), ids=EVERY_ARGUMENT)
@pytest.mark.parametrize("bad", WITH_MISSING.values(), ids=WITH_MISSING)
def test_missing_values_are_never_read_as_data(call, bad):
    with pytest.raises(TypeError, match="missing values"):
        call(bad)


def test_a_masked_scalar_or_out_is_refused():
    with pytest.raises(TypeError, match="missing values"):
        ns.scan(X, initial=np.ma.masked)
    with pytest.raises(TypeError, match="masked"):
        ns.cumsum(X, out=np.ma.array(np.zeros(3), mask=[0, 1, 0]))


def test_the_drop_ins_honour_masks_and_nulls_as_numpy_does():
    masked, nullable = WITH_MISSING["masked"], WITH_MISSING["nullable integers"]
    assert ns.cumsum(masked).tolist() == [3, None, 4]
    assert ns.sort(masked).tolist() == [1, 3, None]
    assert ns.sort(masked, descending=True).tolist() == [3, 1, None]
    np.testing.assert_array_equal(ns.cumsum(nullable), np.cumsum(nullable), strict=True)


def test_a_scan_of_a_series_keeps_its_index():
    series = pd.Series([3, 1, 2], index=list("abc"), name="n", dtype="Int64")
    result = ns.scan(series, keys=pd.Series([7, 7, 8]), device="cpu")
    pd.testing.assert_series_equal(result, pd.Series([3, 4, 2], index=list("abc"), name="n"))


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow", "xarray"])
def test_columns_are_read_as_arrays(library):
    module = pytest.importorskip(library)
    column = getattr(module, {"pyarrow": "array", "xarray": "DataArray"}.get(library, "Series"))
    x = column([3.0, 1.0, 2.0])
    assert np.asarray(ns.scan(x, "maximum")).tolist() == [3, 3, 3]
    assert ns.sort(x, descending=True).tolist() == [3, 2, 1]
    assert ns.topk(x, 1).indices.tolist() == [0]
    assert ns.sort_by_key(x, column([0, 1, 2]))[1].tolist() == [1, 2, 0]
    assert type(ns.cumsum(x)) is type(np.cumsum(x))
    if library in ("polars", "pyarrow"):
        with pytest.raises(TypeError, match="missing values"):
            ns.scan(column([3.0, None]))


@pytest.mark.parametrize(
    "keys",
    [
        np.array(["b", "a", "c", "a"]),
        np.array(["b", "a", "c", "a"], object),
        np.array([2, 1, 3, 1], np.longdouble),
        pd.Series([2, 1, 3, 1]),
        pd.Series(["b", "a", "c", "a"]),
    ],
    ids=["text", "objects", "long doubles", "Series", "Series of text"],
)
def test_descending_order_of_what_numpy_sorts(keys):
    assert ns.argsort(keys, descending=True).tolist() == [2, 0, 1, 3]
    assert ns.sort(keys, descending=True).tolist() == np.asarray(keys)[[2, 0, 1, 3]].tolist()


def test_nan_stays_last_when_numpy_sorts_descending():
    keys = np.array([np.nan, 1, np.nan, 2], np.longdouble)
    assert ns.argsort(keys, descending=True).tolist() == [3, 1, 0, 2]
    nan = np.nan
    keys = np.array([complex(nan, nan), complex(nan, 1), complex(1, nan), 1, 2], np.clongdouble)
    assert ns.argsort(keys, descending=True).tolist() == [4, 3, 2, 1, 0]


def test_numpys_functions_can_be_replaced_by_ours():
    script = """
        import numpy as np, numba_scan

        def answers():
            for given in (np.array([2, 0, 1]), np.array([2, 0, 1], object), np.arange(3000.0) % 7):
                for name in sorted(set(numba_scan.__all__) & set(np.__all__) - {"__version__"}):
                    more = {"compress": [given], "quantile": [0.5], "searchsorted": [1]}
                    more = (more | {"nanquantile": [0.5], "repeat": [2]}).get(name, [])
                    x = given.astype(int) if name == "bincount" else given
                    stable = {"stable": True} if name == "argsort" else {}
                    found = getattr(np, name)([x] if name == "lexsort" else x, *more, **stable)
                    yield name, np.asarray(found).tolist()

        before = list(answers())
        for name, _ in before:
            setattr(np, name, getattr(numba_scan, name))
        print(len(before), repr(list(answers())) == repr(before))
    """
    assert run_python(script) == "57 True\n"


@pytest.mark.parametrize("factor", [0.9999, np.float32(0.9999)], ids=["float", "float32"])
def test_a_scalar_factor_is_not_rounded_to_16_bits(place, factor):
    h = place(ns.linear_recurrence, factor, np.ones(20_000, "f2"), dtype="f2")
    assert h[-1] == pytest.approx((1 - 0.9999**20_000) / (1 - 0.9999), rel=2e-3)


def test_a_scalar_initial_is_not_rounded_to_16_bits(place):
    assert place(ns.scan, np.float16([-2048, 0]), initial=2049.0).tolist() == [1, 1]


def test_a_changing_initial_is_read_on_every_call(place):
    x = np.ones(3, "f4")
    assert [place(ns.scan, x, initial=first)[0] for first in (1.0, 2.0, 1.0)] == [2, 3, 2]
    ns.scan(np.ones(3, "i1"), dtype="i1", initial=100)
    with pytest.raises(ValueError, match="does not fit"):
        ns.scan(np.ones(3, "i1"), dtype="i1", initial=200)


def add_pairs(left, right):
    return left[0] + right[0], left[1] + right[1]


def test_outs_that_share_any_byte_are_refused():
    x, memory = np.arange(4), np.zeros(12, int)
    for outs in ((memory[:4], memory[1:5]), (memory[:8:2], memory[2:10:2])):
        with pytest.raises(ValueError, match="overlap"):
            ns.scan((x, x), add_pairs, out=outs)
        with pytest.raises(ValueError, match="overlap"):
            ns.sort_by_key(x, x, out=outs)
    windows = np.lib.stride_tricks.sliding_window_view(memory[:4], 2, writeable=True)
    with pytest.raises(ValueError, match="overlaps itself"):
        ns.cumsum(np.ones((3, 2), int), 0, out=windows)
    assert not memory.any()


def test_outs_may_be_the_columns_of_one_table():
    x, table = np.arange(4), np.zeros((4, 2), int)
    ns.scan((x, 10 * x), add_pairs, out=(table[:, 0], table[:, 1]))
    assert table.tolist() == [[0, 0], [1, 10], [3, 30], [6, 60]]


def test_one_layout_with_and_without_overlap(place):
    """The same shapes and strides, so only the addresses tell these calls apart."""
    for shift in (1024, 0, 4, -4):
        memory = place.put(np.ones(3000, "f4"))
        x, out = (place.view(memory, lambda a, at=at: a[at : at + 1000]) for at in (8, 8 + shift))
        ns.scan(x, out=out, **place.where)
        assert np.array_equal(place.get(out), np.arange(1, 1001))


@pytest.mark.parametrize("dtype", [">f4", ">c8"])
def test_the_other_byte_order_on_a_gpu(interpreter, dtype):
    x = (np.arange(9) * (1 + 2j if dtype == ">c8" else 1)).astype(dtype)
    out = interpreter.put(np.zeros_like(x))
    ns.cumsum(interpreter.put(x), out=out)
    assert np.array_equal(interpreter.get(out), x.cumsum())


def test_keys_take_an_initial_value_for_each_segment(place):
    x, keys = np.ones((5, 2), "f4"), np.int32([7, 7, 2, 7, 7])
    initial = np.float32([[0, 10], [20, 30], [40, 50]])
    want = np.float32([[1, 11], [2, 12], [21, 31], [41, 51], [42, 52]])
    assert np.array_equal(place(ns.scan, x, axis=0, keys=keys, initial=initial), want)
    if place.is_cpu:
        assert np.array_equal(ns.linear_recurrence(1, x, axis=0, keys=keys, initial=initial), want)
    for count in (2, 4):
        with pytest.raises(ValueError, match=r"make 3 segments|more or fewer segments"):
            place(ns.scan, x, axis=0, keys=keys, initial=np.ones((count, 2), "f4"))
            place(ns.scan, x, axis=0, keys=keys, initial=initial)  # on a GPU, the next call raises


@pytest.mark.parametrize("fill", ["nan", "nan+1j"])
def test_a_nan_fill_value_finds_its_plan(fill):
    x, number = np.ones(2, "c8"), complex if "j" in fill else float
    ns.compress([True], x, size=2, fill_value=number(fill))
    made = planning.plan_for.cache_info().misses
    kept, _ = ns.compress([True], x, size=2, fill_value=number(fill))
    assert (str(kept[1]), planning.plan_for.cache_info().misses) == (str(x.dtype.type(fill)), made)


def test_no_result_gets_an_earlier_arrays_dtype_metadata():
    for metadata in ({"enum": {"off": 0, "on": 1}}, {"enum": {"no": 0, "yes": 1}}, None):
        values = np.array([0, 1], np.dtype("i8", metadata=metadata) if metadata else "i8")
        moved = ns.sort_by_key([2, 1], values)[1]
        assert moved.tolist() == [1, 0]
        assert moved.dtype.metadata == metadata
        assert ns.scan(values, reverse=True).dtype.metadata in (None, metadata)


def test_a_bfloat16_initial_is_checked_like_any_float():
    bfloat16, x = pytest.importorskip("ml_dtypes").bfloat16, np.ones(3, "i8")
    assert ns.scan(x, initial=np.array(2, bfloat16)).tolist() == [3, 4, 5]
    with pytest.raises(ValueError, match="does not fit"):
        ns.scan(x, initial=np.array(1.5, bfloat16))
