import numpy as np
import pytest

import numba_scan
from numba_scan.cpu import topk
from tests.cpu.harness import assert_same_bits
from tests.sort.inputs import DISTRIBUTIONS, awkward, expected_order


def check(keys, k, device="cpu"):
    for largest in (False, True):
        order = expected_order(keys, descending=largest)[..., :k]
        values, indices = numba_scan.topk(keys, k, largest=largest, device=device)
        assert_same_bits(indices, order)
        assert_same_bits(values, np.take_along_axis(keys, order, -1))


@pytest.mark.parametrize("dtype", ["f4", "i4"])
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_one_long_row(dtype, distribution):
    keys = DISTRIBUTIONS[distribution](dtype, 20_001)
    for k in (1, 50, 1250, 1251, 20_001):
        check(keys, k)


@pytest.mark.parametrize("shape", [(1, 5000), (2, 3001), (40, 128), (40, 127)])
def test_rows_on_threads(shape, use_threads, monkeypatch):
    monkeypatch.setattr(topk, "KEYS_PER_THREAD", 100)
    for count in (1, 5):
        use_threads(count)
        check(awkward("f4", shape), 8)


@pytest.mark.slow
def test_keys_that_take_two_sorts():
    check(awkward("c16", (2, 500)), 7)


def test_small_input_through_numpy():
    check(awkward("f8", (3, 200)), 7, device=None)
