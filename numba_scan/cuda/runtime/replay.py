"""Running a plan on a GPU: choosing the stream, finding its memory, and replaying its steps."""

import functools
import itertools
import struct
from array import array
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from numba_scan.core import fastcall
from numba_scan.core.array import HOST
from numba_scan.core.errors import ContextResetError, GpuUnavailableError
from numba_scan.core.host_compiler import c_function
from numba_scan.core.layout import Layout
from numba_scan.core.plan import (
    DECLINED,
    FIRST_ARRAY,
    Allocator,
    Bindings,
    Plan,
    ReadyStep,
    Slot,
    replay,
)
from numba_scan.core.requirement import ScalarCheck
from numba_scan.cuda.runtime import player
from numba_scan.cuda.runtime.driver import Gpu
from numba_scan.cuda.runtime.player import Needs
from numba_scan.cuda.runtime.resources import resources_of, run_in
from numba_scan.interop import Adapter, Operand
from numba_scan.interop.streams import stream_handle

_BYTE = np.dtype(np.uint8)
_PROGRAM, _STREAM = Slot.PROGRAM, Slot.STREAM


class Recording(NamedTuple):
    """What a `Recorder` has recorded."""

    gpu: Gpu
    name: str  # of the function
    steps: Sequence[Any]
    ready: list[list[int] | ReadyStep]  # the same steps, each for the player or else for Python
    needs: Needs
    host_bytes: int
    constants: Sequence[np.ndarray]  # host arrays that the steps read, kept alive here


@functools.cache
def _player() -> tuple[int, Callable[..., int]]:
    """Its address, and the function that calls it with some bindings."""
    address = c_function(player.build)
    return address, functools.partial(fastcall.caller(), address)


def _is_done(step: Any) -> bool:
    """Whether it is a host call that was needed only once, as a check of an operator is."""
    return getattr(step.function, "is_done", False)


def _is_scalar_check(step: list[int] | ReadyStep) -> bool:
    return isinstance(step, ReadyStep) and isinstance(step.function, ScalarCheck)


class _Replayer(Plan):
    def __init__(self, recording: Recording) -> None:
        self._gpu, self._name, self.steps, _, self._needs, self._host_bytes, self._kept = recording
        self._resources, self._play = resources_of(self._gpu), _player()[1]
        self.scratch_bytes = self._needs.total

    def raise_error(self, code: int) -> None:
        self._gpu.raise_error(code)

    def _program(self, steps: Iterable[Any]) -> "array[int]":
        words = [self._resources.driver.buffer_info()[0], 0, *self._needs]
        for step in steps:
            words += step
        words[1] = len(words)
        return array("q", struct.pack(f"{len(words)}q", *words))  # twice as fast as from the list

    def _in_turns(self, ready: Sequence[Any]) -> list[Any]:
        """The player and Python take turns: a program, a list of steps for Python, and so on."""
        groups = itertools.groupby(ready, type)
        return [self._program(steps) if kind is list else [*steps] for kind, steps in groups]

    def _take_turns(self, turns: list[Any], bindings: Bindings) -> None:
        for turn in turns:
            if type(turn) is list:
                replay(turn, bindings)
                continue
            # The bindings that are not integers are only being kept alive.
            words = [word if isinstance(word, int) else 0 for word in bindings[Slot.STREAM :]]
            if status := self._play(turn.buffer_info()[0], player.BOUND, *words):
                self.raise_error(status)

    def _bind_host_scratch(self, bindings: Bindings) -> np.ndarray:
        memory = np.empty(self._host_bytes, np.uint8)
        bindings[Slot.HOST_SCRATCH] = memory.ctypes.data
        return memory

    def _bind_fresh_memory(self, bindings: Bindings, address: int) -> None:
        """Use the `scratch_bytes` at `address` for everything, clearing what must start as zero."""
        needs, states = self._needs, address + self._needs.scratch
        bindings[Slot.SCRATCH], bindings[Slot.TILE_STATES] = address, states
        bindings[Slot.EPOCH] = 1
        bindings[Slot.COUNTERS] = address + needs.total - needs.counters
        if needs.total > needs.scratch:
            self._gpu.zero(states, needs.total - needs.scratch, bindings[Slot.STREAM])


