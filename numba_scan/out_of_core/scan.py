"""Scans in pieces. Each starts from the last results of the one before it: the carry."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from numba_scan.api.scan.plan import plan
from numba_scan.api.scan.rules import Request
from numba_scan.core import dtypes
from numba_scan.core.dtypes import DType
from numba_scan.core.layout import Layout, dense
from numba_scan.core.problems import Method, ScanProblem
from numba_scan.interop import HOST, NUMPY, Array, as_numpy
from numba_scan.operators.algebra import Operator
from numba_scan.out_of_core.room import Capacity, GpuFullError
from numba_scan.out_of_core.trip import Trip

# Fixed, so that floats round the same way however much memory is free, if this much is.
PIECE_BYTES = 1 << 30

Arrays = list[np.ndarray]  # one (outer, length, inner) view for each array of the operator


class PiecewiseScan:
    """A `ScanProblem` on host addresses, with the arguments of `Call.scan`."""

    def __init__(
        self,
        problem: ScanProblem,
        sources: Sequence[int],
        targets: Sequence[int],
        initial: Sequence[Any] | None,
        heads: int,
        stream: int | None,
    ) -> None:
        operator, shape = problem.operator, problem.shape
        self.problem, self.stream = problem, stream
        self.sources = _views(sources, operator.sources, shape, problem.sources)
        self.targets = _views(targets, operator.targets, shape, problem.targets)
        self.initial: Arrays = []
        if initial and problem.initial:
            self.initial = _views(initial, operator.initials, shape, problem.initial)
        elif initial:
            scalars = map(np.frombuffer, initial, operator.initials)
            self.initial = [np.broadcast_to(scalar, shape) for scalar in scalars]
        self.heads = None
        if heads:
            (self.heads,) = _views([heads], [np.dtype("u1")], (-(-shape[1] // 8),), [(1,)])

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

    def _scan_lines(self, rows: range, columns: range, start: int, carry: Arrays | None) -> None:
        """Scan from `start` to the end, taking as many lines at a time as there is room for."""
        length = self.problem.shape[1]
        width = min(len(columns), self.capacity.elements)
        height = max(self.capacity.elements // (width * (length - start)), 1)
        for row in range(0, len(rows), height):
            for column in range(0, len(columns), width):
                down, across = slice(row, row + height), slice(column, column + width)
                theirs = carry and [values[down, :, across] for values in carry]
                self._scan_block(rows[down], columns[across], start, theirs)

    def _scan_block(self, rows: range, columns: range, start: int, carry: Arrays | None) -> None:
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

    def _scan_piece(self, piece: Any, carry: Arrays | None, heads: np.ndarray | None) -> Arrays:
        """Scan one piece into the targets, and return its carry."""
        problem, own = self.problem, self.problem.operator.dtypes
        targets = [target[piece] for target in self.targets]
        shape, seeded = targets[0].shape, problem.seeded or carry is not None
        starts = carry or [values[piece] for values in self.initial]
        with Trip(self.stream) as trip:
            sources = [_upload(trip, source[piece]) for source in self.sources]
            seeds = [
                _upload(trip, np.broadcast_to(values, shape), dtype)
                for values, dtype in zip(starts, self.carried, strict=False)
            ]
            bitmap = 0 if heads is None else _upload_heads(trip, heads)
            sums = self._launch(trip, sources, seeds if seeded else [], seeded, False, bitmap)
            results = sums
            if problem.exclusive:
                results = self._launch(trip, sources, seeds, seeded, True, bitmap)
            for target, result, dtype in zip(targets, results, own, strict=True):
                _download(trip, target, _cast(trip, result, dtype))
            if piece[1].stop == problem.shape[1]:
                return []
            following = [np.empty((shape[0], 1, shape[2]), dtype) for dtype in self.carried]
            for values, result in zip(following, sums, strict=True):
                dtype, _, strides = result.layout
                last = result.view(
                    Layout(dtype, values.shape, strides), (shape[1] - 1) * strides[1]
                )
                _download(trip, values, last)
        return following

    def _launch(
        self,
        trip: Trip,
        sources: list[Array],
        seeds: list[Array],
        seeded: bool,
        exclusive: bool,
        heads: int,
    ) -> list[Array]:
        operator, shape = self.problem.operator, sources[0].layout.shape
        if self.carried != operator.dtypes:  # the input is still rounded to 16 bits first
            sources = [_cast(trip, source, operator.dtypes[0]) for source in sources]
        given = tuple(source.layout.dtype for source in sources)
        operator = operator._replace(sources=given, dtypes=self.carried, targets=self.carried)
        results = [trip.temporary(dense(dtype, shape)) for dtype in self.carried]
        layouts = [tuple(array.layout for array in group) for group in (results, sources, seeds)]
        request = _request(operator, self.problem.method, exclusive)
        planned = plan(request, *layouts, False, seeded, heads != 0)
        assert planned is not None
        at = [tuple(array.address for array in group) for group in (sources, results, seeds)]
        trip.scan(planned.problem, at[0], at[1], at[2] or None, heads)
        return results


@functools.lru_cache(256)
def _request(operator: Operator, method: Method, exclusive: bool) -> Request:
    return Request(operator, 1, False, (), method, exclusive)


def _views(addresses: Sequence[int], types: Sequence[DType], shape: Any, strides: Any) -> Arrays:
    return [
        as_numpy(Array(None, NUMPY, address, Layout(dtype, shape, steps), HOST))
        for address, dtype, steps in zip(addresses, types, strides, strict=True)
    ]


def _unreversed(array: Array, like: np.ndarray) -> Array:
    """`array`, flipped along each axis that `like` walks backwards."""
    dtype, shape, strides = array.layout
    flips = [stride < 0 for stride in like.strides]
    start = sum((n - 1) * s * flip for n, s, flip in zip(shape, strides, flips, strict=True))
    steps = tuple(-s if flip else s for s, flip in zip(strides, flips, strict=True))
    return array.view(Layout(dtype, shape, steps), start)


def _upload(trip: Trip, values: np.ndarray, dtype: DType | None = None) -> Array:
    """A reversed piece travels as it lies in memory, and a broadcast axis does not travel."""
    if dtype is not None and dtype != values.dtype:
        distinct = values[tuple(slice(None if stride else 1) for stride in values.strides)]
        cast = np.empty(distinct.shape, dtype)
        dtypes.assign(cast, distinct)
        values = np.broadcast_to(cast, values.shape)
    return _unreversed(trip.readable(_unreversed(NUMPY.wrap(values), values)), values)


def _upload_heads(trip: Trip, heads: np.ndarray) -> int:
    offsets = _upload(trip, np.append(np.flatnonzero(heads), heads.size))
    return trip.segment_heads(offsets, False, heads.size, False)


def _cast(trip: Trip, array: Array, dtype: DType) -> Array:
    return (
        array
        if array.layout.dtype == dtype
        else trip.duplicate(array, dense(dtype, array.layout.shape))
    )


def _download(trip: Trip, target: np.ndarray, result: Array) -> None:
    trip.deliver(_unreversed(NUMPY.wrap(target), target), _unreversed(result, target))
