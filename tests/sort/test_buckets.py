"""Large sorts that stop after their top digits, and finish each bucket within a block."""

import numpy as np
import pytest

import numba_scan
from tests.sort.checks import check_argsort, check_pairs, check_sort, hostile_schedules
from tests.sort.inputs import DISTRIBUTIONS, assert_same_bits, random_bits


@pytest.fixture
def sampled(on_gpu):
    """Both GPUs, on which `on_gpu.longer` keys are enough to be sampled."""
    on_gpu.device.tune("sort", hybrid_from=(0, 0), large_bucket=1e-9)
    return on_gpu


@pytest.fixture
def misled(sampled):
    """The same, but as many digits as possible are dropped whatever the sample shows."""
    sampled.device.tune("sort", fullest_buckets=(1e9, 1e9))
    return sampled


def with_buckets(dtype, size, lengths):
    """Random keys, of which groups of these `lengths` share their top 16 bits, with many ties."""
    keys = random_bits(dtype, size)
    words = keys.view(f"u{keys.itemsize}")
    tops = np.repeat(np.arange(len(lengths), dtype=words.dtype) * 5 + 77, lengths)
    words[: len(tops)] = tops << 8 * keys.itemsize - 16 | words[: len(tops)] & 0x3F0F
    return np.random.default_rng(1).permutation(keys)


def awkward_buckets(dtype, place):
    """Their lengths lie around a window, two windows, and the most that a block sorts."""
    window, tile = place.tile // 8, place.tile
    edges = [edge + step for edge in (window, 2 * window, tile) for step in (-1, 0, 1)]
    return with_buckets(dtype, place.longer, [2, 17, *edges, 3, 3 * tile + 1, 40])


def test_buckets_of_every_kind(misled):
    keys = awkward_buckets(np.int32, misled)
    for descending in (False, True):
        check_sort(misled, keys, descending=descending)
    in_place = misled.put(keys)
    numba_scan.sort(in_place, out=in_place)
    assert_same_bits(misled.get(in_place), np.sort(keys))


def test_hostile_schedules(interpreted):
    interpreted.device.tune(
        "sort", hybrid_from=(0, 0), large_bucket=1e-9, fullest_buckets=(1e9, 1e9)
    )
    for _ in hostile_schedules(interpreted, 5):
        check_sort(interpreted, awkward_buckets(np.int32, interpreted))


@pytest.mark.parametrize("extreme", [0, 2**32 - 1])
def test_buckets_at_the_ends_of_the_array(misled, extreme):
    for length in (2, misled.tile, misled.tile + 1, misled.longer - 1):
        keys = random_bits(np.uint32, misled.longer)
        keys[:length] = keys[:length] >> 16 ^ extreme
        check_sort(misled, keys)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("dtype", ["int32", pytest.param("float64", marks=pytest.mark.slow)])
def test_the_sample_decides_only_the_speed(sampled, dtype, distribution):
    keys = DISTRIBUTIONS[distribution](dtype, sampled.longer)
    check_sort(sampled, keys)
    sampled.device.tune("sort", fullest_buckets=(1e9, 1e9))
    check_sort(sampled, keys, descending=True)


@pytest.mark.parametrize("middle", [0, 2**24])
def test_a_small_range_whose_top_digit_wraps_around(misled, middle):
    keys = (random_bits(np.int32, misled.longer) >> 9) + middle
    check_sort(misled, keys)
    check_sort(misled, keys >> 8)


@pytest.mark.slow
def test_64_bit_keys_with_values_and_indices(misled):
    keys = awkward_buckets(np.int64, misled)
    check_pairs(misled, keys, descending=True)
    check_pairs(misled, keys, bits=(7, 61))
    check_argsort(misled, keys)
    check_argsort(misled, keys >> 12, dtype=np.int32)
    check_argsort(misled, keys[::-1])


@pytest.mark.slow
def test_clusters_with_gaps_between(on_gpu):
    """Each is about half a window long, and far from the next."""
    if not on_gpu.device.is_real:
        on_gpu.device.tune("sort", bucket_interval=256, fullest_buckets=(4, 4))
    rng, size = np.random.default_rng(0), on_gpu.longer
    clusters = size // (1000 if on_gpu.device.is_real else 130)
    keys = rng.choice(random_bits(np.int64, clusters) << 40, size) | rng.integers(0, 2**40, size)
    check_sort(on_gpu, keys)
    check_pairs(on_gpu, keys, descending=True)


@pytest.mark.slow
def test_two_pass_method(misled):
    check_sort(misled, awkward_buckets(np.int32, misled), method="two_pass")


@pytest.mark.parametrize("dtype", ["int32", "int64", "float64"])
@pytest.mark.xdist_group("whole GPU")
def test_at_the_sizes_that_users_meet(real_gpu, dtype):
    import cupy

    size = 2**27 + 5
    words = cupy.asarray(random_bits(np.int64, size))
    for keys in (words, words >> 20, cupy.random.default_rng(0).standard_normal(size) * 1e6):
        keys = keys.astype(dtype)
        assert (numba_scan.sort(keys) == cupy.sort(keys)).all()
        assert (numba_scan.argsort(keys) == cupy.argsort(keys)).all()
