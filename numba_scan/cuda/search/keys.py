"""Loading keys as ascending radix keys, which compare as NumPy's sort orders the keys."""

from typing import Any

from numba import float64, int64, uint64

from numba_scan.core.dtypes import DType, is_rounded_in
from numba_scan.core.keys import KeyOrder, key_orders
from numba_scan.cuda.block.keys import order_arguments, radix_key_function
from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import load
from numba_scan.cuda.ptx.words import reinterpret
from numba_scan.operators import casts


def _radix_key(order: KeyOrder) -> Any:
    """Make the function from a key's bits to its radix key."""
    radix_key_of, FLIP = radix_key_function(order.format), order_arguments(order).flip
    return device(lambda raw: radix_key_of(raw, FLIP))


def key_loader(order: KeyOrder) -> Any:
    """Make `key_at(array, index)`, which gives a radix key."""
    Raw, SIZE, radix_key = order.format.raw_type, order.format.size, _radix_key(order)
    return device(lambda array, index: radix_key(load(array + index * SIZE, Raw)))


def pair_loader(dtype: DType) -> Any:
    """Make `pair_at(array, index)`, which gives a major and a minor radix key.

    Only a complex128 needs the second.
    """
    *minor, major_at = map(key_loader, key_orders(dtype))
    if not minor:
        return device(lambda array, index: (major_at(array, index), uint64(0)))
    (minor_at,) = minor
    return device(lambda array, index: (major_at(array, index), minor_at(array, index)))


def converting_loader(dtype: DType, common: DType, architecture: int) -> Any:
    """Make `pair_at(address)`, for a key that is compared with others in the dtype `common`.

    If that rounds a 64-bit integer, the minor key is what the rounding lost. So the pairs of any
    two dtypes compare exactly as their numbers do.
    """
    language, (Stored,) = dialect(architecture), casts.stored_types((dtype,))
    read, write = casts.reader(dtype, common, language), casts.writer(common, common, language)
    *minor, major_of = map(_radix_key, orders := key_orders(common))
    Raw, NOTHING_LOST = orders[0].format.raw_type, 1 << 11

    @device
    def lost_in_rounding(key: Any) -> uint64:
        low = key & Stored(NOTHING_LOST - 1)  # without these bits, a float64 holds it exactly
        return uint64(float64(key - low) - float64(key) + float64(low) + NOTHING_LOST)

    convert = language.chain(read, write, device(lambda value: reinterpret(value, Raw)))
    if minor:
        minor_of = language.chain(convert, *minor)
    elif is_rounded_in(dtype, common):
        minor_of = lost_in_rounding
    else:
        minor_of = device(lambda key: uint64(NOTHING_LOST))

    @device
    def pair_at(address: int64) -> Any:
        key = load(address, Stored)
        return major_of(convert(key)), minor_of(key)

    return pair_at


@device
def precedes(first: Any, second: Any, or_equals: bool) -> bool:
    """Whether one pair of radix keys comes before another."""
    wins_tie = first[1] <= second[1] if or_equals else first[1] < second[1]
    return (first[0] < second[0]) | ((first[0] == second[0]) & wins_tie)
