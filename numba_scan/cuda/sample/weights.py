"""The weights of logits, as integers. Their sums are exact, so no order of adding changes a draw.

A key's *depth* is how many times its weight is halved from that of the row's greatest key, which
is about 2**40. Keys are binned by depth. Shared memory has only 32-bit atomics, so a weight is a
*mantissa* of at most 22 bits, shifted by an amount that depends only on the bin. Deeper bins shift
less, and so keep the many light keys of a long tail accurate.
"""

from typing import Any, NamedTuple

from numba import float32, int32, int64, uint32

from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import exp2, fma
from numba_scan.cuda.ptx.words import reinterpret

DEPTH_BITS = 11  # of a bin's number. A key beyond the last bin weighs nothing anyway.
MANTISSA_BITS = 22
_MOST_SHIFT = 18
_PER_HALVING = 48  # bins
SPREAD = 1 << 15  # above 2**22 * (2**(0.5 / 48) - 1), which is half a bin of mantissas
_SHIFT_BITS = 6  # 64 bins have the same shift, so they can be taken together
# Adding this rounds a float to an integer in its low bits, several times as fast as a cast.
_ROUNDER, _ROUNDER_BITS = 2.0**23, 150 << 23


class Scale(NamedTuple):
    """How a row's logits become weights."""

    greatest: Any
    halvings: Any  # of a weight, as its logit falls by 1
    top_shift: int  # that of the first bin


def top_shift(length: int) -> int:
    """It is less for a row so long that its weight would overflow."""
    return min(_MOST_SHIFT, 62 - MANTISSA_BITS - length.bit_length())


@device
def _rounded_product(left: float32, right: float32) -> uint32:
    """It is 2**23 or more if the product is, or is NaN."""
    return uint32(reinterpret(fma(left, right, float32(_ROUNDER)), uint32) - _ROUNDER_BITS)


@device
def depth_of(logit: Any, scale: Scale) -> float32:
    return float32((scale.greatest - logit) * scale.halvings)


@device
def bin_of(depth: float32) -> uint32:
    return _rounded_product(depth, float32(_PER_HALVING))


@device
def _shift_saved(number: uint32, scale: Scale) -> int32:
    """How much less this bin shifts than the first."""
    return min(int32(number >> _SHIFT_BITS), int32(scale.top_shift))


@device
def shift_of(number: uint32, scale: Scale) -> int32:
    return int32(scale.top_shift - _shift_saved(number, scale))


@device
def mantissa_of(depth: float32, scale: Scale) -> uint32:
    exponent = int32(127 + MANTISSA_BITS + _shift_saved(bin_of(depth), scale))
    power = min(exp2(-depth), float32(1))  # it is only approximate
    return _rounded_product(power, reinterpret(int32(exponent << 23), float32))


@device
def weight_of(logit: Any, scale: Scale) -> int64:
    depth = depth_of(logit, scale)
    return int64(mantissa_of(depth, scale)) << shift_of(bin_of(depth), scale)


@device
def typical_mantissa(first_bin: uint32, bins: int32, scale: Scale) -> uint32:
    """That of the middle of some bins. Any other in them is within `bins * SPREAD` of it."""
    middle = float32(first_bin) + float32(bins - 1) / float32(2)
    return mantissa_of(middle / float32(_PER_HALVING), scale)
