"""`topk` is the first k of a stable sort."""

import numpy as np
import pytest

import numba_scan
from numba_scan.cuda.kernels import select
from numba_scan.cuda.sort import onesweep
from tests.sort.inputs import DISTRIBUTIONS, assert_same_bits, awkward, expected_order, random_bits


def check_topk(place, keys, k, axis=-1, largest=True):
    order = np.take(expected_order(keys, axis, descending=largest), range(k), axis)
    values, indices = place(numba_scan.topk, keys, k, axis=axis, largest=largest)
    assert_same_bits(indices, order)
    assert_same_bits(values, np.take_along_axis(keys, order, axis))


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("dtype", ["float32", "int64", "uint8"])
def test_distributions(on_gpu, dtype, distribution):
    keys = DISTRIBUTIONS[distribution](dtype, on_gpu.longer)
    check_topk(on_gpu, keys, 50)
    check_topk(on_gpu, keys, 1, largest=False)


def test_any_k(place):
    keys = awkward(np.float32, place.longer)
    for k in (0, 1, place.longer // 5, place.longer // 2, place.longer):
        check_topk(place, keys, k)


def test_nan_comes_last(place):
    keys = np.full(place.long, np.nan, np.float32)
    keys[[5, 900]] = -1, 2
    assert place(numba_scan.topk, keys, 4)[1].tolist() == [900, 5, 0, 1]


@pytest.mark.parametrize("axis", [0, 1])
def test_rows_settle_at_different_steps(place, axis):
    masks = np.array([-1, 0xFF, 0, 0xFFF000, 0x7], np.int32)
    keys = random_bits(np.int32, (5, 2 * place.tile)) & masks[:, None]
    check_topk(place, keys if axis else np.ascontiguousarray(keys.T), 20, axis)


def test_several_blocks_share_a_row(on_gpu):
    check_topk(on_gpu, random_bits(np.int32, (2, 17_000)) & 0x30000, 30)


def test_short_rows_and_complex_keys(on_gpu):
    check_topk(on_gpu, awkward(np.float32, (40, 30)), 3)
    check_topk(on_gpu, awkward(np.complex128, 700), 9)


def test_long_rows_are_not_sorted(interpreted):
    check_topk(interpreted, random_bits(np.float32, interpreted.longer), 50)
    builders = {launch.build for launch in interpreted.device.launches}
    assert select.build_step in builders
    assert onesweep.build not in builders
