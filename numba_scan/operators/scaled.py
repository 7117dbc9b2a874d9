"""Products that no regrouping can overflow: a float, with its power of two carried apart.

A parallel scan multiplies stretches from the middle of a row. In float32, `[1e-25, 1e25, 1e25]`
never leaves the range from left to right, but its last two factors alone do.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from numba import int32

from numba_scan.core import dtypes
from numba_scan.core.dtypes import DType
from numba_scan.operators.dialect import Compiled, Dialect

# A stretch whose exponent gets this far means that the serial product has left the range too.
_FARTHEST = 1 << 20


class Scaled(NamedTuple):
    """Functions on pairs (mantissa, exponent) that stand for mantissa * 2**exponent."""

    split: Compiled  # value -> pair
    multiply: Compiled  # (pair, pair) -> pair
    apply: Compiled  # (pair, value) -> their product, as a plain value


def scaled(dtype: DType, dialect: Dialect) -> Scaled:
    jit, reinterpret = dialect.jit, dialect.reinterpret
    info = np.finfo(dtypes.working(dtype))
    real, integer = numba.from_dtype(info.dtype), getattr(numba, f"int{info.bits}")
    fraction_bits, bias = int(info.nmant), int(info.maxexp) - 1

    if dtype.kind == "c":
        magnitude = jit(lambda value: max(abs(value.real), abs(value.imag)))
        times = jit(lambda value, factor: complex(value.real * factor, value.imag * factor))
    else:
        magnitude = jit(lambda value: value)
        times = jit(lambda value, factor: value * factor)

    @jit
    def power_of_two(exponent: int32) -> Any:
        return reinterpret(integer((exponent + bias) << fraction_bits), real)

    @jit
    def split(value: Any) -> Any:
        field = int32((reinterpret(magnitude(value), integer) >> fraction_bits) & (2 * bias + 1))
        exponent = int32(min(field, int32(2 * bias - 1)) - bias)  # so its inverse is a normal float
        return times(value, power_of_two(int32(-exponent))), exponent

    @jit
    def multiply(left: Any, right: Any) -> Any:
        mantissa, carry = split(left[0] * right[0])
        exponent = int32(left[1] + right[1] + carry)
        return mantissa, max(min(exponent, int32(_FARTHEST)), int32(-_FARTHEST))

    @jit
    def apply(pair: Any, value: Any) -> Any:
        # In two halves, because the whole power of two need not be a float.
        exponent = max(min(pair[1], int32(2 * bias - 2)), int32(2 - 2 * bias))
        half = int32(exponent >> 1)
        partial = times(pair[0], power_of_two(half)) * value
        return times(partial, power_of_two(int32(exponent - half)))

    return Scaled(split, multiply, apply)
