"""What the tasks of a scan do: reduce each chunk, fold the totals into carries, and apply them.

Totals and carries have the shape of a chunk, but length 1 along the scanned axis.

A scan along a new axis of length 1 works on each element alone. That is how our kernels cast a
chunk, replace its NaNs and add a carry to it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from numba_scan.core import dtypes
from numba_scan.core.dtypes import DType
from numba_scan.dask.chunks import Chunks, cut, empty_like, join, library, repeated, to_host, view
from numba_scan.interop.numpy import import_dtype
from numba_scan.operators.builtin import UFUNCS

LAST = slice(-1, None)
_BEYOND_ANY_EXPONENT = 1 << 12


@dataclass(frozen=True)
class Steps:
    """The steps for any operator: the carry becomes the `initial` of the chunk's own scan."""

    single: Callable[..., Any]  # `scan` for one array
    op: Any  # the name of a built-in operator, or a function
    tuples: bool
    axis: int
    results: tuple[DType, ...]
    nan_scan: Callable[..., Any] | None  # `nancumsum` or `nancumprod`, if NaNs are skipped
    device: Any
    method: Any

    scans_first: ClassVar[bool] = False  # whether `reduce` and `apply` take what `alone` returns

    @property
    def working(self) -> tuple[DType, ...]:
        """The dtypes of carries. A 16-bit float is rounded only once it is a result."""
        return tuple(dtypes.FLOAT32 if _is_half(dtype) else dtype for dtype in self.results)

    def alone(self, chunks: Chunks) -> Chunks:
        return self._scan(self._load(chunks), None, self.working)

    def reduce(self, chunks: Chunks) -> Chunks:
        first, dtype = chunks[0], self.working[0]
        is_exact = isinstance(self.op, str) and dtype.kind in "biu" and first.dtype.kind in "biu"
        if is_exact and self._numpy_may_take(first):
            return (UFUNCS[self.op].reduce(first, self.axis, dtype, keepdims=True),)
        return self.last(self.alone(chunks))

    def fold(self, totals: Sequence[Chunks], before: Chunks | None) -> Chunks:
        """The carry after each of `totals`. `before` ends in the carry before them."""
        carry = before and view(before, LAST, self.axis)
        return self._scan(join(totals, self.axis), carry, self.working)

    def apply(self, chunks: Chunks, carries: Chunks | None, position: int) -> Chunks:
        carry = carries and view(carries, slice(position, position + 1), self.axis)
        return self._continue(chunks, carry)

    def opening(self, chunks: Chunks, initial: Sequence[Any] | None) -> Chunks:
        """`initial`, or else the identity, as a carry for `chunks`."""
        nothing = view(chunks, slice(0), self.axis)
        start = self._call(nothing, self.results, initial, include_initial=True)
        return tuple(map(self._cast, start, self.working))

    def last(self, chunks: Chunks) -> Chunks:
        return cut(chunks, LAST, self.axis)

    def prepend(self, edge: Chunks, chunks: Chunks, keep_length: bool) -> Chunks:
        length = chunks[0].shape[self.axis]
        joined = join([tuple(map(self._cast, edge, self.results)), chunks], self.axis)
        return view(joined, slice(length), self.axis) if keep_length else joined

    def _continue(self, chunks: Chunks, carry: Chunks | None) -> Chunks:
        return self._scan(self._load(chunks), carry, self.results)

    def _load(self, chunks: Chunks) -> Chunks:
        if self.nan_scan:
            chunks = (self._each(self.nan_scan, chunks[0]),)
        return tuple(
            self._cast(chunk, dtype) if _is_half(dtype) else chunk
            for chunk, dtype in zip(chunks, self.results, strict=True)
        )

    def _cast(self, chunk: Any, dtype: DType) -> Any:
        return chunk if chunk.dtype == dtype else self._each(self.single, chunk, dtype=dtype)

    def _each(self, scan: Callable[..., Any], chunk: Any, **options: Any) -> Any:
        with np.errstate(all="ignore"):  # NumPy does small scans on the host
            return scan(chunk[None], **self._common | options | {"axis": 0})[0]

    def _scan(self, chunks: Chunks, carry: Chunks | None, into: Sequence[DType]) -> Chunks:
        out = tuple(map(empty_like, chunks, into))
        initial = carry and view(carry, 0, self.axis)
        return self._call(chunks, self.working, initial, out=self._pack(out))

    def _call(self, chunks: Chunks, of: Sequence[DType], initial: Any, **options: Any) -> Chunks:
        # NumPy takes no dtype= with a unit of time.
        wanted = [
            None if dtype.kind in "mM" and dtype == chunk.dtype else dtype
            for chunk, dtype in zip(chunks, of, strict=True)
        ]
        options |= {"initial": initial and self._pack(initial), "dtype": self._pack(wanted)}
        result = self.single(self._pack(chunks), self.op, **self._common, **options)
        return result if self.tuples else (result,)

    def _pack(self, values: Sequence[Any]) -> Any:
        return tuple(values) if self.tuples else values[0]

    def _numpy_may_take(self, chunk: Any) -> bool:
        return isinstance(chunk, np.ndarray) and self.device is None

    def _on_cpu(self) -> Self:
        return replace(self, device="cpu")

    @property
    def _common(self) -> dict[str, Any]:
        return {"axis": self.axis, "device": self.device, "method": self.method}


