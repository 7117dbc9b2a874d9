"""PyTorch's order, in which NaN is the greatest key and so comes first in a descending sort."""

import numpy as np
import pytest

from tests.sort.checks import slow, sort_with_nan_first, topk_with_nan_first
from tests.sort.inputs import assert_same_bits, order_with_nan_first
from tests.sweep.groups import hard_keys

DTYPES = ["f4", slow("f2"), slow("f8"), slow("bfloat16")]


def check(found, keys, count=None):
    order = order_with_nan_first(keys)[..., :count]
    assert_same_bits(found[0], np.take_along_axis(keys, order, -1))
    assert_same_bits(found[1], order)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("length", [slow(5), 90, slow(None)])
def test_sorts(place, dtype, length):
    keys = hard_keys(np.random.default_rng(0), dtype, (7, length) if length else place.long)
    check(place(sort_with_nan_first, keys), keys)


@pytest.mark.parametrize("length", [40, slow(300)])
def test_keys_that_are_rebuilt_from_their_radix_keys(place, length):
    """A tile with no NaN and no -0.0 does not read its keys again."""
    keys = np.random.default_rng(0).choice([-np.inf, -2.5, 0, 1e-40, 7, np.inf], (3, length))
    check(place(sort_with_nan_first, keys.astype("f4")), keys.astype("f4"))
    keys[1, 7] = -np.nan
    check(place(sort_with_nan_first, keys.astype("f4")), keys.astype("f4"))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
def test_topk(place, dtype):
    for length, k in [(50, 5), (place.long, 9), (place.long, place.long // 6)]:
        keys = hard_keys(np.random.default_rng(0), dtype, length)
        check(place(topk_with_nan_first, keys, k), keys, k)


@pytest.mark.slow
def test_topk_with_few_nans_or_only_minus_infinity(place):
    keys = np.full((2, place.long), -np.inf, "f4")
    keys[0, [3, -2]], keys[0, 500:503] = np.nan, 1
    check(place(topk_with_nan_first, keys, 9), keys, 9)
