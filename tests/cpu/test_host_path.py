"""The short path from NumPy arrays to the CPU kernels gives what the general path does."""

from unittest import mock

import numpy as np
import pytest

import numba_scan
from numba_scan import cumsum, cumulative_sum, nancumsum
from numba_scan.api.scan import cumulative, host, rules
from numba_scan.core import threads
from numba_scan.cpu.scan_kernels import TILE
from tests.cpu.harness import assert_same_bits


@pytest.fixture
def no_general_path(monkeypatch):
    monkeypatch.setattr(cumulative, "run", lambda *_: pytest.fail("took the general path"))


def sample(shape):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(0).integers(-3, 4, shape).astype("f8")


def within_margins(x):
    """A copy of `x` in which no two axes merge, and the memory around it."""
    memory = np.full([count + 1 for count in x.shape], -99, x.dtype)
    view = memory[tuple(map(slice, x.shape))]
    view[...] = x
    return view, memory


@pytest.mark.parametrize(("row", "axis"), [((), 0), ((3,), 0), ((3,), 1)])
def test_a_new_length_needs_no_new_plan(row, axis, monkeypatch, no_general_path):
    x = sample((2 * TILE, *row))
    cumsum(x, axis)
    monkeypatch.setattr(rules, "request", lambda *_, **__: pytest.fail("planned again"))
    assert_same_bits(cumsum(x[5:], axis), np.cumsum(x[5:], axis))


@pytest.mark.parametrize("apart", ["x", "out", "both", "in place"])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((9000, 2, 2), 0),
        ((3000, 2, 3, 2), 0),
        ((2, 3, 3000, 2), 2),
        ((2, 3, 2, 3000), 3),
        ((2, 3, 2, 2, 1500), 4),
        ((14, 15, 14, 15), 1),
        ((14, 15, 14, 15), 3),
        ((200, 1, 200), 1),
    ],
    ids=str,
)
def test_axes_that_do_not_merge(shape, axis, apart, no_general_path):
    x = sample(shape)
    expected = np.cumsum(x, axis)
    out, memory = (None, None) if apart == "x" else within_margins(x)
    if apart != "out":
        x = out if apart == "in place" else within_margins(x)[0]
    assert_same_bits(cumsum(x, axis, out=out), expected)
    if out is not None:
        out[...] = -99
        assert (memory == -99).all()


@pytest.mark.parametrize("count", [1, 2, 5])
@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((2**16 + 5, 2, 2, 4), 0), ((2**16 + 5, 2, 2, 4), 3), ((41, 30, 30, 30), 1)],
    ids=str,
)
def test_large_axes_that_do_not_merge(shape, axis, in_place, count, monkeypatch, no_general_path):
    monkeypatch.setattr(threads, "available", lambda: count)
    dense = np.random.default_rng(0).random(shape, "f4")
    x, memory = within_margins(dense)
    assert_same_bits(cumsum(x, axis, out=x if in_place else None), cumsum(dense, axis))
    x[...] = -99
    assert (memory == -99).all()


@pytest.mark.parametrize(
    ("shape", "axis", "batches"),
    [((41, 30, 30, 30), 1, [4]), ((2**17, 2, 3, 4), 3, [4]), ((2**18, 3, 4), 2, [4] * 3)],
    ids=["too small to share", "too small for all to share", "shared"],
)
def test_threads_take_whole_parts_or_share_them(shape, axis, batches, monkeypatch):
    run = mock.Mock(wraps=threads.run)
    monkeypatch.setattr(threads, "run", run)
    monkeypatch.setattr(threads, "available", lambda: 4)
    x = within_margins(sample(shape))[0]
    assert_same_bits(cumsum(x, axis), np.cumsum(x, axis))
    assert [call.args[1] for call in run.call_args_list] == batches


def test_a_large_array_of_small_parts_is_copied():
    x = within_margins(sample((17,) * 5).astype("f4"))[0]
    assert_same_bits(cumsum(x, 2), np.cumsum(x, 2))


@pytest.mark.parametrize("shape", [(3000, 2, 3, 2), (14, 15, 14, 15)], ids=str)
def test_axes_that_do_not_merge_with_a_cast_and_an_initial(shape, no_general_path):
    x = within_margins(sample(shape).astype("f4"))[0][::-1, :, ::-1].T
    options = {"axis": 3, "dtype": "f8", "include_initial": True}
    assert_same_bits(cumulative_sum(x, **options), np.cumulative_sum(x, **options))


