import math

import numpy as np
import pytest

from numba_scan import reduce, reduce_by_key, scan
from numba_scan.operators.builtin import UFUNCS
from tests.groups.reference import (
    assert_same,
    by_segment,
    call,
    fitted,
    offsets_of,
    run_offsets,
    segment_lengths,
)
from tests.scan.reference import matrix_product, matrix_products, unimodular_matrices

PATTERNS = list(segment_lengths(np.random.default_rng(), 512))
IDENTITY_MATRIX = 1, 0, 0, 1


def small(rng, shape):
    """Floats whose sums are exact."""
    return rng.integers(-8, 9, shape).astype("f4")


@pytest.mark.parametrize("pattern", PATTERNS)
def test_segments(place, rng, pattern):
    offsets = offsets_of(segment_lengths(rng, place.tile)[pattern])
    x = small(rng, offsets[-1])
    want = by_segment(np.add, x, offsets)
    assert_same(call(place, reduce, x, offsets=offsets), want)
    assert_same(call(place, reduce, x, offsets=offsets, initial=100), want + 100)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_reduce_by_key(place, rng, pattern):
    lengths = segment_lengths(rng, place.tile)[pattern]
    keys = np.repeat(np.arange(len(lengths), dtype="i4") % 5, lengths)
    x, offsets = small(rng, len(keys)), run_offsets(keys)
    want = keys[offsets[:-1]], by_segment(np.add, x, offsets)
    assert_same(call(place, reduce_by_key, keys, x), want)
    for size in (len(offsets) // 2, len(offsets) + 600):
        got = call(place, reduce_by_key, keys, x, size=size, fill_value=9)
        assert_same(got, (*[fitted(each, size, 9) for each in want], np.array(len(offsets) - 1)))


@pytest.mark.parametrize(
    "shape", [(0,), (1,), (3000,), (700, 1), (300, 3), (3, 1000), (4, 0), (0, 4)]
)
def test_rows(place, rng, shape):
    x = small(rng, shape)
    assert_same(call(place, reduce, x), x.sum(-1))


def test_rows_with_segments(place, rng):
    x, offsets = small(rng, (5, 700)), np.array([0, 0, 3, 690, 700, 700])
    assert_same(call(place, reduce, x, offsets=offsets), by_segment(np.add, x.T, offsets).T)


def test_nothing_crosses_a_boundary(place):
    x, offsets = np.ones(3000, "f4"), np.array([0, 1000, 1001, 2000, 3000])
    x[999], x[1001] = np.nan, np.inf
    want = np.array([np.nan, 1, np.inf, 1000], "f4")
    assert_same(call(place, reduce, x, offsets=offsets), want)


def test_no_keys(place):
    keys, x = np.zeros(0, "i4"), np.zeros(0, "f4")
    assert_same(call(place, reduce_by_key, keys, x), (keys, x))


@pytest.mark.slow
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_any_axis_and_layout(native, rng, axis):
    base = small(rng, (30, 50, 40))
    for x in (
        base,
        base.T,
        base[::-1, ::2],
        base.astype(">f4"),
        np.broadcast_to(base[0], base.shape),
    ):
        want, offsets = x.sum(axis, "f4"), np.array([0, 2, 2, x.shape[axis]], "i4")
        assert_same(call(native, reduce, x, axis=axis), want)
        assert_same(call(native, reduce, x, axis=axis, initial=want[0]), want + want[0])
        want = np.moveaxis(by_segment(np.add, np.moveaxis(x, axis, 0), offsets, "f4"), 0, axis)
        assert_same(call(native, reduce, x, axis=axis, offsets=offsets, initial=want), 2 * want)


@pytest.mark.slow
@pytest.mark.parametrize("size", [None, 3, 20_000])
def test_reduce_by_key_of_rows(native, rng, size):
    keys, x = np.sort(rng.integers(0, 9, 30_000)), small(rng, (30_000, 2, 3))
    want = by_segment(np.add, x, run_offsets(keys))
    got = call(native, reduce_by_key, keys, x, size=size)[1]
    assert_same(got, want if size is None else fitted(want, size))


@pytest.mark.slow
@pytest.mark.parametrize("op", UFUNCS)
def test_every_operator(native, rng, op):
    if native.where:  # the CPU's scan kernels have their own tests
        pytest.skip("compiles a kernel for each operator")
    is_float = op in ("logaddexp", "fmax", "minimum", "multiply")
    x = rng.uniform(0.99, 1.01, 20_000) if is_float else rng.integers(0, 99, 20_000, "i2")
    offsets = np.array([0, 3, 3, 19_000, 20_000])
    want = scan(x, op, offsets=offsets)[[2, 2, 18_999, -1]]
    want[1] = scan(x[:1], op, exclusive=True)[0]
    got = call(native, reduce, x, op, offsets=offsets)
    assert got.dtype == want.dtype
    np.testing.assert_allclose(got.astype("f8"), want.astype("f8"), 1e-11)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["?", "f2", "c8", "m8[s]"])
