"""A quantile's ranks, in a row whose number of keys only the GPU knows. See `core/ranks.py`."""

import struct
from typing import Any, NamedTuple

import numpy as np
from numba import float32, float64, int64

from numba_scan.core import ranks
from numba_scan.core.ranks import POSITION_ERROR
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.words import reinterpret

_position, _snapped, _pair_at = device(ranks.position), device(ranks.snapped), device(ranks.pair_at)


class Fraction(NamedTuple):
    """A `ranks.Fraction` as kernel arguments. The floats are the bits of a float64."""

    q: int = 0
    shift: int = 0
    narrow_shift: int = 0  # as float32 computes it
    is_narrow: int = 0  # whether `q` is a float32
    is_linear: int = 0
    snap: int = 0


def float_bits(value: float) -> int:
    return int(struct.unpack("q", struct.pack("d", value))[0])


def as_argument(fraction: ranks.Fraction) -> Fraction:
    q, method, dtype = fraction
    shift, narrow_shift = [float_bits(fraction.shift(each)) for each in (np.dtype(float), dtype)]
    is_narrow, is_linear = int(dtype == np.float32), int(method.is_linear)
    return Fraction(float_bits(q), shift, narrow_shift, is_narrow, is_linear, method.snap)


@device
def pair_among(count: int64, fraction: Fraction) -> Any:
    """The near rank, the far rank and the far key's weight."""
    q, is_linear = reinterpret(fraction.q, float64), fraction.is_linear != 0
    position = _position(float64(count), q, reinterpret(fraction.shift, float64), is_linear, 1.0)
    if fraction.is_narrow:
        shift = float32(reinterpret(fraction.narrow_shift, float64))
        rounded = float64(_position(float32(count), float32(q), shift, is_linear, float32(1)))
        position = rounded if abs(rounded - position) <= POSITION_ERROR else position
    near, far, weight = _pair_at(max(min(_snapped(position, fraction.snap), count - 1), 0))
    return int64(near), int64(far), weight
