"""A planner for a GPU that is not there, which shows what a sort of any size would need."""

from types import SimpleNamespace

from numba_scan.cuda.arguments import Report
from numba_scan.cuda.planner import GpuPlanner
from numba_scan.cuda.runtime.steps import Launch


class Recorder(GpuPlanner):
    def __init__(self, architecture):
        super().__init__(SimpleNamespace(ordinal=0, architecture=architecture, multiprocessors=100))

    def report(self, fault):
        return Report(256, 1)

    @property
    def kernels(self):
        """The builder and the spec of each launch so far, once each."""
        launches = [step for step in self.steps if isinstance(step, Launch)]
        return list(dict.fromkeys((step.build, step.spec) for step in launches))

    @property
    def scratch_bytes(self):
        return self._arena.size
