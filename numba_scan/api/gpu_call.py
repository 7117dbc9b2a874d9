"""A call that runs on the GPU. Importing this needs Numba's CUDA target."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from numba_scan.api.call import Call
from numba_scan.core.dtypes import assign
from numba_scan.core.layout import Layout
from numba_scan.core.problems import ScanProblem
from numba_scan.cuda import copy
from numba_scan.cuda.runtime import driver, staging
from numba_scan.cuda.runtime.compiler import as_arguments
from numba_scan.cuda.runtime.queue import Queue
from numba_scan.cuda.scan import plan as scans
from numba_scan.cuda.scan import segments
from numba_scan.interop import HOST, NUMPY, Array, as_numpy


class GpuCall(Call):
    __slots__ = ("queue",)

    def __init__(self, arrays: Sequence[Array], device: int, stream: int | None) -> None:
        """`arrays` are all on `device`. Those on the host go through the current GPU."""
        if device == HOST:
            self.queue = Queue(driver.current_gpu(), stream)
        else:
            self.queue = Queue(driver.get_gpu(device), stream, arrays)
        super().__init__(self.queue.gpu.ordinal)

    def result(self, like: Array, layout: Layout) -> Array:
        array = like.adapter.empty(layout, like.device, self.queue)
        self.queue.keep(array)
        return array

    def temporary(self, layout: Layout) -> Array:
        return Array(None, NUMPY, self.queue.scratch(layout.nbytes), layout, self.device)

    def copy(self, target: Array, source: Array) -> None:
        if not target.layout.size:
            return
        if source.device == HOST:
            if source.layout != target.layout:
                source = _host_copy(source, target.layout)
            staging.upload(self.queue, target.address, source.address, target.layout.nbytes)
        elif target.device == HOST:
            landing = target if target.layout == source.layout else NUMPY.empty(source.layout)
            staging.download(self.queue, landing.address, source.address, source.layout.nbytes)
            if landing is not target:
                assign(as_numpy(target), as_numpy(landing))
        else:
            copy.copy(self.queue, target, source)

    def fill(self, target: Array, value: np.ndarray) -> None:
        copy.fill(self.queue, target, value)

    def scan(
        self,
        problem: ScanProblem,
        sources: tuple[int, ...],
        targets: tuple[int, ...],
        initial: tuple[Any, ...] | None,
        heads: int,
    ) -> None:
        if initial is not None and problem.initial is None:
            initial = as_arguments(initial)
        scans.scan(self.queue, problem, sources, targets, initial, heads)

    def segment_heads(self, array: Array, by_keys: bool, size: int, reverse: bool) -> int:
        if by_keys:
            return segments.heads_from_keys(self.queue, array, reverse)
        return segments.heads_from_offsets(self.queue, array, size, reverse)

    def spread(self, target: Array, values: Array, offsets: Array, reverse: bool) -> None:
        segments.spread(self.queue, _as_row(target), _as_row(values), offsets, reverse)

    def close(self) -> None:
        self.queue.close()


def scan_directly(
    problem: ScanProblem, source: Array, target: Array | Layout, stream: int | None
) -> Array:
    """A scan that needs nothing of a `GpuCall`, into `target` or a new array with that layout."""
    arrays = (source, target) if isinstance(target, Array) else (source,)
    queue = Queue(driver.get_gpu(source.device), stream, arrays)
    try:
        if not isinstance(target, Array):
            target = source.adapter.empty(target, source.device, queue)
            queue.keep(target)
        scans.scan(queue, problem, (source.address,), (target.address,), None, 0)
    finally:
        queue.close()
    return target


def _as_row(vector: Array) -> Array:
    dtype, (length,), (stride,) = vector.layout
    return vector.view(Layout(dtype, (1, length, 1), (0, stride, 0)))


def _host_copy(array: Array, layout: Layout) -> Array:
    copy = NUMPY.empty(layout)
    assign(as_numpy(copy), as_numpy(array))
    return copy
