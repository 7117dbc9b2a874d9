"""What is kept on a GPU from one call to the next."""

import atexit
import ctypes
import threading
from collections import deque
from collections.abc import Sequence
from typing import Any

from numba_scan.core.plan import Bindings, ReadyStep, Slot, aligned, replay
from numba_scan.cuda.runtime import driver
from numba_scan.cuda.runtime.driver import Gpu

LAST_EPOCH = 2**29 - 1
# We cannot tell when a stream is gone, so only this many get a workspace. Calls on any further
# stream take fresh memory each time.
MOST_STREAMS = 64
# The most that a workspace keeps. A call that needs more takes so long that allocating and
# clearing its memory adds next to nothing.
MOST_STATE_BYTES = 3 << 20
MOST_SCRATCH_BYTES = 1 << 20
_LEAST_BYTES = 64 << 10
_first_use = threading.Lock()


class Needs:
    """A plan's memory on the GPU, in bytes, and how many epochs of tile states it uses.

    If it `may_be_kept`, a workspace supplies its tile states and counters. If it `is_all_kept` too,
    the workspace supplies its scratch as well.
    """

    __slots__ = ("counters", "epochs", "is_all_kept", "may_be_kept", "scratch", "states", "total")

    def __init__(self, scratch: int, states: int, epochs: int, counters: int) -> None:
        self.scratch, self.states, self.epochs, self.counters = scratch, states, epochs, counters
        self.total = scratch + aligned(states) + counters
        self.is_all_kept = scratch <= MOST_SCRATCH_BYTES
        self.may_be_kept = states + counters <= MOST_STATE_BYTES and (
            self.is_all_kept or states + counters > 0
        )


class _Buffer:
    """Memory that grows on demand, in the order of one stream."""

    address = size = 0

    def grow(self, gpu: Gpu, stream: int, size: int) -> None:
        """Make room for `size` bytes, all of them zero."""
        size = max(_LEAST_BYTES, size + size // 64)  # so that creeping sizes seldom outgrow it
        address = gpu.allocate(size, stream)
        gpu.zero(address, size, stream)  # before it is kept, in case of Ctrl-C
        outgrown, self.address, self.size = self.address, address, size
        if outgrown:
            gpu.free(outgrown, stream)


class Workspace:
    """One stream's memory for small calls, which saves them an allocation and a memset.

    Every word of its tile states carries the epoch of the launch that wrote it, and a kernel
    ignores the words of other epochs. So the states need clearing only when the epoch wraps around.
    """

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._lock = gpu, threading.Lock()
        self.states, self.counters, self.scratch = _Buffer(), _Buffer(), _Buffer()
        self.epoch = 0

    def replay(self, needs: Needs, steps: Sequence[ReadyStep], bindings: Bindings) -> None:
        """Run `steps` on this memory.

        The lock keeps two threads' launches from mixing, and makes epochs rise along the stream.
        """
        gpu, stream = self._gpu, bindings[Slot.STREAM]
        states, counters, scratch = self.states, self.counters, self.scratch
        with self._lock:
            if needs.states > states.size:
                states.grow(gpu, stream, needs.states)
            if needs.counters > counters.size:
                counters.grow(gpu, stream, needs.counters)
            if needs.is_all_kept:
                if needs.scratch > scratch.size:
                    scratch.grow(gpu, stream, needs.scratch)
                bindings[Slot.SCRATCH] = scratch.address
            if self.epoch + needs.epochs > LAST_EPOCH:
                gpu.zero(states.address, states.size, stream)
                self.epoch = 0
            bindings[Slot.TILE_STATES], bindings[Slot.COUNTERS] = states.address, counters.address
            bindings[Slot.EPOCH] = self.epoch + 1
            self.epoch += needs.epochs
            try:
                replay(steps, bindings)
            except BaseException:
                counters.size = 0  # the call may have left them above zero, so they are renewed
                raise


class Resources:
    """One GPU's workspaces, the arrays that its queued work needs, and its late errors."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._lock = gpu, threading.Lock()
        self.workspaces: dict[int, Workspace] = {}
        # For each stream, oldest first: an event, and what to keep until it has happened.
        self.held: dict[int, deque[tuple[int, Any]]] = {}
        # A kernel that finds its input bad writes here the number of a message, from 1.
        self.report = (ctypes.c_int64 * 1).from_address(gpu.allocate_on_host(8))
        self.report[0] = 0
        self.messages: list[str] = []

    def workspace(self, stream: int) -> Workspace | None:
        """The stream's workspace, or None if this call must bring and clear its own memory.

        A captured call must: its graph would replay one epoch again and again.
        """
        identity = self._gpu.stream_identity(stream)
        if identity is None:
            return None
        workspace = self.workspaces.get(identity)
        if workspace is None and (identity == -1 or len(self.workspaces) < MOST_STREAMS):
            workspace = self.workspaces.setdefault(identity, Workspace(self._gpu))
        return workspace

    def report_code(self, message: str) -> tuple[int, int]:
        with self._lock:
            if message not in self.messages:
                self.messages.append(message)
        return ctypes.addressof(self.report), self.messages.index(message) + 1

    def hold(self, stream: int, arrays: Any) -> None:
        """Keep `arrays` until the work now queued on `stream` is done, and a later call notices.

        This is for memory whose library does not know that the stream is using it.
        """
        if not self._gpu.is_capturing(stream):
            with self._lock:
                self.held.setdefault(stream, deque()).append((self._gpu.record(stream), arrays))

    def catch_up(self) -> None:
        """Drop what finished work held, and raise what it reported. This never waits."""
        finished = []  # dropped outside the lock, because dropping an array runs its library's code
        with self._lock:
            for stream, waiting in list(self.held.items()):
                while waiting and self._gpu.has_happened(waiting[0][0]):
                    event, arrays = waiting.popleft()
                    self._gpu.discard(event)
                    finished.append(arrays)
                if not waiting:
                    del self.held[stream]
        if code := self.report[0]:
            self.report[0] = 0
            raise ValueError(self.messages[code - 1])


def resources_of(gpu: Gpu) -> Resources:
    if gpu.resources is None:
        with gpu.current(), _first_use:
            gpu.resources = gpu.resources or Resources(gpu)
    return gpu.resources


@atexit.register
def _report_at_exit() -> None:
    """No later call will raise the error of a program's last one."""
    for gpu in list(driver.GPUS.values()):
        if gpu.resources and gpu.resources.messages:
            try:
                gpu.finish()
            except RuntimeError:  # it was reset or has failed, or this is a forked child
                continue
            gpu.resources.catch_up()
