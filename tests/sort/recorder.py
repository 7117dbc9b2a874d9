"""A planner for a GPU that is not there, which shows what a sort of any size would need."""

from types import SimpleNamespace

from numba_scan.cuda.arguments import Report
from numba_scan.cuda.planner import GpuPlanner


class Recorder(GpuPlanner):
    def __init__(self, architecture):
        super().__init__(SimpleNamespace(ordinal=0, architecture=architecture, multiprocessors=100))

    def report(self, fault):
        return Report(256, 1)

    @property
    def scratch_bytes(self):
        return self._arena.size
