"""Plans whose arrays stay on the host, and visit the GPU a piece at a time."""

import os
import tempfile
from collections.abc import Callable

import numpy as np

from numba_scan.core.problems import ScanProblem, SortAddresses, SortProblem
from numba_scan.cpu.planner import CpuPlanner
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


class PiecewisePlanner(CpuPlanner):
    """Scans and sorts go through the GPU. The CPU does all else."""

    host_memory = staticmethod(host_scratch)

    def _scanner(self, problem: ScanProblem) -> Callable[..., None]:
        return lambda stream, *addresses: PiecewiseScan(problem, stream, *addresses).run()

    def _sorter(self, problem: SortProblem) -> Callable[[int, SortAddresses], None]:
        return lambda stream, at: PiecewiseSort(problem, stream, host_scratch).run(at)