def test_other_dtypes(native, rng, dtype):
    x = rng.integers(0, 2, (3, 4000)).astype(dtype)
    want = x.sum(-1, "f4").astype("f2") if dtype == "f2" else x.sum(-1)
    assert_same(call(native, reduce, x), want)


@pytest.mark.slow
def test_a_long_sum_of_floats_is_accurate(native):
    x = np.full((2**22, 2), 0.1, "f4")
    np.testing.assert_allclose(call(native, reduce, x, axis=0), [2**22 * 0.1] * 2, 1e-5)


def test_operands_keep_their_order(place, rng):
    entries, offsets = unimodular_matrices(rng, 3000), np.array([0, 1, 1, 40, 2500, 3000])
    got = call(place, reduce, entries, matrix_product, offsets=offsets, initial=IDENTITY_MATRIX)
    assert [entry[1] for entry in got] == list(IDENTITY_MATRIX)
    for segment in (0, 2, 3, 4):
        want = matrix_products([entry[slice(*offsets[segment : segment + 2])] for entry in entries])
        assert [entry[segment] for entry in got] == [entry[-1] for entry in want]


def test_out_may_overlap_the_input(native, rng):
    x = small(rng, 50_000)
    offsets, array = np.arange(0, 50_001, 2), native.put(x.copy())
    out = native.view(array, lambda a: a[25_000:])
    assert reduce(array, offsets=native.put(offsets), out=out, **native.where) is out
    assert_same(native.get(out), x[::2] + x[1::2])


