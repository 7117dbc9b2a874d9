"""Plans that run on the CPU."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numba_scan.core import threads
from numba_scan.core.array import HOST, Array
from numba_scan.core.dtypes import assign
from numba_scan.core.plan import HOST_SCRATCH, STREAM, Bindings, Plan, Planner, Step, replay, symbol
from numba_scan.core.problems import ScanProblem
from numba_scan.core.sort_problem import Offsets, SortAddresses, SortProblem
from numba_scan.cpu.scan import scan
from numba_scan.cpu.sort import sort
from numba_scan.interop.streams import stream_handle

_COPIED_PER_THREAD = 1 << 20  # elements


def _in_memory(size: int) -> np.ndarray:
    return np.empty(size, np.uint8)


class CpuPlanner(Planner):
    """`numpy_allowed` lets a step hand its work to NumPy where that is faster than our kernels."""

    host_memory = staticmethod(_in_memory)

    def __init__(self, misalignments: Sequence[int], numpy_allowed: bool = False) -> None:
        super().__init__(HOST, misalignments)
        self.numpy_allowed = numpy_allowed

    def copy(self, target: Array, source: Array) -> None:
        self.on_host(copy_on_threads, target, source)

    def scan(
        self,
        problem: ScanProblem,
        sources: Sequence[int],
        targets: Sequence[int],
        initial: Sequence[int],
        heads: int,
    ) -> None:
        first_target, first_initial = len(sources), len(sources) + len(targets)
        run = self._scanner(problem)

        def step(stream: int, heads: int, *at: int) -> None:
            arrays = at[:first_target], at[first_target:first_initial], at[first_initial:] or None
            run(stream, *arrays, heads)

        self.step(step, symbol(STREAM), heads, *sources, *targets, *initial)

    def sort(self, problem: SortProblem, at: SortAddresses) -> None:
        count, run = len(problem.values), self._sorter(problem)

        def step(
            stream: int, source: int, target: int, indices: int, offsets: int, *values: int
        ) -> None:
            moved = values[:count], values[count:]
            run(stream, SortAddresses(source, target, indices, *moved, Offsets(offsets)))

        keys = at.source, at.target, at.indices, at.offsets.address
        self.step(step, symbol(STREAM), *keys, *at.value_sources, *at.value_targets)

    def _scanner(self, problem: ScanProblem) -> Callable[..., None]:
        """The function that does the work. It takes a stream, which the CPU has no use for."""
        return lambda stream, *addresses: scan(problem, *addresses)

    def _sorter(self, problem: SortProblem) -> Callable[[int, SortAddresses], None]:
        numpy_allowed = self.numpy_allowed
        return lambda stream, at: sort(problem, at, numpy_allowed)

    def finish(self) -> Plan:
        self._deliver_to(HOST)
        return CpuPlan(self.steps, self._host_arena.size, self.host_memory, self._constants)


class CpuPlan(Plan):
    def __init__(
        self,
        steps: Sequence[Step],
        host_bytes: int,
        host_memory: Callable[[int], np.ndarray],
        constants: Sequence[np.ndarray],
    ) -> None:
        self._steps, self._constants = steps, constants
        self._host_bytes, self._host_memory = host_bytes, host_memory

    def run(self, owners: list[Any], bindings: Bindings, stream: Any) -> list[Any]:
        if stream is not None:
            bindings[STREAM] = stream_handle(stream)
        results = self.allocate(bindings)
        if self._host_bytes:
            memory = self._host_memory(self._host_bytes)
            bindings[HOST_SCRATCH] = memory.ctypes.data
        replay(self._steps, bindings)
        return results


def copy_on_threads(target: np.ndarray, source: np.ndarray) -> None:
    count = threads.worthwhile(target.size, _COPIED_PER_THREAD)
    is_silent = source.dtype == target.dtype or {source.dtype.kind, target.dtype.kind} <= set("biu")
    if count == 1 or not is_silent:  # other threads would not heed `numpy.errstate`
        assign(target, source)
        return
    longest = target.shape.index(max(target.shape))
    target, source = target.swapaxes(0, longest), source.swapaxes(0, longest)
    threads.for_shares(lambda part: assign(target[part], source[part]), len(target), count)
