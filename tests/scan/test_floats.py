"""The promises about floats: repeatable, monotone and accurate."""

import ml_dtypes
import numpy as np
import pytest

from numba_scan import (
    cumsum,
    cumulative_sum,
    nancumprod,
    nancumsum,
    scan,
)
from tests.scan.reference import assert_same, assert_same_bits, slow


def weights(rng, shape, dtype="f4"):
    """Of very different sizes, and a third of them zero."""
    return (rng.random(shape) ** 8 * (rng.random(shape) > 0.3)).astype(dtype)


def shapes(place):
    tile = place.tile
    return {
        "flat": ((37 * tile + 3,), 0),
        "rows": ((3, 5 * tile + 1), 1),
        "columns": ((tile // 4 + 3, 72), 0),
        "narrow": ((5 * tile, 3), 0),
    }


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [("flat", "f4"), *slow(("flat", "f8"), ("rows", "f4"), ("columns", "f4"), ("narrow", "f4"))],
)
def test_sums_are_monotone_and_the_same_by_either_method(place, rng, kind, dtype):
    shape, axis = shapes(place)[kind]
    x = weights(rng, shape, dtype)
    sums = place(scan, x, axis=axis, method="lookback")
    steps = np.diff(sums, axis=axis)
    assert (steps >= 0).all()
    assert (steps[np.delete(x, 0, axis) == 0] == 0).all()
    exact = np.cumsum(x, axis, np.longdouble)
    np.testing.assert_allclose(sums, exact.astype(dtype), rtol=84 * np.finfo(dtype).eps)
    assert_same_bits(place(scan, x, axis=axis, method="two_pass"), sums)


@pytest.mark.parametrize(
    ("kind", "op"), [("flat", "add"), *slow(("rows", "logaddexp"), ("columns", "multiply"))]
)
def test_exclusive_is_the_inclusive_scan_moved_up(place, rng, kind, op):
    shape, axis = shapes(place)[kind]
    x = (1 + rng.standard_normal(shape) / 100).astype("f4")
    inclusive, exclusive = (place(scan, x, op, axis=axis, exclusive=e) for e in (False, True))
    assert_same_bits(np.delete(exclusive, 0, axis), np.delete(inclusive, -1, axis))
    assert (np.take(exclusive, 0, axis) == getattr(np, op).identity).all()


def test_small_host_arrays_agree_with_the_kernels(rng):
    for size in (5, 1000, 3000, 5000, 20000):
        x = weights(rng, size)
        assert_same_bits(scan(x, exclusive=True)[1:], scan(x)[:-1])


def test_signs_of_zero(place):
    x = np.full(2 * place.tile + 1, -0.0, "f4")
    assert np.signbit(place(scan, x)).all()
    exclusive = np.signbit(place(scan, x, exclusive=True))
    assert not exclusive[0]
    assert exclusive[1:].all()


def test_infinity_and_nan_go_only_forwards(place):
    x = np.ones(3 * place.tile, "f4")
    x[[place.tile + 2, 2 * place.tile + 1]] = np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        assert_same(place(scan, x), np.cumsum(x))


@pytest.mark.slow
def test_which_nan_comes_out_does_not_depend_on_the_grouping(on_gpu):
    x = np.ones(5 * on_gpu.tile)
    x[[3, on_gpu.tile, 3 * on_gpu.tile]] = -np.nan, np.nan, -np.nan
    assert_same_bits(on_gpu(scan, x)[3:], np.full(len(x) - 3, np.nan))


@pytest.mark.parametrize("dtype", slow(np.float16, ml_dtypes.bfloat16))
def test_half_floats_accumulate_in_float32(place, rng, dtype):
    x = rng.integers(0, 2, 2 * place.tile + 5000).astype(dtype)
    assert_same_bits(place(cumsum, x), np.cumsum(x.astype("f4")).astype(dtype))


@pytest.mark.slow
def test_float64_is_rounded_to_float16_only_once(place):
    x = np.array([[1 + 2.0**-11 + 2.0**-40], [1 + 2.0**-11], [-1e300], [2.0**-25 + 2.0**-60]])
    with np.errstate(over="ignore"):
        assert_same(place(cumsum, x, 1, "f2"), x.astype("f2"))


@pytest.mark.cuda
def test_a_long_float32_sum():
    import cupy

    x = cupy.random.default_rng(0).random(2**28, "f4")
    first, exact = scan(x), cupy.cumsum(x, dtype="f8")
    assert all((scan(x).view("u4") == first.view("u4")).all() for _ in range(100))
    assert (first[1:] >= first[:-1]).all()
    assert (abs(first - exact) <= 1e-5 * exact).all()


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
@pytest.mark.parametrize("shape", [(700,), (2, 350), (350, 2), (9000,), (3, 20000)], ids=str)
def test_host_arrays_of_any_size_round_as_the_kernels_do(rng, dtype, shape):
    x = rng.uniform(0.5, 1.5, shape).astype(dtype)
    holes = np.where(rng.random(shape) < 0.1, np.array(np.nan, dtype), x)
    for axis in (None, *range(x.ndim)):
        for function, values in ((cumsum, x), (nancumsum, holes)):
            assert_same_bits(function(values, axis), function(values, axis, device="cpu"))
    options = {"axis": 0, "include_initial": True}
    assert_same_bits(cumulative_sum(x, **options), cumulative_sum(x, device="cpu", **options))


@pytest.mark.slow
@pytest.mark.parametrize("wanted", [None, "f8"])
@pytest.mark.parametrize("dtype", [object, ml_dtypes.bfloat16, "f2", "f8"])
def test_small_host_arrays_skip_every_kind_of_nan(dtype, wanted):
    x = np.array([[1, np.nan], [2, 3]], dtype)
    assert nancumsum(x, None, wanted).tolist() == [1, 1, 3, 6]
    assert nancumsum(x, 0, wanted).tolist() == [[1, 0], [3, 3]]
    assert nancumprod(x.ravel(), None, wanted).tolist() == [1, 1, 2, 6]
    assert x[0, 1] != x[0, 1]
