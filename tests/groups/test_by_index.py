"""`reduce_by_index`, `bincount` and `repeat`."""

import numpy as np
import pytest

from numba_scan import bincount, reduce_by_index, repeat
from tests.groups.reference import fitted
from tests.sort.checks import slow


def scattered(ufunc, indices, x, start):
    totals = np.array(start, x.dtype)
    ufunc.at(totals, indices[indices >= 0], x[indices >= 0])
    return totals


@pytest.mark.parametrize("row", [(), (1,), (3,), (2, 40)], ids=str)
@pytest.mark.parametrize("length", [1, 7, 255, slow(70_000)])
def test_totals_by_index(place, rng, length, row):
    count = 3 * place.tile + 5
    indices, x = rng.integers(-1, length, count), rng.integers(-9, 9, (count, *row)).astype("f4")
    want = scattered(np.add, indices, x, np.zeros((length, *row)))
    np.testing.assert_array_equal(
        place(reduce_by_index, indices, x, length=length), want, strict=True
    )


@pytest.mark.parametrize("row", [(), (3,)], ids=str)
def test_slices_are_combined_in_their_order_after_initial(place, rng, row):
    indices, initial = rng.integers(-1, 6, 300).astype("i1"), rng.integers(9, size=(7, *row))
    x = rng.integers(1, 1000, (2, 300, *row))

    def digits(left, right):
        return left[0] * right[0] % 1009, (left[1] * right[0] + right[1]) % 1009

    want = np.ones_like(initial), initial.copy()
    for index, a, b in zip(indices, *x, strict=True):
        if index >= 0:
            want[0][index], want[1][index] = digits((want[0][index], want[1][index]), (a, b))
    starts = np.ones_like(initial), initial
    found = place(reduce_by_index, indices, tuple(x), digits, length=7, initial=starts)
    np.testing.assert_array_equal(found, want)


def test_an_index_that_does_not_occur_gives_the_identity(place):
    x = np.array([1, 5, 2], "f4")
    found = place(reduce_by_index, np.array([2, -1, 2]), x, "maximum", length=3)
    assert found.tolist() == [-np.inf, -np.inf, 2]
    assert place(reduce_by_index, np.zeros(0, int), x[:0], length=2).tolist() == [0, 0]
    assert place(reduce_by_index, np.full(3, -1), x, length=0).shape == (0,)


def test_float_totals_are_the_same_with_either_method(place, rng):
    count = 5 * place.tile
    indices, x = rng.integers(0, 3, count), rng.normal(size=(count, 3)).astype("f4")
    both = [
        place(reduce_by_index, indices, x, length=3, method=m) for m in ("lookback", "two_pass")
    ]
    np.testing.assert_array_equal(*both)


@pytest.mark.parametrize("dtype", ["i4", slow("u1"), slow("i2"), slow("u8")])
@pytest.mark.parametrize("keys", ["uniform", "equal", "skewed"])
@pytest.mark.parametrize("bins", [1, 100, 5000, slow(100_000)])
def test_bincount(place, rng, bins, keys, dtype):
    count, bins = 40_003 if place.tile < 1000 else 2_000_003, min(bins, np.iinfo(dtype).max + 1)
    x = rng.integers(0, bins, count)
    x[rng.random(count) < {"uniform": 0, "equal": 1, "skewed": 0.5}[keys]] = bins - 1
    want = np.bincount(x)
    np.testing.assert_array_equal(
        place(bincount, x.astype(dtype)[1:]), np.bincount(x[1:]), strict=True
    )
    for length in bins // 2, bins + 3:
        np.testing.assert_array_equal(
            place(bincount, x.astype(dtype), length=length), fitted(want, length)
        )


def test_bincount_with_weights_and_a_least_length(place, rng):
    x, weights = rng.integers(0, 50, 1000), rng.integers(-9, 9, 1000).astype("f4")
    for minlength in 0, 20, 5000:
        want = np.bincount(x, weights, minlength)
        np.testing.assert_array_equal(place(bincount, x, weights, minlength), want, strict=True)
        np.testing.assert_array_equal(
            place(bincount, x, None, minlength), np.bincount(x, None, minlength)
        )
    np.testing.assert_array_equal(place(bincount, x, weights, length=20), want[:20])
    assert place(bincount, x[:0], minlength=2).tolist() == [0, 0]
    assert place(bincount, x > 9).tolist() == [(x <= 9).sum(), (x > 9).sum()]


