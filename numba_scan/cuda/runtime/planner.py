"""What GPU algorithms plan their launches with."""

from numba_scan.cuda.runtime.queue import GpuPlanner

__all__ = ["GpuPlanner"]
