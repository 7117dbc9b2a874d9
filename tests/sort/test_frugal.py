"""The ways of saving scratch give the same bits. `test_scratch.py` counts what they save."""

import re

import numpy as np
import pytest

import numba_scan
from numba_scan.cuda.block.parts import Parts
from numba_scan.cuda.kernels import copy, sort_histogram, sort_merge, sort_runs
from numba_scan.cuda.sort import tuning
from tests.sort.checks import check_argsort, check_pairs, check_sort, offsets_of
from tests.sort.inputs import DISTRIBUTIONS, assert_same_bits, awkward, expected_order, random_bits
from tests.sort.test_less_work import with_runs
from tests.sort.test_topk import check_topk


@pytest.fixture
def tight(on_gpu):
    """Both GPUs, on which no call is too small to save memory, short of going in steps."""
    on_gpu.device.tune("sort", free_scratch=0, step_counts=(1,))
    return on_gpu


def assert_launched(place, build, least=1):
    if not place.device.is_real:
        assert sum(launch.build is build for launch in place.device.launches) >= least


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_32_bit_indices_are_merged(tight, dtype, distribution):
    keys = DISTRIBUTIONS[distribution](dtype, tight.long)
    for descending in (False, True):
        check_argsort(tight, keys, dtype=np.int32, descending=descending)
    assert_launched(tight, sort_merge.build_merge, 2)
    for launch in getattr(tight.device, "launches", ()):
        assert not re.search(r"\.f(32|64)\b", launch.ptx), launch.name


def test_merges_that_end_around_a_tile(tight):
    tile = sort_merge.THREADS * tuning.sort_tuning(tight.device.gpu.architecture).merge_items
    for length in tight.long // tile * tile + np.arange(-1, 3):
        check_argsort(tight, random_bits(np.int64, length) & -0x7FFFFFFFFFFFFFFD, dtype=np.uint32)
    check_argsort(tight, random_bits(np.int64, 2 * tight.longer), dtype=np.int32, bits=(3, 60))
    assert_launched(tight, sort_merge.build_merge, 5)


@pytest.mark.parametrize("start", [1, 2, 3])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_merging_into_an_out_of_any_alignment(tight, dtype, start):
    host, whole = random_bits(dtype, tight.long), tight.put(np.full(tight.long + 4, -1, "i4"))
    out = tight.view(whole, lambda a: a[start : start + len(host)])
    numba_scan.argsort(tight.put(host), out=out, method="two_pass")
    expected = np.pad(expected_order(host), (start, 4 - start), constant_values=-1)
    assert_same_bits(tight.get(whole), expected.astype(np.int32))
    assert_launched(tight, sort_merge.build_merge)


def test_merged_sides_whose_long_runs_are_sorted_again(tight):
    tight.device.tune("sort", mean_run=1e9)
    keys = with_runs(3 * tight.longer + 1, [2, 33, 9 * tight.tile + 1]).view(np.int64)
    check_argsort(tight, keys, dtype=np.int32)
    assert_launched(tight, sort_runs.build_finish, 2)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_merging_over_the_keys(tight, dtype):
    host = random_bits(dtype, tight.long)
    keys = tight.put(host)
    out = tight.view(keys, lambda a: a.view(np.int32)[: len(host)])
    numba_scan.argsort(keys, out=out)
    assert_same_bits(tight.get(out), expected_order(host).astype(np.int32))
    assert_launched(tight, sort_merge.build_merge)


def test_indices_of_64_bit_keys_are_widened(tight):
    tight.device.tune("sort", mean_run=1e9)
    keys = with_runs(tight.longer, [2, 33, 3 * tight.tile + 1]).view(np.int64)
    check_argsort(tight, keys)
    check_argsort(tight, np.repeat(keys, 2)[::2], descending=True)
    assert_launched(tight, copy.build, 3)


@pytest.mark.parametrize("mask", [0, 0xFF00, 0xFFFF, 0xFF00FFFF, 0xFFFFFFFF, -1], ids=hex)
def test_64_bit_keys_pass_through_their_indices_memory(on_gpu, mask):
    offsets = offsets_of([3, on_gpu.tile + 1, 0, 40, 2 * on_gpu.tile + 5])
    host = random_bits(np.int64, offsets[-1]) & mask
    check_argsort(on_gpu, host, offsets=offsets, method="two_pass")
    check_argsort(on_gpu, host[1:].reshape(2, -1))
    check_argsort(on_gpu, host[::-1], offsets=offsets)
    check_argsort(on_gpu, host[::-1], bits=(0, 16))
    keys = on_gpu.put(host)
    numba_scan.argsort(keys, out=keys)
    assert_same_bits(on_gpu.get(keys), expected_order(host))


