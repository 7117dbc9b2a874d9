"""What the tasks of a scan do with their chunks.

Totals and carries have the shape of a chunk, but length 1 along the scanned axis. None stands for
the total of an empty chunk, and for the carry of a chunk that has nothing before it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from numba_scan.core import dtypes
from numba_scan.core.dtypes import DType
from numba_scan.dask.arrays import Runner
from numba_scan.dask.chunks import Chunks, cut, join, library, to_host, view
from numba_scan.functions.scan import SCAN
from numba_scan.interop.numpy import export_dtype, import_dtype
from numba_scan.operators import associativity
from numba_scan.operators.algebra import Operator
from numba_scan.operators.builtin import UFUNCS


@dataclass(frozen=True)
class Steps:
    """The steps for any operator: the carry becomes the `initial` of the chunk's own scan."""

    options: Any  # `ScanOptions`, with the results' dtypes and an axis that is not negative
    run: Runner

    scans_first: ClassVar[bool] = False  # whether `total` and `apply` take what `alone` returns

    @property
    def axis(self) -> int:
        return self.options.axis

    @property
    def working(self) -> tuple[DType, ...]:
        """The dtypes of carries. A 16-bit float is rounded only once it is a result."""
        return tuple(map(dtypes.accumulated, self.options.dtypes))

    # The three phases

    def total(self, chunks: Chunks) -> Chunks | None:
        return self.reduce(chunks) if self.shape(chunks)[self.axis] else None

    def advance(self, carry: Chunks | None, total: Chunks) -> Chunks:
        """The carry after a chunk, from the one before it."""
        if carry is None:
            return total
        return self.scan(total, self.as_initial(carry), dtypes=self.working, skip_nan=False)

    def apply(self, chunks: Chunks, carry: Chunks | None) -> Chunks:
        return self.scan(chunks, self.as_initial(carry))

    def reduce(self, chunks: Chunks) -> Chunks | None:
        """The total of chunks that are not empty."""
        op, first, dtype = self.options.op, chunks[0], self.working[0]
        is_exact = isinstance(op, str) and dtype.kind in "biu" and first.dtype.kind in "biu"
        if is_exact and self.numpy_may_take(first):  # a reduction writes no scan of the chunk
            return (UFUNCS[op].reduce(first, self.axis, dtype, keepdims=True),)
        return self.last(self.alone(chunks))

    def alone(self, chunks: Chunks) -> Chunks:
        """The scan of a chunk with nothing before it, in the dtypes of carries."""
        rounded = [
            self.cast(chunk, dtype) if dtype in dtypes.HALVES else chunk
            for chunk, dtype in zip(chunks, self.options.dtypes, strict=True)
        ]
        return self.scan(rounded, dtypes=self.working)

    # Initial values, and results that are moved by one

    def opening(self, chunks: Chunks, initial: Sequence[Any]) -> Chunks:
        """`initial`, or else the identity, as a carry for `chunks`."""
        shape = list(self.shape(chunks))
        shape[self.axis] = 0
        nothing = [library(*chunks).empty(shape, dtype) for dtype in self.working]
        return self.scan(nothing, initial, dtypes=self.working, include_initial=True)

    def last(self, chunks: Chunks) -> Chunks | None:
        where = slice(1) if self.options.reverse else slice(-1, None)
        return cut(chunks, where, self.axis) if chunks[0].shape[self.axis] else None

    def prepend(self, edge: Chunks, chunks: Chunks) -> Chunks:
        """Put `edge` before the results. To make room, an exclusive scan drops its last."""
        edge = tuple(map(self.cast, edge, self.options.dtypes))
        if self.options.reverse:
            joined, kept = join([chunks, edge], self.axis), slice(1, None)
        else:
            joined, kept = join([edge, chunks], self.axis), slice(-1)
        return view(joined, kept, self.axis) if self.options.exclusive else joined

    # A custom operator is tried on a row's first elements, which may lie in several chunks.

    def head(self, chunks: Chunks) -> Chunks:
        """The first few elements of the first row, on the host and in the order of the scan."""
        if not chunks[0].size:
            return tuple(np.empty(0, chunk.dtype) for chunk in chunks)
        few = associativity.ELEMENTS
        where = slice(None, -few - 1, -1) if self.options.reverse else slice(few)
        index = tuple(where if axis == self.axis else 0 for axis in range(chunks[0].ndim))
        return tuple(to_host(chunk[index].copy()) for chunk in chunks)

    def check_operator(self, heads: Sequence[Chunks], carry: Chunks | None) -> Chunks | None:
        """Passes `carry` through, which makes every result depend on this check."""
        own, op, tuples = self.options.dtypes, self.options.op, self.options.tuples
        operator = Operator("custom", own, own, own, function=op, tuples=tuples)
        associativity.check(operator, join(heads))
        return carry

    # The parts of the steps

    def scan(
        self, chunks: Chunks, initial: Chunks = (), outs: Chunks = (), **changes: Any
    ) -> Chunks:
        """The primitive's inclusive scan, unless the `changes` to its options say otherwise."""
        options = self.options._replace(**{"exclusive": False, "include_initial": False} | changes)
        inputs = (*chunks, *(initial or [None] * len(chunks)), None, None)
        return self.run(SCAN, inputs, options, outs)

    def cast(self, chunk: Any, dtype: DType, skip_nan: bool = False) -> Any:
        """A scan along a new axis of length 1 takes each element alone, and so only casts it."""
        if import_dtype(chunk.dtype) == dtype and not skip_nan:
            return chunk
        op = self.options.op if skip_nan else "add"
        (cast,) = self.scan(
            [chunk[None]], op=op, axis=0, dtypes=(dtype,), tuples=False, skip_nan=skip_nan
        )
        return cast[0]

    def as_initial(self, carry: Chunks | None) -> Chunks:
        return () if carry is None else view(carry, 0, self.axis)

    def shape(self, chunks: Chunks) -> tuple[int, ...]:
        return chunks[0].shape

    def numpy_may_take(self, chunk: Any) -> bool:
        return isinstance(chunk, np.ndarray) and self.run.device is None


class FloatSum(Steps):
    """Each chunk is scanned alone, and its carry is then added to every result.

    So a chunk's last result is the very addition that makes the next carry, and a running sum can
    neither step down nor move on a zero where two chunks meet.
    """

    scans_first = True

    def reduce(self, chunks: Chunks) -> Chunks | None:
        return self.last(chunks)

    def advance(self, carry: Chunks | None, total: Chunks) -> Chunks:
        return self._add(carry, total[0], self.working[0])

    def apply(self, chunks: Chunks, carry: Chunks | None) -> Chunks:
        return self._add(carry, chunks[0], self.options.dtypes[0])

    def _add(self, carry: Chunks | None, sums: Any, dtype: DType) -> Chunks:
        if carry is None:
            return (self.cast(sums, dtype),)
        out = library(sums).empty_like(sums, export_dtype(dtype))
        if self.numpy_may_take(sums):
            return (np.add(carry[0], sums, out, casting="unsafe"),)
        # As in `cast`, each element is a row of its own. This time it starts from the carry.
        self.scan([sums[None]], carry, [out[None]], axis=0, dtypes=self.working, skip_nan=False)
        return (out,)
