"""Scratch that the steps of a call take in turn, and rehearsals that say how much they need."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from numba_scan.cuda.runtime.compiler import Builder
from numba_scan.cuda.runtime.driver import Gpu, Launch
from numba_scan.cuda.runtime.queue import Queue


class Understudy(NamedTuple):
    """Stands in for a `Gpu`, and runs nothing. `note` is told of each kernel."""

    gpu: Gpu
    note: Callable[[Builder, Hashable], Any] | None = None

    @property
    def ordinal(self) -> int:
        return self.gpu.ordinal

    @property
    def architecture(self) -> int:
        return self.gpu.architecture

    @property
    def multiprocessors(self) -> int:
        return self.gpu.multiprocessors

    def kernel(self, build: Builder, spec: Hashable) -> Launch:
        if self.note:
            self.note(build, spec)
        return lambda *_: None

    def expect(self, kernels: Any) -> None:
        pass

    def copy(self, target: int, source: int, size: int, stream: int) -> None:
        pass

    def zero(self, address: int, size: int, stream: int) -> None:
        pass


class Arena(Queue):
    """Part of an open queue's work, whose scratch is cut from the memory at `address`.

    Setting `used` back frees what was taken since.
    """

    __slots__ = ("_address", "peak", "used")

    def __init__(self, gpu: Any, stream: int, address: int) -> None:
        self.gpu, self.stream, self._address = gpu, stream, address
        self.used = self.peak = 0

    def scratch(self, size: int) -> int:
        start = self.used
        self.used += -(-size // 256) * 256
        self.peak = max(self.peak, self.used)
        return self._address + start

    def close(self) -> None:
        """The memory is the other queue's to free."""
