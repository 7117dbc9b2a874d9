"""A call that runs on the CPU."""

from dataclasses import replace
from typing import Any

import numpy as np

from numba_scan.api.call import Call
from numba_scan.core import threads
from numba_scan.core.dtypes import BFLOAT16, assign
from numba_scan.core.layout import Layout
from numba_scan.core.problems import ScanProblem
from numba_scan.cpu import segments
from numba_scan.cpu.scan import ELEMENTS_PER_THREAD, scan
from numba_scan.interop import HOST, NUMPY, Array, as_numpy


class CpuCall(Call):
    __slots__ = ("_kept",)

    def __init__(self) -> None:
        super().__init__(HOST)
        self._kept: list[Any] = []  # callers may hold on to nothing but an address

    def result(self, like: Array, layout: Layout) -> Array:
        return like.adapter.empty(layout, HOST, None)

    def temporary(self, layout: Layout) -> Array:
        self._kept.append(NUMPY.empty(layout))
        return self._kept[-1]

    def copy(self, target: Array, source: Array) -> None:
        to, values = as_numpy(target), as_numpy(source)
        count = threads.worthwhile(to.size, ELEMENTS_PER_THREAD)
        is_silent = values.dtype == to.dtype or {values.dtype.kind, to.dtype.kind} <= set("biu")
        if count == 1 or not is_silent:  # other threads would not heed `numpy.errstate`
            assign(to, values)
            return
        longest = to.shape.index(max(to.shape))
        to, values = to.swapaxes(0, longest), values.swapaxes(0, longest)
        threads.for_shares(lambda part: assign(to[part], values[part]), len(to), count)

    def fill(self, target: Array, value: np.ndarray) -> None:
        assign(as_numpy(target), value)

    def scan(
        self,
        problem: ScanProblem,
        sources: tuple[int, ...],
        targets: tuple[int, ...],
        initial: tuple[Any, ...] | None,
        heads: int,
    ) -> None:
        if initial is not None and problem.initial is None:
            values = [np.frombuffer(value, np.uint8) for value in initial]
            initial = tuple(value.ctypes.data for value in values)
            problem = replace(problem, initial=((0, 0, 0),) * len(values))
        scan(problem, sources, targets, initial, heads)

    def segment_heads(self, array: Array, by_keys: bool, size: int, reverse: bool) -> int:
        values = as_numpy(array)
        if values.dtype == BFLOAT16:
            values, bits = np.empty(size, np.float32), values
            assign(values, bits)
        if by_keys:
            self._kept.append(segments.heads_from_keys(values, reverse))
        else:
            self._kept.append(segments.heads_from_offsets(values, size, reverse))
        return self._kept[-1].ctypes.data

    def spread(self, target: Array, values: Array, offsets: Array, reverse: bool) -> None:
        bounds = as_numpy(offsets)
        filled = bounds[:-1] < bounds[1:]
        heads = bounds[1:][filled] - 1 if reverse else bounds[:-1][filled]
        as_numpy(target)[heads] = as_numpy(values)[filled]
