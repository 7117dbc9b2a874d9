"""Segmented scans, by offsets and by keys."""

import numpy as np
import pandas as pd
import pytest

from numba_scan import scan
from tests.scan.reference import (
    assert_same,
    assert_same_bits,
    expected_by_segment,
    matrix_product,
    matrix_products,
    slow,
    unimodular_matrices,
    whole_numbers,
)


def mixes(rng, tile):
    """Offsets of one huge segment, tiny ones, runs of empty ones, and all of them together."""
    lengths = [
        [5 * tile + 3],
        np.ones(tile + 40, int),
        [0, 0, tile, *[0] * 2000, tile, 1, tile - 1, 0, 0],
        np.minimum(rng.pareto(0.6, 300).astype(int), 3 * tile),
    ]
    return [np.cumulative_sum(each, include_initial=True) for each in lengths]


@pytest.mark.parametrize(
    "options",
    [{}, *slow({"method": "two_pass"}, {"exclusive": True}, {"reverse": True, "initial": 2})],
    ids=str,
)
def test_offsets_and_keys(place, rng, options):
    meaning = {name: value for name, value in options.items() if name != "method"}
    for offsets in mixes(rng, place.tile):
        x = whole_numbers(rng, offsets[-1], "f4")
        want = expected_by_segment(x, offsets, **meaning)
        keys = np.repeat(np.arange(len(offsets) - 1, dtype="i4"), np.diff(offsets))
        assert_same(place(scan, x, offsets=offsets, **options), want)
        assert_same(place(scan, x, keys=keys, **options), want)


@pytest.mark.parametrize(
    ("others", "options"),
    [
        ((5, 1), {}),
        *slow(((2, 40), {})),
        *slow(*[(o, {"exclusive": True, "reverse": True}) for o in [(5, 1), (2, 40), (2, 3)]]),
    ],
    ids=str,
)
def test_every_row_and_column_is_cut_in_the_same_places(place, rng, others, options):
    outer, inner = others
    for length in (1, 3, 31, 32, 33, 200, place.tile + 1) if inner == 1 else (7, 70, place.tile):
        shape = max(outer, 3 * place.tile // (length * inner)), length, inner
        for count in (2, length // 2):
            offsets = np.sort(np.r_[0, rng.integers(0, length, count), length])
            x = whole_numbers(rng, shape, "f4")
            x[:, rng.integers(0, length, 2)] = np.array([[np.nan], [np.inf]])
            start = whole_numbers(rng, (shape[0], count + 1, inner), "f4") if options else None
            got = place(scan, x, axis=1, offsets=offsets, initial=start, **options)
            assert_same(got, expected_by_segment(x, offsets, initial=start, axis=1, **options))


def test_many_offsets(place, rng):
    offsets = np.cumulative_sum(rng.integers(0, 3, 30_000), include_initial=True)
    want = np.arange(1, offsets[-1] + 1) - np.repeat(offsets[:-1], np.diff(offsets))
    assert_same(place(scan, np.ones(offsets[-1], "f4"), offsets=offsets), want.astype("f4"))


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"exclusive": True, "reverse": True}], ids=str)
def test_an_initial_value_for_each_segment(place, rng, options):
    for offsets in mixes(rng, place.tile):
        x, initial = (whole_numbers(rng, n, "i4") for n in (offsets[-1], len(offsets) - 1))
        got = place(scan, x, offsets=offsets.astype("u4"), initial=initial, **options)
        assert_same(got, expected_by_segment(x, offsets, initial=initial, **options))


@pytest.mark.slow
def test_against_pandas(place, rng):
    size = 4 * place.tile
    frame = pd.DataFrame({"key": np.sort(rng.integers(0, 40, size)), "x": rng.integers(0, 9, size)})
    got = place(scan, frame.x.to_numpy(), keys=frame.key.to_numpy())
    assert_same(got, frame.groupby("key").x.cumsum().to_numpy())


