"""Loading keys as ascending radix keys, which compare as NumPy's sort orders the keys."""

from typing import Any

import numpy as np
from numba import int64, uint64

from numba_scan.core.dtypes import DType
from numba_scan.core.keys import KeyOrder, key_orders, monotone_function
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import load


def key_loader(order: KeyOrder) -> Any:
    """Make `key_at(array, index)`, which gives a radix key."""
    Raw, RadixKey, SIZE = order.format.raw_type, order.format.radix_type, order.format.size
    FLIP, monotone = (
        np.dtype(RadixKey.name).type(order.flip),
        monotone_function(order.format, device),
    )

    @device
    def key_at(array: int64, index: int64) -> Any:
        return RadixKey(monotone(load(array + index * SIZE, Raw), FLIP) ^ FLIP)

    return key_at


def pair_loader(dtype: DType) -> Any:
    """Make `pair_at(array, index)`, which gives a major and a minor radix key.

    Only a complex128 needs the second.
    """
    *minor, major_at = map(key_loader, key_orders(dtype))
    if not minor:
        return device(lambda array, index: (major_at(array, index), uint64(0)))
    (minor_at,) = minor
    return device(lambda array, index: (major_at(array, index), minor_at(array, index)))


def last_number(dtype: DType) -> np.unsignedinteger[Any]:
    """The major radix key above which there are only NaN and NaT."""
    keys = key_orders(dtype)[-1].format
    # core/keys.py gives the three kinds of complex NaN the three last values of the major word.
    taken = {"integer": 0, "complex": 3 << 32, "major": 3}.get(keys.family, 1)
    return np.dtype(keys.radix_type.name).type(2**keys.radix_type.bitwidth - 1 - taken)
