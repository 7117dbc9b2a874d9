"""Products in twice the precision: a float, with its rounding error carried beside it.

A parallel scan multiplies neighbouring factors first. If they are close to 1, those products all
tend to round the same way, and over millions of float32 factors the bias reaches several percent.
Carrying the error removes it. float64 would too, but most GPUs are very slow at that.
"""

from typing import Any, NamedTuple

from numba import float32, types

from numba_scan.core.dtypes import DType
from numba_scan.operators.casts import working_type
from numba_scan.operators.dialect import Compiled, Dialect


class Precision(NamedTuple):
    """Functions on *wide* numbers, which may be more precise than a working value."""

    Wide: Any  # their Numba type
    widen: Compiled  # value -> wide
    nearest: Compiled  # wide -> value
    roughly: Compiled  # wide -> a value of about the same size
    scale: Compiled  # (wide, power of two) -> wide
    extend: Compiled  # (wide, value) -> their product, for a run of up to about a hundred values
    multiply: Compiled  # (wide, wide) -> their product


def plain(dtype: DType, dialect: Dialect) -> Precision:
    """The working precision itself."""
    jit, same = dialect.jit, dialect.chain()
    scale = multiply = jit(lambda left, right: left * right)
    if dtype.kind == "c":  # a complex product would turn an infinite part into NaN
        scale = jit(lambda value, power: complex(value.real * power, value.imag * power))
    return Precision(working_type(dtype), same, same, same, scale, multiply, multiply)


def compensated(dtype: DType, dialect: Dialect) -> Precision:
    """Pairs (value, error) in single precision. Once the value is infinite, the error is NaN."""
    jit, number, scale = dialect.jit, working_type(dtype), plain(dtype, dialect).scale
    exact_product, correct = (_complex_parts if dtype.kind == "c" else _real_parts)(dialect)

    @jit
    def extend(left: Any, value: Any) -> Any:
        product, error = exact_product(left[0], value)
        return product, error + left[1] * value

    @jit
    def multiply(left: Any, right: Any) -> Any:
        product, error = extend(left, right[0])
        error += left[0] * right[1]
        nearest = correct(product, error)  # keeps the error small, however long the product
        return nearest, error - (nearest - product)

    return Precision(
        types.UniTuple(number, 2),
        widen=jit(lambda value: (value, number(0))),
        nearest=jit(lambda pair: correct(pair[0], pair[1])),
        roughly=jit(lambda pair: pair[0]),
        scale=jit(lambda pair, power: (scale(pair[0], power), scale(pair[1], power))),
        extend=extend,
        multiply=multiply,
    )


def _real_parts(dialect: Dialect) -> tuple[Compiled, Compiled]:
    """Make the functions that find a product with its error, and that add an error back."""
    fma = dialect.fma
    assert fma is not None

    def exact_product(left: float32, right: float32) -> Any:
        product = left * right
        return product, fma(left, right, -product)

    def correct(value: float32, error: float32) -> float32:
        # Adding an error of NaN would spoil an infinity, and adding 0.0 would spoil -0.0.
        return value + error if abs(error) > float32(0) else value

    return dialect.jit(exact_product), dialect.jit(correct)


def _complex_parts(dialect: Dialect) -> tuple[Compiled, Compiled]:
    """`_real_parts` for complex numbers."""
    real_product, correct_part = _real_parts(dialect)

    @dialect.jit
    def add(left: Any, right: Any) -> Any:
        """The sum of two pairs. Knuth's two-sum finds what the addition itself rounds away."""
        total = left[0] + right[0]
        from_right = total - left[0]
        lost = (left[0] - (total - from_right)) + (right[0] - from_right)
        return total, lost + (left[1] + right[1])

    def exact_product(left: Any, right: Any) -> Any:
        real = add(real_product(left.real, right.real), real_product(-left.imag, right.imag))
        imag = add(real_product(left.real, right.imag), real_product(left.imag, right.real))
        return complex(real[0], imag[0]), complex(real[1], imag[1])

    def correct(value: Any, error: Any) -> Any:
        return complex(correct_part(value.real, error.real), correct_part(value.imag, error.imag))

    return dialect.jit(exact_product), dialect.jit(correct)
