"""Scans in pieces. Each starts from the last results of the one before it: the carry."""

from typing import Any

import numpy as np

from numba_scan.core import dtypes
from numba_scan.core.array import Array, as_lines, as_numpy
from numba_scan.core.dtypes import DType
from numba_scan.core.layout import dense
from numba_scan.core.problems import ScanProblem, Segments
from numba_scan.cuda.planner import GpuPlanner
from numba_scan.operators.builtin import UFUNCS
from numba_scan.out_of_core.trip import Capacity, GpuFullError, download, trip

# Fixed, so that floats round the same way however much memory is free, if this much is.
PIECE_BYTES = 1 << 30

Views = list[np.ndarray]  # one (outer, length, inner) view for each array of the operator


class PiecewiseScan:
    """A `ScanProblem`, with the real address of its head flags and NumPy's views of its arrays."""

    def __init__(self, problem: ScanProblem, stream: int, heads: int, *arrays: Views) -> None:
        self.problem, self.stream, operator = problem, stream, problem.operator
        self.sources, self.targets, self.initial = arrays
        flags = dense(np.dtype(np.uint8), (-(-problem.shape[1] // 8),))
        self.heads = as_numpy(flags, heads) if heads else None
        # 16-bit floats accumulate in float32, so a carry of 16 bits would lose most of the sum.
        self.carried = tuple(
            dtypes.FLOAT32 if dtype in dtypes.HALVES and operator.name != "custom" else dtype
            for dtype in operator.dtypes
        )
        # Always with room for exclusive results, which must be cut where inclusive ones are.
        on_the_gpu = (*operator.sources, *self.carried, *self.carried, *operator.targets)
        self.capacity = Capacity(PIECE_BYTES, sum(dtype.itemsize for dtype in on_the_gpu))

    def run(self) -> None:
        outer, _, inner = self.problem.shape
        self._scan_lines(range(outer), range(inner), 0, None)

    def _scan_lines(self, rows: range, columns: range, start: int, carry: Views | None) -> None:
        """Scan from `start` to the end, taking as many lines at a time as there is room for."""
        length = self.problem.shape[1]
        width = min(len(columns), self.capacity.elements)
        height = max(self.capacity.elements // (width * (length - start)), 1)
        for row in range(0, len(rows), height):
            for column in range(0, len(columns), width):
                down, across = slice(row, row + height), slice(column, column + width)
                theirs = carry and [values[down, :, across] for values in carry]
                self._scan_block(rows[down], columns[across], start, theirs)

    def _scan_block(self, rows: range, columns: range, start: int, carry: Views | None) -> None:
        length, lines = self.problem.shape[1], len(rows) * len(columns)
        while start < length:
            if lines > self.capacity.elements:
                self._scan_lines(rows, columns, start, carry)
                return
            stop = min(start + self.capacity.elements // lines, length)
            heads = self._heads(start, stop)
            if heads is not None and heads[0]:
                carry = None
            elif heads is not None:  # the rest of a segment, which alone takes the carry
                stop, heads = start + int(heads.argmax()) if heads.any() else stop, None
            piece = np.s_[rows.start : rows.stop, start:stop, columns.start : columns.stop]
            try:
                carry = self._scan_piece(piece, carry, heads)
                start = stop
            except GpuFullError:
                self.capacity.shrink(lines * (stop - start))

    def _heads(self, start: int, stop: int) -> np.ndarray | None:
        """For each element from `start` to `stop`, whether it is the first of a segment."""
        if self.heads is None:
            return None
        bits = np.unpackbits(self.heads[start // 8 : -(-stop // 8)], bitorder="little")
        return bits[start % 8 :][: stop - start].view(bool)

    def _scan_piece(self, piece: Any, carry: Views | None, heads: np.ndarray | None) -> Views:
        """Scan one piece into the targets, and return its carry."""
        problem, own = self.problem, self.problem.operator.dtypes
        targets = [target[piece] for target in self.targets]
        shape, seeded = targets[0].shape, problem.seeded or carry is not None
        starts = carry or [values[piece] for values in self.initial]
        with trip(self.stream) as plan:
            sources = [_upload(plan, source[piece]) for source in self.sources]
            seeds = [
                _upload(plan, np.broadcast_to(values, shape), dtype)
                for values, dtype in zip(starts, self.carried, strict=False)
            ]
            bitmap = 0 if heads is None else _upload_heads(plan, heads)
            sums = self._launch(plan, sources, seeds if seeded else [], seeded, False, bitmap)
            results = sums
            if problem.exclusive:
                results = self._launch(plan, sources, seeds, seeded, True, bitmap)
            for target, result, dtype in zip(targets, results, own, strict=True):
                _download(plan, target, _cast(plan, result, dtype))
            following = [np.empty((shape[0], 1, shape[2]), dtype) for dtype in self.carried]
            for values, result in zip(following, sums, strict=True):
                download(plan, values, result.sliced(1, shape[1] - 1, 1))
        return following

    def _launch(
        self,
        plan: GpuPlanner,
        sources: list[Array],
        seeds: list[Array],
        seeded: bool,
        exclusive: bool,
        heads: int,
    ) -> list[Array]:
        operator, shape = self.problem.operator, sources[0].shape
        is_plain = operator.name in UFUNCS and not operator.transform
        if is_plain and self.carried != operator.dtypes:
            # The input is still rounded to 16 bits first.
            sources = [_cast(plan, sources[0], operator.dtypes[0]), *sources[1:]]
        given = tuple(source.dtype for source in sources)
        operator = operator._replace(sources=given, dtypes=self.carried, targets=self.carried)
        results = [plan.temporary(dense(dtype, shape)) for dtype in self.carried]
        lines = iter(as_lines([*results, *sources, *seeds], 1))
        written, read, initial = ([next(lines) for _ in each] for each in (results, sources, seeds))
        method = self.problem.method
        plan.scan(
            ScanProblem(operator, read, written, method, initial, seeded, exclusive, heads=heads)
        )
        return results


def _unreversed(array: Array, like: np.ndarray) -> Array:
    """`array`, flipped along each axis that `like` walks backwards."""
    return array.flipped(*[axis for axis, stride in enumerate(like.strides) if stride < 0])


def _upload(plan: GpuPlanner, values: np.ndarray, dtype: DType | None = None) -> Array:
    """A reversed piece travels as it lies in memory, and a broadcast axis does not travel."""
    if dtype is not None and dtype != values.dtype:
        distinct = values[tuple(slice(None if stride else 1) for stride in values.strides)]
        cast = np.empty(distinct.shape, dtype)
        dtypes.assign(cast, distinct)
        values = np.broadcast_to(cast, values.shape)
    return _unreversed(plan.readable(_unreversed(plan.constant(values), values)), values)


def _upload_heads(plan: GpuPlanner, heads: np.ndarray) -> int:
    offsets = _upload(plan, np.append(np.flatnonzero(heads), heads.size))
    return plan.head_flags(Segments(offsets, heads.size), reverse=False)


def _cast(plan: GpuPlanner, array: Array, dtype: DType) -> Array:
    return array if array.dtype == dtype else plan.duplicate(array, dense(dtype, array.shape))


def _download(plan: GpuPlanner, target: np.ndarray, result: Array) -> None:
    forwards = tuple(slice(None, None, -1 if stride < 0 else 1) for stride in target.strides)
    download(plan, target[forwards], _unreversed(result, target))