def test_repeated_calls_of_one_shape_may_need_any_length(place):
    for greatest in 3, 3, 3, 9000, 4095, 4096, 9000, 0:
        x = np.array([greatest, 0, greatest // 2])
        np.testing.assert_array_equal(place(bincount, x), np.bincount(x), strict=True)
        np.testing.assert_array_equal(place(repeat, x, x), np.repeat(x, x), strict=True)


def test_the_greatest_unsigned_keys_are_left_out_like_any_other(place):
    for _ in range(2):  # the second call would raise the first one's report
        assert place(bincount, np.array([1, 2**63 + 1, 1], "u8"), length=3).tolist() == [0, 2, 0]


COUNTS = {
    "even": lambda rng, count: np.full(count, 3),
    "mostly none": lambda rng, count: (rng.random(count) < 0.01) * 7,
    "a power law": lambda rng, count: np.minimum(rng.zipf(1.7, count) - 1, 9000),
    "none": lambda rng, count: np.zeros(count, "i1"),
}


@pytest.mark.parametrize("counts", COUNTS.values(), ids=COUNTS)
@pytest.mark.parametrize(("shape", "axis"), [((3001,), 0), ((3, 40), None), ((2, 301, 3), -2)])
def test_repeat(place, rng, shape, axis, counts):
    a = rng.normal(size=shape).astype("f4")
    repeats = counts(rng, a.size if axis is None else shape[axis])
    want, along = np.repeat(a, repeats, axis), (axis or 0) % a.ndim
    np.testing.assert_array_equal(place(repeat, a, repeats, axis), want, strict=True)
    for size in want.shape[along] // 2, want.shape[along] + 40:
        found, length = place(repeat, a, repeats, axis, size=size, fill_value=-1)
        np.testing.assert_array_equal(found, fitted(want, size, -1, along))
        assert place.get(length) == want.shape[along]


@pytest.mark.parametrize("repeats", [0, 2, np.array([2]), np.int8(2)], ids=repr)
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_one_count_for_all(place, axis, repeats):
    a = np.arange(6, dtype="i2").reshape(3, 2).T
    np.testing.assert_array_equal(
        place(repeat, a, repeats, axis), np.repeat(a, repeats, axis), strict=True
    )
    assert place(repeat, a[:0], repeats).shape == (0,)


BAD_VALUES = {
    "an index that is not from -1": lambda bad, **where: reduce_by_index(
        bad, bad, length=9, **where
    ),
    "a negative value in x": lambda bad, **where: bincount(bad, length=9, **where),
    "a negative count in repeats": lambda bad, **where: repeat(bad, bad, size=9, **where)[0],
}


@pytest.mark.parametrize("fault", BAD_VALUES)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_bad_values_on_the_host_raise_at_once(interpreter, fault, device):
    with pytest.raises(ValueError, match=f"got {fault}.*: -7"):
        BAD_VALUES[fault](np.array([1, -7, 2]), device=device)
    assert not interpreter.launches


@pytest.mark.parametrize("fault", BAD_VALUES)
def test_bad_values_on_a_gpu_are_reported_and_stay_inside(gpu, fault):
    gpu.get(BAD_VALUES[fault](gpu.put(np.array([1, -(2**62), 2**62, -(2**62), 3]))))
    with pytest.raises(ValueError, match=f"an earlier .* was given {fault}"):
        bincount(gpu.put(np.array([1])), length=2)


@pytest.mark.parametrize("call", [bincount, lambda x: repeat(x, x)])
def test_a_call_that_waits_raises_its_own_error(gpu, call):
    with pytest.raises(ValueError, match="a negative"):
        call(gpu.put(np.array([1, -3])))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: reduce_by_index([0, 2], [1, 1], length=2), ValueError, "to length - 1: 2"),
        (lambda: reduce_by_index([0.0], [1], length=2), TypeError, "indices must be integers"),
        (lambda: reduce_by_index([0], [1, 1], length=2), ValueError, "must run along axis 0"),
        (lambda: reduce_by_index([0], [1], length=-1), ValueError, "length must not be negative"),
        (lambda: reduce_by_index([0], [1], lambda a, b: a, length=1), ValueError, "needs initial"),
        (lambda: bincount([0], [1, 2], length=1), ValueError, "weights has shape"),
        (lambda: bincount([0.5], length=1), TypeError, "x must be integers"),
        (lambda: bincount([0], minlength=3, length=2), ValueError, "less than minlength"),
        (lambda: repeat([1, 2, 3], [1, 2], size=3), ValueError, "repeats has shape"),
        (lambda: repeat([1, 2], [2, 2**63 - 1], size=4), ValueError, "or an enormous one"),
        (lambda: repeat([1], -1), ValueError, "repeats must not be negative"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
