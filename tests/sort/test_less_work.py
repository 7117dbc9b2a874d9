"""The shortcuts for easy keys give the same results."""

import numpy as np
import pytest

import numba_scan
from tests.sort.checks import check_argsort, check_pairs, check_sort
from tests.sort.inputs import DISTRIBUTIONS, assert_same_bits, random_bits, skewed


def between(low, high, size, dtype=np.int64):
    return np.random.default_rng(0).integers(low, high, size, dtype)


EASY = {
    "below 2^20": (lambda size: between(0, 2**20, size), 3),
    "around zero": (lambda size: between(-(2**19), 2**19, size), 3),
    "one byte around zero": (lambda size: between(-128, 128, size), 1),
    "just over a byte": (lambda size: between(-128, 129, size), 2),
    "across a carry": (lambda size: between(2**40 - 9000, 2**40 + 9000, size), 2),
    "multiples of 2^16": (lambda size: between(0, 2**16, size, np.int32) << 16, 2),
    "whole floats": (lambda size: between(-100, 100, size).astype(np.float32), 2),
    "all equal": (lambda size: np.full(size, -5), 1),
}


@pytest.mark.parametrize("name", EASY)
def test_easy_keys(on_gpu, name):
    for descending in (False, True):
        check_pairs(on_gpu, EASY[name][0](on_gpu.long), descending=descending)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "uint16"])
@pytest.mark.parametrize("distribution", ["awkward", "equal", "few"])
def test_narrow_integers_are_counted(on_gpu, dtype, distribution):
    keys = DISTRIBUTIONS[distribution](dtype, on_gpu.longer)
    check_sort(on_gpu, keys, descending=distribution == "few")
    in_place = on_gpu.put(keys)
    numba_scan.sort(in_place, out=in_place)
    assert_same_bits(on_gpu.get(in_place), np.sort(keys))


def with_runs(size, lengths):
    """Random 64-bit keys, of which groups of these `lengths` differ only in their low 20 bits."""
    rng, keys = np.random.default_rng(1), random_bits(np.uint64, size)
    tops = np.repeat(random_bits(np.uint64, len(lengths), seed=2) << np.uint64(40), lengths)
    keys[: len(tops)] = tops | rng.integers(0, 2**20, len(tops), np.uint64) & np.uint64(0xF0F0F)
    return rng.permutation(keys)


def test_clustered_keys(interpreted):
    keys = random_bits(np.uint64, interpreted.longer) & np.uint64(0x0101010101FFFFFF)
    check_sort(interpreted, keys)
    check_sort(interpreted, keys & np.uint64(0x010101010101FFFF))


@pytest.mark.parametrize("method", ["lookback", "two_pass"])
def test_runs_of_every_length_that_the_sample_missed(on_gpu, method):
    on_gpu.device.tune("sort", mean_run=1e9)
    keys = with_runs(on_gpu.longer, [*range(2, 36), 64, 65, 300, 3 * on_gpu.tile + 1])
    check_sort(on_gpu, keys, method=method)
    if method == "lookback":
        check_pairs(on_gpu, keys.view(np.int64), descending=True)
        check_argsort(on_gpu, keys)
        in_place = on_gpu.put(keys)
        numba_scan.sort(in_place, out=in_place)
        assert_same_bits(on_gpu.get(in_place), np.sort(keys))


@pytest.mark.parametrize("extreme", [0, 2**64 - 1])
def test_runs_at_the_ends_of_the_array(on_gpu, extreme):
    on_gpu.device.tune("sort", mean_run=1e9)
    for length in (2, 32, 33, on_gpu.longer):
        keys = random_bits(np.uint64, on_gpu.longer)
        keys[:length] = keys[:length] >> np.uint64(30) ^ np.uint64(extreme)
        check_sort(on_gpu, keys)


@pytest.mark.parametrize("name", ["across a carry", "around zero", "all equal"])
def test_a_sample_that_is_quite_wrong_costs_only_time(on_gpu, name):
    on_gpu.device.tune("sort", mean_run=1e9)
    check_sort(on_gpu, EASY[name][0](on_gpu.longer))


def test_other_wide_keys(on_gpu):
    check_sort(on_gpu, np.random.default_rng(0).standard_normal(on_gpu.longer), descending=True)
    check_sort(on_gpu, skewed(np.uint64, on_gpu.longer))
    check_argsort(on_gpu, between(-(2**47), 2**47, on_gpu.longer), dtype=np.int32)
