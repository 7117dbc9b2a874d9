"""Quantiles where NumPy's own arithmetic fails, and the arguments that only NumPy can serve."""

import copy
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

from numba_scan import median, quantile
from numba_scan.core.ranks import METHODS
from tests.groups.reference import call
from tests.sort.checks import slow

INF, NAN = np.inf, np.nan


@pytest.mark.parametrize(
    ("narrow", "length"), [(np.float16, 2051), (np.float16, 70_001), (np.float32, 2**24 + 3)]
)
@pytest.mark.parametrize("method", ["linear", "nearest"])
def test_the_type_of_q_does_not_limit_the_length(narrow, length, method):
    keys = np.arange(length, dtype="f8")
    assert quantile(keys, narrow([0.5, 1]), method=method).tolist() == [length // 2, length - 1]
    assert quantile(keys[:-1], narrow(1), method=method) == length - 2


@pytest.mark.parametrize("dtype", ["f4", slow("f2"), slow("f8")])
def test_infinities_and_the_largest_floats(place, dtype):
    most = np.finfo(dtype).max
    rows = [[2, INF], [-INF, 2], [INF, INF], [-INF, INF], [-most, most], [most, most]]
    keys = np.array(rows, dtype)
    middle = [INF, -INF, INF, NAN, 0, most]
    quarter = [INF, -INF, INF, NAN, -most / 2, most]
    np.testing.assert_array_equal(place(median, keys, 1), middle)
    for q, want in ((0.0, keys[:, 0]), (0.25, quarter), (0.5, middle), (1.0, keys[:, 1])):
        np.testing.assert_allclose(place(quantile, keys, q, 1), want, rtol=np.finfo(dtype).eps)


@pytest.mark.slow
def test_each_part_of_a_complex_median_is_halved_by_itself(place):
    keys = np.array([complex(INF, 2.0**127), complex(1, 2.0**127)], "c8")
    assert call(place, median, keys) == complex(INF, 2.0**127)


@pytest.mark.slow
def test_times_whose_sum_or_difference_overflows(place):
    far = 3 * 2**61
    keys = np.array([[far, far + 3], [-far - 3, -far], [-far, far]]).view("m8[ns]")
    assert place(median, keys, 1).view("i8").tolist() == [far + 1, -far - 1, 0]
    assert place(quantile, keys[2:], 0.75, 1).view("i8").tolist() == [far // 2]


@pytest.mark.parametrize("method", METHODS)
def test_every_method(method):
    q = np.arange(25) / 24
    for length in range(1, 14):
        keys = np.arange(length)[::-1] ** 2
        want = np.quantile(keys, q, method=method)
        np.testing.assert_allclose(quantile(keys, q, method=method), want, 1e-15, strict=True)
    assert np.isinf(quantile([INF, 1, INF, INF], 0.6, method=method))
    assert abs(quantile(np.int8([-100, 100]), 0.5, method=method)) <= 100


@pytest.mark.parametrize("wrap", [pd.DataFrame, np.ma.array])
def test_tables_and_masks_that_hide_nothing_are_right_too(wrap):
    assert quantile(wrap([7, INF, 1, 2, INF]), 0.5) == 7
    assert median(wrap([2.0**1023] * 2)) == 2.0**1023


def test_a_wider_out_gets_all_its_digits():
    assert median(np.float32([[1, 1 + 2**-23]]), 1, np.zeros(1)) == 1 + 2**-24


def test_out_may_be_wider_or_lie_in_the_input(place):
    keys = place.put(np.float32([[3, 1, 2], [6, 4, 5]]))
    wide, own = place.put(np.zeros(2)), place.view(keys, lambda a: a[1, :2])
    for out in (wide, own):
        assert median(keys, 1, out, **place.where) is out
        assert place.get(out).tolist() == [2, 5]


X = np.arange(12.0).reshape(3, 4) ** 2
HOST_CALLS = {
    "objects": ("median", [np.array([Fraction(1, 3), Fraction(1, 2)])], {}),
    "a q of objects": ("quantile", [np.array([Fraction(1), Fraction(2)]), Fraction(1, 3)], {}),
    "long doubles": ("quantile", [X.astype("g"), 0.3], {}),
    "axes in a range": ("median", [X, range(2)], {}),
    "axes in an array": ("quantile", [X, 0.3, np.array([1])], {}),
    "by position": ("quantile", [X, [0.3], 0, None, True, "lower", True], {}),
    "a table": ("quantile", [pd.DataFrame(X), [0.3, 0.9], 1], {}),
    "weights": ("quantile", [X, 0.5, 0], {"method": "inverted_cdf", "weights": [5, 1, 1]}),
    "a mask that hides nothing": ("median", [np.ma.array([1, 2, 9])], {}),
}


@pytest.mark.parametrize(("name", "arguments", "options"), HOST_CALLS.values(), ids=HOST_CALLS)
def test_whatever_numpy_takes_on_the_host(name, arguments, options):
    found = {"median": median, "quantile": quantile}[name](*arguments, **options)
    want = getattr(np, name)(*copy.deepcopy(arguments), **options)  # it may overwrite them
    np.testing.assert_array_equal(found, want, strict=True)


def test_a_gpu_array_is_never_handed_to_numpy(interpreter):
    with pytest.raises(TypeError, match="only host arrays"):
        quantile(interpreter.put(X), 0.5, method="inverted_cdf", weights=np.ones(X.shape))