@pytest.mark.parametrize("columns", [2, 5])
@pytest.mark.parametrize("dtype", ["int32", "int64", "complex128"])
def test_long_columns(tight, dtype, columns):
    keys = awkward(dtype, (tight.tile + 77, columns))
    check_pairs(tight, keys, axis=0)
    check_argsort(tight, keys, axis=0)
    check_argsort(tight, keys, axis=0, dtype=np.int32)


def test_rows_go_in_rounds_of_two_sizes(tight):
    check_argsort(tight, random_bits(np.int32, (7, 4 * tight.tile)), dtype=np.int32)
    if not tight.device.is_real:
        counts = [run for run in tight.device.launches if run.build is sort_histogram.build]
        assert [Parts(*run.arguments[6:15]).rows for run in counts] == [3, 3, 1]


@pytest.mark.parametrize("in_place", [False, True])
def test_gathered_values_in_rounds(tight, in_place):
    shape = 5, tight.tile + 9
    hosts = random_bits("i4", shape), random_bits("u1", (*shape, 3)), random_bits("i2", shape)
    keys, *values = map(tight.put, hosts)
    out = (keys, tuple(values)) if in_place else None
    found = numba_scan.sort_by_key(keys, tuple(values), out=out)
    rows, order = np.arange(5)[:, None], expected_order(hosts[0])
    for array, host in zip([found[0], *found[1]], hosts, strict=True):
        assert_same_bits(tight.get(array), host[rows, order])
    assert_launched(tight, sort_histogram.build, 2)


@pytest.mark.parametrize("start", [0, 1])
def test_an_out_that_serves_as_scratch_keeps_its_neighbours(tight, start):
    shape = tight.tile + 1, 3
    hosts = random_bits(np.int32, shape), random_bits(np.int64, shape)
    wholes = [tight.put(np.zeros(host.size + 2, host.dtype)) for host in hosts]
    out = tuple(tight.view(w, lambda a: a[start : start - 2].reshape(shape)) for w in wholes)
    inputs = tuple(map(tight.put, hosts))
    numba_scan.sort_by_key(*inputs, axis=0, out=out)
    for whole, array, host in zip(wholes, inputs, hosts, strict=True):
        expected = np.take_along_axis(host, expected_order(hosts[0], 0), 0)
        assert_same_bits(tight.get(whole), np.pad(expected.ravel(), (start, 2 - start)))
        assert_same_bits(tight.get(array), host)


def test_an_out_that_is_still_to_be_read_is_not_scratch(tight):
    """The keys go to the values' memory, seen in Fortran order."""
    hosts = random_bits(np.int32, (2, 3, tight.tile + 1))
    keys, values, moved = (tight.put(a.copy()) for a in (*hosts, hosts[1]))
    out = tight.view(values, lambda a: a.reshape(-1, 3).T)
    numba_scan.sort_by_key(keys, values, out=(out, moved))
    for array, host in zip((out, moved), hosts, strict=True):
        assert_same_bits(tight.get(array), np.take_along_axis(host, expected_order(hosts[0]), 1))


def test_strided_keys(tight):
    host = random_bits(np.int32, (tight.long, 3))
    check_sort(tight, host[:, 1])
    check_sort(tight, host[:, :2].T, axis=0)
    out = tight.put(np.zeros(2 * tight.long, np.int32))
    numba_scan.sort(tight.put(host[:, :2]), None, out=out)
    assert_same_bits(tight.get(out), np.sort(host[:, :2], None))


@pytest.mark.parametrize("axis", [0, 1])
def test_topk_in_rounds(tight, axis):
    for length, k in [(100, 7), (2 * tight.tile, 7), (tight.tile + 1, tight.tile + 1)]:
        keys = awkward(np.float32, (5, length))
        check_topk(tight, keys if axis else np.ascontiguousarray(keys.T), k, axis)
