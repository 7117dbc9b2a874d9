"""`linear_recurrence`, against a plain loop and SciPy."""

import itertools

import numpy as np
import pytest
from scipy.signal import lfilter

from numba_scan import linear_recurrence
from tests.scan.reference import assert_same_bits, slow


def loop(a, b, axis=-1, initial=0, reverse=False):
    a, b = (np.moveaxis(part, axis, 0) for part in np.broadcast_arrays(a, b))
    h = np.zeros(b.shape, np.result_type(a, b, np.float64))
    for step in range(len(b))[:: -1 if reverse else 1]:
        h[step] = initial = a[step] * initial + b[step]
    return np.moveaxis(h, 0, axis)


def assert_close(got, want, dtype):
    assert got.dtype == dtype
    np.testing.assert_allclose(got, want, rtol=0, atol=30 * np.finfo(dtype).eps * abs(want).max())


@pytest.mark.parametrize(("a", "dtype"), slow((0.97, "f4"), (-0.999, "f8"), (0.7 + 0.7j, "c8")))
def test_a_scalar_factor_against_scipy(place, rng, a, dtype):
    b = rng.standard_normal(2 * place.tile + 3).astype(dtype)
    want = lfilter([1], [1, -np.dtype(dtype).type(a)], b.astype(np.result_type(b, np.float64)))
    assert_close(place(linear_recurrence, a, b), want, dtype)


@pytest.mark.slow
def test_either_method_gives_the_same_bits(place, rng):
    a, b = rng.uniform(-1, 1.1, (2, 14 * place.tile)).astype("f4")
    a[rng.random(len(a)) < 0.01] = 0
    got = place(linear_recurrence, a, b, method="lookback")
    assert_close(got, loop(a, b), "f4")
    assert_same_bits(place(linear_recurrence, a, b, method="two_pass"), got)


@pytest.mark.slow
@pytest.mark.parametrize(("factors", "axis"), [((2, 700, 40), 1), ((40,), 1), ((2, 700, 1), 2)])
def test_broadcasting_with_an_initial_state(place, rng, factors, axis):
    a, b = rng.random(factors, "f4"), rng.standard_normal((2, 700, 40), "f4")
    initial = rng.standard_normal(np.delete(b.shape, axis), "f4")
    got = place(linear_recurrence, a, b, axis=axis, initial=initial, reverse=True)
    assert_close(got, loop(a, b, axis, initial, reverse=True), "f4")


def test_the_first_factor_is_unused_and_out_may_be_b(place):
    a, b = place.put(np.array([np.nan, 2, 3], "f4")), place.put(np.ones(3, "f4"))
    assert linear_recurrence(a, b, out=b, **place.where) is b
    assert place.get(b).tolist() == [1, 3, 10]


def test_result_types():
    for a, b, want in [
        (0.5, "f2", "f2"),
        (0.5, "i4", "f8"),
        (np.float64(1), "f4", "f8"),
        (1j, "f4", "c8"),
    ]:
        assert linear_recurrence(a, np.zeros(0, b)).dtype == want
    with pytest.raises(TypeError, match="floats"):
        linear_recurrence(2, np.arange(3))


@pytest.mark.parametrize(
    ("shape", "dtype", "reverse"),
    [
        ((1, 900, 40), "f4", False),
        *slow(((3, 900, 1), "f4", True), ((2, 900, 3), "f4", True), ((1, 900, 41), "f2", True)),
    ],
    ids=str,
)
def test_packed_sequences_each_start_from_their_own_state(place, rng, shape, dtype, reverse):
    shape = shape[0], shape[1] * place.tile // 512, shape[2]
    offsets = np.sort(np.r_[0, rng.integers(0, shape[1], 9), 70, 70, 71, 72, shape[1]])
    a, b = rng.uniform(-1, 1, (2, *shape)).astype(dtype)
    a[:, 70], b[:, 71] = np.nan, np.inf  # two sequences of one, which must spoil no other
    initial = rng.standard_normal((shape[0], len(offsets) - 1, shape[2])).astype(dtype)
    got = place(linear_recurrence, a, b, axis=1, offsets=offsets, initial=initial, reverse=reverse)
    pieces = [
        loop(a[:, start:end], b[:, start:end], 1, initial[:, number].astype("f8"), reverse)
        for number, (start, end) in enumerate(itertools.pairwise(offsets))
    ]
    np.testing.assert_allclose(got, np.concatenate(pieces, 1), atol=30 * np.finfo(dtype).eps)