class GpuPlan(_Replayer):
    """A call on arrays that are on the GPU. It queues its work, and returns without waiting.

    A small call that has run before goes straight to the player. The rest is for what that
    declines.
    """

    _whole: "array[int]"  # the program of all the steps, once none needs Python

    def __init__(self, recording: Recording, operands: Sequence[Operand | None]) -> None:
        super().__init__(recording)
        # Whom to ask for streams: each library once, or each array that has a stream of its own.
        self._libraries: list[tuple[Adapter, int]] = []
        for index, operand in enumerate(operands):
            if operand is not None and operand.device != HOST:
                adapter = operand.adapter
                if adapter.arrays_have_streams or all(adapter is not a for a, _ in self._libraries):
                    self._libraries.append((adapter, index))
        self._pool = self._libraries[0][0]
        self._allocate_scratch: Allocator | None = None
        self._is_simple = len(self._libraries) == 1 and self._pool.has_memory_pool
        # These need neither a stream nor scratch, so they do not keep a call from being quick.
        self._checks: list[Any] = [*itertools.takewhile(_is_scalar_check, recording.ready)]
        self._turns = self._in_turns(recording.ready[len(self._checks) :])
        self._quick_program = 0  # its address, once calls may go straight to the player

    def run(self, owners: list[Any], bindings: Bindings, stream: Any) -> list[Any]:
        gpu, resources, program = self._gpu, self._resources, self._quick_program
        if self._checks:
            replay(self._checks, bindings)
        if program and stream is None and not resources.held:
            given, results = len(bindings), self.allocate(bindings)
            bindings[_PROGRAM] = program
            bindings[_STREAM] = self._pool.stream(None, gpu.ordinal)
            status = self._play(*bindings)
            if not status:
                return results
            if status != DECLINED:
                self.raise_error(status)
            del bindings[given:], results[:]
        entered = gpu.enter()
        try:
            if resources.report[0] or resources.held:
                resources.catch_up()
            if stream is not None or not self._is_simple:
                return self._run_across_streams(owners, bindings, stream)
            # One library orders the arrays, their memory and our work by its current stream.
            results = self.allocate(bindings)
            bindings[Slot.STREAM] = self._pool.stream(None, gpu.ordinal)
            self._replay(bindings, self._pool)
            # With another GPU current, the library would allocate on that one.
            is_quick = self.has_run and not entered and self._needs.is_all_kept
            is_quick = is_quick and self._needs.may_be_kept and self._compile()
            self._quick_program = self._whole.buffer_info()[0] if is_quick else 0
            return results
        finally:
            if entered:
                gpu.leave()

    def run_at(self, addresses: Sequence[int], stream: int = 0, scratch: int = 0) -> None:
        bindings = [0] * FIRST_ARRAY + list(addresses)
        bindings[Slot.STREAM] = stream
        replay(self._checks, bindings)
        with self._gpu.current():
            self._resources.catch_up()
            self._replay(bindings, None, scratch)
        if self._compile() and not self._checks:
            self.compiled = _player()[0], self._whole.buffer_info()[0]

    def _compile(self) -> bool:
        """Make one program of all the steps, if Python has none left to do."""
        if not hasattr(self, "_whole"):
            in_python = [step for turn in self._turns if type(turn) is list for step in turn]
            if not all(map(_is_done, in_python)):
                return False
            programs = [turn for turn in self._turns if type(turn) is not list]
            whole = self._program([program[player.HEADER_WORDS :] for program in programs])
            vars(self).setdefault("_whole", whole)  # another thread may be running its own
        return True

    def _run_across_streams(self, owners: list[Any], bindings: Bindings, stream: Any) -> list[Any]:
        """Work on one stream, and make it wait for the streams of all the arrays."""
        gpu = self._gpu
        streams = [adapter.stream(owners[index], gpu.ordinal) for adapter, index in self._libraries]
        ours = bindings[Slot.STREAM] = streams[0] if stream is None else stream_handle(stream)
        if not all(a.has_memory_pool for a in self.result_adapters) and gpu.is_capturing(ours):
            raise RuntimeError("a captured call on this kind of array cannot allocate; pass out=")
        results = self.allocate(bindings)
        others = {theirs for theirs in streams if theirs != ours}
        for theirs in others:
            gpu.follow(ours, theirs)
        is_ordered = not others and all(a.frees_in_order(ours) for a, _ in self._libraries)
        self._replay(bindings, self._pool if is_ordered and self._pool.has_memory_pool else None)

        # The arrays' streams now wait for ours. But if the caller named a stream, it is up to them
        # to order their library's current stream with it.
        for (adapter, _), theirs in zip(self._libraries, streams, strict=True):
            if theirs != ours and (stream is None or adapter.arrays_have_streams):
                gpu.follow(theirs, ours)
        origin = owners[self._libraries[0][1]] if stream is None else stream
        for adapter, result in zip(self.result_adapters, results, strict=True):
            adapter.attach_stream(result, ours, origin)
        if not is_ordered:
            self._resources.hold(ours, (owners, results))
        return results

    def _replay(self, bindings: Bindings, pool: Adapter | None, scratch: int = 0) -> None:
        """Find the plan's memory, and run its steps.

        A small call uses the stream's workspace. Other scratch is the caller's, or else comes from
        the library `pool`, whose memory our stream orders, or else from a pool of our own.
        """
        needs, stream = self._needs, bindings[Slot.STREAM]
        if self._host_bytes:
            _host_scratch = self._bind_host_scratch(bindings)
        if not needs.total:
            self._run_steps(bindings)
            return
        workspace = self._resources.workspace(stream) if needs.may_be_kept else None
        if workspace is not None and needs.is_all_kept:
            run_in(workspace, self._gpu, needs, bindings, self._run_steps)
            return

        lent = 0
        if not scratch:
            if pool and (pool.pool_knows_captures or not self._gpu.is_capturing(stream)):
                _owner, scratch = self._scratch_allocator(pool)()
            else:
                lent = scratch = self._gpu.allocate(needs.total, stream)
        try:
            if workspace is None:
                self._bind_fresh_memory(bindings, scratch)
                self._run_steps(bindings)
            else:
                bindings[Slot.SCRATCH] = scratch
                run_in(workspace, self._gpu, needs, bindings, self._run_steps)
        finally:
            if lent:
                self._gpu.free(lent, stream)

    def _run_steps(self, bindings: Bindings) -> None:
        self._take_turns(self._turns, bindings)

    def _scratch_allocator(self, pool: Adapter) -> Allocator:
        if self._allocate_scratch is None:
            layout = Layout(_BYTE, (self._needs.total,), (1,))
            self._allocate_scratch = pool.allocator(layout, self._gpu.ordinal)
        return self._allocate_scratch


