"""Rows along any axis, views, and ragged segments."""

import itertools

import numpy as np
import pytest

import numba_scan
from tests.places import Place
from tests.sort.checks import (
    check_argsort,
    check_pairs,
    check_sort,
    hostile_schedules,
    offsets_of,
    slow,
)
from tests.sort.inputs import DTYPES, assert_same_bits, awkward, expected_order, random_bits


def few_values(shape):
    """Keys with many ties, in two digits."""
    return random_bits(np.int32, shape) & -0x7FFFFFF9


def few_floats(shape):
    return few_values(shape).astype(np.float32)


def hard_rows(dtype, shape):
    """Keys whose top bits tell them apart, nearly do, or do not at all."""
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    unsigned = f"u{dtype.itemsize}"
    normal = (rng.standard_normal(shape) * 1000).astype(dtype)
    yield normal
    yield awkward(dtype, shape)
    yield np.ones(shape, dtype)
    yield np.round(normal / 500).astype(dtype)
    for values in (3, shape[-1] // 2 + 1, shape[-1] // 24 + 1):
        # Clusters of neighbours in random order, far from each other.
        centres = rng.choice(normal.ravel()[:values], shape).view(unsigned)
        yield (centres ^ rng.integers(0, 8, shape).astype(unsigned)).view(dtype)
    with_outlier = (random_bits(unsigned, shape) >> 4 * dtype.itemsize).view(dtype)
    with_outlier[..., shape[-1] // 2] = np.finfo(dtype).min if dtype.kind == "f" else -1
    yield with_outlier


def use_whole_blocks(place):
    if not place.device.is_real:
        place.device.tune("sort", longest_in_warp=1024, longest_in_block=16384)


@pytest.mark.parametrize("length", [1, 2, 15, 16, 17, 32, 33, 65, 100, 128, 129, 511, 512])
def test_short_rows(place, length):
    rows = place.longer // length
    check_pairs(place, few_values((rows, length)))
    check_argsort(place, awkward(np.float32, (rows // 2, length)), descending=True)


@pytest.mark.parametrize("dtype", ["float32", slow("int32"), slow("float64")])
@pytest.mark.parametrize("length", [31, 129, 290, 1024, 1025, 4096, slow(16384)])
def test_hard_rows(on_gpu, dtype, length):
    use_whole_blocks(on_gpu)
    rows = 301 if on_gpu.device.is_real else 3 if length <= 1024 else 1
    for number, keys in enumerate(hard_rows(dtype, (rows, length))):
        check_sort(on_gpu, keys, descending=number % 2 == 0)
        check_argsort(on_gpu, keys, descending=number % 2 == 1)


@pytest.mark.parametrize("size", [31, 32, 33, 34])
def test_a_cluster_across_the_slots_of_two_warps(on_gpu, size):
    """Evenly spread keys surround one full bin, whose keys reach their slots in any order."""
    use_whole_blocks(on_gpu)
    steps = np.arange(1500 - size, dtype=np.int32) << 20
    rows = [
        np.concatenate([steps[first] + np.arange(size, 0, -1, np.int32), steps + (1 << 19)])
        for first in (513 - size, 500, 511) * 30
    ]
    keys = np.array(rows).view(np.float32)
    check_sort(on_gpu, keys)
    check_argsort(on_gpu, keys)


@pytest.mark.parametrize("length", [10, 100, 1100])
def test_rows_in_place_under_hostile_schedules(interpreted, length):
    use_whole_blocks(interpreted)
    for _, keys in zip(
        hostile_schedules(interpreted, 8), hard_rows(np.int32, (4, length)), strict=True
    ):
        check_argsort(interpreted, keys.view(np.float32))
        hosts = keys, random_bits(np.int32, keys.shape, seed=1)
        arrays = tuple(interpreted.put(host.copy()) for host in hosts)
        numba_scan.sort_by_key(*arrays, out=arrays)
        for array, host in zip(arrays, hosts, strict=True):
            expected = np.take_along_axis(host, expected_order(keys), 1)
            assert_same_bits(interpreted.get(array), expected)


@pytest.mark.slow
@pytest.mark.parametrize("length", [10, 100, 500])
def test_rows_by_some_bits_and_with_wide_values(on_gpu, length):
    shape = on_gpu.longer // length, length
    keys, values = random_bits(np.int32, shape), random_bits(np.complex128, shape)
    for bits in ((0, 31), (5, 9), (31, 32)):
        check_sort(on_gpu, keys, bits=bits, descending=True)
    _, found = on_gpu(numba_scan.sort_by_key, keys, values)
    assert_same_bits(found, np.take_along_axis(values, expected_order(keys), 1))


@pytest.mark.slow
def test_rows_on_a_gpu_that_cannot_reduce_in_one_instruction(interpreted):
    interpreted.device.pretend(architecture=75)
    use_whole_blocks(interpreted)
    for shape in ((3, 300), (1, 2000)):
        for keys in hard_rows(np.float64, shape):
            check_argsort(interpreted, keys)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_rows_of_every_dtype(real_gpu, dtype):
    place = Place(real_gpu)
    place.get = lambda array: stand_in(real_gpu.get(array))

    def stand_in(array):  # results are ml_dtypes' bfloat16, if that has been imported
        return array.view(dtype) if array.dtype.kind == "V" else array

    for length, descending in itertools.product((9, 100, 1000, 3000), (False, True)):
        for keys in (awkward(dtype, (300, length)), random_bits(dtype, (300, length))):
            check_sort(place, keys, descending=descending)
            check_argsort(place, keys, descending=descending)


@pytest.mark.parametrize("dtype", ["int32", slow("float64")])
@pytest.mark.parametrize("pieces", [1.001, 2, 2.7, 4, 9.1])
def test_rows_a_few_times_longer_than_a_block_holds(on_gpu, dtype, pieces):
    if not on_gpu.device.is_real:
        on_gpu.device.tune("sort", longest_in_block=2048, small_keys_per_sm=1 << 20)
    shape = 2, int(pieces * (16384 if on_gpu.device.is_real else 2048))
    rising = np.arange(2 * shape[1]).reshape(shape).astype(dtype)
    for keys in (awkward(dtype, shape), few_values(shape).astype(dtype), rising):
        check_pairs(on_gpu, keys, descending=True)
        check_argsort(on_gpu, keys)
    array = on_gpu.put(rising[:, ::-1].copy())
    assert_same_bits(on_gpu.get(numba_scan.sort(array, out=array)), rising)


@pytest.mark.parametrize("method", ["lookback", slow("two_pass")])
def test_long_rows_each_have_their_own_plan(place, method):
    masks = np.array([-1, 0xFF, 0, 0xFFFF00, 0xFF00FF], np.int32)
    for length in (place.tile + 1, 3 * place.tile + 77):
        keys = (random_bits(np.int32, (5, length)) & masks[:, None]).view(np.float32)
        check_sort(place, keys, method=method)
        check_argsort(place, keys, method=method)


VIEWS = {
    "whole": lambda a: a,
    "transposed": lambda a: a.transpose(2, 0, 1),
    "fortran": lambda a: a.T,
    "sliced": lambda a: a[1:, ::2, 3:-1],
    "reversed": lambda a: a[::-1, :, ::-1],
    "one row": lambda a: a[:1, 2:3],
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("axis", [0, 1, -1, None])
def test_axes_and_views(place, view, axis):
    keys = VIEWS[view](few_floats((3, 21, 34)))
    for ours, theirs in [(numba_scan.sort, np.sort), (numba_scan.argsort, np.argsort)]:
        found, expected = place(ours, keys, axis), theirs(keys, axis, kind="stable")
        assert_same_bits(found, expected)
        sides = [s for s, n in zip(expected.strides, expected.shape, strict=True) if n > 1]
        assert [s for s, n in zip(found.strides, found.shape, strict=True) if n > 1] == sides


@pytest.mark.parametrize("shape", [(700, 3), (3, 700), (65, 33), (2, 300, 5), (9, 8, 7)], ids=str)
def test_columns(place, shape):
    for axis in range(len(shape) - 1):
        check_pairs(place, few_values(shape), axis=axis)


def test_broadcast_keys(place):
    keys = np.broadcast_to(few_floats(40), (5, 40))
    for axis in (0, 1):
        check_argsort(place, keys, axis=axis)


@pytest.mark.parametrize("axis", [0, 1])
def test_strided_out_and_in_place_along_an_axis(place, axis):
    host = few_floats((30, 40))
    whole = place.put(np.zeros((40, 60), np.float32))
    out = place.view(whole, lambda a: a[:, ::2].T)
    keys = place.put(host.copy())
    for target in (out, keys):
        numba_scan.sort(keys, axis, out=target, **place.where)
        assert_same_bits(place.get(target), np.sort(host, axis))
    assert not place.get(whole)[:, 1::2].any()


@pytest.mark.slow
def test_trailing_axes_travel_along_columns(place):
    keys, points = few_values((50, 6)), random_bits(np.float32, (50, 6, 3))
    _, found = place(numba_scan.sort_by_key, keys, points, axis=0)
    assert_same_bits(found, np.take_along_axis(points, expected_order(keys, 0)[..., None], 0))


@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0), (1,), (1, 1)], ids=str)
def test_empty_and_single(place, shape):
    for check, axis in itertools.product((check_sort, check_argsort, check_pairs), (0, -1)):
        check(place, few_values(shape), axis=axis)


def segment_lengths(name, place):
    rng, tile = np.random.default_rng(0), place.tile
    return {
        "tiny": rng.integers(0, 17, place.long // 8),
        "tiny and short": rng.integers(0, 25, place.long // 12),
        "ones": np.ones(place.long, int),
        "medium": rng.integers(0, tile // 4, 30),
        "one": [place.long],
        "mostly empty": [0] * 3000 + [5] + [0] * 700 + [tile + 9] + [0] * 300,
        "around the capacity": [tile - 1, tile, tile + 1, 1, 2 * tile, 2 * tile + 1],
        "many beside a medium one": [1] * 200 + [60] + [0, 1] * 200,
        "power law": np.minimum(rng.pareto(0.7, place.long // 10), 3 * tile).astype(int),
    }[name]


MIXES = ["tiny", "ones", "medium", "one", "mostly empty", "around the capacity", "power law"]


@pytest.mark.parametrize("mix", [*MIXES, "tiny and short", "many beside a medium one"])
def test_segments(place, mix):
    offsets = offsets_of(np.array(segment_lengths(mix, place))[:40_000])
    keys = few_values(offsets[-1])
    check_pairs(place, keys, offsets=offsets)
    check_argsort(place, keys.view(np.float32), offsets=offsets)
    check_sort(place, awkward(np.float32, len(keys)), offsets=offsets, descending=True)


@pytest.mark.parametrize("method", ["lookback", slow("two_pass")])
def test_segments_of_every_size_class(on_gpu, method):
    use_whole_blocks(on_gpu)
    lengths = [2**power + extra for power in range(4, 15) for extra in (0, 1)]
    offsets = offsets_of(lengths * (20 if on_gpu.device.is_real else 1))
    keys = np.random.default_rng(0).standard_normal(offsets[-1], np.float32)
    check_argsort(on_gpu, keys, offsets=offsets, method=method)


@pytest.mark.slow
def test_segments_in_place_with_wide_values_and_offsets_on_the_host(place):
    offsets = offsets_of([3, 0, place.tile + 5, 40, *[13] * 50]).astype(np.int32)
    hosts = few_values(offsets[-1]), random_bits(np.float32, (offsets[-1], 3))
    arrays = tuple(place.put(host.copy()) for host in hosts)
    numba_scan.sort_by_key(*arrays, offsets=offsets.tolist(), out=arrays, **place.where)
    for array, host in zip(arrays, hosts, strict=True):
        assert_same_bits(place.get(array), host[expected_order(hosts[0], offsets=offsets)])
    check_argsort(place, hosts[0], offsets=offsets)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda n: [0, n, 0, n, 0, n],
        lambda n: [0, 2**62, n],
        lambda n: [0, -(2**63), n],
        lambda n: [1, n],
        lambda n: [0, n + 1],
        lambda n: [0, 5],
        lambda n: [0, 2**63 - 1, -(2**63), -1, n],
        lambda n: np.int32([0, 9, 3, n]),
    ],
)
def test_bad_offsets_on_the_gpu_make_the_next_call_raise(on_gpu, spoil):
    for length in (100, on_gpu.long):
        keys = few_floats(length)
        on_gpu(numba_scan.argsort, keys, offsets=np.array(spoil(length)))
        with pytest.raises(ValueError, match=r"earlier sort .* offsets"):
            on_gpu(numba_scan.argsort, keys)
        check_argsort(on_gpu, keys, offsets=np.array([0, 7, length]))