@pytest.mark.parametrize(
    ("source", "dtype", "is_in_place"),
    [
        ("i8", None, True),
        ("?", None, True),
        (">f8", None, True),
        ("m8[s]", None, True),
        ("i8", "i1", True),
        ("f4", "f8", False),
        ("f8", "i4", False),
    ],
)
def test_one_thread_flattens_into_the_result(
    source, dtype, is_in_place, monkeypatch, no_general_path
):
    accumulate = mock.Mock(wraps=host.accumulate)
    monkeypatch.setattr(host, "accumulate", accumulate)
    monkeypatch.setattr(threads, "available", lambda: 1)
    x = sample((1025, 32, 32)).astype(source).T  # whose rows are not evenly spaced
    if x.dtype.kind == "f":
        x[3, 5] = np.nan
    before = x.copy()
    result = nancumsum(x, dtype=dtype)
    assert_same_bits(result, np.nancumsum(before, dtype=dtype))
    assert_same_bits(x, before)
    assert (accumulate.call_args.args[1] is result) == is_in_place


SPACED_ROWS = {
    "sliced": lambda x: x.reshape(-1, 128)[:, :100],
    "rows of two": lambda x: x.reshape(-1, 4)[:, 1:3],
    "long rows": lambda x: x.reshape(2, -1)[::-1, 1:],
    "transposed": lambda x: x.reshape(-1, 8).T,
    "3-D": lambda x: x.reshape(-1, 4, 32)[..., :0:-1],
    "broadcast": lambda x: np.broadcast_to(x[:1025], (1024, 1025)),
}


@pytest.mark.parametrize(
    ("name", "source", "dtype"),
    [
        ("cumsum", "i8", None),
        ("cumsum", "?", None),
        ("cumsum", ">i2", "i1"),
        ("cumsum", "m8[s]", None),
        ("nancumsum", "u1", None),
        ("cumprod", "i4", None),
        ("cumprod", "?", "?"),
    ],
)
def test_integer_rows_are_scanned_end_to_end(name, source, dtype, monkeypatch, no_general_path):
    monkeypatch.setattr(host, "accumulate", mock.Mock(side_effect=AssertionError("a copy")))
    monkeypatch.setattr(threads, "available", lambda: 3)
    base = (np.random.default_rng(0).integers(-50, 50, 2**21 + 1024) | 1).astype(source)
    if source != "?":
        base[-3000] = np.timedelta64("NaT") if base.dtype.kind == "m" else 0
    else:
        base[3000::7] = False
    for view in SPACED_ROWS.values():
        x = view(base)
        result = getattr(numba_scan, name)(x, dtype=dtype)
        assert_same_bits(result, getattr(np, name)(x, dtype=dtype))


@pytest.mark.parametrize("size", [2 * TILE, 2**20 + 8])
@pytest.mark.parametrize(
    "split",
    [lambda m: (m[:-1], m[1:]), lambda m: (m[1:], m[:-1]), lambda m: (m, m[::-1])],
    ids=["ahead", "behind", "reversed"],
)
def test_an_out_that_overlaps_the_input(split, size):
    x, out = split(sample(size))
    expected = np.cumsum(x)
    assert_same_bits(cumsum(x, out=out), expected)


def test_a_read_only_out_is_refused():
    out = np.zeros(2 * TILE)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        cumsum(np.ones(2 * TILE), out=out)
    assert not out.any()


@pytest.mark.parametrize("shape", [(7,), (1, 5), (5, 1), (3, 9, 4), (4, 1, 3, 5, 3)], ids=str)
@pytest.mark.parametrize("dtype", ["<f2", ">f2"])
def test_small_arrays_that_the_kernel_reads_for_itself(shape, dtype, no_general_path, tmp_path):
    x = within_margins(sample(shape).astype(dtype))[0]
    mapped = np.memmap(tmp_path / "out", dtype, "w+", shape=shape)
    for axis in range(-x.ndim, x.ndim):
        for view in (x, x[::-1], np.broadcast_to(x[:1], shape), np.asfortranarray(x)):
            expected = np.cumsum(view, axis)
            result = cumsum(view, axis)
            assert_same_bits(result, expected)
            assert result.flags.c_contiguous == expected.flags.c_contiguous
            out, memory = within_margins(x)
            for each in (out[::-1], mapped):
                np.testing.assert_array_equal(cumsum(view, axis, out=each), expected)
            out[...] = -99
            assert (memory == -99).all()