@pytest.mark.parametrize("bad", [[0, 900, 400, 1000], [1, 1000], [0, 999], [0, -9, 10**12, 1000]])
def test_bad_offsets_on_the_gpu_are_reported(gpu, bad):
    x = gpu.put(np.ones(1000, "f4"))
    gpu.get(reduce(x, offsets=gpu.put(np.array(bad))))
    with pytest.raises(ValueError, match="offsets"):
        reduce(x)


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: reduce([1, 2], offsets=[0, 1]), ValueError, "offsets"),
        (lambda: reduce([1, 2], lambda a, b: a + b, offsets=[0, 2]), ValueError, "needs initial"),
        (lambda: reduce(np.ones(0), lambda a, b: a + b), ValueError, "needs initial"),
        (lambda: reduce([1, 2], initial=[1, 2]), ValueError, "initial has shape"),
        (lambda: reduce([1, 2], initial=0.5), ValueError, "does not fit"),
        (lambda: reduce([1, 2], axis=1), np.exceptions.AxisError, "axis 1"),
        (lambda: reduce([1, 2], out=np.zeros(2)), ValueError, "out has shape"),
        (lambda: reduce([1, 2], transform=3), TypeError, "transform"),
        (lambda: reduce([1, 2], transform=lambda x: (x, x)), TypeError, "custom op"),
        (lambda: reduce([1, 2], transform=lambda x: None), TypeError, "must return a number"),
        (lambda: scan([1, 2], transform=lambda x: x.missing), TypeError, "compile the transform"),
        (lambda: reduce_by_key([1, 2], [1, 2, 3]), ValueError, "must run along"),
        (lambda: reduce_by_key([[1]], [1]), ValueError, "one-dimensional"),
        (lambda: reduce_by_key([1], [1], size=-1), ValueError, "negative"),
    ],
)
def test_bad_input(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()


def product(pair):
    return pair[0] * pair[1]


def test_a_running_dot_product(place, rng):
    a, b = small(rng, (2, 3 * place.tile + 5))
    assert_same(call(place, scan, (a, b), transform=product), np.cumsum(a * b))


@pytest.mark.slow
class TestTransforms:
    def test_in_reductions(self, native, rng):
        (a, b), keys = small(rng, (2, 40_000)), np.arange(40_000) // 9000
        assert_same(call(native, reduce, (a, b), transform=product), a @ b)
        want = by_segment(np.add, a * b, run_offsets(keys))
        assert_same(call(native, reduce_by_key, keys, (a, b), transform=product)[1], want)

    def test_a_condition_is_counted(self, native, rng):
        x = small(rng, (300, 70))
        got = call(native, scan, x, axis=0, reverse=True, transform=lambda v: v > 2)
        assert_same(got, np.cumsum(x[::-1] > 2, 0)[::-1])

    def test_a_running_product(self, native, rng):
        x = rng.integers(-1, 2, (40_000, 2)).astype("f4")
        for axis in (0, 1):
            got = call(native, scan, x, "multiply", axis=axis, transform=lambda v: 2 * v * v - 1)
            assert_same(got, np.cumprod(2 * x * x - 1, axis))

    def test_floats_keep_their_precision(self, native, rng):
        x = rng.random(100).astype("f4")
        got = call(native, scan, x, transform=lambda v: 2.0 * math.sqrt(v))
        assert got.dtype == "f4"
        np.testing.assert_allclose(got, np.cumsum(2 * np.sqrt(x)), 1e-5)

    def test_one_array_to_a_tuple(self, native, rng):
        def extremes(left, right):
            return min(left[0], right[0]), max(left[1], right[1])

        x = small(rng, 1000).cumsum()
        got = call(native, scan, x, extremes, transform=lambda v: (v, v))
        assert_same(got, (np.minimum.accumulate(x), np.maximum.accumulate(x)))
        got = call(native, reduce, x, extremes, transform=lambda v: (v, v), initial=(-999, 0))
        assert_same(got, (np.float32(-999), np.maximum(x.max(), 0)))

    def test_the_initial_value_is_not_transformed(self, native):
        got = call(native, scan, np.array([1, -2], "f2"), transform=abs, initial=-8, dtype="f8")
        assert_same(got, np.array([-7.0, -5.0]))


@pytest.mark.slow
@pytest.mark.parametrize("kinds", [["u1", "f8"], ["f8"] * 8], ids=["padded", "wide"])
def test_large_states_fit_in_shared_memory(gpu, rng, kinds):
    if not gpu.is_real:
        gpu.use_full_tiles()
    arrays, offsets = [rng.integers(0, 99, 3000).astype(k) for k in kinds], np.array([0, 9, 3000])
    got = reduce(
        tuple(map(gpu.put, arrays)),
        lambda left, right: right,
        offsets=offsets,
        initial=(0,) * len(kinds),
    )
    assert_same(tuple(map(gpu.get, got)), tuple(array[[8, -1]] for array in arrays))


@pytest.mark.slow
def test_runs_keep_their_operands_in_order(place, rng):
    entries, offsets = unimodular_matrices(rng, 3000), [0, 1, 40, 2500, 3000]
    keys = np.repeat([np.nan, 0.0, 1.0, -0.0], np.diff(offsets))
    firsts, got = call(place, reduce_by_key, keys, entries, matrix_product)
    assert firsts.tobytes() == keys[offsets[:-1]].tobytes()
    for run in range(4):
        want = matrix_products([entry[offsets[run] : offsets[run + 1]] for entry in entries])
        assert [entry[run] for entry in got] == [entry[-1] for entry in want]


@pytest.mark.xdist_group("whole GPU")
def test_more_than_four_billion_elements(real_gpu):
    import cupy

    length = 2**32 + 5
    ones = cupy.broadcast_to(cupy.ones(1, "u1"), length)
    keys = cupy.zeros(length, "u1")
    keys[3 : 2**32 + 4] = 1
    assert reduce_by_key(keys, ones, size=3)[1].tolist() == [3, 2**32 + 1, 1]
    assert reduce(ones, offsets=[0, 3, 2**32 + 4, length]).tolist() == [3, 2**32 + 1, 1]


def test_a_transforms_result_is_rounded_only_to_dtype(place):
    x = np.float16([300, 400])
    assert call(place, reduce, x, transform=lambda v: v * v, dtype="f4") == 250_000
    assert call(place, reduce, x.astype("f4"), transform=lambda v: v / 3.0, dtype="f8") == 700 / 3


def test_every_total_of_a_tuple_is_padded(native):
    x = np.ones((4, 2), "i4")
    _, totals, _ = call(
        native, reduce_by_key, x[:, 0], (x, x), lambda a, b: b, size=3, fill_value=9
    )
    assert [total.tolist() for total in totals] == [[[1, 1], [9, 9], [9, 9]]] * 2
