"""Plans whose arrays stay on the host, and visit the GPU a piece at a time."""

import os
import tempfile
from typing import Any

import numpy as np

from numba_scan.core.plan import Slot, symbol
from numba_scan.core.problems import ScanProblem, Sort
from numba_scan.cpu.planner import CpuPlanner
from numba_scan.cpu.sort import arrays_of
from numba_scan.operators.custom import short_errors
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

    def scan(self, problem: ScanProblem) -> None:
        def run(*arguments: Any) -> None:
            with short_errors(problem.operator.function or problem.operator.transform):
                PiecewiseScan(problem, *arguments).run()

        arrays = problem.sources, problem.targets, problem.initial
        self.on_host(run, symbol(Slot.STREAM), problem.heads, *arrays)

    def sort(self, job: Sort) -> None:
        def run(stream: int, *arrays: Any) -> None:
            PiecewiseSort(job, stream, host_scratch).run(*arrays)

        self.on_host(run, symbol(Slot.STREAM), *arrays_of(job))
