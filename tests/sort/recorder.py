"""A planner for a GPU that is not there, which shows what a sort of any size would need."""

from types import SimpleNamespace

from numba_scan.cuda.planner import GpuPlanner


class Recorder(GpuPlanner):
    """`kernels` has the builder and the spec of each launch so far."""

    def __init__(self, architecture):
        facts = {"ordinal": 0, "architecture": architecture, "multiprocessors": 100}
        super().__init__(SimpleNamespace(**facts, zero=None, copy=None))
        self.kernels = {}

    def launch(self, build, spec, *_):
        self.kernels[build, spec] = None

    def offsets_report(self):
        return 256, 1

    @property
    def scratch_bytes(self):
        return self._arena.size
