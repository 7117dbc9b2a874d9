"""Reading keys as radix keys, which core/keys.py explains, and as the 8-bit digits of those."""

import functools
from typing import Any, NamedTuple

from numba import int32, types, uint8, uint16, uint32, uint64

from numba_scan.core.keys import KeyFormat, KeyOrder, monotone_function
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.words import reinterpret

BINS = 256
RAW_TYPES = {1: uint8, 2: uint16, 4: uint32, 8: uint64, 16: types.UniTuple(uint64, 2)}


class Order(NamedTuple):
    """A `KeyOrder` as kernel arguments."""

    flip: int = 0
    low: int = 0
    mask: int = 0
    digits: int = 0  # how many a radix key has
    padding: int = 0  # the bits of a key that sorts last


class Digit(NamedTuple):
    """How to pick one digit out of a key, in two instructions."""

    shift: int
    flip: int
    mask: int
    order_flip: int
    # Always 0, but the compiler cannot tell. Mixing it into a float key makes each step of a pass
    # test for NaN afresh. Otherwise the compiler would keep the answers, and run out of registers.
    zero: int


class KeyReader(NamedTuple):
    radix_key_of: Any  # (raw, Order) -> its radix key
    digit_at: Any  # (Order, digit index) -> Digit; index 0 is the least significant
    digit_of: Any  # (raw, Digit) -> int32
    padding: Any  # (Order) -> raw


@functools.lru_cache(maxsize=1024)
def order_arguments(order: KeyOrder) -> Order:
    def signed(bits: int) -> int:
        return (bits + 2**63) % 2**64 - 2**63

    mask, digits = (1 << order.width) - 1, -(-order.width // 8)
    return Order(signed(order.flip), order.low, signed(mask), digits, signed(order.last_raw))


def radix_key_function(keys: KeyFormat) -> Any:
    """Make `radix_key_of(raw, flip)`, for an order that uses all of a key's bits."""
    RadixKey, Bits = keys.radix_type, RAW_TYPES[min(keys.size, 8)]
    monotone = monotone_function(keys, device)
    return device(lambda raw, flip: RadixKey(Bits(monotone(raw, RadixKey(flip)) ^ RadixKey(flip))))


def key_reader(keys: KeyFormat) -> KeyReader:
    Raw, RadixKey = keys.raw_type, keys.radix_type
    monotone, whole_radix_key = monotone_function(keys, device), radix_key_function(keys)
    IS_INTEGER = keys.family == "integer"
    HAS_NAN = keys.family in ("float", "bfloat", "complex")
    WRAP = RadixKey.bitwidth - 1  # tells the compiler that a 32-bit key needs only a 32-bit shift

    @device
    def radix_key_of(raw: Any, order: Order) -> Any:
        flipped = whole_radix_key(raw, order.flip)
        if IS_INTEGER:  # only these can be sorted by some of their bits
            flipped = RadixKey(flipped >> RadixKey(order.low & WRAP))
        return RadixKey(flipped & RadixKey(order.mask))

    @device
    def digit_at(order: Order, index: int32) -> Digit:
        shift = order.low + 8 * index
        mask = uint32(order.mask >> 8 * index & 255)
        flip = uint32(order.flip >> shift)
        return Digit(uint32(shift), flip, mask, RadixKey(order.flip), uint32(index >> 8))

    @device
    def digit_of(raw: Any, digit: Digit) -> int32:
        if HAS_NAN:
            raw = Raw(raw ^ digit.zero)
        shifted = uint32(monotone(raw, digit.order_flip) >> RadixKey(digit.shift & WRAP))
        return int32((shifted ^ digit.flip) & digit.mask)

    @device
    def padding(order: Order) -> Any:
        return reinterpret((order.padding, order.padding), Raw)

    return KeyReader(radix_key_of, digit_at, digit_of, padding)
