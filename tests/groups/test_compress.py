import numpy as np
import pytest

from numba_scan import compress, flatnonzero, run_length_encode
from tests.groups.reference import assert_same, call, fitted, run_offsets

DTYPES = ["?", "i1", "u2", "f2", "i4", "f4", "i8", "f8", "c8", "c16", "M8[s]", "m8[ns]", ">i4"]


def lengths(place):
    return [0, 1, 31, 32, 33, 1023, 1024, 1025, 4 * place.tile, 13 * place.tile + 5]


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
def test_compress_and_flatnonzero(place, rng, share):
    for length in lengths(place):
        a, condition = rng.integers(1, 1 << 20, length, "i4"), rng.random(length) < share
        assert_same(call(place, compress, condition, a), a[condition])
        assert_same(call(place, flatnonzero, condition), np.flatnonzero(condition))


@pytest.mark.parametrize("size", [0, 1, 1500, 2600, 7000])
def test_size_cuts_or_pads(place, rng, size):
    a, condition = rng.integers(1, 99, 5000, "i4"), rng.random(5000) < 0.5
    count, options = np.array(condition.sum()), {"size": size, "fill_value": -7}
    want = fitted(a[condition], size, -7), count
    assert_same(call(place, compress, condition, a, **options), want)
    want = fitted(np.flatnonzero(condition), size, -7), count
    assert_same(call(place, flatnonzero, condition, **options), want)

    offsets = run_offsets(keys := a % 2)
    values, counts = fitted(keys[offsets[:-1]], size, -7), fitted(np.diff(offsets), size)
    want = values, counts, np.array(len(offsets) - 1)
    assert_same(call(place, run_length_encode, keys, **options), want)


@pytest.mark.parametrize("change", [0, 0.0005, 0.3, 1])
def test_run_length_encode(place, rng, change):
    for length in lengths(place):
        a = np.cumsum(rng.random(length) < change, dtype="i4")
        offsets = run_offsets(a)
        assert_same(call(place, run_length_encode, a), (a[offsets[:-1]], np.diff(offsets)))


def test_strided_and_broadcast_arrays(place, rng):
    a, condition = rng.integers(0, 2, 9000, "i4")[::-3], (rng.random(6000) < 0.5)[1::2]
    assert_same(call(place, compress, condition, a), a[condition])
    assert_same(call(place, compress, np.broadcast_to(True, 70), a), a[:70])
    offsets = run_offsets(a)
    assert_same(call(place, run_length_encode, a), (a[offsets[:-1]], np.diff(offsets)))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_slices_along_an_axis(place, rng, axis):
    a = rng.integers(0, 99, (7, 9, 5), "i4")
    condition = rng.random(a.shape[axis] - 1) < 0.7
    want = np.compress(condition, a, axis)
    for size in (2, 11):
        got, _ = call(place, compress, condition, a, axis, size=size, fill_value=3)
        assert_same(got, fitted(want, size, 3, axis))


@pytest.mark.parametrize("axis", [None, 0, 1, 2])
@pytest.mark.parametrize("shape", [(6, 40, 8), (3, 0, 2), (1, 1, 1)])
def test_any_layout(native, rng, shape, axis):
    a = rng.random(shape)
    for view in (a, a.T, a[::-1, ::2], a.astype(">f4")):
        condition = rng.random(view.size if axis is None else view.shape[axis]) < 0.3
        want = np.compress(condition, view, axis).astype(view.dtype.newbyteorder("="))
        assert_same(call(native, compress, condition, view, axis), want)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(native, rng, dtype):
    a = rng.integers(0, 3, 40_000).astype(dtype)
    if a.dtype.kind in "fc":
        a[::7], a[3::11], a[100:104] = np.nan, -0.0, np.nan
    elif a.dtype.kind in "mM":
        a[100:104] = "NaT"
    clean, offsets = a.astype(a.dtype.newbyteorder("=")), run_offsets(a)
    assert_same(call(native, flatnonzero, a), np.flatnonzero(a))
    assert call(native, compress, a, a).tobytes() == clean[np.flatnonzero(a)].tobytes()
    values, counts = call(native, run_length_encode, a)
    assert values.tobytes() == clean[offsets[:-1]].tobytes()
    assert_same(counts, np.diff(offsets))