@pytest.mark.slow
def test_float_keys_differ_as_numbers_do(place):
    keys = np.array([0.0, -0.0, np.nan, np.nan, 1, 1], "f4")
    assert place(scan, np.ones(6, "f4"), keys=keys).tolist() == [1, 2, 1, 1, 1, 2]


def test_host_offsets_go_with_any_array(place):
    x = place.put(np.ones(5, "f4"))
    assert place.get(scan(x, offsets=[0, 2, 5], **place.where)).tolist() == [1, 2, 1, 2, 3]


@pytest.mark.slow
def test_out_may_be_the_keys(place, rng):
    keys = np.sort(rng.integers(0, 9, 3 * place.tile)).astype("f4")
    want = expected_by_segment(keys, np.searchsorted(keys, np.arange(10)))
    array = place.put(keys)
    scan(array, keys=array, out=array, **place.where)
    assert_same(place.get(array), want)


@pytest.mark.slow
def test_float_sums_stay_monotone(place, rng):
    offsets = mixes(rng, place.tile)[3]
    x = (rng.random(offsets[-1]) ** 8 * (rng.random(offsets[-1]) > 0.3)).astype("f4")
    sums = place(scan, x, offsets=offsets)
    inside = ~np.isin(np.arange(1, len(x)), offsets)
    assert (np.diff(sums)[inside] >= 0).all()
    assert (np.diff(sums)[inside & (x[1:] == 0)] == 0).all()
    assert_same_bits(place(scan, x, offsets=offsets, method="two_pass"), sums)


@pytest.mark.slow
def test_a_custom_operator(place, rng):
    offsets = np.array([0, 3, 3, 2 * place.tile, 2 * place.tile + 9])
    entries = unimodular_matrices(rng, offsets[-1])
    got = place(scan, entries, matrix_product, offsets=offsets)
    for start, end in [(0, 3), (3, offsets[3]), (offsets[3], offsets[4])]:
        want = matrix_products([entry[start:end] for entry in entries])
        assert_same(np.stack(got)[:, start:end], np.stack(want))


@pytest.mark.parametrize(
    "offsets",
    [
        [0, 2],
        [1, 8],
        [0, 9],
        [0, 5, 4, 8],
        [-7, 2**62, 2, 4, 1, 9, -(2**63), 5, 8],
        [*[0] * 1024, 5, 4, 8],
        [*[0] * 20_479, 5, 4, 8],
    ],
    ids=lambda offsets: str(offsets[-4:]),
)
def test_bad_offsets_on_the_device_are_reported_by_the_next_call(gpu, offsets):
    x = gpu.put(np.ones(8, "f4"))
    gpu.get(scan(x, offsets=gpu.put(np.array(offsets))))
    with pytest.raises(ValueError, match="offsets"):
        scan(x)
    assert gpu.get(scan(x))[-1] == 8


@pytest.mark.slow
def test_one_initial_value_on_the_device_serves_every_segment(place):
    x, start = place.put(np.ones(5, "i4")), place.put(np.array(10))
    for segments in (
        {"keys": np.array([0, 0, 1, 1, 1], "i4")},
        {"offsets": np.array([0, 2, 5], "u4")},
    ):
        segments = {name: place.put(array) for name, array in segments.items()}
        got = scan(x, initial=start, **segments, **place.where)
        assert place.get(got).tolist() == [11, 12, 11, 12, 13]
    got = scan(place.put(np.ones((2, 2), "i4")), initial=start, **place.where)
    assert place.get(got).tolist() == [[11, 12], [11, 12]]


@pytest.mark.parametrize("length", [8, 32, 96])
def test_no_segment_goes_on_into_the_next_row(place, length):
    """The last key of a row equals the first, and rows start where words of head flags do."""
    x, keys = np.ones((9, length), "f4"), np.zeros(length, "i4")
    assert_same(place(scan, x, keys=keys), x.cumsum(1))
