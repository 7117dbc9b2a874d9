"""`topk` is the first k of a stable sort."""

import itertools

import numpy as np
import pytest

import numba_scan
from numba_scan.core.dtypes import BFLOAT16
from numba_scan.core.keys import key_orders
from numba_scan.cuda.sample import kernel as sampling
from numba_scan.cuda.sample.passes import SampleSpec
from numba_scan.cuda.sample.tuning import sample_tuning
from numba_scan.cuda.select import (
    compact,
    interpolate,
    rank,
    segments,
    short_rows,
    sorted_rows,
    tournament,
)
from numba_scan.cuda.select.tuning import select_tuning
from numba_scan.cuda.sort.short import plan as short
from numba_scan.cuda.sort.task import Task
from numba_scan.cuda.sort.tuning import sort_tuning
from numba_scan.cuda.tuning import ARCHITECTURES
from numba_scan.interop.numpy import import_dtype
from tests.interpreter import ORDERS
from tests.places import Place
from tests.sort.inputs import (
    DISTRIBUTIONS,
    DTYPES,
    assert_same_bits,
    awkward,
    expected_order,
    random_bits,
)
from tests.sort.test_compile import assert_fits


def check_topk(place, keys, *ks, axis=-1):
    for largest in (True, False):
        order = expected_order(keys, axis, descending=largest)
        for k in ks:
            first = np.take(order, range(k), axis)
            values, indices = place(numba_scan.topk, keys, k, axis=axis, largest=largest)
            assert_same_bits(indices, first)
            values = values.view(import_dtype(values.dtype))
            assert_same_bits(values, np.take_along_axis(keys, first, axis))


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_distributions(on_gpu, distribution):
    keys = DISTRIBUTIONS[distribution]("float32", on_gpu.longer)
    check_topk(on_gpu, keys, 1, 5, 50, 128, on_gpu.longer // 5)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_wide_keys(on_gpu, distribution):
    check_topk(on_gpu, DISTRIBUTIONS[distribution]("int64", on_gpu.longer), 3, 50)


@pytest.mark.parametrize("distribution", ["uniform", "sorted", "few"])
def test_tall_trees(on_gpu, distribution):
    length, k = (8_400_001, 1000) if on_gpu.device.is_real else (40_501, 50)
    check_topk(on_gpu, DISTRIBUTIONS[distribution]("float32", length), k)


def test_any_k(place):
    keys = awkward(np.float32, place.longer)
    check_topk(place, keys, 0, 1, place.longer // 5, place.longer // 2, place.longer)


def test_nan_comes_last(place):
    for length in (20, place.long):
        keys = np.full(length, np.nan, np.float32)
        keys[[5, 17]] = -1, 2
        assert place(numba_scan.topk, keys, 4)[1].tolist() == [17, 5, 0, 1]


@pytest.mark.parametrize("finite", [0, 7, 60])
def test_masked_logits(place, finite):
    rng = np.random.default_rng(finite)
    keys = np.full((3, place.long), -np.inf, np.float32)
    for row in keys:
        row[rng.choice(len(row), finite)] = rng.standard_normal(finite)
    check_topk(place, keys, 20)


@pytest.mark.parametrize("axis", [0, 1])
def test_rows_with_different_ties(place, axis):
    masks = np.array([-1, 0xFF, 0, 0xFFF000, 0x7], np.int32)
    keys = (random_bits(np.int32, (5, 2 * place.tile + 1)) & masks[:, None]).view(np.float32)
    check_topk(place, keys if axis else np.ascontiguousarray(keys.T), 20, 200, axis=axis)


@pytest.mark.parametrize("length", [1, 2, 5, 8, 31, 64, 127, 128, 129, 263, 1024, 1025, 2051])
def test_short_rows(on_gpu, length):
    check_topk(on_gpu, awkward(np.float32, (11, length)), 1, min(length, 16), min(length, 30))


@pytest.mark.parametrize("skipped", [1, 7, 15])
def test_the_first_and_last_keys_count_at_any_alignment(on_gpu, skipped):
    keys = np.full(2048 + 16, 9, np.float32)
    keys[skipped : skipped + 2048] = [2, *[0] * 2046, 1]
    row = on_gpu.view(on_gpu.put(keys), lambda a: a[skipped : skipped + 2048])
    assert on_gpu.get(numba_scan.topk(row, 3)[1]).tolist() == [0, 2047, 1]


@pytest.mark.parametrize("order", ORDERS)
def test_hostile_schedules(interpreted, order):
    interpreted.device.pretend(multiprocessors=5)
    for seed, resident in enumerate((1, 3, 20)):
        interpreted.device.schedule(seed=seed, order=order, resident=resident, races="lanes")
        check_topk(interpreted, awkward(np.float32, (2, 5003), seed), 2, 40, 300)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["uint8", "float16", BFLOAT16, "M8[D]", "complex64"], ids=str)
def test_other_keys(interpreted, dtype):
    check_topk(interpreted, awkward(dtype, (2, 4501)), 9, 128)
    check_topk(interpreted, awkward(dtype, (40, 30)), 3)


@pytest.mark.slow
def test_keys_that_take_two_sorts(interpreted):
    check_topk(interpreted, awkward(np.complex128, (3, 30)), 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "dtype"),
    [*zip(ARCHITECTURES, itertools.cycle([np.dtype("float64"), BFLOAT16])), (90, np.dtype("f8"))],
    ids=str,
)
def test_kernels_fit(architecture, dtype):
    """Wide keys need the most shared memory, and 16-bit floats the most registers."""
    tuning, keys = select_tuning(architecture), key_orders(dtype)[0].format
    for shape in tuning.tournament_shapes:
        spec = tournament.TournamentSpec(keys, shape, architecture)
        assert_fits(tournament.build, spec, architecture)
    assert_fits(segments.build, spec._replace(shape=tuning.segment_shape), architecture)
    for module in (rank, compact):
        assert_fits(module.build, rank.RankSpec(keys, tuning.rank_shape), architecture)
    task = Task(key_orders(dtype)[0], 1, 1, 0)
    whole_block = short.block_spec(architecture, sort_tuning(architecture), task, 1)
    assert_fits(sorted_rows.build, whole_block, architecture)
    assert_fits(short_rows.build, short_rows.ShortSpec(keys, 32), architecture)
    for is_ragged in False, True:
        spec = interpolate.InterpolateSpec(dtype, dtype, "lerp", is_ragged, architecture)
        assert_fits(interpolate.build, spec, architecture)
    spec = SampleSpec(dtype, sample_tuning(architecture).shapes[-1], architecture, is_long=True)
    assert_fits(sampling.build, spec, architecture)


def test_no_double_precision(interpreted):
    """Numba turns a mix of signed and unsigned 64-bit integers into float64, and loses bits."""
    check_topk(interpreted, random_bits("int64", interpreted.longer), 5)
    check_topk(interpreted, random_bits("float32", interpreted.longer), 5, 200)
    assert not any(".f64" in launch.ptx for launch in interpreted.device.launches)


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(real_gpu, dtype):
    check_topk(Place(real_gpu), awkward(dtype, (2, 300_001)), 9, 1000, 5000)
    for length in (30, 999):
        check_topk(Place(real_gpu), awkward(dtype, (40, length)), 3)
