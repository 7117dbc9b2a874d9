"""Selection in segments, in padded rows, and among keys that are not NaN."""

import warnings

import numpy as np
import pytest

import numba_scan as ns
from numba_scan.core.ranks import METHODS
from tests.sort.checks import slow
from tests.sort.inputs import awkward
from tests.sort.ragged import by_segment, first_keys, uneven_offsets


@pytest.fixture
def rng():
    return np.random.default_rng(28)


def same_bits(found, expected):
    for got, want in zip(found, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        assert np.ascontiguousarray(got).tobytes() == want.tobytes()


@pytest.mark.parametrize("dtype", ["f4", slow("i2"), slow("u8"), slow("c16"), slow("?")])
@pytest.mark.parametrize("k", [1, 7, 40, slow(5000)])
def test_topk_of_segments(place, rng, k, dtype):
    length = min(place.longer, 300_001)
    keys, offsets = awkward(dtype, length, rng), uneven_offsets(rng, length)
    offsets = offsets if k < 100 else offsets[[0, 1, -2, -1]]
    want = first_keys(np.split(keys, offsets[1:-1]), k, largest=k != 7)
    same_bits(place(ns.topk, keys, k, offsets=offsets, largest=k != 7), want)


@pytest.mark.parametrize("keys", ["rising", "falling", "equal"])
def test_a_segment_takes_nothing_from_its_neighbours(place, keys):
    length = place.longer
    x = {"rising": np.arange(length), "falling": -np.arange(length)}.get(keys, np.ones(length))
    x, offsets = x.astype("f4"), np.array([0, 33, 300, length // 2 + 3, length - 70, length])
    same_bits(place(ns.topk, x, 3, offsets=offsets), first_keys(np.split(x, offsets[1:-1]), 3))


def test_offsets_cut_every_row_along_any_axis(place, rng):
    keys, offsets = rng.normal(size=(2, 90, 3)).astype("f4"), np.array([0, 0, 50, 52, 90], "i4")
    rows = [
        part
        for row in keys.transpose(0, 2, 1).reshape(6, 90)
        for part in np.split(row, offsets[1:-1])
    ]
    want = [x.reshape(2, 3, 4, 5).transpose(0, 2, 3, 1) for x in first_keys(rows, 5)]
    same_bits(place(ns.topk, keys, 5, axis=1, offsets=offsets), want)
    medians = place(ns.median, keys, 1, offsets=offsets)
    np.testing.assert_array_equal(medians, by_segment(np.median, keys, offsets, 1))


@pytest.mark.parametrize("dtype", ["f4", slow("i1"), slow("c16"), slow("?")])
@pytest.mark.parametrize(("length", "k"), [(20, 3), (20, 30), (100, 60), (None, 9), (None, 400)])
def test_topk_of_padded_rows(place, rng, length, k, dtype):
    length = length or place.long
    keys = awkward(dtype, (6, length), rng)
    lengths = np.array([0, 1, min(k, length), length // 3, length - 1, length], "i4")
    want = first_keys([row[:count] for row, count in zip(keys, lengths, strict=True)], k)
    same_bits(place(ns.topk, keys, k, lengths=lengths), want)


def test_lengths_broadcast_to_the_rows_of_any_axis(place, rng):
    keys, lengths = rng.normal(size=(2, 9, 3)).astype("f4"), np.array([9, 0, 1])
    rows = [keys[n, :count, column] for n in range(2) for column, count in enumerate(lengths)]
    want = [x.reshape(2, 3, 2).transpose(0, 2, 1) for x in first_keys(rows, 2)]
    same_bits(place(ns.topk, keys, 2, axis=1, lengths=lengths), want)


def test_no_keys_give_only_padding(place):
    keys = np.zeros((2, 0), "f4")
    assert place(ns.topk, keys, 1, lengths=np.zeros(2, int))[1].tolist() == [[-1], [-1]]
    assert place(ns.topk, keys, 1, offsets=np.zeros(2, int))[1].tolist() == [[[-1]], [[-1]]]
    assert np.isnan(place(ns.median, keys, 1, offsets=np.zeros(2, int))).tolist() == [[True]] * 2


@pytest.mark.parametrize("method", [x if x in ("linear", "nearest") else slow(x) for x in METHODS])
@pytest.mark.parametrize("q", [0.3, [0, 0.5, 0.75, 1], np.float32([0.1, 0.7])], ids=str)
def test_every_method_agrees_with_numpy_for_any_count(place, rng, method, q):
    offsets = np.cumsum([0, *range(42)])
    keys = rng.normal(size=offsets[-1])
    found = place(
        lambda x, **where: ns.quantile(x, q, method=method, offsets=offsets, **where), keys
    )
    want = by_segment(
        lambda part, axis: ns.quantile(part, q, axis, method=method), keys, offsets, 0
    )
    np.testing.assert_array_equal(found, want)
    last = np.quantile(keys[offsets[-2] :], q, method=method)
    np.testing.assert_allclose(found[..., -1], last, rtol=1e-6)


def with_nans(rng, shape, dtype="f4"):
    keys = rng.normal(size=shape).astype(dtype)
    keys[rng.random(shape) < np.linspace(0, 1, shape[0])[:, None]] = np.nan
    return keys


@pytest.mark.filterwarnings("ignore:All-NaN")
@pytest.mark.parametrize("dtype", ["f4", slow("f2"), slow("f8")])
@pytest.mark.parametrize("length", [1, 25, "a block", "several blocks"])
def test_nans_are_skipped(place, rng, length, dtype):
    lengths = {"a block": 8192, "several blocks": 300_001}
    lengths = lengths if place.device.is_real else {"a block": 500, "several blocks": 2501}
    keys = with_nans(rng, (5, lengths.get(length, length)), dtype)
    np.testing.assert_array_equal(place(ns.nanmedian, keys, 1), np.nanmedian(keys, 1), strict=True)
    found = place(ns.nanquantile, keys, [0.0, 0.9], 1, method="higher")
    np.testing.assert_array_equal(found, np.nanquantile(keys, [0, 0.9], 1, method="higher"))


@pytest.mark.filterwarnings("ignore:All-NaN")
def test_segments_with_nans(place, rng):
    keys, offsets = with_nans(rng, (4, 60)), np.array([0, 1, 1, 30, 60])
    for ours, theirs in (ns.median, np.median), (ns.nanmedian, np.nanmedian):
        want = by_segment(theirs, keys, offsets, 1)
        np.testing.assert_array_equal(place(ours, keys, 1, offsets=offsets), want)


def test_an_empty_segment_of_integers_or_times_is_nan_too(place):
    offsets = np.array([0, 0, 2])
    found = place(ns.quantile, np.array([3, 4]), 0.5, method="lower", offsets=offsets)
    np.testing.assert_array_equal(found, np.array([np.nan, 3]), strict=True)
    found = place(ns.nanmedian, np.array([3, "NaT"], "m8[s]"), offsets=offsets)
    np.testing.assert_array_equal(found, np.array(["NaT", 3], "m8[s]"), strict=True)


def test_only_a_row_of_nothing_but_nan_warns():
    with warnings.catch_warnings(action="error"):
        assert ns.nanmedian([np.nan, 2.0]) == 2
        with pytest.raises(RuntimeWarning, match="All-NaN slice"):
            ns.nanmedian([[np.nan, 2.0], [np.nan, np.nan]], 1)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"lengths": [1, 4]}, ValueError, "lengths that are negative or pass a row's end: 4"),
        ({"lengths": [-1, 2]}, ValueError, "lengths that are negative"),
        ({"lengths": [1, 2, 3]}, ValueError, "lengths has shape"),
        ({"lengths": [1.0, 2.0]}, TypeError, "lengths must be integers"),
        ({"offsets": [0, 2]}, ValueError, "offsets must run from 0 to the length"),
        ({"offsets": [0, 3], "lengths": [1, 1]}, ValueError, "cannot be combined"),
    ],
)
def test_bad_cuts_on_the_host(place, options, error, message):
    with pytest.raises(error, match=message):
        ns.topk(place.put(np.zeros((2, 3), "f4")), 1, **options, **place.where)


def test_offsets_need_one_axis():
    with pytest.raises(ValueError, match="offsets cut a single axis"):
        ns.median(np.zeros((2, 3)), offsets=[0, 6])


@pytest.mark.parametrize(
    "call",
    [
        lambda x, bad: ns.topk(x, 2, offsets=bad),
        lambda x, bad: ns.topk(x, 5000, offsets=bad),
        lambda x, bad: ns.nanmedian(x, 1, offsets=bad),
        lambda x, bad: ns.topk(x, 2, lengths=bad),
        lambda x, bad: ns.topk(x, 150, lengths=bad),
    ],
    ids=["offsets", "offsets, by sorting", "median", "lengths", "lengths, by padding"],
)
def test_bad_cuts_on_a_gpu_are_reported_and_stay_inside(gpu, call):
    keys = gpu.put(np.zeros((4, 200), "f4"))
    found = call(keys, gpu.put(np.array([0, 10**12, -(10**12), 200])))
    gpu.get(found[0] if isinstance(found, tuple) else found)
    with pytest.raises(ValueError, match=r"an earlier .* was given (offsets|lengths)"):
        ns.topk(keys, 1)
