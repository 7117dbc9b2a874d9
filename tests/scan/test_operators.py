"""The built-in operators, against `ufunc.accumulate`."""

import numpy as np
import pytest

from numba_scan import nancumprod, nancumsum, scan
from numba_scan.operators.builtin import identity
from tests.scan.reference import assert_same, slow, whole_numbers


def telling_input(rng, name, dtype, length):
    """Values whose running result keeps changing, with a NaN at each end where there is one."""
    dtype = np.dtype(dtype)
    if name == "multiply":
        return rng.choice([1, -1, 1j, -1j] if dtype.kind == "c" else [1, 3, 5], length).astype(
            dtype
        )
    if name.endswith(("_and", "_or")):
        rare = rng.random(length) < 8 / length
        x = (rare << rng.integers(0, 8 * dtype.itemsize - 1, length)).astype(dtype)
        return (~x if name == "bitwise_and" else x == 0).astype(dtype) if "and" in name else x
    if name.endswith("xor"):
        return whole_numbers(rng, length, dtype)
    trend = np.arange(length) // 50 * (1 if "max" in name else -1) + rng.integers(0, 9, length)
    x = (trend + 1j * rng.integers(0, 9, length) if dtype.kind == "c" else trend).astype(dtype)
    if dtype.kind in "fcmM":
        x[[0, 9, -40] if name[0] == "f" else [-40]] = "NaT" if dtype.kind in "mM" else np.nan
    return x


CASES = [
    *[("multiply", "i2"), ("multiply", "c8"), ("add", "m8[s]"), ("maximum", "f4")],
    *[("maximum", "u4"), ("maximum", "c8"), ("minimum", "f8"), ("minimum", "M8[D]")],
    *[("fmax", "f2"), ("fmin", "f4"), ("fmax", "m8[s]"), ("bitwise_and", "u1")],
    *[("bitwise_or", "i8"), ("bitwise_xor", "u4"), ("logical_and", "i4"), ("logical_or", "f4")],
    ("logical_xor", "?"),
]


def check(place, rng, name, dtype):
    ufunc, x = getattr(np, name), telling_input(rng, name, dtype, 3 * place.tile + 1)
    if x.dtype.kind in "mM" and not place.is_cpu:  # CuPy has no such arrays
        got = scan(x, name, device="cuda")
    else:
        got = place(scan, x, name)
        assert_same(place(scan, x, ufunc), got)
    assert_same(got, ufunc.accumulate(x))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("maximum", "f4"), *slow(("multiply", "c8"), ("fmax", "m8[s]"), ("bitwise_and", "u1"))],
)
def test_against_numpy(place, rng, name, dtype):
    check(place, rng, name, dtype)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_every_operator(hardware, rng, name, dtype):
    check(hardware, rng, name, dtype)


@pytest.mark.parametrize("dtype", slow("f4", "f8"))
def test_logaddexp(place, rng, dtype):
    x = (rng.standard_normal(3 * place.tile) * 30).astype(dtype)
    x[: place.tile + 3] = x[rng.random(len(x)) < 0.1] = -np.inf
    x[[-90, -70, -9]] = np.inf, np.inf, np.nan
    with np.errstate(invalid="ignore"):
        want = np.logaddexp.accumulate(x.astype(np.longdouble)).astype(dtype)
    eps = np.finfo(dtype).eps
    np.testing.assert_allclose(place(scan, x, "logaddexp"), want, rtol=8 * eps, atol=8 * eps)
    tiny = place(scan, np.array([0, -30], dtype), "logaddexp")[1]
    assert tiny == pytest.approx(np.exp(-30), rel=1e-5, abs=0)


@pytest.mark.parametrize(
    ("name", "dtype", "first"),
    [
        *[("maximum", "i1", -128), ("minimum", "u8", 2**64 - 1), ("maximum", "f4", -np.inf)],
        *[("minimum", "?", True), ("fmin", "f8", np.nan), ("bitwise_and", "u2", 65535)],
        *[("logaddexp", "f4", -np.inf), ("multiply", "f4", 1), ("logical_or", "?", False)],
    ],
)
def test_identities(name, dtype, first):
    assert_same(np.asarray(identity(name, np.dtype(dtype))).astype(dtype), np.array(first, dtype))


@pytest.mark.slow
def test_an_exclusive_scan_starts_with_the_identity(place):
    got = place(scan, np.array([3, np.nan, 1, 2], "f4"), "fmin", exclusive=True)
    assert_same(got, np.array([np.nan, 3, 3, 1], "f4"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ours", "theirs", "dtype"),
    [(nancumsum, np.nancumsum, "f4"), (nancumprod, np.nancumprod, "c8")],
)
def test_skipping_nan(place, rng, ours, theirs, dtype):
    x = rng.choice([1, -1, np.nan], 2 * place.tile + 1).astype(dtype)
    assert_same(place(ours, x), theirs(x))