class TripPlan(_Replayer):
    """A trip of host arrays to the GPU and back. The results are complete when it returns.

    It runs on a stream of ours that waits for no other, so it cannot disturb a graph that another
    thread is capturing. If the GPU fails before the `deliveries`, which write to the host, it
    raises `GpuUnavailableError`.
    """

    def __init__(self, work: Recording, deliveries: Recording) -> None:
        super().__init__(deliveries._replace(steps=[*work.steps, *deliveries.steps]))
        self._work, self._deliveries = self._in_turns(work.ready), self._in_turns(deliveries.ready)

    def run(self, owners: list[Any], bindings: Bindings, stream: Any) -> list[Any]:
        gpu, is_delivering = self._gpu, False
        handle = None if stream is None else stream_handle(stream)
        results, _host_scratch = self.allocate(bindings), self._bind_host_scratch(bindings)
        try:
            with gpu.current(), gpu.beside_captures():
                handle = bindings[Slot.STREAM] = gpu.own_stream if handle is None else handle
                memory = gpu.allocate(max(self._needs.total, 1), handle)
                try:
                    self._bind_fresh_memory(bindings, memory)
                    self._take_turns(self._work, bindings)
                    gpu.synchronize(handle)
                    is_delivering = True
                    self._take_turns(self._deliveries, bindings)
                finally:
                    gpu.free(memory, handle)
        except (RuntimeError, MemoryError) as error:
            if is_delivering or isinstance(error, ContextResetError):
                raise
            raise GpuUnavailableError(str(error)) from error
        return results
