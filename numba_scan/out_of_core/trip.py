"""One trip of host arrays to the current GPU and back."""

from types import TracebackType
from typing import Any

from numba_scan.api.gpu_call import GpuCall
from numba_scan.core.layout import dense_like
from numba_scan.cuda.runtime import driver
from numba_scan.cuda.runtime.queue import Queue
from numba_scan.interop import HOST, Array
from numba_scan.out_of_core import room


class _BudgetedQueue(Queue):
    __slots__ = ("_left",)

    def __init__(self, gpu: driver.Gpu, stream: int | None, budget: int) -> None:
        super().__init__(gpu, stream)
        self._left = budget

    def scratch(self, size: int) -> int:
        if size > self._left:
            raise MemoryError(f"{size:,} bytes are more than is left of the GPU memory budget")
        self._left -= size
        return super().scratch(size)

    def states(self, size: int, epochs: int = 1) -> tuple[int, int]:
        return self.zeroed(size), 1  # the state that is kept between calls would escape the count


class Trip(GpuCall):
    """If memory runs out, it ends with `GpuFullError`, and the host's arrays are as they were."""

    __slots__ = ()

    def __init__(self, stream: int | None) -> None:
        super().__init__((), HOST, stream)
        if room.BUDGET is not None:
            self.queue.close()
            self.queue = _BudgetedQueue(self.queue.gpu, stream, room.BUDGET)

    def deliver(self, target: Array, source: Array) -> None:
        """Have a GPU array cast and copied to the host when the trip ends."""
        layout = dense_like(target.layout)
        if source.layout != layout:
            source = self.duplicate(source, layout)
        self._deliveries.append((target, source))

    def __exit__(self, kind: Any, error: Any, traceback: TracebackType | None) -> None:
        try:
            if kind is None:
                self._deliver_on_the_gpu()
        except BaseException as failure:
            kind, error = type(failure), failure
            if not isinstance(error, MemoryError):
                raise
        finally:
            super().__exit__(kind, error, traceback)
        if isinstance(error, MemoryError):
            raise room.GpuFullError(*error.args) from error

    def _deliver_on_the_gpu(self) -> None:
        """These copies may have a kernel to load, which takes memory, so they go first."""
        for target, source in reversed(self._deliveries):
            if target.device != HOST:
                self.copy(target, source)
        self._deliveries = [pair for pair in self._deliveries if pair[0].device == HOST]
