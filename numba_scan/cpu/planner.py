"""Plans that run on the CPU."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from numba_scan.core import threads
from numba_scan.core.array import HOST, Array, as_numpy
from numba_scan.core.dtypes import assign, for_numpy
from numba_scan.core.layout import dense
from numba_scan.core.plan import HOST_SCRATCH, STREAM, Bindings, Plan, Step, replay, symbol
from numba_scan.core.planner import Planner
from numba_scan.core.problems import (
    Compaction,
    Key,
    KeyedReduction,
    Method,
    Offsets,
    QuantileProblem,
    Reduction,
    ScanProblem,
    Search,
    SortAddresses,
    SortProblem,
    sort_of_table,
)
from numba_scan.cpu import compaction, grouping, reduction, search, segment_ends, segments
from numba_scan.cpu.quantile import quantiles
from numba_scan.cpu.scan import scan
from numba_scan.cpu.sort import sort
from numba_scan.cpu.topk import topk
from numba_scan.interop.streams import stream_handle
from numba_scan.operations.reduction import by_offsets_of_runs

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

    def take(self, target: Array, source: Array, axis: int, at: Array, length: Array) -> None:
        if target.layout.size and source.layout.size:
            self.on_host(partial(compaction.take, axis), target, source, at, length)

    def pad(self, target: Array, axis: int, length: Array, fill: np.ndarray) -> None:
        self.on_host(partial(compaction.pad, axis, fill), target, length)

    def scatter(self, target: Array, order: Array, source: Array, method: Method) -> None:
        self.on_host(grouping.scatter, target, order, source)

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

    def head_flags(self, boundaries: Array, by_keys: bool, length: int, reverse: bool) -> int:
        def find(address: int) -> tuple[int, np.ndarray]:
            values = for_numpy(as_numpy(boundaries.layout, address))
            if by_keys:
                flags = segments.heads_from_keys(values, reverse)
            else:
                flags = segments.heads_from_offsets(values, length, reverse)
            return flags.ctypes.data, flags

        return self.derive(2, find, boundaries.address)[0]

    def spread(
        self, target: Array, values: Array, offsets: Array, reverse: bool, runs: Array | None
    ) -> None:
        """The number of runs of keys on the host has been checked already."""
        self.on_host(partial(segment_ends.spread, reverse), target, values, offsets)

    def finish_adjoint(self, arrays: Sequence[Array], heads: int) -> None:
        if heads:
            layout = dense(np.dtype(np.uint8), (arrays[0].layout.shape[1] // 8 + 1,))
            self.on_host(segment_ends.finish_adjoint, Array(heads, layout, HOST), *arrays)
        else:
            self.on_host(partial(segment_ends.finish_adjoint, None), *arrays)

    def compact(self, job: Compaction) -> None:
        if not job.flags.layout.size:
            self.fill(job.length)
            return
        numbers = filter(None, (job.indices, job.counts, job.offsets))
        arrays = job.flags, job.length, *numbers, *job.sources, *job.targets
        self.on_host(partial(compaction.compact, job), *arrays)

    def reduce(self, job: Reduction) -> None:
        reduction.reduce(self, job, self.numpy_allowed)

    def reduce_by_key(self, job: KeyedReduction) -> None:
        by_offsets_of_runs(self, job)

    def rank(
        self, ranks: Array, items: Array, order: Array | None, equal_nan: bool, method: Method
    ) -> None:
        self.on_host(partial(grouping.rank, equal_nan), *filter(None, (ranks, items, order)))

    def sort(self, problem: SortProblem, at: SortAddresses) -> None:
        count, run = len(problem.values), self._sorter(problem)

        def step(
            stream: int, source: int, target: int, indices: int, offsets: int, *values: int
        ) -> None:
            moved = values[:count], values[count:]
            run(stream, SortAddresses(source, target, indices, *moved, Offsets(offsets)))

        keys = at.source, at.target, at.indices, at.offsets.address
        self.step(step, symbol(STREAM), *keys, *at.value_sources, *at.value_targets)

    def sort_by_several(
        self, keys: Sequence[Key], method: Method, order: Array, is_begun: bool
    ) -> None:
        for key in keys:
            with self.phase():
                table = self.temporary(key.array.layout) if is_begun else key.array
                if is_begun:
                    self.on_host(grouping.take_along_rows, table, key.array, order)
                self.sort(*sort_of_table(key._replace(array=table), method, order, is_begun))
            is_begun = True

    def sort_wide_rows(self, table: Array, order: Array) -> None:
        self.on_host(grouping.sort_wide_rows, table, order)

    def topk(self, problem: SortProblem, k: int, at: SortAddresses) -> None:
        numpy_allowed = self.numpy_allowed
        self.step(lambda *real: topk(problem, k, SortAddresses(*real), numpy_allowed), *at[:3])

    def quantiles(
        self, problem: QuantileProblem, keys: Array, target: Array, indices: Array | None
    ) -> None:
        self.on_host(partial(quantiles, problem), *filter(None, (keys, target, indices)))

    def search(self, job: Search) -> None:
        arrays = filter(None, (job.results, job.keys, job.queries, job.sorter))
        self.on_host(partial(search.search, "right" if job.right else "left", job.common), *arrays)

    def inspect(self, check: Callable[..., bool], subject: Hashable, *lines: Array) -> None:
        self.on_host(check, *lines)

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
