"""Other ways in which people write an operator or its arrays."""

import importlib
import operator

import numpy as np
import pytest

from numba_scan import reduce, reduce_by_key, scan

X = np.array([3, 100, 2, 100], np.int8)


def affine(left, right):
    return left[0] * right[0], right[0] * left[1] + right[1]


def test_pythons_add_and_mul_are_the_built_in_operators():
    np.testing.assert_array_equal(scan(X, operator.add), X.cumsum(), strict=True)
    assert scan(X, operator.mul, exclusive=True).tolist() == [1, 3, 300, 600]


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
@pytest.mark.parametrize("name", ["add", "multiply", "maximum", "minimum", "logaddexp"])
def test_so_are_the_frameworks_own(library, name):
    pytest.importorskip(library.partition(".")[0])
    function, x = getattr(importlib.import_module(library), name), X / 50
    np.testing.assert_array_equal(scan(x, function, exclusive=True), scan(x, name, exclusive=True))


def test_a_function_that_only_shares_the_name_is_not():
    def add(a, b):
        return max(a, b)

    assert scan(X, add).tolist() == [3, 100, 100, 100]


@pytest.mark.parametrize("arrays", [[X, X], {"a": X, "b": X}], ids=["list", "dict"])
def test_a_list_or_a_dict_of_arrays_is_refused(arrays):
    for call in (scan, reduce, lambda *given: reduce_by_key(X, *given)):
        with pytest.raises(TypeError, match="pass them as a tuple"):
            call(arrays, affine)
    assert scan([X, X]).shape == (2, 4)  # as NumPy reads it


@pytest.mark.slow
def test_the_arrays_of_a_tuple_broadcast(place):
    a, b = np.array([1.0, -1, 2]), np.arange(24.0).reshape(2, 4, 3)
    whole = np.broadcast_to(a, b.shape).copy(), b
    for function in (scan, reduce):
        want = function(whole, affine, axis=1)
        np.testing.assert_array_equal(place(function, (a, b), affine, axis=1), want)
    keys = np.array([5, 5])
    np.testing.assert_array_equal(
        place(reduce_by_key, keys, (a, b), affine)[1], reduce_by_key(keys, whole, affine)[1]
    )
    with pytest.raises(ValueError, match="must broadcast to one shape"):
        scan((a[:2], b), affine)


def with_ufuncs(pair):
    a, b = pair
    return np.sqrt(np.fabs(b)) + np.exp(-np.square(b)) + np.rint(b) + np.logaddexp(a, a * b)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_numpys_functions_of_single_numbers(place, dtype):
    pair = np.array([[-np.inf], [np.inf], [0.5], [0], [1]], dtype), np.full((5, 1), 2.5, dtype)
    np.testing.assert_allclose(place(scan, pair, transform=with_ufuncs), with_ufuncs(pair), 1e-6)


@pytest.mark.slow
def test_dask_arrays_of_a_tuple_broadcast():
    da = pytest.importorskip("dask.array")
    a, b = np.array([1.0, -1, 2]), np.arange(30.0).reshape(2, 5, 3)
    for order in (slice(None), slice(None, None, -1)):
        lazy = scan((da.from_array(a, 2), da.from_array(b, 2))[order], affine, axis=1)
        np.testing.assert_array_equal(da.compute(*lazy), scan((a, b)[order], affine, axis=1))