def test_strings_and_objects_on_the_host():
    words = np.array(["b", "b", "", "a"])
    assert_same(run_length_encode(words), (np.array(["b", "", "a"]), np.array([2, 1, 1])))
    assert_same(compress([1, 0, 0, 1], words, size=3)[0], np.array(["b", "a", ""]))
    assert_same(compress([1, 0, 0, 1], words.astype(object)), np.array(["b", "a"], object))
    assert_same(flatnonzero(words.astype(object)), np.array([0, 1, 3]))


def test_a_short_result_does_not_keep_a_long_buffer():
    for result in (
        flatnonzero(np.arange(1000) < 400, device="cpu"),
        *run_length_encode(np.zeros(1000)),
    ):
        assert (result if result.base is None else result.base).nbytes <= 2 * result.nbytes


@pytest.mark.parametrize("fill", ["NaT", "2000"])
def test_times_are_padded_in_their_own_unit(fill):
    times = np.array(["2020", fill], "M8[s]")
    assert_same(compress([1], times, size=2, fill_value=np.datetime64(fill))[0], times)


def test_fill_values_that_compare_equal_stay_apart():
    for fill in (0.0, -0.0, 0):
        padded, _ = compress([False], [1.0], size=1, fill_value=fill)
        assert np.signbit(padded[0]) == np.signbit(fill)


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: compress([[True]], [1]), ValueError, "1-d"),
        (lambda: compress([1, 1, 1], [1, 2]), IndexError, "3 elements"),
        (lambda: compress([1], [1, 2], 1), np.exceptions.AxisError, "axis 1"),
        (lambda: compress([1], [1], size=-1), ValueError, "negative"),
        (lambda: compress([1], [1], size=1.5), TypeError, "integer"),
        (lambda: compress([1], [1], size=2, fill_value=0.5), ValueError, "fill_value"),
        (lambda: compress([1], np.ones(1, "u8"), size=2, fill_value=-1), ValueError, "fill_value"),
        (lambda: compress([1], [1.0], size=2, fill_value=1j), ValueError, "fill_value"),
        (lambda: flatnonzero([1], size=2, fill_value=np.nan), ValueError, "fill_value"),
        (lambda: flatnonzero([1], size=2, fill_value=[1]), TypeError, "fill_value"),
        (lambda: run_length_encode([[1]]), ValueError, "one-dimensional"),
        (lambda: run_length_encode(np.array([None])), TypeError, "object"),
    ],
)
def test_bad_input(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()


@pytest.mark.xdist_group("whole GPU")
def test_more_than_four_billion_elements(real_gpu):
    import cupy

    length = 2**32 + 5
    a = cupy.ones(length, "u1")
    marked = [0, 2**31 - 1, 2**31, 2**32 - 1, 2**32, length - 1]
    a[marked[:3]], a[marked[3:]] = 2, 3
    a[7] = 0
    kept = compress(a, a)
    assert kept.shape == (length - 1,)
    assert cupy.array_equal(kept[:7], a[:7])
    for start in range(7, length - 1, 2**28):
        assert cupy.array_equal(kept[start : start + 2**28], a[start + 1 : start + 1 + 2**28])
    del kept

    values, counts, count = run_length_encode(a, size=10)
    assert values.tolist() == [2, 1, 0, 1, 2, 1, 3, 1, 3, 0]
    assert counts.tolist() == [1, 6, 1, 2**31 - 9, 2, 2**31 - 2, 2, 3, 1, 0]
    assert int(count) == 9
    a >>= 1
    assert flatnonzero(a, size=6)[0].tolist() == marked
