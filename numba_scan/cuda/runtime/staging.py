"""Moving host arrays to the GPU and back.

The driver copies pageable memory through a pinned buffer on one thread, at a fraction of the
bus's speed. For a large array, we do the same in chunks on many threads.
"""

import contextlib
import ctypes
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from cuda.bindings import driver

from numba_scan.core import threads
from numba_scan.core.layout import Layout
from numba_scan.cuda.runtime.driver import Gpu

LANE_BYTES = 4 << 20
_MOST_UNWAITED_BYTES = 64 << 10
_LEAST_STAGED_BYTES = 8 << 20
_BYTES_PER_THREAD = 1 << 20
_MOST_THREADS = 16  # these fill the bus

_ChunkCopy = Callable[[Gpu, int, int, int], None]


def upload(gpu: Gpu, stream: int, target: int, source: int, size: int) -> None:
    """Copy host bytes to the GPU, in stream order. The host's may change once this returns."""
    if gpu.is_capturing(stream):
        raise RuntimeError("a graph cannot read host arrays; copy them to the GPU before capturing")
    if size <= _MOST_UNWAITED_BYTES:
        # The driver has read pageable memory when it returns, but the caller's may be pinned.
        pageable = ctypes.create_string_buffer(ctypes.string_at(source, size), size)
        gpu.copy(target, ctypes.addressof(pageable), size, stream)
    elif not _staged(gpu, stream, _upload_chunk, target, source, size, host=source):
        gpu.copy(target, source, size, stream)
        gpu.synchronize(stream)


def download(gpu: Gpu, stream: int, target: int, source: int, size: int) -> None:
    """Copy bytes to the host once the queued work is done. They are there when this returns."""
    if _staged(gpu, stream, _download_chunk, target, source, size, host=target):
        return
    gpu.copy(target, source, size, stream)
    gpu.synchronize(stream)


@dataclass(frozen=True)
class DeviceLine:
    """A 1-D array on the GPU, of which the host can read a short slice. That waits for `stream`."""

    gpu: Gpu
    stream: int
    layout: Layout
    address: int

    def __getitem__(self, part: slice) -> np.ndarray:
        dtype, (length,), (stride,) = self.layout
        places = range(length)[part]
        values = np.empty(len(places), dtype)
        with self.gpu.beside_captures():
            for number, place in enumerate(places):
                target, source = values[number:].ctypes.data, self.address + place * stride
                download(self.gpu, self.stream, target, source, dtype.itemsize)
        return values


def _staged(
    gpu: Gpu, stream: int, copy: _ChunkCopy, target: int, source: int, size: int, host: int
) -> bool:
    """Do the whole copy through pinned buffers, or return False if the driver had better do it."""
    if size < _LEAST_STAGED_BYTES:
        return False
    count = min(threads.worthwhile(size, _BYTES_PER_THREAD), _MOST_THREADS)
    if count == 1 or is_pinned(host, size):
        return False
    # Chunks travel on other streams. They start after the queued work, the allocation of the GPU's
    # array included, and have all arrived before more can be queued.
    gpu.synchronize(stream)
    step = min(LANE_BYTES, -(-size // (count * _BYTES_PER_THREAD)) * _BYTES_PER_THREAD)
    chunks = [
        partial(copy, gpu, target + start, source + start, min(step, size - start))
        for start in range(0, size, step)
    ]
    try:
        threads.run(chunks, count)
    except MemoryError:  # the system will pin no more
        return False
    return True


def _upload_chunk(gpu: Gpu, target: int, source: int, size: int) -> None:
    with lane(gpu) as (buffer, stream):
        ctypes.memmove(buffer, source, size)
        gpu.copy(target, buffer, size, stream)
        gpu.synchronize(stream)


def _download_chunk(gpu: Gpu, target: int, source: int, size: int) -> None:
    with lane(gpu) as (buffer, stream):
        gpu.copy(buffer, source, size, stream)
        gpu.synchronize(stream)
        ctypes.memmove(target, buffer, size)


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
