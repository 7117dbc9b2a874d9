import itertools

import numpy as np
import pytest

import numba_scan
from tests.dask.checks import check, computed, da, never_computed

slow = pytest.mark.slow


def loop(a, b, axis=-1, initial=None, reverse=False):
    """The recurrence in double precision, one step at a time."""
    a, b = (np.moveaxis(each, axis, 0) for each in np.broadcast_arrays(a, b))
    result, h = np.empty(b.shape, np.result_type(a, b, "float64")), initial
    for step in range(len(b))[:: -1 if reverse else 1]:
        result[step] = b[step] if h is None else a[step] * h + b[step]
        h = result[step]
    return np.moveaxis(result, 0, axis)


def random(shape, seed=0):
    return np.random.default_rng(seed).uniform(-1.1, 1.1, shape).astype("float32")


def assert_close(array, expected, dtype="float32", tolerance=1e-5):
    assert array.dtype == dtype
    np.testing.assert_allclose(computed(array), expected, tolerance, tolerance)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("initial", [None, 0.3])
def test_one_row(initial, reverse):
    a, b, options = random(40), random(40, 1), {"initial": initial, "reverse": reverse}
    lazy = da.from_array(a, ((0, 7, 1, 0, 2, 18, 12, 0),))
    assert_close(numba_scan.linear_recurrence(lazy, b, **options), loop(a, b, **options))
    assert_close(numba_scan.linear_recurrence(0.9, lazy, **options), loop(0.9, a, **options))


@slow
@pytest.mark.parametrize("axis", [0, 1])
def test_broadcasting(axis):
    shapes, full = [(), (7,), (9, 1), (1, 7), (9, 7)], (9, 7)
    starts = random(full[1 - axis], 2)
    for one, other in itertools.product(shapes, shapes):
        if np.broadcast_shapes(one, other) == full:
            a, b = random(one), random(other, 1)
            lazy = da.from_array(a, 2), da.from_array(b, 4)
            result = numba_scan.linear_recurrence(
                *lazy, axis=axis, initial=da.from_array(starts, 3)
            )
            assert_close(result, loop(a, b, axis, starts))


@slow
def test_dtypes():
    a, b = random(30), random(30, 1)
    lazy, counts = da.from_array(a, 4), np.arange(30)
    assert_close(
        numba_scan.linear_recurrence(lazy, b, dtype="float64"), loop(a, b), "float64", 1e-12
    )
    assert_close(numba_scan.linear_recurrence(lazy, counts), loop(a, counts), "float64", 1e-12)
    assert_close(numba_scan.linear_recurrence(0.9j, lazy), loop(0.9j, a), "complex64")
    assert_close(numba_scan.linear_recurrence(lazy, 2), loop(a, 2))


@slow
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_scalar_factor_keeps_its_precision_beside_halves(dtype):
    pytest.importorskip("ml_dtypes")
    ones = np.ones(20_000, dtype)
    result = numba_scan.linear_recurrence(0.9999, da.from_array(ones, 3000), initial=0.1)
    assert result.dtype == dtype
    np.testing.assert_allclose(computed(result).astype("float64"), loop(0.9999, ones, 0, 0.1), 5e-3)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ([1e30] * 11 + [2], [0] * 10 + [1, 1]),
        ([1, 1, 1e30, 1e30, 1e-30, 1e-30, 1, 1], [0, 1e-30, 0, 0, 0, 0, 0, 0]),
        ([np.nan, 2, 2, 2, 2], [1, 1, 1, 1, 1]),  # the first factor multiplies nothing
    ],
)
def test_factors_overflow_only_where_a_loop_does(a, b):
    a, b = np.float32(a), np.float32(b)
    result = computed(numba_scan.linear_recurrence(da.from_array(a, 2), b))
    np.testing.assert_allclose(result, loop(a, b), 1e-6)


def test_unknown_chunk_sizes():
    x, mask = random(20), np.isin(np.arange(20), [4, 5, 6, 13, 14])
    lazy = da.from_array(x, 2)[da.from_array(mask, 2)]
    assert_close(numba_scan.linear_recurrence(lazy, lazy), loop(x[mask], x[mask]))
    assert_close(numba_scan.linear_recurrence(0.5, lazy, initial=2), loop(0.5, x[mask], 0, 2))
    check(numba_scan.linear_recurrence(0.5, lazy[lazy > 9]), x[:0])

    one, other = (da.from_array(x[:4], 2)[da.arange(4, chunks=2) != gap] for gap in (0, 3))
    with pytest.raises(ValueError, match="turn out to differ"):
        computed(numba_scan.linear_recurrence(one, other))


def test_bad_arguments_fail_at_the_call():
    x = never_computed(dtype="float32")
    with pytest.raises(TypeError, match="offsets= is not supported"):
        numba_scan.linear_recurrence(0.5, x, offsets=[0, 12])
    with pytest.raises(ValueError, match="broadcast"):
        numba_scan.linear_recurrence(x[1:], x)
    with pytest.raises(ValueError, match="does not fit"):
        numba_scan.linear_recurrence(0.5, x, initial=1j)
    with pytest.raises(TypeError, match="missing values"):
        numba_scan.linear_recurrence(np.ma.masked_less(np.arange(12.0), 3), x)
