"""Awkward memory: results that overlap the inputs, lie at odd addresses, or are strided."""

import numpy as np
import pytest

import numba_scan
from tests.sort.checks import check_argsort, check_pairs, check_sort, offsets_of, slow
from tests.sort.inputs import assert_same_bits, awkward, expected_order, random_bits


@pytest.mark.slow
@pytest.mark.parametrize("start", [1, 2, 3])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_indices_into_an_out_of_any_alignment(on_gpu, dtype, start):
    host, whole = random_bits(dtype, on_gpu.long), on_gpu.put(np.full(on_gpu.long + 4, -1, "i4"))
    out = on_gpu.view(whole, lambda a: a[start : start + len(host)])
    numba_scan.argsort(on_gpu.put(host), out=out)
    expected = np.pad(expected_order(host), (start, 4 - start), constant_values=-1)
    assert_same_bits(on_gpu.get(whole), expected.astype(np.int32))


@pytest.mark.parametrize("dtype", ["int32", slow("int64")])
def test_indices_over_the_keys(on_gpu, dtype):
    host = random_bits(dtype, on_gpu.long)
    keys = on_gpu.put(host)
    out = on_gpu.view(keys, lambda a: a.view(np.int32)[: len(host)])
    numba_scan.argsort(keys, out=out)
    assert_same_bits(on_gpu.get(out), expected_order(host).astype(np.int32))


@pytest.mark.slow
@pytest.mark.parametrize("mask", [0, 0xFF00, 0xFFFF, 0xFF00FFFF, 0xFFFFFFFF, -1], ids=hex)
def test_64_bit_keys_pass_through_their_indices_memory(on_gpu, mask):
    offsets = offsets_of([3, on_gpu.tile + 1, 0, 40, 2 * on_gpu.tile + 5])
    host = random_bits(np.int64, offsets[-1]) & mask
    check_argsort(on_gpu, host, offsets=offsets)
    check_argsort(on_gpu, host[1:].reshape(2, -1))
    check_argsort(on_gpu, host[::-1], offsets=offsets)
    check_argsort(on_gpu, host[::-1], bits=(0, 16))
    keys = on_gpu.put(host)
    numba_scan.argsort(keys, out=keys)
    assert_same_bits(on_gpu.get(keys), expected_order(host))


@pytest.mark.slow
@pytest.mark.parametrize("columns", [2, 5])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_long_columns(on_gpu, dtype, columns):
    keys = awkward(dtype, (on_gpu.tile + 77, columns))
    check_pairs(on_gpu, keys, axis=0)
    check_argsort(on_gpu, keys, axis=0)
    check_argsort(on_gpu, keys, axis=0, dtype=np.int32)


@pytest.mark.slow
@pytest.mark.parametrize("in_place", [False, True])
def test_gathered_values_of_rows(on_gpu, in_place):
    shape = 5, on_gpu.tile + 9
    hosts = random_bits("i4", shape), random_bits("u1", (*shape, 3)), random_bits("i2", shape)
    keys, *values = map(on_gpu.put, hosts)
    out = (keys, tuple(values)) if in_place else None
    found = numba_scan.sort_by_key(keys, tuple(values), out=out)
    rows, order = np.arange(5)[:, None], expected_order(hosts[0])
    for array, host in zip([found[0], *found[1]], hosts, strict=True):
        assert_same_bits(on_gpu.get(array), host[rows, order])


@pytest.mark.slow
@pytest.mark.parametrize("start", [0, 1])
def test_an_out_keeps_its_neighbours(on_gpu, start):
    shape = on_gpu.tile + 1, 3
    hosts = random_bits(np.int32, shape), random_bits(np.int64, shape)
    wholes = [on_gpu.put(np.zeros(host.size + 2, host.dtype)) for host in hosts]
    out = tuple(on_gpu.view(w, lambda a: a[start : start - 2].reshape(shape)) for w in wholes)
    inputs = tuple(map(on_gpu.put, hosts))
    numba_scan.sort_by_key(*inputs, axis=0, out=out)
    for whole, array, host in zip(wholes, inputs, hosts, strict=True):
        expected = np.take_along_axis(host, expected_order(hosts[0], 0), 0)
        assert_same_bits(on_gpu.get(whole), np.pad(expected.ravel(), (start, 2 - start)))
        assert_same_bits(on_gpu.get(array), host)


def test_an_out_that_is_still_to_be_read(on_gpu):
    """The keys go to the values' memory, seen in Fortran order."""
    hosts = random_bits(np.int32, (2, 3, on_gpu.tile + 1))
    keys, values, moved = (on_gpu.put(a.copy()) for a in (*hosts, hosts[1]))
    out = on_gpu.view(values, lambda a: a.reshape(-1, 3).T)
    numba_scan.sort_by_key(keys, values, out=(out, moved))
    for array, host in zip((out, moved), hosts, strict=True):
        assert_same_bits(on_gpu.get(array), np.take_along_axis(host, expected_order(hosts[0]), 1))


@pytest.mark.slow
def test_strided_keys(on_gpu):
    host = random_bits(np.int32, (on_gpu.long, 3))
    check_sort(on_gpu, host[:, 1])
    check_sort(on_gpu, host[:, :2].T, axis=0)
    out = on_gpu.put(np.zeros(2 * on_gpu.long, np.int32))
    numba_scan.sort(on_gpu.put(host[:, :2]), None, out=out)
    assert_same_bits(on_gpu.get(out), np.sort(host[:, :2], None))
