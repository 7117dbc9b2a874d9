"""One-dimensional `sort`, `argsort` and `sort_by_key`."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import numba_scan
from numba_scan.core.dtypes import BFLOAT16
from tests.sort import tiles
from tests.sort.checks import check_argsort, check_pairs, check_sort, slow
from tests.sort.inputs import (
    DISTRIBUTIONS,
    DTYPES,
    assert_same_bits,
    awkward,
    expected_order,
    random_bits,
)

METHODS = ["lookback", "two_pass"]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_sorts_stably_in_both_directions(on_gpu, dtype):
    if dtype == BFLOAT16 or dtype.kind in "mM":  # which CuPy lacks, so they go from the host
        on_gpu.put, on_gpu.where = np.asarray, {"device": "cuda"}
        on_gpu.get = lambda array: array.view(dtype) if array.dtype.kind == "V" else array
    # The kernels for short rows differ in nothing else than the size of the keys.
    in_one_block = on_gpu.device.is_real or dtype.kind in "iu" or dtype.itemsize == 16
    for descending in (False, True):
        check_pairs(on_gpu, awkward(dtype, on_gpu.long), descending=descending)
        if in_one_block:
            check_pairs(on_gpu, awkward(dtype, 300), descending=descending)
            check_pairs(on_gpu, awkward(dtype, (40, 7)), descending=descending)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("dtype", ["int32", "float32", slow("uint64")])
def test_distributions(place, dtype, distribution):
    keys = DISTRIBUTIONS[distribution](dtype, place.long)
    check_sort(place, keys)
    if dtype == "int32":
        for method in METHODS:
            check_argsort(place, keys, method=method)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["uint8", "float32", "int64", "complex128"])
def test_argsort(on_gpu, dtype):
    for length in (1, 300, on_gpu.long):
        check_argsort(on_gpu, awkward(dtype, length), descending=True)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["int32", "uint32", "uint64", "int16", "uint8"])
def test_index_dtypes(place, dtype):
    for length in (256, min(place.long, np.iinfo(dtype).max + 1)):
        check_argsort(place, random_bits(np.int32, length), dtype=np.dtype(dtype))


@pytest.mark.slow
def test_every_length_to_just_past_two_tiles(interpreted):
    keys = random_bits(np.int32, 2 * tiles.TILE + 3) & 0x00FF0007
    for length in range(len(keys) + 1):
        interpreted.device.schedule(seed=length)
        check_pairs(interpreted, keys[:length])


@pytest.mark.parametrize("dtype", ["int32", slow("float64"), slow("complex128")])
def test_keys_and_indices_from_one_sort(place, dtype):
    for length in (300, place.long):
        host = awkward(dtype, length)
        order = expected_order(host)
        keys, indices = place(numba_scan.sort, host, return_indices=True)
        assert_same_bits(keys, host[order])
        assert_same_bits(indices, order)

        out = place.put(host.copy()), place.put(np.zeros(length, np.int64))
        numba_scan.sort(out[0], return_indices=True, out=out, **place.where)
        assert_same_bits(place.get(out[0]), host[order])
        assert_same_bits(place.get(out[1]), order)


def test_lengths_around_the_real_shapes(real_gpu):
    import cupy

    edges = [48, 512, 8192, 16384, 3 * 6144, 12000 * real_gpu.gpu.multiprocessors]
    for length in [
        edge + step for edge in [*edges, 100 * 19968, 100 * 24576] for step in (-1, 0, 1)
    ]:
        keys = cupy.asarray(random_bits(np.int32, length))
        assert (numba_scan.sort(keys) == cupy.sort(keys)).all()
        assert (numba_scan.argsort(keys) == cupy.argsort(keys)).all()


@pytest.mark.parametrize("dtype", ["int32", slow("float32")])
def test_against_numpy(place, dtype):
    @settings(
        max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
    )
    @given(arrays(dtype, st.integers(0, 3 * tiles.TILE)), st.booleans(), st.sampled_from(METHODS))
    def compare(keys, descending, method):
        check_sort(place, keys, descending=descending)
        check_argsort(place, keys, descending=descending, method=method)

    compare()


@pytest.mark.parametrize("bits", [(0, 1), (3, 11), (5, 22), (8, 32), (31, 32), (0, 32)], ids=str)
def test_bits(place, bits):
    for length in (300, place.long):
        for descending in (False, True):
            check_pairs(place, random_bits(np.int32, length), bits=bits, descending=descending)


@pytest.mark.slow
def test_bits_of_other_widths(on_gpu):
    check_pairs(on_gpu, random_bits(np.int64, on_gpu.longer), bits=(7, 61))
    check_sort(on_gpu, random_bits(np.int64, on_gpu.long), bits=(30, 45), descending=True)
    check_sort(on_gpu, random_bits(np.int8, on_gpu.long), bits=(2, 7))


@pytest.mark.parametrize("mask", [0, 0xFF00, 0xFFFF, 0xFF00FFFF, 0xFFFFFFFF], ids=hex)
@pytest.mark.parametrize("in_place", [(True, True), (True, False), (False, True)], ids=str)
def test_in_place_with_any_number_of_passes(place, mask, in_place):
    for length in (300, place.long):
        inputs = random_bits(np.uint32, length) & np.uint32(mask), np.arange(length, dtype="i4")
        arrays = [place.put(array.copy()) for array in inputs]
        out = tuple(
            array if same else place.put(np.zeros_like(host))
            for array, host, same in zip(arrays, inputs, in_place, strict=True)
        )
        result = numba_scan.sort_by_key(*arrays, out=out, **place.where)
        order = expected_order(inputs[0])
        for host, array, target, returned in zip(inputs, arrays, out, result, strict=True):
            assert returned is target
            assert_same_bits(place.get(target), host[order])
            assert array is target or (place.get(array) == host).all()


@pytest.mark.parametrize("dtype", ["uint8", "int32", slow("uint64")])
def test_any_alignment(on_gpu, dtype):
    length = 10 * on_gpu.long if dtype == "uint8" else on_gpu.longer
    host = random_bits(dtype, length + 3)
    for start, out_start in [(1, 0), (2, 3), (3, 1)]:
        keys = on_gpu.view(on_gpu.put(host), lambda a, start=start: a[start : start + length])
        whole = on_gpu.put(np.zeros(length + 4, dtype))
        out = on_gpu.view(whole, lambda a, start=out_start: a[start : start + length])
        assert numba_scan.sort(keys, out=out, **on_gpu.where) is out
        expected = np.zeros(length + 4, dtype)
        expected[out_start : out_start + length] = np.sort(host[start : start + length])
        assert_same_bits(on_gpu.get(whole), expected)


def test_out_that_overlaps_the_keys(place):
    host = random_bits(np.int32, place.long + 9)
    whole = place.put(host.copy())
    keys, out = place.view(whole, lambda a: a[:-9]), place.view(whole, lambda a: a[9:])
    numba_scan.sort(keys, out=out, **place.where)
    assert_same_bits(place.get(out), np.sort(host[:-9]))

    keys = place.put(host.copy())
    numba_scan.argsort(keys, out=keys, **place.where)
    assert_same_bits(place.get(keys), expected_order(host).astype(np.int32))


def test_keys_and_values_that_swap_places(place):
    hosts = random_bits(np.int32, (2, place.long))
    keys, values = place.put(hosts[0].copy()), place.put(hosts[1].copy())
    numba_scan.sort_by_key(keys, values, out=(values, keys), **place.where)
    order = expected_order(hosts[0])
    assert_same_bits(np.stack([place.get(values), place.get(keys)]), hosts[:, order])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "trailing"),
    [("u1", ()), ("c16", ()), ("f4", (2,)), ("f4", (3,)), ("u1", (5, 7))],
    ids=str,
)
def test_values_of_any_size(on_gpu, dtype, trailing):
    for length in (300, on_gpu.long):
        keys, values = random_bits(np.int32, length) >> 20, random_bits(dtype, (length, *trailing))
        _, found = on_gpu(numba_scan.sort_by_key, keys, values)
        assert_same_bits(found, values[expected_order(keys)])


@pytest.mark.slow
def test_tuples_of_values_in_place(place):
    keys = random_bits(np.int32, place.long) >> 20
    shapes = {"f4": (3,), "i8": (), "u2": (0,)}
    hosts = [random_bits(dtype, (place.long, *shape)) for dtype, shape in shapes.items()]
    inputs = place.put(keys.copy()), tuple(place.put(host.copy()) for host in hosts)
    numba_scan.sort_by_key(*inputs, out=inputs, **place.where)
    for array, host in zip([inputs[0], *inputs[1]], [keys, *hosts], strict=True):
        assert_same_bits(place.get(array), host[expected_order(keys)])
    assert place(numba_scan.sort_by_key, keys, ())[1] == ()


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_64_bit_counts(on_gpu, method):
    on_gpu.device.tune("sort", wide_from=0)
    check_argsort(on_gpu, random_bits(np.int32, on_gpu.long), method=method)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", [75, 86])
def test_full_tiles_of_smaller_gpus(interpreted, architecture):
    interpreted.device.use_full_tiles()
    interpreted.device.pretend(architecture=architecture, multiprocessors=1)
    check_pairs(interpreted, random_bits(np.uint32, 17_000) & 0xFFFF)
