"""What GPU algorithms record their launches with."""

import ctypes
import struct
from collections.abc import Hashable, Sequence

from numba_scan.core.array import HOST, Array
from numba_scan.core.dtypes import assign, is_supported
from numba_scan.core.plan import COUNTERS, EPOCH, STREAM, TILE_STATES, Arena, Planner, Step, symbol
from numba_scan.core.problems import ScanProblem
from numba_scan.core.sort_problem import SortAddresses, SortProblem
from numba_scan.cuda.copy import plan as copies
from numba_scan.cuda.runtime import staging
from numba_scan.cuda.runtime.compiler import Builder
from numba_scan.cuda.runtime.driver import Gpu
from numba_scan.cuda.runtime.replay import GpuPlan, Recording, TripPlan
from numba_scan.cuda.runtime.resources import Needs, resources_of
from numba_scan.interop import Operand

_STREAM = symbol(STREAM)


class GpuPlanner(Planner):
    """`name` is the function's, for the message if a kernel finds that its offsets are bad."""

    def __init__(self, gpu: Gpu, misalignments: Sequence[int] = (), name: str = "call") -> None:
        super().__init__(gpu.ordinal, misalignments)
        self.gpu, self._name = gpu, name
        self._kernels: dict[int, tuple[Builder, Hashable]] = {}  # by the number of their step
        self._state_bytes = self._epochs = 0
        self._counters = Arena(COUNTERS)

    def launch(self, build: Builder, spec: Hashable, blocks: int, *arguments: int) -> None:
        """Launch the kernel `build(spec)`. All of a plan's kernels are loaded together."""
        self._kernels[len(self.steps)] = build, spec
        self.step(build, blocks, _STREAM, *arguments)

    def zero(self, address: int, size: int) -> None:
        self.step(self.gpu.zero, address, size, _STREAM)

    def zeroed(self, size: int) -> int:
        """`scratch`, cleared."""
        address = self.scratch(size)
        self.zero(address, size)
        return address

    def copy_bytes(self, target: int, source: int, size: int) -> None:
        self.step(self.gpu.copy, target, source, size, _STREAM)

    def tile_states(self, size: int) -> tuple[int, int]:
        """The address of `size` bytes of tile states, and an epoch that no word of them has yet.

        The memory is kept between calls and seldom cleared, so it may only ever hold tagged words.
        """
        self._state_bytes = max(self._state_bytes, size)
        self._epochs += 1
        return symbol(TILE_STATES), symbol(EPOCH) + self._epochs - 1

    def counters(self, size: int) -> int:
        """The address of `size` bytes that are zero, and that the call must leave zero."""
        return self._counters.take(size)

    def offsets_report(self) -> tuple[int, int]:
        """An address, and the int64 that a kernel stores there if it finds the offsets bad."""
        return resources_of(self.gpu).offsets_report(self._name)

    def scan(
        self,
        problem: ScanProblem,
        sources: Sequence[int],
        targets: Sequence[int],
        initial: Sequence[int],
        heads: int,
    ) -> None:
        from numba_scan.cuda.scan.plan import scan  # which imports this module

        scan(self, problem, sources, targets, initial or None, heads)

    def sort(self, problem: SortProblem, at: SortAddresses) -> None:
        from numba_scan.cuda.sort.plan import sort

        sort(self, problem, at)

    def copy(self, target: Array, source: Array) -> None:
        if not target.layout.size:
            return
        if target.device == HOST:
            self._download(target, source)
        elif source.device != HOST:
            copies.copy(self, target, source)
        elif is_supported(target.layout.dtype) and _is_one_small_value(source):
            # The value travels as an argument of the launch, so a graph can capture it.
            size = source.layout.dtype.itemsize
            words = self.derive(2, _as_two_words, source.address, size)
            copies.fill(self, target, source.layout.dtype, words)
        else:
            self._upload(target, source)

    def _upload(self, target: Array, source: Array) -> None:
        """Copy a host array to a dense one on the GPU, converting it on the host if need be."""
        if source.layout != target.layout:
            converted = self.host_temporary(target.layout)
            self.on_host(assign, converted, source)
            source = converted
        size = target.layout.nbytes
        self.step(staging.upload, self.gpu, _STREAM, target.address, source.address, size)

    def _download(self, target: Array, source: Array) -> None:
        """Copy a dense array on the GPU to a host array, converting it there if need be."""
        landing = target if target.layout == source.layout else self.host_temporary(source.layout)
        size = source.layout.nbytes
        self.step(staging.download, self.gpu, _STREAM, landing.address, source.address, size)
        if landing is not target:
            self.on_host(assign, target, landing)

    def finish(self, operands: Sequence[Operand | None]) -> GpuPlan:
        """The plan for a call on these inputs and outs, some of which are on the GPU."""
        self._deliver_to(self.device)
        return GpuPlan(self._recording(), operands)

    def finish_trip(self) -> TripPlan:
        """The plan for a call whose arrays are all on the host."""
        self._deliver_to(self.device)
        first_delivery = len(self.steps)
        self._deliver_to(HOST)
        return TripPlan(self._recording(), first_delivery)

    def _recording(self) -> Recording:
        launchers = self.gpu.kernels(list(self._kernels.values()))
        for number, launcher in zip(self._kernels, launchers, strict=True):
            _, arguments, patches = self.steps[number]
            self.steps[number] = Step(launcher, arguments, patches)
        needs = Needs(self._arena.size, self._state_bytes, self._epochs, self._counters.size)
        return Recording(self.gpu, self.steps, needs, self._host_arena.size, self._constants)


def _is_one_small_value(array: Array) -> bool:
    dtype, _, strides = array.layout
    return not any(strides) and is_supported(dtype)


def _as_two_words(address: int, size: int) -> tuple[int, ...]:
    return struct.unpack("2q", (ctypes.c_char * size).from_address(address).raw.ljust(16, b"\0"))
