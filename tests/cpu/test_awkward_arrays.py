"""Views, other byte orders and odd casts give on the host what a clean array gives."""

import ml_dtypes
import numpy as np
import pytest

import numba_scan
from numba_scan import cumsum, cumulative_prod, cumulative_sum, nancumsum, scan
from numba_scan.cpu.scan_kernels import TILE
from tests.cpu.harness import assert_same_bits, swapped, unaligned

BFLOAT16 = ml_dtypes.bfloat16
slow = pytest.mark.slow


def whole_numbers(shape, dtype="f8"):
    """Their sums are exact in any order."""
    return np.random.default_rng(0).integers(-3, 4, shape).astype(dtype)


def fractions(shape, dtype):
    return (3 * np.random.default_rng(0).random(shape)).astype(dtype)


def within_margins(x):
    """A copy of `x` in which no two axes merge, and the memory around it."""
    memory = np.full([count + 1 for count in x.shape], -99, x.dtype)
    view = memory[tuple(map(slice, x.shape))]
    view[...] = x
    return view, memory


@pytest.mark.parametrize(
    "dtype", ["f8", *[pytest.param(d, marks=slow) for d in ("i2", "c16", "m8[s]")]]
)
@pytest.mark.parametrize(
    ("awkward", "axis"), [(swapped, 0), (swapped, None), (unaligned, 0), (np.asfortranarray, None)]
)
def test_awkward_input_is_scanned_and_left_alone(dtype, awkward, axis, use_threads):
    use_threads(3)
    plain = whole_numbers((3 * TILE + 5, 3), dtype)
    x = awkward(plain)
    assert_same_bits(cumsum(x, axis), np.cumsum(plain, axis))
    np.testing.assert_array_equal(x, plain)


@slow
@pytest.mark.parametrize(
    "options",
    [
        {"exclusive": True, "initial": 7},
        {"reverse": True, "offsets": np.array([0, 3, 3, TILE + 9, 2 * TILE])},
        {"dtype": "i1"},
        {"op": lambda a, b: a ^ b, "dtype": "u8"},
    ],
    ids=", ".join,
)
def test_the_other_byte_order_with_options(options):
    x = whole_numbers(2 * TILE, "i4") * 1000
    assert_same_bits(scan(swapped(x), **options), scan(x, **options))


@slow
@pytest.mark.parametrize("awkward", [swapped, unaligned])
@pytest.mark.parametrize(("source", "target"), [("f2", "f8"), ("c8", "c16"), ("f4", "i2")])
def test_a_cast_into_an_awkward_out(source, target, awkward):
    x, out = fractions((9, 40), source), np.ones((10, 40), target)
    x += x[::-1] * 1j if x.dtype.kind == "c" else 0
    options = {"axis": 0, "dtype": target, "include_initial": True, "device": "cpu"}
    result = cumulative_sum(awkward(x), out=awkward(out), **options)
    assert_same_bits(result.astype(target), cumulative_sum(x, out=out, **options))


@pytest.mark.parametrize("size", [9, 5 * TILE])
@pytest.mark.parametrize("swaps_back", [False, True])
def test_the_other_byte_order_in_place(size, swaps_back):
    plain = whole_numbers(size)
    x = swapped(plain)
    result = cumsum(x, out=x.view("f8") if swaps_back else x)
    np.testing.assert_array_equal(result, np.cumsum(plain))


@slow
@pytest.mark.parametrize("a", [np.array(0.5), np.linspace(0, 1, 50)], ids=["scalar", "array"])
def test_each_array_has_its_own_byte_order(a):
    b = fractions(50, "f8")
    recur = numba_scan.linear_recurrence
    assert_same_bits(recur(swapped(a), b), recur(a, b))


@pytest.mark.parametrize("device", [None, pytest.param("cpu", marks=slow)])
def test_nan_is_skipped_before_a_cast(device):
    x = swapped(np.array([1.5, np.nan, 2.5]))
    assert nancumsum(x, dtype="i4", device=device).tolist() == [1, 1, 3]
    assert nancumsum(x, device=device).tolist() == [1.5, 1.5, 4]


@pytest.mark.parametrize("apart", ["x", "out", "both", "in place"])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((2, 3, 2, 2, 1500), 4),
        ((14, 15, 14, 15), 1),
        pytest.param((9000, 2, 2), 0, marks=slow),
        pytest.param((2, 3, 3000, 2), 2, marks=slow),
        pytest.param((200, 1, 200), 1, marks=slow),
        pytest.param((2**16 + 5, 2, 2, 4), 0, marks=slow),
    ],
    ids=str,
)
def test_axes_that_do_not_merge(shape, axis, apart):
    x = whole_numbers(shape)
    expected = np.cumsum(x, axis)
    out, memory = (None, None) if apart == "x" else within_margins(x)
    if apart != "out":
        x = out if apart == "in place" else within_margins(x)[0]
    assert_same_bits(cumsum(x, axis, out=out), expected)
    if out is not None:
        out[...] = -99
        assert (memory == -99).all()


