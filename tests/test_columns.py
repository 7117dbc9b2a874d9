"""Columns of pandas, polars, Arrow and xarray: nulls, labels, categories, and tuples of them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import xarray as xr

import numba_scan as ns

pl = pytest.importorskip("polars")

MASKED = np.ma.array([1, 2], mask=[0, 1])
ENCODED = pa.DictionaryArray.from_arrays([1, 0], [None, 4])
BURIED_NULLS = {
    "Arrow dictionary": ENCODED,
    "chunks of it": pa.chunked_array([ENCODED[:1], ENCODED[1:]]),
    "pandas over it": pd.Series(pd.arrays.ArrowExtensionArray(ENCODED)),
    "Arrow runs": pc.run_end_encode(pa.array([4, 4, None])),
    "Arrow lists": pa.array([[1, None], [2, 3]], pa.list_(pa.int64(), 2)),
    "Arrow table": pa.table({"a": [1, 2], "b": [3, None]}),
    "polars arrays": pl.Series([[1, None], [2, 3]], dtype=pl.Array(pl.Int64, 2)),
    "polars structs": pl.Series([{"a": 1, "b": None}, {"a": 2, "b": 3}]),
    "masks in nested lists": [([MASKED],)],
    "columns in a list": [pl.Series([1, None]), pl.Series([2, 3])],
}


@pytest.mark.parametrize("column", BURIED_NULLS.values(), ids=BURIED_NULLS)
@pytest.mark.parametrize("function", [ns.scan, ns.reduce, ns.median, lambda x: ns.topk(x, 1)])
def test_a_null_is_found_at_any_depth(function, column):
    with pytest.raises(TypeError, match="missing values"):
        function(column)


def test_a_null_that_no_element_refers_to_does_no_harm():
    assert ns.reduce(ENCODED[:1]) == 4
    assert ns.scan(pl.Series([[1, 2]], dtype=pl.Array(pl.Int64, 2))).tolist() == [[1, 3]]


def test_a_label_is_not_mistaken_for_an_attribute():
    series = pd.Series([4, 1], index=["columns", "other"])
    assert ns.scan(series).to_dict() == {"columns": 4, "other": 5}
    assert ns.topk(series, 1).values.tolist() == [4]
    assert ns.scan(xr.DataArray([4, 1], attrs={"columns": 1, "iloc": 2})).tolist() == [4, 5]


SIZES, LEVELS = ["large", "small", "medium", "small"], ["small", "medium", "large"]
ORDERED = pd.Categorical(SIZES, LEVELS, ordered=True)
CATEGORICALS = {
    "pandas": pd.Series(ORDERED),
    "pandas array": ORDERED,
    "numbers": pd.Series(pd.Categorical([0, 9, 5, 9], [9, 5, 0], ordered=True)),
    "polars": pl.Series(SIZES, dtype=pl.Enum(LEVELS)),
    "Arrow": pa.array(ORDERED),
}


@pytest.mark.parametrize("column", CATEGORICALS.values(), ids=CATEGORICALS)
def test_an_ordered_categorical_is_sorted_by_its_categories(column):
    assert list(ns.argsort(column)) == list(ns.lexsort((column,))) == [1, 3, 2, 0]
    assert list(ns.argsort(column, descending=True)) == [0, 2, 1, 3]
    assert ns.sort(column).tolist() == np.asarray(column)[[1, 3, 2, 0]].tolist()
    others = [ns.unique, ns.median, lambda x: ns.topk(x, 1), lambda x: ns.sort_by_key(x, [0] * 4)]
    for function in others:
        with pytest.raises(TypeError, match="ordered categorical"):
            function(column)


def test_categories_serve_where_their_order_does_not_matter_or_is_that_of_their_values():
    column = CATEGORICALS["numbers"]
    assert ns.scan([1, 1, 1, 1], keys=column).tolist() == [1, 1, 1, 1]
    assert ns.median(column.cat.reorder_categories([0, 5, 9])) == 7
    with pytest.raises(TypeError, match="ordered categorical"):
        ns.scan(column, "maximum")


@pytest.mark.parametrize("column", [np.array([1, 2]), pd.Series([1, 2]), [1, 2]], ids=type)
def test_a_tuple_of_columns_is_never_stacked(column):
    calls = [
        ns.scan,
        ns.reduce,
        lambda pair: ns.reduce_by_key([0, 0], pair),
        lambda pair: ns.sort_by_key(pair, np.ones((2, 2))),
        lambda pair: ns.linear_recurrence(0.5, pair),
        lambda pair: ns.topk(pair, 1),
    ]
    for call in calls:
        with pytest.raises(TypeError, match="tuple of arrays"):
            call((column, column))


def test_a_tuple_of_numbers_is_an_array_and_the_drop_ins_stack_as_numpy_does():
    assert ns.scan(((1, 2), (3, 4))).tolist() == [[1, 3], [3, 7]]
    assert ns.cumsum((np.array([1, 2]), np.array([3, 4])), 0).tolist() == [[1, 2], [4, 6]]


def test_a_table_is_scanned_as_numpy_would():
    table = pd.DataFrame({"a": [3, 1, 2]})
    pd.testing.assert_frame_equal(ns.scan(table, axis=0), table.cumsum())


@pytest.mark.parametrize("wrap", [pd.Series, pl.Series, xr.DataArray, np.ma.array])
def test_columns_are_searched_exactly(wrap):
    assert ns.searchsorted(wrap(2**60 + np.arange(9, dtype="u8")), 2**60 + 7) == 7


def test_only_pandas_can_search_its_own_categories():
    assert ns.searchsorted(pd.Series(ORDERED).sort_values(), "large") == 3
    with pytest.raises(TypeError, match="ordered categorical"):
        ns.searchsorted(CATEGORICALS["polars"].sort(), "large")


def test_categories_that_are_missing_or_do_not_compare():
    column = pd.Series(pd.Categorical([2, None, "a", 1], [1, "a", 2], ordered=True))
    assert ns.argsort(column).tolist() == ns.lexsort([column]).tolist() == [3, 2, 0, 1]
