"""What GPU algorithms record their launches with."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from numba_scan.core.array import HOST, Array, as_numpy
from numba_scan.core.dtypes import assign
from numba_scan.core.plan import COUNTERS, EPOCH, STREAM, TILE_STATES, Step, symbol
from numba_scan.core.planner import Arena, Planner
from numba_scan.cuda.runtime import staging
from numba_scan.cuda.runtime.compiler import Builder
from numba_scan.cuda.runtime.driver import Gpu
from numba_scan.cuda.runtime.replay import GpuPlan, Recording, TripPlan
from numba_scan.cuda.runtime.resources import Needs, resources_of
from numba_scan.interop import Operand

_STREAM = symbol(STREAM)
_PASSED: set[Hashable] = set()  # the subjects of `inspect`


class Recorder(Planner):
    """`cuda/planner.py` adds the operations. `name` is the function's, for error messages."""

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

    def report(self, fault: str) -> tuple[int, int]:
        """An address, and the int64 that a kernel stores there if it finds its input so."""
        message = f"an earlier {self._name} on this GPU was given {fault}, so its result is wrong"
        return resources_of(self.gpu).report_code(message)

    def offsets_report(self) -> tuple[int, int]:
        return self.report("offsets that do not rise from 0 to the length of its axis")

    def inspect(self, check: Callable[..., bool], subject: Hashable, *lines: Array) -> None:
        if all(line.device == HOST for line in lines):
            self.on_host(check, *lines)
        elif subject not in _PASSED:
            step = _Inspection(self.gpu, check, subject, lines)
            self.step(step, _STREAM, *[line.address for line in lines])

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


@dataclass
class _Inspection:
    gpu: Gpu
    check: Callable[..., bool]
    subject: Hashable
    lines: Sequence[Array]
    is_done: bool = False

    def __call__(self, stream: int, *addresses: int) -> None:
        if self.is_done or self.subject in _PASSED or self.gpu.is_capturing(stream):
            return
        readers = [
            as_numpy(layout, address)
            if device == HOST
            else staging.DeviceLine(self.gpu, stream, layout, address)
            for (_, layout, device), address in zip(self.lines, addresses, strict=True)
        ]
        if self.check(*readers):
            _PASSED.add(self.subject)
        self.is_done = True
