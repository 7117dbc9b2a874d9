"""Host arrays larger than the GPU, which is made small by refusing memory."""

import numpy as np
import pytest

from numba_scan import (
    argsort,
    cumsum,
    linear_recurrence,
    matrix_recurrence,
    nancumsum,
    scan,
    sort,
    sort_by_key,
)
from numba_scan.functions.scan import LONGEST_WHOLE_SCAN
from tests.cpu.harness import swapped, unaligned
from tests.sort.inputs import DISTRIBUTIONS, assert_same_bits, awkward, expected_order

pytest.importorskip("numba_cuda", reason="compiling kernels needs numba-cuda")
from numba_scan.out_of_core import planner as piecewise

pytestmark = pytest.mark.slow
CUDA = {"device": "cuda"}

# For tests whose kernels no other test uses, and which take long to compile.
real_gpu_only = pytest.mark.parametrize(
    "gpu", [pytest.param("cuda", marks=pytest.mark.cuda)], indirect=True
)


class Meter:
    """Counts the bytes held on a GPU, and refuses to go over `limit`."""

    def __init__(self, gpu, monkeypatch):
        self.held, self.peak, self.count, self.limit = {}, 0, 0, np.inf
        allocate, free = gpu.allocate, gpu.free

        def metered(size, stream):
            total = sum(self.held.values()) + size
            if total > self.limit:
                raise MemoryError("the GPU is out of memory")
            address = allocate(size, stream)
            self.held[address], self.peak, self.count = size, max(self.peak, total), self.count + 1
            return address

        monkeypatch.setattr(gpu, "allocate", metered)
        monkeypatch.setattr(gpu, "free", lambda a, s: (self.held.pop(a, 0), free(a, s)))


@pytest.fixture
def meter(gpu, monkeypatch):
    return Meter(gpu.gpu, monkeypatch)


@pytest.fixture
def size(gpu, meter):
    """How many 32-bit elements are about four times the budget. The test must keep to it."""
    budget = 4 << 20 if gpu.is_real else 16 << 10
    meter.limit = budget
    yield budget + 24
    assert budget // 16 < meter.peak <= budget
    assert not meter.held


def small_numbers(shape, seed=0):
    """Their sums are exact in any order."""
    return np.random.default_rng(seed).integers(-9, 10, shape).astype("f4")


def test_scan_options(size):
    x = small_numbers(size)
    sums = x.cumsum()
    np.testing.assert_array_equal(cumsum(x, **CUDA), sums, strict=True)
    np.testing.assert_array_equal(scan(x, exclusive=True, initial=5, **CUDA), sums - x + 5)
    with_total = scan(x, reverse=True, include_initial=True, **CUDA)
    np.testing.assert_array_equal(with_total, [*x[::-1].cumsum()[::-1], 0])
    assert scan(x, out=x, **CUDA) is x
    np.testing.assert_array_equal(x, sums)


@pytest.mark.parametrize("awkward", [swapped, unaligned])
def test_what_only_the_cpu_reads_is_converted_first(size, awkward):
    x = small_numbers(size)
    np.testing.assert_array_equal(cumsum(awkward(x), **CUDA), x.cumsum(), strict=True)
    np.testing.assert_array_equal(cumsum(x, out=awkward(x), **CUDA), x.cumsum())


