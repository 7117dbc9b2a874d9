"""Radix keys must sort as NumPy sorts the keys, ties included."""

import numba
import numpy as np
import pytest

from numba_scan.core.keys import key_orders, monotone_function
from tests.sort.inputs import DTYPES, awkward, expected_order


def radix_keys(raw_bytes, order):
    monotone = monotone_function(order.format, numba.njit)
    flip = np.dtype(order.format.radix_type.name).type(order.flip)
    words = raw_bytes.view(f"u{min(order.format.size, 8)}")
    raws = map(tuple, words.reshape(-1, 2)) if order.format.size == 16 else words
    rising = np.array([monotone(raw, flip) for raw in raws], np.uint64)
    return (rising ^ flip) >> np.uint64(order.low) & np.uint64((1 << order.width) - 1)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_radix_keys_sort_as_the_keys_do(dtype, descending):
    keys = awkward(dtype, 3000)
    found = np.lexsort([radix_keys(keys, order) for order in key_orders(dtype, descending)])
    np.testing.assert_array_equal(found, expected_order(keys, descending=descending))


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_padding_has_the_last_radix_key(dtype, descending):
    for order in key_orders(dtype, descending):
        raw = np.frombuffer(order.last_raw.to_bytes(dtype.itemsize, "little"), np.uint8).copy()
        assert radix_keys(raw, order)[0] == (1 << order.width) - 1


def test_bits_are_read_as_unsigned():
    keys = awkward(np.int32, 1000)
    (order,) = key_orders(keys.dtype, True, (21, 32))
    expected = expected_order(keys, descending=True, bits=(21, 32))
    np.testing.assert_array_equal(np.argsort(radix_keys(keys, order), kind="stable"), expected)
