"""Maxima and minima with `return_indices`, in `scan` and `reduce`."""

from itertools import pairwise
from unittest import mock

import numpy as np
import pytest

from numba_scan import reduce, scan
from tests.sort.checks import slow

NAN = np.nan


def running_places(x):
    """For a row with no NaN, the last index so far that attains the maximum."""
    return np.maximum.accumulate(np.arange(len(x)) * (x == np.maximum.accumulate(x)))


def check(found, values, indices):
    np.testing.assert_array_equal(found[0], values)
    np.testing.assert_array_equal(found[1], np.array(indices, np.int64), strict=True)


@pytest.mark.parametrize("lines", ["one row", slow("rows"), slow("columns")])
def test_scans_over_many_tiles(place, rng, lines):
    length = 3 * place.tile + 5
    shapes = {"one row": (length,), "rows": (3, length), "columns": (length, 3)}
    shape, axis = shapes[lines], int(lines == "rows")
    x = rng.integers(-2, 3, shape).cumsum(axis).astype("f4")
    found = place(scan, x, "maximum", axis=axis, return_indices=True)
    check(found, np.maximum.accumulate(x, axis), np.apply_along_axis(running_places, axis, x))


@pytest.mark.parametrize("axis", [1, slow(0)])
def test_reductions_agree_with_argmax(place, rng, axis):
    length = 2 * place.tile + 7
    x = np.moveaxis(rng.integers(0, 50, (3, length)).astype("f4"), 1, axis).copy()
    check(place(reduce, x, "maximum", axis=axis, return_indices=True), x.max(axis), x.argmax(axis))
    offsets = np.array([0, 1, 9, length - 100, length])
    found = place(reduce, x, "maximum", axis=axis, offsets=offsets, return_indices=True)
    firsts = [a + x.take(range(a, b), axis).argmax(axis) for a, b in pairwise(offsets)]
    check(found, np.maximum.reduceat(x, offsets[:-1], axis), np.stack(firsts, axis))


@pytest.mark.slow
def test_narrow_indices_of_an_array_with_more_elements_than_they_could_count(interpreter, rng):
    """As JAX's are, in an array of over 2^31."""
    x = rng.permuted(np.tile(np.arange(100, dtype="f4"), (400, 1)), axis=1)
    with mock.patch.object(interpreter.adapter, "widen", lambda dtype: np.dtype(np.int16)):
        _, indices = reduce(interpreter.put(x), "maximum", return_indices=True)
    np.testing.assert_array_equal(interpreter.get(indices), x.argmax(1).astype("i2"), strict=True)


def test_nan_ties_and_zeros():
    x = [1, 3, 3, NAN, 5, NAN]
    check(scan(x, "maximum", return_indices=True), [1, 3, 3, NAN, NAN, NAN], [0, 1, 2, 3, 3, 5])
    check(scan(x, "fmax", return_indices=True), [1, 3, 3, 3, 5, 5], [0, 1, 2, 2, 4, 4])
    check(reduce(x, "minimum", return_indices=True), NAN, 3)
    values, _ = scan([0.0, -0.0, 0.0], "maximum", return_indices=True)
    assert np.signbit(values).tolist() == [False, True, False]  # each is the element at its index


def test_indices_count_along_the_whole_axis():
    x, options = np.array([4, 4, 1, 2, 7, 7]), {"return_indices": True}
    check(scan(x, "maximum", reverse=True, **options), [7] * 6, [4, 4, 4, 4, 4, 5])
    check(scan(x, "minimum", offsets=[0, 3, 6], **options), [4, 4, 1, 2, 2, 2], [0, 1, 2, 3, 3, 3])


def test_a_value_that_is_no_element_has_index_minus_one():
    x, options = np.array([1.0, 2, 0, 3]), {"return_indices": True}
    check(scan(x, "maximum", initial=2, **options), [2, 2, 2, 3], [-1, 1, 1, 3])
    check(scan(x, "maximum", exclusive=True, **options), [-np.inf, 1, 2, 2], [-1, 0, 1, 1])
    check(reduce(x, "maximum", offsets=[0, 2, 2, 4], **options), [2, -np.inf, 3], [1, -1, 3])
    check(reduce(x, "maximum", offsets=[0, 2, 4], initial=2, **options), [2, 3], [-1, 3])
    check(reduce(np.ones((2, 0)), "minimum", **options), [np.inf] * 2, [-1, -1])


def test_out_and_a_transform():
    x, indices = np.array([1.0, -3, 2]), np.zeros(3, np.int64)
    found = scan(x, "maximum", transform=abs, return_indices=True, out=(x, indices))
    assert found[0] is x
    assert found[1] is indices
    check(found, [1, 3, 3], [0, 1, 1])


@pytest.mark.parametrize("function", [scan, reduce])
def test_errors_name_the_cause(function):
    x = np.ones((2, 2))
    for op in ("add", lambda a, b: max(a, b)):
        with pytest.raises(ValueError, match="return_indices needs one of maximum"):
            function(x, op, return_indices=True)
    values = np.zeros_like(function(x))
    with pytest.raises(TypeError, match="out must be a pair"):
        function(x, "maximum", return_indices=True, out=values)
    with pytest.raises(TypeError, match=r"out\[1\] has dtype float64"):
        function(x, "maximum", return_indices=True, out=(values, values.copy()))
    assert not values.any()
