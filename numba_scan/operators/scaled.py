"""Products that no regrouping can overflow: a float, with its power of two carried apart.

A parallel scan multiplies stretches from the middle of a row. In float32, `[1e-25, 1e25, 1e25]`
never leaves the range from left to right, but its last two factors alone do.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from numba import int32, types

from numba_scan.core import dtypes
from numba_scan.core.dtypes import DType
from numba_scan.operators.compensated import compensated, plain
from numba_scan.operators.dialect import Compiled, Dialect

# An exponent that gets this far stays there, so that it cannot wrap around. No one tile has enough
# factors for that, only a product from the row's start. A loop would have stuck at 0 or infinity.
_FARTHEST = 1 << 30


class Scaled(NamedTuple):
    """Functions on *numbers*: pairs (mantissa, exponent) that stand for mantissa * 2**exponent."""

    Number: Any  # their Numba type
    enter: Compiled  # value -> number
    leave: Compiled  # number -> value
    extend: Compiled  # (number, value) -> their product, as a number
    extend_lazily: Compiled  # the same, but it does not bring the mantissa back to about 1
    multiply: Compiled  # (number, number) -> number
    apply: Compiled  # (number, value) -> their product, as a value
    # A number whose mantissa is rounded to a plain value. `leave` and `apply` see no difference.
    Short: Any
    shorten: Compiled  # number -> short
    restore: Compiled  # short -> number


def scaled(dtype: DType, dialect: Dialect) -> Scaled:
    jit, reinterpret = dialect.jit, dialect.reinterpret
    info = np.finfo(dtypes.working(dtype))
    real, integer = numba.from_dtype(info.dtype), getattr(numba, f"int{info.bits}")
    FRACTION_BITS, BIAS = int(info.nmant), int(info.maxexp) - 1
    values = plain(dtype, dialect)
    # The other types need no compensation: float64 has digits to spare, as has the float32 in which
    # 16-bit floats are multiplied.
    mantissas = compensated(dtype, dialect) if dtype.char in "fF" else values
    Mantissa, widen, nearest, roughly, scale_mantissa, extend_mantissa, product = mantissas
    scale = values.scale
    if dtype.kind == "c":
        magnitude = jit(lambda value: max(abs(value.real), abs(value.imag)))
    else:
        magnitude = dialect.chain()

    @jit
    def power_of_two(exponent: int32) -> Any:
        return reinterpret(integer((exponent + BIAS) << FRACTION_BITS), real)

    @jit
    def exponent_of(value: Any) -> Any:
        """The exponent, and 2**-exponent. The highest are lowered, to keep that power normal."""
        field = integer(reinterpret(magnitude(value), integer) & (2 * BIAS + 1) << FRACTION_BITS)
        field = min(field, integer((2 * BIAS - 1) << FRACTION_BITS))
        inverse = reinterpret(integer((2 * BIAS << FRACTION_BITS) - field), real)
        return int32((field >> FRACTION_BITS) - BIAS), inverse

    @jit
    def normalise(mantissa: Any, exponent: int32) -> Any:
        carry, inverse = exponent_of(roughly(mantissa))
        return scale_mantissa(mantissa, inverse), int32(exponent + carry)

    @jit
    def enter(value: Any) -> Any:
        exponent, inverse = exponent_of(value)
        return widen(scale(value, inverse)), exponent

    @jit
    def extend_lazily(left: Any, value: Any) -> Any:
        exponent, inverse = exponent_of(value)
        return extend_mantissa(left[0], scale(value, inverse)), int32(left[1] + exponent)

    @jit
    def extend(left: Any, value: Any) -> Any:
        mantissa, exponent = extend_lazily(left, value)
        return normalise(mantissa, exponent)

    @jit
    def multiply(left: Any, right: Any) -> Any:
        mantissa, exponent = normalise(product(left[0], right[0]), int32(left[1] + right[1]))
        return mantissa, left[1] if abs(left[1]) > int32(_FARTHEST) else exponent

    @jit
    def in_thirds(exponent: int32) -> Any:
        """Floats p and q with p * p * q = 2**exponent, which itself need not be a float.

        Three such factors can take the largest float to 0, and the smallest to infinity.
        """
        exponent = max(min(exponent, int32(3 * (BIAS - 2))), int32(-3 * (BIAS - 2)))
        third = int32(int32(exponent * 21845 + 32768) >> 16)  # the nearest integer to exponent / 3
        return power_of_two(third), power_of_two(int32(exponent - 2 * third))

    @jit
    def leave(number: Any) -> Any:
        third, rest = in_thirds(number[1])
        return scale(scale(scale(nearest(number[0]), third), third), rest)

    @jit
    def apply(number: Any, value: Any) -> Any:
        third, rest = in_thirds(number[1])
        return scale(scale(scale(nearest(number[0]), third) * value, third), rest)

    return Scaled(
        types.Tuple((Mantissa, int32)),
        enter,
        leave,
        extend,
        extend_lazily,
        multiply,
        apply,
        Short=types.Tuple((values.Wide, int32)),
        shorten=jit(lambda number: (nearest(number[0]), number[1])),
        restore=jit(lambda short: (widen(short[0]), short[1])),
    )
