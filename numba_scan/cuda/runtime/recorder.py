"""What GPU algorithms record their launches with."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from numba_scan.core.array import HOST, Array, as_numpy
from numba_scan.core.dtypes import DType, assign
from numba_scan.core.layout import Layout
from numba_scan.core.plan import SYMBOLIC, Plan, ReadyStep, Slot, symbol
from numba_scan.core.planner import Arena, Planner
from numba_scan.cuda.arguments import Report
from numba_scan.cuda.runtime import player, staging
from numba_scan.cuda.runtime.compiler import Builder, flatten
from numba_scan.cuda.runtime.driver import MOST_BLOCKS, Gpu, Loaded
from numba_scan.cuda.runtime.lengths import WaitingPlan
from numba_scan.cuda.runtime.replay import GpuPlan, Recording, TripPlan
from numba_scan.cuda.runtime.resources import needs_of, resources_of
from numba_scan.cuda.runtime.steps import (
    Copy,
    Launch,
    Memset,
    NumberWord,
    Scalars,
    number_words,
    scalar_reader,
)
from numba_scan.interop import Operand

_STREAM = symbol(Slot.STREAM)
_FIRST_NUMBER = symbol(1 << 32)  # from here on, an argument stands for a `NumberWord`
_PASSED: set[Hashable] = set()  # the subjects of `inspect`


class Recorder(Planner):
    """`cuda/planner.py` adds the operations. `name` is the function's, for error messages."""

    def __init__(self, gpu: Gpu, misalignments: Sequence[int] = (), name: str = "call") -> None:
        super().__init__(gpu.ordinal, misalignments)
        self.gpu, self._name = gpu, name
        self._state_bytes = self._epochs = 0
        self._numbers: list[NumberWord] = []
        self._counters = Arena(Slot.COUNTERS)

    def launch(self, build: Builder, spec: Hashable, blocks: int, *arguments: Any) -> None:
        """Launch the kernel `build(spec)`. The arguments are integers, and tuples of them."""
        if blocks > MOST_BLOCKS:
            raise ValueError("the array is too large for one launch")
        self.steps.append(Launch(build, spec, blocks, flatten(arguments, [])))

    def zeroed(self, size: int) -> int:
        """`scratch`, cleared."""
        address = self.scratch(size)
        self.steps.append(Memset(address, size))
        return address

    def copy_bytes(self, target: int, source: int, size: int) -> None:
        self.steps.append(Copy(target, source, size))

    def scalars(self, values: Sequence[Array], wanted: Sequence[DType]) -> tuple[int, ...]:
        """The kernel arguments that stand for these host scalars, cast to the `wanted` dtypes."""
        addresses, given = zip(*[(each.address, each.dtype) for each in values], strict=True)
        if max(addresses) < SYMBOLIC:  # constants
            return scalar_reader(given, tuple(wanted))(*addresses)
        step = Scalars(addresses, given, tuple(wanted))
        if (words := number_words(step)) is None:
            self.steps.append(step)
            return tuple(self._new_symbols(2 * len(values)))
        first = _FIRST_NUMBER + len(self._numbers)
        self._numbers += words
        return tuple(range(first, first + len(words)))

    def tile_states(self, size: int) -> tuple[int, int]:
        """The address of `size` bytes of tile states, and an epoch that no word of them has yet.

        The memory is kept between calls and seldom cleared, so it may only ever hold tagged words.
        """
        self._state_bytes = max(self._state_bytes, size)
        self._epochs += 1
        return symbol(Slot.TILE_STATES), symbol(Slot.EPOCH) + self._epochs - 1

    def counters(self, size: int) -> int:
        """The address of `size` bytes that are zero, and that the call must leave zero."""
        return self._counters.take(size)

    def report(self, fault: str) -> Report:
        """How a kernel says that its input has this fault."""
        message = f"an earlier {self._name} on this GPU was given {fault}, so its result is wrong"
        return Report(*resources_of(self.gpu).report_code(message))

    def inspect(self, check: Callable[..., bool], subject: Hashable, *lines: Array) -> None:
        if all(line.device == HOST for line in lines):
            self.on_host(check, *lines)
        elif subject not in _PASSED:
            step = _Inspection(self.gpu, check, subject, lines)
            self.call(step, _STREAM, *[line.address for line in lines])

    def upload(self, target: Array, source: Array) -> None:
        """Copy a host array to a dense one on the GPU, converting it on the host if need be."""
        if source.layout != target.layout:
            converted = self.host_temporary(target.layout)
            self.on_host(assign, converted, source)
            source = converted
        self.steps.append(Copy(target.address, source.address, target.nbytes, "upload"))

    def download(self, target: Array, source: Array) -> None:
        """Copy a dense array on the GPU to a host array, converting it there if need be."""
        landing = target if target.layout == source.layout else self.host_temporary(source.layout)
        self.steps.append(Copy(landing.address, source.address, source.nbytes, "download"))
        if landing is not target:
            self.on_host(assign, target, landing)

    @property
    def kernels(self) -> list[tuple[Builder, Hashable]]:
        """The builder and the spec of each launch so far."""
        return [(step.build, step.spec) for step in self.steps if type(step) is Launch]

    def finish(self, operands: Sequence[Operand | None]) -> GpuPlan:
        """The plan for a call on these inputs and outs, some of which are on the GPU."""
        self.deliver_to(self.device)
        return GpuPlan(self._recording(), operands)

    def finish_waiting(
        self,
        inputs: Sequence[Operand | None],
        length: Array,
        cut: Sequence[Layout | None],
        with_size: Callable[[int], Plan],
    ) -> WaitingPlan:
        """`finish`, for a call that cuts its results to the temporary `length`."""
        self.deliver_to(self.device)
        pinned, address = symbol(Slot.LENGTH), length.address
        users = [step.arguments for step in self.steps if type(step) is Launch]
        users = [arguments for arguments in users if address in arguments]
        if len(users) == 1:  # no later kernel reads it, which would be slow from the host
            users[0][users[0].index(address)] = pinned
        else:
            self.copy_bytes(pinned, address, length.nbytes)
        return WaitingPlan(self._recording(), inputs, cut, with_size)

    def finish_trip(self) -> TripPlan:
        """The plan for a call whose arrays are all on the host."""
        self.deliver_to(self.device)
        work, self.steps = self._recording(), []
        self.deliver_to(HOST)
        return TripPlan(work, self._recording())

    def _recording(self) -> Recording:
        needs = needs_of(self._arena.size, self._state_bytes, self._epochs, self._counters.size)
        loaded = iter(self.gpu.kernels(self.kernels))  # which compiles them together
        ready = [self._make_ready(step, loaded) for step in self.steps]
        host = self._host_arena.size, self._constants
        return Recording(self.gpu, self._name, self.steps, ready, needs, *host)

    def _make_ready(self, step: Any, loaded: Iterator[Loaded]) -> list[int] | ReadyStep:
        """A step of a program, or else one for Python."""
        match step:
            case Launch(_, _, blocks, arguments):
                words = [*next(loaded), *arguments]
                words[player.BLOCKS] += blocks
                return self._encoded(player.LAUNCH, words)
            case Memset(address, size):
                return self._encoded(player.MEMSET, [address, size])
            case Copy(target, source, size, "queued"):
                return self._encoded(player.COPY, [target, source, size])
            case Copy(target, source, size, direction):
                move = staging.upload if direction == "upload" else staging.download
                return self._ready(move, (self.gpu, _STREAM, target, source, size))
            case Scalars(addresses, given, wanted):
                return self._ready(scalar_reader(given, wanted), addresses)
        return self._ready(*step)

    def _encoded(self, kind: int, words: list[int]) -> list[int]:
        patches: list[int] = []
        for position in [position for position, word in enumerate(words) if word >= SYMBOLIC]:
            if words[position] < _FIRST_NUMBER:
                patches += position, *self._slot_and_offset(words[position]), 0
                words[position] = 0
                continue
            words[position], numbers = self._numbers[words[position] - _FIRST_NUMBER]
            for address, cast in numbers:
                patches += position, *self._slot_and_offset(address), cast
        return [kind, len(words), len(patches) // 4, *words, *patches]


@dataclass
class _Inspection:
    gpu: Gpu
    check: Callable[..., bool]
    subject: Hashable
    lines: Sequence[Array]
    is_done: bool = False

    def __call__(self, stream: int, *addresses: int) -> None:
        self.is_done |= self.subject in _PASSED
        if self.is_done or self.gpu.is_capturing(stream):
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
