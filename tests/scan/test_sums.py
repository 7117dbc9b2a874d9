"""One-dimensional sums: every dtype and option, and every way for `out` to meet the input."""

import numpy as np
import pytest

from numba_scan import scan
from tests.scan.reference import assert_same, assert_same_bits, expected, slow, whole_numbers

DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8", "c8", "c16"]


def check_lengths(place, rng, dtype):
    for length in (0, 1, 33, place.tile, 3 * place.tile + 5):
        x = whole_numbers(rng, length, dtype)
        assert_same(place(scan, x), np.cumsum(x))


@pytest.mark.parametrize("dtype", ["i4", "f4", *slow("?", "c16")])
def test_each_size_of_element(place, rng, dtype):
    check_lengths(place, rng, dtype)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(hardware, rng, dtype):
    check_lengths(hardware, rng, dtype)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "dtype"), [("i4", "i4"), ("i8", "u1"), ("f8", "i2"), ("f4", "?"), ("u1", "f4")]
)
def test_dtype_casts_the_input_first(hardware, rng, source, dtype):
    x = whole_numbers(rng, 2 * hardware.tile + 9, source)
    x[:40] = 0
    x = x * 1.5 if source[0] == "f" else x
    assert_same(hardware(scan, x, dtype=dtype), np.cumsum(x, dtype=dtype))


@pytest.mark.parametrize(
    "options",
    [
        {"exclusive": True},
        {"include_initial": True},
        {"reverse": True},
        *slow(
            {"initial": 7},
            {"exclusive": True, "reverse": True, "initial": -5},
            {"include_initial": True, "reverse": True, "initial": 3},
        ),
    ],
    ids=str,
)
def test_options(place, rng, options):
    for length in (0, 1, 2, 2 * place.tile, 2 * place.tile + 3):
        x = whole_numbers(rng, length, "f4")
        assert_same(place(scan, x, **options), expected(x, **options))


@pytest.mark.slow
def test_initial_may_be_on_the_device(place):
    x, total = (
        place.put(np.arange(5)),
        place.view(place.put(np.array([1, 10])), lambda a: a[1, ...]),
    )
    assert place.get(scan(x, initial=total, **place.where)).tolist() == [10, 11, 13, 16, 20]


@pytest.mark.parametrize("reverse", [False, True])
def test_alignment_changes_no_bit(place, rng, reverse):
    length = 3 * place.tile
    x = rng.standard_normal(length, np.float32)
    want = place(scan, x, reverse=reverse)
    for source, target in [(0, 1), (1, 0), (2, 3), (3, 2)]:
        padded = np.concatenate([np.zeros(source, "f4"), x])
        room = place.put(np.full(length + 4, np.float32(-1)))
        out = place.view(room, lambda a, at=target: a[at : at + length])
        shifted = place.view(place.put(padded), lambda a, at=source: a[at:])
        assert scan(shifted, out=out, reverse=reverse, **place.where) is out
        assert_same_bits(place.get(out), want)
        assert (np.delete(place.get(room), slice(target, target + length)) == -1).all()


def test_row_pointers(place, rng):
    counts = rng.integers(0, 50, 2 * place.tile + 1, np.int32)
    pointers = place.put(np.zeros(len(counts) + 1, np.int64))
    scan(place.put(counts), out=place.view(pointers, lambda a: a[1:]), **place.where)
    assert_same(place.get(pointers), np.cumulative_sum(counts, include_initial=True))


@pytest.mark.slow
def test_elements_that_straddle_their_alignment(place, rng):
    x = whole_numbers(rng, place.tile + 3, "f4")
    source, target = (np.zeros(x.nbytes + 3, np.uint8)[at:][: x.nbytes].view("f4") for at in (1, 2))
    source[:] = x
    assert_same(place(scan, source, out=target), np.cumsum(x))


@pytest.mark.parametrize("method", ["lookback", "two_pass"])
def test_in_place(place, rng, method):
    x = whole_numbers(rng, 40 * place.tile + 1, "f4")
    array = place.put(x.copy())
    assert scan(array, out=array, method=method, **place.where) is array
    assert_same(place.get(array), np.cumsum(x))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "target"),
    [(np.s_[1:], np.s_[:-1]), (np.s_[:-1], np.s_[1:]), (np.s_[:], np.s_[::-1])],
)
def test_overlap_behaves_as_if_the_input_were_copied(place, rng, source, target):
    x = whole_numbers(rng, 3 * place.tile, "f4")
    array, want = place.put(x.copy()), x.copy()
    want[target] = np.cumsum(x[source])
    views = [place.view(array, lambda a, part=part: a[part]) for part in (source, target)]
    scan(views[0], out=views[1], **place.where)
    assert_same(place.get(array), want)


def test_include_initial_may_overwrite_its_input(place, rng):
    x = whole_numbers(rng, place.tile + 2, "f4")
    for part in (np.s_[1:], np.s_[:-1]):
        array = place.put(x.copy())
        counts = place.view(array, lambda a, part=part: a[part])
        scan(counts, include_initial=True, out=array, **place.where)
        assert_same(place.get(array), expected(x[part], include_initial=True))


@pytest.mark.slow
def test_host_arrays_go_through_the_gpu_on_request(gpu, rng):
    x = whole_numbers(rng, 3000, "f4")
    assert_same(scan(x[::-2], device="cuda"), np.cumsum(x[::-2]))
    out = np.zeros(6000, ">f4")[::2]
    assert scan(x.astype(">f4"), out=out, device="cuda") is out
    assert_same(out.astype("f4"), np.cumsum(x))
    assert gpu.is_real or gpu.launches
