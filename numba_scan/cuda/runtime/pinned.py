"""Page-locked host memory, which the GPU reads and writes at the full speed of its bus."""

import contextlib
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from cuda.bindings import driver

from numba_scan.cuda.runtime.driver import Gpu

LANE_BYTES = 4 << 20


class Lane(NamedTuple):
    """A pinned buffer of `LANE_BYTES`, and a stream of its own that waits for no other."""

    buffer: int
    stream: int


# Pinning is slow, so lanes are kept. There are as many as threads have ever copied at once.
_idle: dict[Gpu, deque[Lane]] = {}


@contextlib.contextmanager
def lane(gpu: Gpu) -> Iterator[Lane]:
    """Make `gpu` current on this thread and borrow a lane, whose stream must be left idle."""
    idle = _idle.setdefault(gpu, deque())
    with gpu.current(), gpu.beside_captures():
        try:
            borrowed = idle.pop()
        except IndexError:
            borrowed = Lane(gpu.allocate_on_host(LANE_BYTES), gpu.new_stream())
        yield borrowed
        idle.append(borrowed)  # not after an error, when a copy may still be using the buffer


def is_pinned(address: int, size: int) -> bool:
    """Whether these host bytes all lie in one allocation that the driver knows."""
    attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_BUFFER_ID
    status, first = driver.cuPointerGetAttribute(attribute, address)
    if status or not first:
        return False
    status, last = driver.cuPointerGetAttribute(attribute, address + size - 1)
    return not status and last == first
