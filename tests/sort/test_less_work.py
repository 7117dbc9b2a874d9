"""The shortcuts for easy keys give the same results."""

import numpy as np
import pytest

import numba_scan
from tests.sort.checks import check_sort, slow
from tests.sort.inputs import DISTRIBUTIONS, assert_same_bits


def between(low, high, size, dtype):
    return np.random.default_rng(0).integers(low, high, size, dtype)


EASY = {
    "below 2^20": lambda size, dtype: between(0, 2**20, size, dtype),
    "around zero": lambda size, dtype: between(-(2**19), 2**19, size, dtype),
    "one byte around zero": lambda size, dtype: between(-128, 128, size, dtype),
    "just over a byte": lambda size, dtype: between(-128, 129, size, dtype),
    "across a carry": lambda size, dtype: between(2**24 - 9000, 2**24 + 9000, size, dtype),
    "multiples of 2^16": lambda size, dtype: between(0, 2**15, size, dtype) << 16,
    "whole floats": lambda size, dtype: between(-100, 100, size, dtype).astype(np.float32),
    "all equal": lambda size, dtype: np.full(size, -5, dtype),
}


@pytest.mark.parametrize("name", EASY)
@pytest.mark.parametrize("dtype", ["int32", slow("int64")])
def test_easy_keys(on_gpu, dtype, name):
    for descending in (False, True):
        check_sort(on_gpu, EASY[name](on_gpu.long, dtype), descending=descending)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", slow("int16"), slow("uint16")])
@pytest.mark.parametrize("distribution", ["awkward", "equal", "few"])
def test_narrow_integers(on_gpu, dtype, distribution):
    keys = DISTRIBUTIONS[distribution](dtype, on_gpu.longer)
    check_sort(on_gpu, keys, descending=distribution == "few")
    in_place = on_gpu.put(keys)
    numba_scan.sort(in_place, out=in_place)
    assert_same_bits(on_gpu.get(in_place), np.sort(keys))


def steps_for(interpreted, keys):
    """The instructions that the interpreter runs for a sort, which no timing disturbs."""
    machine = interpreted.device.machine
    before = machine.steps
    check_sort(interpreted, keys)
    return machine.steps - before


def test_digits_that_never_vary_are_skipped(interpreted):
    narrow, full = (between(0, 2**bits, interpreted.long, "uint32") for bits in (8, 32))
    assert steps_for(interpreted, narrow) < 0.6 * steps_for(interpreted, full)


@pytest.mark.slow
def test_well_spread_keys_are_finished_within_blocks(interpreted):
    keys = between(0, 2**64, 3 * interpreted.longer, "uint64")
    interpreted.device.tune("sort", large_bucket=1e-9)  # or so few keys would look crowded
    in_buckets = steps_for(interpreted, keys)
    interpreted.device.tune("sort", hybrid_from=(2**40, 2**40))
    assert in_buckets < 0.75 * steps_for(interpreted, keys)
