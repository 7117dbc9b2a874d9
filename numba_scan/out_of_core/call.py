"""A call whose arrays stay on the host, and visit the GPU a piece at a time."""

import os
import tempfile
from typing import Any

import numpy as np

from numba_scan.api.cpu_call import CpuCall
from numba_scan.core.layout import Layout
from numba_scan.core.problems import ScanProblem
from numba_scan.core.sort_problem import SortAddresses, SortProblem
from numba_scan.interop import HOST, NUMPY, Array
from numba_scan.out_of_core.scan import PiecewiseScan
from numba_scan.out_of_core.sort import PiecewiseSort

# A larger temporary goes in a file, which the system can page out.
MOST_BYTES_IN_MEMORY = (
    os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4 if os.name == "posix" else 1 << 32
)


def host_scratch(size: int) -> np.ndarray:
    if size <= MOST_BYTES_IN_MEMORY:
        return np.empty(size, np.uint8)
    with tempfile.TemporaryFile() as file:
        if hasattr(os, "posix_fallocate"):  # a full disk must be an error now, not a signal later
            os.posix_fallocate(file.fileno(), 0, size)
        return np.memmap(file, np.uint8, "w+", shape=size)


class PiecewiseCall(CpuCall):
    __slots__ = ("_stream",)

    def __init__(self, stream: int | None) -> None:
        super().__init__()
        self._stream = stream

    def temporary(self, layout: Layout) -> Array:
        memory = host_scratch(layout.nbytes)
        self._kept.append(memory)
        return Array(memory, NUMPY, memory.ctypes.data, layout, HOST)

    def scans(self, array: Array) -> bool:
        return self.takes(array)  # the GPU's kernels do the work

    def scan(
        self,
        problem: ScanProblem,
        sources: tuple[int, ...],
        targets: tuple[int, ...],
        initial: tuple[Any, ...] | None,
        heads: int,
    ) -> None:
        PiecewiseScan(problem, sources, targets, initial, heads, self._stream).run()

    def sort(self, problem: SortProblem, at: SortAddresses) -> None:
        PiecewiseSort(problem, self._stream, host_scratch).run(at)
