"""The weights of logits, as integers. Their sums are exact, so no order of adding changes a draw.

A key's *depth* is how many times its weight is halved from that of the row's greatest key, which
is about 2**40. Keys are binned by depth. Shared memory has only 32-bit atomics, so a key adds a
*mantissa* of at most 22 bits to its bin, and the bin's `shift` makes weights of those. Deeper bins
shift less, and so keep the many light keys of a long tail accurate.
"""

from numba import float32, int32, int64, uint32

from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import exp2, fma
from numba_scan.cuda.ptx.words import reinterpret

DEPTH_BITS = 11  # of a bin's number
MANTISSA_BITS = 22
MOST_SHIFT = 18
_PER_HALVING = 48  # bins
DEEPEST = ((1 << DEPTH_BITS) - 1) / _PER_HALVING  # a key beyond this weighs nothing anyway
_SHIFT_BITS = 6  # 64 bins have the same shift, so they can be taken together
# Adding this rounds a float to an integer in its low bits, several times as fast as a cast.
_ROUNDER = 2.0**23


def top_shift(length: int) -> int:
    """The shift of the first bin. It is less for a row so long that its weight would overflow."""
    return min(MOST_SHIFT, 62 - MANTISSA_BITS - length.bit_length())


@device
def _low_bits(value: float32) -> int32:
    return int32(reinterpret(value, int32) & (1 << 23) - 1)


@device
def bin_of(depth: float32) -> int32:
    return _low_bits(fma(depth, float32(_PER_HALVING), float32(_ROUNDER)))


@device
def shift_of(number: int32, top: int32) -> int32:
    """That of a bin, if the first has `top`."""
    return int32(max(int32(top - (number >> _SHIFT_BITS)), int32(0)))


@device
def mantissa_of(depth: float32, top: int32) -> uint32:
    exponent = int32(127 + MANTISSA_BITS + top - shift_of(bin_of(depth), top))
    scale = reinterpret(int32(exponent << 23), float32)
    return uint32(_low_bits(fma(exp2(-depth), scale, float32(_ROUNDER))))


@device
def weight_of(depth: float32, top: int32) -> int64:
    return int64(mantissa_of(depth, top)) << shift_of(bin_of(depth), top)
