"""One call's work on one stream: its launches, its scratch, and the arrays it keeps alive."""

import contextlib
import threading
import weakref
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from numba_scan.core.layout import Layout
from numba_scan.cuda.runtime import holding
from numba_scan.cuda.runtime.compiler import Builder
from numba_scan.cuda.runtime.driver import Gpu
from numba_scan.cuda.runtime.states import kept_states
from numba_scan.interop import HOST, Adapter, Array

_BYTE = np.dtype(np.uint8)


class Queue:
    """Makes `gpu` current and orders `stream` after the work pending on `arrays`, until `close`.

    `stream` None means the stream of the first array's library.
    """

    __slots__ = ("_allocator", "_entered", "_hold", "_lock", "_owners", "_pooled", "gpu", "stream")

    def __init__(self, gpu: Gpu, stream: int | None, arrays: Sequence[Array] = ()) -> None:
        self.gpu = gpu
        self._owners: list[Any] = list(arrays)
        self._pooled: list[int] = []
        self._allocator: Adapter | None = None
        self._lock: threading.Lock | None = None
        self._hold = False
        self._entered = gpu.enter()
        try:
            if holding.HELD:
                holding.release_finished()
            for array in arrays:
                adapter = array.adapter
                theirs = adapter.stream(array)
                if stream is None:
                    stream = theirs
                if theirs != stream:
                    self._follow(stream, theirs)
                    self._hold = True
                elif adapter.frees_in_order(stream):
                    self._allocator = adapter
                else:
                    self._hold = True
        except BaseException:
            if self._entered:
                gpu.leave()
            raise
        self.stream = stream or 0

    def _follow(self, stream: int, other: int) -> None:
        gpu = self.gpu
        # A graph cannot depend on work outside it. Its owner orders the replays.
        if (gpu.stream_identity(stream) is None) == (gpu.stream_identity(other) is None):
            event = gpu.record(other)
            gpu.wait(stream, event)
            gpu.discard(event)

    def is_capturing(self) -> bool:
        return self.gpu.stream_identity(self.stream) is None

    def launch(self, build: Builder, spec: Hashable, blocks: int, *arguments: int) -> None:
        self.gpu.kernel(build, spec)(blocks, self.stream, *arguments)

    def keep(self, array: Array) -> None:
        """Take on a new array, and keep it alive until the queued work is done."""
        self._owners.append(array)
        if self._hold and array.device != HOST:
            # Allocating may itself have queued work on the library's stream.
            theirs = array.adapter.stream(array)
            if theirs != self.stream:
                self._follow(self.stream, theirs)

    def scratch(self, size: int) -> int:
        """The address of `size` uninitialised bytes, aligned to 256, for this call alone.

        They come from the caller's library, which may have most of the GPU in its pool. A graph
        needs memory that the library will not hand out again between replays.
        """
        size = max(size, 1)
        gpu, stream = self.gpu, self.stream
        if self._allocator and not self.is_capturing():
            array = self._allocator.empty(Layout(_BYTE, (size,), (1,)), gpu.ordinal, self)
            self._owners.append(array)
            return array.address
        self._pooled.append(gpu.allocate(size, stream))
        return self._pooled[-1]

    def zeroed(self, size: int) -> int:
        """`scratch`, cleared."""
        address = self.scratch(size)
        self.gpu.zero(address, size, self.stream)
        return address

    def zero(self, address: int, size: int) -> None:
        self.gpu.zero(address, size, self.stream)

    def copy_bytes(self, target: int, source: int, size: int) -> None:
        self.gpu.copy(target, source, size, self.stream)

    @contextlib.contextmanager
    def phase(self) -> Iterator[None]:
        """The scratch that is taken inside may be used again after it."""
        yield

    def tile_states(self, size: int) -> tuple[int, int]:
        return self.states(size)

    def offsets_report(self) -> tuple[int, int]:
        """An address, and the int64 that a kernel stores there if it finds the offsets bad."""
        return self.zeroed(8), 1

    def states(self, size: int, epochs: int = 1) -> tuple[int, int]:
        """The address of `size` bytes of look-back state, and the first of so many unused epochs.

        It is good until the next call of `states`, or `close`.
        """
        kept = kept_states(self.gpu, self.stream, size)
        if kept is None:
            return self.zeroed(size), 1
        if self._lock is None:
            kept.lock.acquire()
            self._lock = kept.lock
        epoch = kept.next_epoch(self.gpu, self.stream, size, epochs)
        return kept.address, epoch

    def lend(self, size: int) -> tuple[Any, int]:
        """Memory that outlives the call: an object that owns it, and its address."""
        if self.is_capturing():
            raise RuntimeError("a captured call on this kind of array cannot allocate; pass out=")
        loan = _Loan(self.gpu, self.gpu.allocate(max(size, 1), self.stream))
        return loan, loan.address

    def close(self) -> None:
        gpu, stream = self.gpu, self.stream
        if self._lock is not None:
            self._lock.release()
        try:
            for address in self._pooled:
                gpu.free(address, stream)
            if self._hold and not self.is_capturing():
                holding.hold(gpu, stream, self._owners)
        finally:
            if self._entered:
                gpu.leave()


GpuPlanner = Queue


class _Loan:
    """Pool memory that goes back, after the work on the default stream, when this is dropped."""

    def __init__(self, gpu: Gpu, address: int) -> None:
        self.address = address
        weakref.finalize(self, _give_back, gpu, address).atexit = False


def _give_back(gpu: Gpu, address: int) -> None:
    entered = gpu.enter()
    try:
        gpu.free_on_default_stream(address)
    finally:
        if entered:
            gpu.leave()