VIEWS = {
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
        ("cumsum", "f8", None),
        pytest.param("cumsum", "?", None, marks=slow),
        pytest.param("cumsum", ">i2", "i1", marks=slow),
        pytest.param("nancumsum", "u1", None, marks=slow),
        pytest.param("cumprod", "i4", None, marks=slow),
    ],
)
def test_views_are_flattened_in_c_order(name, source, dtype):
    base = (whole_numbers(2**20 + 1024, "i8") | 1).astype(source)
    base[-3000] = 0
    for view in VIEWS.values():
        x = view(base)
        result = getattr(numba_scan, name)(x, dtype=dtype)
        assert_same_bits(result, getattr(np, name)(x, dtype=dtype))


@pytest.mark.parametrize("size", [9, 2**20 + 8])
@pytest.mark.parametrize(
    "split",
    [lambda m: (m[:-1], m[1:]), lambda m: (m[1:], m[:-1]), lambda m: (m, m[::-1])],
    ids=["ahead", "behind", "reversed"],
)
def test_an_out_that_overlaps_the_input(split, size):
    x, out = split(whole_numbers(size))
    expected = np.cumsum(x)
    assert_same_bits(cumsum(x, out=out), expected)


@pytest.mark.parametrize("size", [3, 2 * TILE])
@pytest.mark.parametrize("function", [scan, cumsum, cumulative_sum])
def test_a_read_only_or_broadcast_out_is_refused(function, size):
    memory = np.zeros(size)
    with pytest.raises(ValueError, match="broadcast"):
        function(np.ones(size), out=np.ndarray(size, "f8", memory, strides=(0,)))
    memory.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        function(np.ones(size), out=memory)
    assert not memory.any()


@slow
@pytest.mark.parametrize("shape", [(7,), (1, 5), (5, 1), (3, 9, 4), (4, 1, 3, 5, 3)], ids=str)
def test_small_views_along_every_axis(shape, tmp_path):
    x = within_margins(whole_numbers(shape, ">f2"))[0]
    mapped = np.memmap(tmp_path / "out", x.dtype, "w+", shape=shape)
    for axis in range(x.ndim):
        for view in (x, x[::-1], np.broadcast_to(x[:1], shape), np.asfortranarray(x)):
            expected, result = np.cumsum(view, axis), cumsum(view, axis)
            assert_same_bits(result, expected)
            assert result.flags.c_contiguous == expected.flags.c_contiguous
            np.testing.assert_array_equal(cumsum(view, axis, out=mapped), expected)


SMALL_CALLS = {
    "transposed": lambda x, **where: cumsum(x.T, **where),
    "scalar": lambda x, **where: cumsum(x[0, 0], **where),
    "empty": lambda x, **where: cumsum(x[:0], **where),
    "NumPy axis": lambda x, **where: cumsum(x, np.intp(1), **where),
    "sliced": lambda x, **where: cumsum(x.reshape(128, 1, 5)[:, :, :3], 0, **where),
    "two elements": lambda x, **where: cumsum(x.reshape(-1, 2), 1, **where),
    "big-endian": lambda x, **where: cumsum(swapped(x), 1, **where),
    "in place": lambda x, **where: cumsum(x, 1, out=x, **where),
    "initial of columns": lambda x, **where: cumulative_prod(
        x[:3], axis=-2, include_initial=True, **where
    ),
    "initial and out": lambda x, **where: cumulative_sum(
        x, axis=1, out=np.ones((10, 65), x.dtype), include_initial=True, **where
    ),
    "NaN": lambda x, **where: nancumsum(np.where(x > 2, np.nan, x).astype(x.dtype), 1, **where),
}


@slow
@pytest.mark.parametrize("dtype", ["i4", "f2", "f4"])
@pytest.mark.parametrize("form", SMALL_CALLS)
def test_a_small_scan_has_the_bits_of_the_kernels(form, dtype):
    call = SMALL_CALLS[form]
    expected = call(fractions((10, 64), dtype), device="cpu")
    assert_same_bits(call(fractions((10, 64), dtype)), expected)


@slow
@pytest.mark.parametrize(
    ("source", "dtype", "out"),
    [
        ("f2", None, "f4"),
        ("f2", "f2", "f8"),
        ("f4", None, "f2"),
        ("f8", "f2", None),
        (BFLOAT16, None, None),
        (BFLOAT16, None, "i4"),
        ("f2", BFLOAT16, "f4"),
        ("i1", None, BFLOAT16),
    ],
    ids=str,
)
@pytest.mark.parametrize("length", [2, 700])
def test_casts_with_16_bit_floats_round_as_the_kernels_do(source, dtype, out, length):
    x = fractions(length, source)
    result = cumsum(x, 0, dtype, out and np.empty(len(x), out))
    assert_same_bits(result, cumsum(x, 0, dtype, out and np.empty(len(x), out), device="cpu"))


@slow
@pytest.mark.parametrize("dtype", ["?", "i1", "f2"])
def test_what_is_scanned_as_float16_does_not_stick(dtype):
    result = scan(np.ones(3000, dtype), "logaddexp")
    assert result.dtype == np.float16
    np.testing.assert_allclose(result, 1 + np.log(np.arange(1, 3001)), rtol=1e-3)


@pytest.mark.parametrize("kind", [object, np.longdouble])
def test_a_large_scan_in_a_type_that_the_kernels_lack(kind):
    x = np.arange(2 * TILE) % 3
    out, expected = np.zeros(len(x), kind), np.cumsum(x, dtype=kind)
    np.testing.assert_array_equal(cumsum(x, dtype=kind), expected, strict=True)
    assert cumsum(x, out=out) is out
    np.testing.assert_array_equal(out, expected)
