"""Plans that run on the CPU."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from numba_scan.core import problems
from numba_scan.core.array import HOST, Array, as_numpy
from numba_scan.core.dtypes import DType
from numba_scan.core.layout import dense
from numba_scan.core.plan import Bindings, Plan, ReadyStep, Slot, replay
from numba_scan.core.planner import Planner
from numba_scan.core.problems import Key, Method
from numba_scan.cpu import counts, moves
from numba_scan.cpu.moves import compact
from numba_scan.cpu.numpy_sort import sort_wide_rows
from numba_scan.cpu.quantile import quantiles, ragged_quantiles
from numba_scan.cpu.reduction import reduce
from numba_scan.cpu.sample import sample
from numba_scan.cpu.scan import finish_adjoint, is_not_worth_compiling, prepare, scan
from numba_scan.cpu.search import search
from numba_scan.cpu.segments import heads_from_keys, heads_from_offsets
from numba_scan.cpu.sort import arrays_of, sort
from numba_scan.cpu.topk import topk
from numba_scan.interop.streams import stream_handle
from numba_scan.operations import ragged
from numba_scan.operations.reduction import by_offsets_of_runs, in_order


def _in_memory(size: int) -> np.ndarray:
    return np.empty(size, np.uint8)


class CpuPlanner(Planner):
    """`numpy_allowed` lets a step hand its work to NumPy where that is faster than our kernels."""

    host_memory = staticmethod(_in_memory)

    def __init__(self, misalignments: Sequence[int], numpy_allowed: bool = False) -> None:
        super().__init__(HOST, misalignments)
        self.numpy_allowed = numpy_allowed

    def copy(self, target: Array, source: Array) -> None:
        self.on_host(moves.copy, target, source)

    def map(self, function: Callable[..., Any], target: Array, *sources: Array) -> None:
        arrays = [source.broadcast_to(target.shape) for source in sources]
        self.on_host(partial(moves.map_elements, function), target, arrays)

    def take(
        self, target: Array, source: Array, axis: int, at: Array, length: Array | None = None
    ) -> None:
        if target.size and source.size:
            self.on_host(moves.take, target, source, axis, at, length)

    def scatter(
        self, target: Array, source: Array, axis: int, at: Array, method: Method | None = None
    ) -> None:
        assert len(at.shape) == 1
        self.on_host(moves.scatter, target, source, axis, at)

    def pad(self, target: Array, axis: int, length: Array, fill: np.ndarray) -> None:
        self.on_host(partial(moves.pad, fill), target, axis, length)

    def expand(self, target: Array, source: Array, ends: Array) -> None:
        self.on_host(counts.expand, target, source, ends)

    def positions(self, length: int, dtype: DType) -> Array:
        numbers = self.empty(dtype, length)
        self.on_host(lambda out: np.copyto(out, np.arange(length, dtype=dtype)), numbers)
        return numbers

    def head_flags(self, segments: problems.Segments, reverse: bool) -> int:
        def find(address: int) -> tuple[int, np.ndarray]:
            values = as_numpy(segments.boundaries.layout, address)
            if segments.by_keys:
                flags = heads_from_keys(values, reverse)
            else:
                flags = heads_from_offsets(values, segments.length, reverse)
            return flags.ctypes.data, flags

        return self.derive(2, find, segments.boundaries.address)[0]

    def scan(self, problem: problems.ScanProblem) -> None:
        if self.numpy_allowed and is_not_worth_compiling(problem):
            self.on_host(lambda x, out: np.add.accumulate(x, 1, out.dtype, out), *problem.arrays)
            return
        addresses = [array.address for array in (*problem.arrays, *problem.initial)]
        self.call(partial(scan, prepare(problem)), problem.heads, *addresses)

    def finish_adjoint(self, arrays: Sequence[Array], heads: int) -> None:
        flags = Array(heads, dense(np.dtype(np.uint8), (arrays[0].shape[1] // 8 + 1,)), HOST)
        self.on_host(finish_adjoint, flags if heads else None, *arrays)

    def compact(self, job: problems.Compaction) -> None:
        if not job.flags.size:
            self.fill(job.length)
            return
        numbers = job.length, job.indices, job.counts, job.offsets
        self.on_host(partial(compact, job), job.flags, job.sources, job.targets, *numbers)

    def reduce(self, job: problems.Reduction) -> None:
        if job.keys and not job.offsets:
            by_offsets_of_runs(self, job)
        else:
            reduce(self, in_order(self, job) if job.order else job, self.numpy_allowed)

    def histogram(self, job: problems.Histogram) -> None:
        self.require(problems.NEGATIVE_KEY, job.keys)
        histogram = partial(counts.histogram, job.minlength)
        self.on_host(histogram, job.keys, job.weights, job.bins, job.length)

    def sort(self, job: problems.Sort) -> None:
        self.on_host(partial(sort, job, self.numpy_allowed), *arrays_of(job))

    def lexsort(self, keys: Sequence[Key], method: Method, order: Array, is_begun: bool) -> None:
        if len(keys[0].array.shape) == 3:
            self.on_host(sort_wide_rows, keys[0].array, order)
            return
        for key in keys:
            with self.phase():
                if is_begun:
                    ordered = self.temporary(key.array.layout)
                    self.on_host(moves.gather, ordered, key.array, order)
                    key = key._replace(array=ordered)
                self.sort(key.sort(method, order, is_begun))
            is_begun = True

    def topk(self, job: problems.Sort) -> None:
        if job.offsets or job.lengths:
            (ragged.topk_by_sorting if job.offsets else ragged.topk_by_padding)(self, job)
            return
        self.on_host(partial(topk, job, self.numpy_allowed), job.keys, job.key_target, job.indices)

    def quantiles(self, job: problems.Quantiles) -> None:
        if job.fractions:
            results = job.target, job.indices, job.weights
            self.on_host(partial(ragged_quantiles, job), *ragged.sorted_rows(self, job), *results)
        else:
            self.on_host(partial(quantiles, job), job.keys, job.target, job.indices)

    def sample(self, job: problems.Sampling) -> None:
        self.on_host(sample, job.logits, job.settings, job.indices, job.log_probs)

    def search(self, job: problems.Search) -> None:
        side: Any = "right" if job.right else "left"
        self.on_host(
            partial(search, side, job.common), job.results, job.keys, job.queries, job.sorter
        )

    def inspect(self, check: Callable[..., bool], subject: Hashable, *lines: Array) -> None:
        self.on_host(check, *lines)

    def finish(self) -> Plan:
        self.deliver_to(HOST)
        ready = [self._ready(*step) for step in self.steps]
        plan = CpuPlan(ready, self._host_arena.size, self.host_memory, self._constants)
        plan.steps = self.steps
        return plan


@dataclass(eq=False)
class CpuPlan(Plan):
    _ready: Sequence[ReadyStep]
    _host_bytes: int
    _host_memory: Callable[[int], np.ndarray]
    _constants: Sequence[np.ndarray]

    def run(self, owners: list[Any], bindings: Bindings, stream: Any) -> list[Any]:
        if stream is not None:
            bindings[Slot.STREAM] = stream_handle(stream)
        results = self.allocate(bindings)
        if self._host_bytes:
            memory = self._host_memory(self._host_bytes)
            bindings[Slot.HOST_SCRATCH] = memory.ctypes.data
        replay(self._ready, bindings)
        return results
