"""The steps of float products and linear recurrences, whose totals have an exponent of their own.

One chunk's factors may overflow although no result does, if the running product is tiny or 0 when
it reaches them. So their product is a pair (mantissa, exponent), which stands for
mantissa * 2**exponent, until it has been multiplied by the carry.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from numba_scan.dask.chunks import Chunks, library, to_host
from numba_scan.dask.scan_steps import Steps
from numba_scan.functions.recurrence import RECURRENCE
from numba_scan.operators.snapshot import snapshot

_BEYOND_ANY_EXPONENT = 1 << 12


class Product(Steps):
    """A total is (mantissa, exponent). Totals and carries are on the host."""

    def reduce(self, chunks: Chunks) -> Chunks:
        return self.product(self.cast(chunks[0], self.options.dtypes[0], self.options.skip_nan))

    def advance(self, carry: Chunks | None, total: Chunks) -> Chunks:
        value = _ldexp(*total) if carry is None else _times(total[0], total[1], to_host(carry[0]))
        return (value.astype(self.working[0]),)

    def product(self, factors: Any) -> Chunks:
        xp, whole = library(factors), np.dtype(np.int64)
        exponents = xp.broadcast_to(xp.asarray(np.zeros((), whole)), factors.shape)
        pair = np.result_type(self.working[0], np.float64), whole
        running = self.scan([factors, exponents], op=snapshot(_multiply), dtypes=pair, tuples=True)
        return tuple(map(to_host, self.last(running) or ()))


@dataclass(frozen=True)
class Recurrence(Product):
    """The chunks are `a` and `b`, which broadcast together.

    A chunk takes the carry h to `product of a * h + end`, where `end` is the chunk's last result
    when nothing comes before it. So a total is (mantissa, exponent, end).
    """

    recurrence: Any  # the recurrence primitive's options
    unknown_axes: tuple[int, ...]  # where both have unknown sizes, counted from the last axis

    def reduce(self, chunks: Chunks) -> Chunks:
        xp, shape, (dtype,) = library(*chunks), self.shape(chunks), self.working
        factors = chunks[0]
        if library(factors) is np and not np.ndim(factors):
            factors = xp.asarray(np.asarray(factors).astype(dtype))
        # Rows that share their factors share one product.
        rows = [1] * (len(shape) - factors.ndim) + list(factors.shape)
        rows[self.axis] = shape[self.axis]
        factors = xp.broadcast_to(self.cast(factors, dtype), rows)
        ends = self.last(self._solve(chunks, None, dtype)) or ()
        return *self.product(factors), *map(to_host, ends)

    def advance(self, carry: Chunks | None, total: Chunks) -> Chunks:
        mantissa, exponent, end = total
        if carry is None:
            return (end,)
        return ((_times(mantissa, exponent, to_host(carry[0])) + end).astype(end.dtype),)

    def apply(self, chunks: Chunks, carry: Chunks | None) -> Chunks:
        return self._solve(chunks, carry, self.options.dtypes[0])

    def shape(self, chunks: Chunks) -> tuple[int, ...]:
        a, b = map(np.shape, chunks)
        if any(a[axis] != b[axis] for axis in self.unknown_axes):
            raise ValueError(
                f"a and b have unknown chunk sizes that turn out to differ, as {a} and {b}; "
                "call compute_chunk_sizes() first"
            )
        return np.broadcast_shapes(a, b)

    def _solve(self, chunks: Chunks, carry: Chunks | None, dtype: np.dtype[Any]) -> Chunks:
        self.shape(chunks)  # raises if they do not belong together
        (initial,) = self.as_initial(carry) or [None]
        options = self.recurrence._replace(dtype=dtype)
        return self.run(RECURRENCE, (*chunks, initial, None, None), options)


# The operator that multiplies pairs. Mantissas are doubles from 2**-256 to 2**256, so the product
# of two is always in range. Exponents are multiples of 512, so a number has only one pair, however
# its factors were grouped. Otherwise the check of associativity would refuse the operator.


def _multiply(left: Any, right: Any) -> Any:
    first, first_exponent = _in_range(left[0], left[1])
    second, second_exponent = _in_range(right[0], right[1])
    return _in_range(first * second, first_exponent + second_exponent)


def _in_range(mantissa: Any, exponent: Any) -> Any:
    """A kernel inlines this hundreds of times. With a loop here, it can take minutes to compile."""
    size = max(abs(mantissa.real), abs(mantissa.imag))
    steps = (size >= 2.0**256) + (size >= 2.0**768) - (size < 2.0**-256) - (size < 2.0**-768)
    scale = 2.0**-256 if steps > 0 else 2.0**256 if steps < 0 else 1.0
    scale = scale * scale if abs(steps) == 2 else scale  # the whole factor may not be a double
    return mantissa * scale * scale, (exponent + 512 * steps) * (size > 0)


# The arithmetic of the fold, on the host.


def _times(mantissa: np.ndarray, exponent: np.ndarray, value: np.ndarray) -> np.ndarray:
    """`mantissa * 2**exponent * value`, which leaves the range of doubles only if it must."""
    own_exponent = np.frexp(np.maximum(abs(value.real), abs(value.imag)))[1]
    return _ldexp(mantissa * _ldexp(value, -own_exponent), exponent + own_exponent)


def _ldexp(mantissa: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    """`numpy.ldexp`, for complex numbers and 64-bit exponents too."""
    exponent = exponent.clip(-_BEYOND_ANY_EXPONENT, _BEYOND_ANY_EXPONENT).astype(np.int32)
    result = np.ldexp(mantissa.real, exponent).astype(mantissa.dtype)
    if mantissa.dtype.kind == "c":
        result.imag = np.ldexp(mantissa.imag, exponent)
    return result
