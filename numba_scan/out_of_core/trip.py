"""One trip of a piece to the current GPU and back, and how large a piece may be."""

import contextlib
from collections.abc import Iterator

import numpy as np

from numba_scan.core.array import Array
from numba_scan.core.errors import GpuUnavailableError
from numba_scan.core.layout import dense_like
from numba_scan.cuda.planner import GpuPlanner
from numba_scan.cuda.runtime import driver

_LEAST_PIECE = 256


class GpuFullError(MemoryError):
    """A trip ran out of memory before it had written anything on the host."""


@contextlib.contextmanager
def trip(stream: int) -> Iterator[GpuPlanner]:
    """What is planned inside runs at the end, on `stream` or for 0 on a stream of our own."""
    plan = GpuPlanner(driver.current_gpu())
    yield plan
    try:
        ready = plan.finish_trip()
    except MemoryError as error:  # loading a kernel takes memory too
        raise GpuFullError from error
    try:
        ready.run_at([], stream)
    except GpuUnavailableError as error:
        if isinstance(error.__cause__, MemoryError):
            raise GpuFullError from error
        raise


def download(plan: GpuPlanner, target: np.ndarray, source: Array) -> None:
    """Cast and rearrange `source` on the GPU, and copy it to `target` at the end of the trip."""
    landing = plan.constant(target)
    layout = dense_like(landing.layout)
    plan.deliver(landing, source if source.layout == layout else plan.duplicate(source, layout))


class Capacity:
    """How many elements to send at once. It halves whenever that proves too many.

    Asking the driver would not do: other programs and threads take memory at any moment.
    """

    def __init__(self, most_bytes: int, bytes_per_element: int) -> None:
        self.elements = max(most_bytes // bytes_per_element, _LEAST_PIECE)

    def shrink(self, failed: int) -> None:
        """Take note that a piece of `failed` elements did not fit."""
        if failed <= _LEAST_PIECE:
            raise MemoryError(
                "the GPU has no room for even a small piece of the array; "
                "free some of its memory, or leave out device='cuda'"
            )
        self.elements = max(failed // 2, _LEAST_PIECE)
