"""Each check runs one public function in a `Place`, and compares every bit with the reference."""

import numpy as np
import pytest

import numba_scan
from numba_scan.dispatch import apply
from numba_scan.functions.sort_primitive import SORT, SortOptions
from numba_scan.functions.topk import TOPK, TopkOptions
from tests.interpreter import ORDERS
from tests.sort.inputs import assert_same_bits, expected_keys, expected_order


def slow(*values):
    """A test's case that needs more kernels than `make test` has time to compile."""
    return pytest.param(*values, marks=pytest.mark.slow)


def _ordering(options):
    return {name: options[name] for name in options.keys() - {"method", "dtype"}}


def check_sort(place, keys, **options):
    found = place(numba_scan.sort, keys, **options)
    assert_same_bits(found, expected_keys(keys, **_ordering(options)))


def check_argsort(place, keys, **options):
    expected = expected_order(keys, **_ordering(options)).astype(options.get("dtype", np.int64))
    assert_same_bits(place(numba_scan.argsort, keys, **options), expected)


def check_pairs(place, keys, **options):
    """The values are the keys' positions, so they show whether the sort is stable."""
    values = np.arange(keys.size, dtype=np.int32).reshape(keys.shape)
    order, axis = expected_order(keys, **_ordering(options)), options.get("axis", -1)
    found = place(numba_scan.sort_by_key, keys, values, **options)
    for actual, array in zip(found, (keys, values), strict=True):
        assert_same_bits(actual, np.take_along_axis(array, order, axis))


def sort_with_nan_first(keys, axis=-1, method="auto", device=None):
    """What a descending `numba_scan.torch.sort` does, for any library's arrays."""
    options = SortOptions(axis, True, None, method, indices=True, nan_is_greatest=True)
    return tuple(apply(SORT, (keys, None), options, (), device, None))


def topk_with_nan_first(keys, k, axis=-1, method="auto", device=None):
    options = TopkOptions(k, axis, True, method, nan_is_greatest=True)
    return tuple(apply(TOPK, (keys,), options, (), device, None))


def offsets_of(lengths):
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def hostile_schedules(interpreted, seeds):
    interpreted.device.pretend(multiprocessors=3)
    for seed in range(seeds):
        interpreted.device.schedule(
            seed=seed, order=ORDERS[seed % 3], resident=1 + seed % 5, stall=0.05, races="lanes"
        )
        yield
