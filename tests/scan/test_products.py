"""Regrouping a product, or a recurrence's factors, costs neither range nor accuracy."""

import ml_dtypes
import numpy as np
import pytest

from numba_scan import cumprod, linear_recurrence, nancumprod, scan
from tests.scan.reference import assert_same, assert_same_bits, slow


def near_one(rng, shape, dtype="f4"):
    """Pairs of these tend to round the same way, which a plain parallel product adds up."""
    noise = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        noise = noise + 1j * rng.standard_normal(shape)
    return (1 + 1e-4 * noise).astype(dtype)


def error(got, factors, axis=0):
    exact = np.cumprod(factors, axis, np.result_type(factors, np.float64))
    return abs(got / exact - 1).max()


@pytest.mark.parametrize(
    ("columns", "dtype"),
    [(1, "f4"), *slow((3, "f4"), (1, "c8"))],
)
def test_a_long_product_is_rounded_only_once(on_gpu, rng, columns, dtype):
    x = near_one(rng, (70 * on_gpu.tile, columns), dtype)
    got = on_gpu(cumprod, x, 0)
    assert error(got, x) <= np.finfo(dtype).eps < error(np.cumprod(x, 0), x)


@pytest.mark.slow
def test_so_is_one_in_two_passes_in_segments_or_past_nan(on_gpu, rng):
    x = near_one(rng, 70 * on_gpu.tile)
    assert_same_bits(on_gpu(scan, x, "multiply", method="two_pass"), on_gpu(cumprod, x))
    got = on_gpu(scan, x, "multiply", offsets=np.array([0, 7, len(x)]))
    assert error(got[7:], x[7:]) <= np.finfo("f4").eps
    holes = rng.random(len(x)) < 0.1
    got = on_gpu(nancumprod, np.where(holes, np.nan, x))
    assert error(got, np.where(holes, 1, x)) <= np.finfo("f4").eps


@pytest.mark.parametrize("columns", [1, *slow(40)])
def test_a_recurrence_multiplies_its_factors_as_accurately_as_a_loop(on_gpu, rng, columns):
    a = near_one(rng, (70 * on_gpu.tile // min(columns, 8), columns))
    b = np.zeros_like(a)
    b[0] = a[0]
    assert error(on_gpu(linear_recurrence, a, b, axis=0), a) <= error(np.cumprod(a, 0), a)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_long_product_of_16_bit_floats_is_within_their_precision(on_gpu, rng, dtype):
    eps = float(ml_dtypes.finfo(dtype).eps)
    x = rng.choice([1 - eps, 1, 1 + eps], 70 * on_gpu.tile, p=[0.02, 0.96, 0.02]).astype(dtype)
    assert error(on_gpu(cumprod, x).astype("f8"), x.astype("f8")) <= eps


def test_a_run_of_the_smallest_factors_can_be_made_up_for(on_gpu):
    x = np.float32([*[2.0**-149] * 17, *[2.0**127] * 20])
    assert on_gpu(cumprod, x)[-1] == 2.0**7


def test_a_stretch_that_leaves_the_range_does_no_harm(place):
    cases = [[2, 0, 1e25, 1e25], [1, 1e30, 1e-25, 1e-25], [1e-25, 1e25, 1e25, -1e-30]]
    cases += [[1e38, 1e-42, 1e38, 1e-42], [-0.0, 3, -1, 2], [3, np.inf, 1e-30, 0]]
    for case in cases:
        for gap in (1, 3, 130, place.tile):
            x = np.ones(4 * gap, "f4")
            x[::gap] = case
            with np.errstate(invalid="ignore"):
                want = np.cumprod(x)
            got = place(cumprod, x)
            np.testing.assert_allclose(got, want, rtol=1e-6)
            assert_same(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("dtype", ["f4", *slow("f8", "c8", ml_dtypes.bfloat16)])
def test_a_product_that_stays_small_never_overflows(place, dtype):
    x = np.repeat([2.0**-120, 2.0**120], 10_000).astype(dtype)
    got = place(cumprod, x)
    assert got[0] == x[0]
    assert abs(got).max() <= 1


@pytest.mark.parametrize("first", [2.0**-1000, 2.0**1000])
def test_the_exponent_never_wraps_around(real_gpu, first):
    x = np.repeat([first, 1 / first], 5_000_000)
    got = real_gpu.get(cumprod(real_gpu.put(x)))
    assert (got[2:] == (0 if first < 1 else np.inf)).all()


@pytest.mark.parametrize("dtype", ["c8", *slow("c16")])
def test_a_complex_product_stays_zero(place, dtype):
    x = np.array([2, 0, *[1e25j] * 5000], dtype)
    assert (place(cumprod, x)[1:] == 0).all()


def test_a_recurrence_keeps_the_whole_range(place):
    b = np.zeros(6000, "f4")
    assert_same(place(linear_recurrence, np.full_like(b, 1.05), b), b)
    b[3500] = 1e-30  # it grows by 1e53, which float32 cannot hold
    want = np.float64(b[3500]) * np.float64(np.float32(1.05)) ** np.arange(2500)
    got = place(linear_recurrence, np.full_like(b, 1.05), b)
    np.testing.assert_allclose(got[3500:], want, rtol=1e-3)

    # Powers of two are exact, all the way from one end of the range to beyond the other.
    for start, factor in [(2.0**127, 2.0**-70), (2.0**-149, 2.0**68)]:
        for gap in (1, 8, 100):
            a, b = np.ones(3 * place.tile, "f4"), np.zeros(3 * place.tile, "f4")
            a[0], a[place.tile :: gap][:5] = start, factor
            b[0] = start
            with np.errstate(over="ignore"):
                assert_same(place(linear_recurrence, a, b), np.cumprod(a))
