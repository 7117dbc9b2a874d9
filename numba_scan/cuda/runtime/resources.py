"""What is kept on a GPU from one call to the next."""

import atexit
import ctypes
import threading
from array import array
from collections import deque
from collections.abc import Callable
from typing import Any

from numba_scan.core import locks
from numba_scan.core.plan import Bindings, Slot, aligned
from numba_scan.cuda.runtime import driver
from numba_scan.cuda.runtime.driver import Gpu
from numba_scan.cuda.runtime.player import LAST_EPOCH, LEGACY, Buffer, Needs, Workspace

# We cannot tell when a stream is gone, so only this many get a workspace. Calls on any further
# stream take fresh memory each time.
MOST_STREAMS = 64
# The most that a workspace keeps. A call that needs more takes so long that allocating and
# clearing its memory adds next to nothing.
MOST_STATE_BYTES = 3 << 20
MOST_SCRATCH_BYTES = 1 << 20
_LEAST_BYTES = 64 << 10
_PINNED_BYTES = 512
_first_use = threading.Lock()


def needs_of(scratch: int, states: int, epochs: int, counters: int) -> Needs:
    is_all_kept = scratch <= MOST_SCRATCH_BYTES
    may_be_kept = states + counters <= MOST_STATE_BYTES and (is_all_kept or states + counters > 0)
    total = scratch + aligned(states) + counters
    return Needs(scratch, states, epochs, counters, total, may_be_kept, is_all_kept)


def _grow(buffer: Buffer, gpu: Gpu, stream: int, size: int) -> None:
    """Make room for `size` bytes, all of them zero, in the order of the stream."""
    size = max(_LEAST_BYTES, size + size // 64)  # so that creeping sizes seldom outgrow it
    address = gpu.allocate(size, stream)
    gpu.zero(address, size, stream)  # before it is kept, in case of Ctrl-C
    outgrown, buffer.address, buffer.size = buffer.address, address, size
    if outgrown:
        gpu.free(outgrown, stream)


def run_in(
    kept: Workspace, gpu: Gpu, needs: Needs, bindings: Bindings, run: Callable[[Bindings], None]
) -> None:
    """Bind a workspace's memory, which grows if it must, and call `run` while holding its lock."""
    stream, states, counters = bindings[Slot.STREAM], kept.states, kept.counters
    scratch = kept.scratch
    try:
        locks.take(kept.lock, True)  # inside the `try`, since Ctrl-C strikes as soon as it returns
        if needs.states > states.size:
            _grow(states, gpu, stream, needs.states)
        if needs.counters > counters.size:
            _grow(counters, gpu, stream, needs.counters)
        if needs.is_all_kept:
            if needs.scratch > scratch.size:
                _grow(scratch, gpu, stream, needs.scratch)
            bindings[Slot.SCRATCH] = scratch.address
        if kept.epoch + needs.epochs > LAST_EPOCH:
            gpu.zero(states.address, states.size, stream)
            kept.epoch = 0
        bindings[Slot.TILE_STATES], bindings[Slot.COUNTERS] = states.address, counters.address
        bindings[Slot.EPOCH] = kept.epoch + 1
        kept.epoch += needs.epochs
        run(bindings)
    except BaseException:
        counters.size = 0  # the call may have left them above zero, so they are renewed
        raise
    finally:
        locks.let_go(kept.lock)


class Resources:
    """One GPU's workspaces, the arrays that its queued work needs, and its late errors."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._lock = gpu, threading.Lock()
        self.workspaces: dict[int, Workspace] = {}
        # For each stream, oldest first: an event, and what to keep until it has happened.
        self.held: dict[int, deque[tuple[int, Any]]] = {}
        self.idle_words: deque[tuple[ctypes.c_int64, int]] = deque()
        # A kernel that finds its input bad writes here the number of a message, from 1.
        self.report = (ctypes.c_int64 * 1).from_address(self.pinned_word()[1])
        self.report[0] = 0
        self.messages: list[str] = []
        self._workspaces = (
            Workspace * (MOST_STREAMS + 2)
        )()  # also the default stream's, and an end
        addresses = ctypes.addressof(self.report), ctypes.addressof(self._workspaces)
        self.driver = array("q", (*gpu.for_player()[:-2], *addresses))

    def pinned_word(self) -> tuple[ctypes.c_int64, int]:
        """A word on the host that kernels can write, and its address. Return it to `idle_words`."""
        try:
            return self.idle_words.pop()
        except IndexError:
            start = self._gpu.allocate_on_host(_PINNED_BYTES)
            addresses = range(start, start + _PINNED_BYTES, 8)
            words = [(ctypes.c_int64.from_address(address), address) for address in addresses]
            self.idle_words += words[1:]
            return words[0]

    def workspace(self, stream: int) -> Workspace | None:
        """The stream's workspace, or None if this call must bring and clear its own memory.

        A captured call must: its graph would replay one epoch again and again.
        """
        identity = self._gpu.stream_identity(stream)
        if identity is None:
            return None
        if identity not in self.workspaces:
            with self._lock:
                has_room = identity == LEGACY or len(self.workspaces) < MOST_STREAMS
                if has_room and identity not in self.workspaces:
                    workspace = self._workspaces[len(self.workspaces)]
                    workspace.stream, workspace.lock = identity, locks.new()
                    self.workspaces[identity] = workspace
        return self.workspaces.get(identity)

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