@pytest.mark.parametrize(("across", "axis"), [(2, 1), (2, 0), (-40, 0), (-40, 1)])
def test_scans_of_many_lines(size, across, axis):
    """Long and short rows, a wide array's columns and a narrow one's."""
    shape = (across, size // across) if across > 0 else (size // -across, -across)
    x, initial = small_numbers(shape), small_numbers(shape[1 - axis], 1)
    expected = x.cumsum(axis) + np.expand_dims(initial, axis)
    np.testing.assert_array_equal(scan(x, axis=axis, initial=initial, **CUDA), expected)


def some_offsets(size):
    """Empty, short and very long segments."""
    return np.array(
        [0, 0, 3, 3, 50, size // 2, *range(size // 2 + 1, size, size // 50), size, size]
    )


def test_segmented_scans(size):
    x, offsets = small_numbers(size), some_offsets(size)
    sums = np.concatenate([part.cumsum() for part in np.split(x, offsets[1:-1])])
    np.testing.assert_array_equal(scan(x, offsets=offsets, **CUDA), sums)
    initial = small_numbers(len(offsets) - 1, 1)
    result = scan(x, offsets=offsets, initial=initial, exclusive=True, **CUDA)
    np.testing.assert_array_equal(result, sums - x + initial.repeat(np.diff(offsets)))


def test_float_promises_hold_across_pieces(size):
    rng = np.random.default_rng(0)
    x = (10 ** rng.uniform(-6, 3, size) * (rng.random(size) < 0.5)).astype("f4")
    sums = cumsum(x, **CUDA)
    steps = np.diff(sums)
    assert (steps >= 0).all()
    assert not steps[x[1:] == 0].any()
    np.testing.assert_allclose(sums, x.cumsum(dtype="f8"), rtol=1e-4)
    assert_same_bits(scan(x, exclusive=True, **CUDA)[1:], sums[:-1])
    assert np.signbit(cumsum(np.full(size, -0.0, "f4"), **CUDA)).all()


@real_gpu_only
def test_both_methods_give_the_same_bits(size):
    x = np.random.default_rng(0).random(size, "f4")
    assert_same_bits(cumsum(x, method="two_pass", **CUDA), cumsum(x, method="lookback", **CUDA))


def test_a_long_scan_has_the_same_bits_whether_or_not_it_would_fit(gpu, meter, monkeypatch):
    longest = LONGEST_WHOLE_SCAN if gpu.is_real else 1 << 14
    if not gpu.is_real:
        monkeypatch.setattr("numba_scan.functions.scan.LONGEST_WHOLE_SCAN", longest)
        monkeypatch.setattr("numba_scan.out_of_core.scan.PIECE_BYTES", 1 << 18)
    x = np.random.default_rng(0).random(2 * longest + 5, "f4")
    with_room = cumsum(x, **CUDA)
    np.testing.assert_allclose(with_room[-1], x.sum(dtype="f8"), rtol=1e-4)
    meter.limit = 1.8 * x.nbytes
    assert np.array_equal(cumsum(x, **CUDA), with_room)


def test_the_carry_of_16_bit_floats_has_32_bits(size):
    x = np.zeros(size, "f2")
    x[0], x[size // 64 :: size // 64] = 2048, 0.125  # each piece adds too little to show by itself
    assert_same_bits(cumsum(x, **CUDA), x.cumsum(dtype="f4").astype("f2"))


@real_gpu_only
@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_indices_count_through_all_the_pieces(size, dtype):
    x = small_numbers(size).cumsum().astype(dtype)
    found = scan(x, "maximum", return_indices=True, device="cuda")
    np.testing.assert_array_equal(found, scan(x, "maximum", return_indices=True, device="cpu"))


@pytest.mark.slow
def test_matrix_recurrence(size):
    swap, b = np.array([[0, 1], [-1, 0]], "f4"), small_numbers((size // 2, 2))
    found = matrix_recurrence(swap, b, initial=[1, 2], device="cuda")
    np.testing.assert_array_equal(found, matrix_recurrence(swap, b, initial=[1, 2], device="cpu"))


def test_recurrence(size):
    b = small_numbers(size)
    signs = np.resize(np.float32([1, -1]), size)
    np.testing.assert_array_equal(linear_recurrence(-1, b, **CUDA), (b * signs).cumsum() * signs)


@real_gpu_only
def test_a_carry_that_is_nan_is_not_skipped(size):
    x = np.ones(size, "f4")
    x[:3] = np.nan, np.inf, -np.inf
    assert np.isnan(nancumsum(x, **CUDA)[2:]).all()


@real_gpu_only
def test_a_custom_operator_on_tuples(size):
    def latest_peak(left, right):
        return right if right[0] >= left[0] else left

    x = np.random.default_rng(0).integers(0, size, size // 2).astype("i4")
    peaks, places = scan((x, np.arange(x.size, dtype="i4")), latest_peak, **CUDA)
    np.testing.assert_array_equal(peaks, np.maximum.accumulate(x))
    np.testing.assert_array_equal(places, np.maximum.accumulate(np.arange(x.size) * (x == peaks)))


@pytest.mark.parametrize("name", ["awkward", "equal", "reversed"])
def test_sorts_are_stable_and_balanced(size, meter, name):
    keys = DISTRIBUTIONS[name]("f4", size // 2)
    order = argsort(keys, dtype="i4", **CUDA)
    np.testing.assert_array_equal(order, expected_order(keys))
    assert meter.count < 200


def test_descending_in_place(size):
    keys = awkward("f4", size)
    expected = keys[expected_order(keys, descending=True)]
    assert sort(keys, descending=True, out=keys, **CUDA) is keys
    assert_same_bits(keys, expected)


@pytest.mark.parametrize("rows", [2, 40])
def test_rows(size, rows):
    keys = awkward("f4", (rows, size // 2 // rows))
    np.testing.assert_array_equal(argsort(keys, dtype="i4", **CUDA), expected_order(keys))


def test_segments_with_values(size):
    keys, offsets = awkward("f4", size // 2), some_offsets(size // 2)
    order = expected_order(keys, offsets=offsets)
    ordered, values = sort_by_key(keys, np.arange(keys.size, dtype="i4"), offsets=offsets, **CUDA)
    assert_same_bits(ordered, keys[order])
    np.testing.assert_array_equal(values, order)


@pytest.mark.parametrize(
    ("dtype", "bits"), [("f2", None), ("c16", None), ("M8[D]", None), ("?", None), ("i8", (3, 9))]
)
@pytest.mark.parametrize("descending", [False, True])
def test_buckets_are_cut_in_the_order_of_the_keys(dtype, bits, descending):
    from numba_scan.core.array import from_numpy
    from numba_scan.core.problems import Sort
    from numba_scan.out_of_core.sort import PiecewiseSort

    keys, options = awkward(dtype, (5, 1000)), {"descending": descending, "bits": bits}
    runs = np.take_along_axis(keys, expected_order(keys, **options), 1)
    sorter = PiecewiseSort(
        Sort(from_numpy(keys.reshape(1, -1)), "auto", descending, bits), None, None
    )
    sorter.capacity.elements = 1000
    cuts, run_of = sorter._cut(list(runs)), expected_order(runs.ravel(), **options) // 1000
    assert max(np.diff([cut.sum() for cut in cuts])) <= 1000
    for cut in cuts:
        np.testing.assert_array_equal(cut, np.bincount(run_of[: cut.sum()], minlength=5))


def test_memory_maps(size, tmp_path, monkeypatch):
    monkeypatch.setattr(piecewise, "MOST_BYTES_IN_MEMORY", 1000)
    values = small_numbers(size)
    values.tofile(tmp_path / "in")
    x = np.memmap(tmp_path / "in", "f4", "r")
    out = np.memmap(tmp_path / "out", "f4", "w+", shape=size)
    for function, expected in ((cumsum, np.cumsum), (sort, np.sort)):
        assert function(x, out=out, **CUDA) is out
        out.flush()
        np.testing.assert_array_equal(np.fromfile(tmp_path / "out", "f4"), expected(values))


def test_memory_that_vanishes_midway(size, meter, monkeypatch):
    """Another program takes two thirds of it, after the runs have been sorted."""
    from numba_scan.out_of_core.sort import PiecewiseSort

    cut = PiecewiseSort._cut

    def cut_and_take(self, runs):
        meter.limit = min(meter.limit, size // 3)
        return cut(self, runs)

    monkeypatch.setattr(PiecewiseSort, "_cut", cut_and_take)
    x = small_numbers(size // 2)
    np.testing.assert_array_equal(sort(x, **CUDA), np.sort(x))
    wide = x.reshape(2, -1)
    np.testing.assert_array_equal(
        scan(wide, axis=0, initial=wide[0], **CUDA), wide.cumsum(0) + wide[0]
    )


def test_a_full_gpu(meter, monkeypatch):
    monkeypatch.setattr("numba_scan.functions.sort_primitive._WORTH_THE_GPU", 1)
    keys = np.random.default_rng(0).random(1 << 18, "f4")
    expected = np.sort(keys)
    meter.limit = 0
    for function in (sort, cumsum):
        with pytest.raises(MemoryError, match="leave out device"):
            function(keys[:5000], **CUDA)
    np.testing.assert_array_equal(sort(keys), expected)
    meter.limit = keys.nbytes  # room for the keys, but none to sort them in
    np.testing.assert_array_equal(sort(keys, out=keys), expected)
    assert not meter.held


def test_an_in_place_sort_that_runs_out_of_memory_keeps_every_key(size, meter, monkeypatch):
    from numba_scan.out_of_core.sort import PiecewiseSort

    original, buckets = PiecewiseSort._try, []

    def take_all_memory_at_the_second_bucket(self, parts, *arguments):
        buckets.extend(parts[1:2])
        meter.limit = 0 if len(buckets) > 1 else meter.limit
        return original(self, parts, *arguments)

    monkeypatch.setattr(PiecewiseSort, "_try", take_all_memory_at_the_second_bucket)
    keys = np.random.default_rng(0).permutation(size).astype("f4")
    with pytest.raises(MemoryError):
        sort(keys, out=keys, **CUDA)
    np.testing.assert_array_equal(np.sort(keys), np.arange(size))


def test_host_arrays_are_sorted_on_the_cpu_when_the_gpu_fails(interpreter, monkeypatch):
    def fail(*_):
        raise RuntimeError("the CUDA driver reported CUDA_ERROR_ILLEGAL_ADDRESS")

    monkeypatch.setattr("numba_scan.functions.sort_primitive._WORTH_THE_GPU", 1)
    keys = np.random.default_rng(0).random(2000, "f4")
    for broken in ("synchronize", "kernels"):  # while it runs, and while it is planned
        monkeypatch.setattr(interpreter.gpu, broken, fail)
        keys = keys[1:].copy()
        np.testing.assert_array_equal(sort(keys), np.sort(keys))
        with pytest.raises(RuntimeError, match="ILLEGAL_ADDRESS"):
            sort(keys, **CUDA)


def test_packed_sequences(size):
    x, offsets = small_numbers((size // 8, 8)), some_offsets(size // 8)
    initial = small_numbers((len(offsets) - 1, 8), 1)
    sums = np.concatenate([part.cumsum(0) for part in np.split(x, offsets[1:-1])])
    result = scan(x, axis=0, offsets=offsets, initial=initial, **CUDA)
    np.testing.assert_array_equal(result, sums + initial.repeat(np.diff(offsets), 0))


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="PyTorch is not installed")


def test_host_tensors_with_gradients(torch, size):
    x = torch.ones(size, requires_grad=True)
    cumsum(x, **CUDA).backward(torch.ones(size))
    assert torch.equal(x.grad, torch.arange(size, 0, -1.0))