class FloatSum(Steps):
    """Each chunk is scanned alone, and its carry is then added to every result.

    So a chunk's last result is the very addition that makes the next carry, and a running sum can
    neither step down nor move on a zero where two chunks meet.
    """

    scans_first = True

    def reduce(self, chunks: Chunks) -> Chunks:
        return to_host(self.last(chunks))

    def fold(self, totals: Sequence[Chunks], before: Chunks | None) -> Chunks:
        """On the CPU, which adds so few strictly from left to right. A GPU would regroup them."""
        return Steps.fold(self._on_cpu(), totals, before and to_host(before))

    def _continue(self, chunks: Chunks, carry: Chunks | None) -> Chunks:
        if carry is None:
            return (self._cast(chunks[0], self.results[0]),)
        (sums,), (offset,) = chunks, carry
        out = empty_like(sums, self.results[0])
        if self._numpy_may_take(sums):
            with np.errstate(all="ignore"):
                return (np.add(offset, sums, out, casting="unsafe"),)
        # The kernels take a host scalar as it is, but spread an array to the size of the chunk.
        is_scalar = offset.size == 1
        offset = to_host(carry)[0].reshape(()) if is_scalar else library(sums).asarray(offset)
        self._each(self.single, sums, initial=offset, dtype=sums.dtype, out=out[None])
        return (out,)


class RealProduct(Steps):
    """Totals are (mantissa, exponent), as a chunk's product may overflow where no carry does."""

    def reduce(self, chunks: Chunks) -> Chunks:
        return to_host(self.last(self._scan_scaled(_unscaled(self._load(chunks)))))

    def fold(self, totals: Sequence[Chunks], before: Chunks | None) -> Chunks:
        start = [] if before is None else [_unscaled(to_host(view(before, LAST, self.axis)))]
        scaled = self._on_cpu()._scan_scaled(join([*start, *totals], self.axis))
        mantissa, exponent = view(scaled, slice(len(start), None), self.axis)
        exponent = exponent.clip(-_BEYOND_ANY_EXPONENT, _BEYOND_ANY_EXPONENT).astype(np.int32)
        with np.errstate(all="ignore"):
            return (np.ldexp(mantissa, exponent),)

    def _scan_scaled(self, pair: Chunks) -> Chunks:
        of = (*self.working, pair[1].dtype)
        return self.single(tuple(pair), _multiply_scaled, dtype=of, **self._common)


def _unscaled(chunks: Chunks) -> Chunks:
    return chunks[0], repeated(0, np.dtype(np.int64), like=chunks[0])


def _multiply_scaled(left: Any, right: Any) -> Any:
    """Powers of two move to the exponent only where the product nears the limits of float32."""
    product, exponent = left[0] * right[0], left[1] + right[1]
    if 1e-30 < abs(product) < 1e30:
        return product, exponent
    first, first_power = math.frexp(left[0])
    second, second_power = math.frexp(right[0])
    return first * second, exponent + first_power + second_power


def steps_for(op: Any, result: DType) -> type[Steps]:
    kind = dtypes.kind(import_dtype(result))
    if op == "add" and kind in "fc":
        return FloatSum
    return RealProduct if op == "multiply" and kind == "f" else Steps


def _is_half(dtype: DType) -> bool:
    return import_dtype(dtype) in dtypes.HALVES
