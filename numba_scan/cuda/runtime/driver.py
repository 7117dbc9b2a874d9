"""The CUDA driver, reduced to what we use. Addresses, streams and events are plain integers."""

import contextlib
import functools
import os
import threading
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from cuda.bindings import driver

from numba_scan.core.errors import ContextResetError
from numba_scan.cuda.runtime.compiler import (
    Binary,
    Builder,
    Target,
    compile_again,
    compile_together,
)
from numba_scan.cuda.runtime.graph_memory import GraphMemory
from numba_scan.cuda.runtime.player import LEGACY, Driver, launch_words

Loaded = list[int]  # the words with which each launch of a kernel starts

OLDEST_ARCHITECTURE = 75
MOST_BLOCKS = 2**31 - 1

_LEGACY_STREAM = 1
# This variable makes the bindings read the handle 0 as the calling thread's own stream.
_PER_THREAD = os.environ.get("CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM", "0") not in ("", "0")
_LEGACY_HANDLES = (_LEGACY_STREAM,) if _PER_THREAD else (0, _LEGACY_STREAM)


class NoGpuError(RuntimeError):
    """There is no driver, or it sees no GPU."""


def check(reply: tuple[Any, ...]) -> Any:
    """The value in a driver call's reply, or the exception for its status."""
    status = reply[0]
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("the GPU is out of memory")
    if status:
        raise RuntimeError(f"the CUDA driver reported {status.name}")
    return reply[-1]


@contextlib.contextmanager
def beside_captures() -> Iterator[None]:
    """Allow calls that would otherwise spoil a graph capture in progress on another stream."""
    relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    previous = check(driver.cuThreadExchangeStreamCaptureMode(relaxed))
    try:
        yield
    finally:
        driver.cuThreadExchangeStreamCaptureMode(previous)


def _is_capturing(stream: int) -> bool:
    return stream not in _LEGACY_HANDLES and bool(check(driver.cuStreamIsCapturing(stream)))


def _entry_point(name: str) -> int:
    """The address of one of the driver's functions, as CUDA 12.0 defines it."""
    flags = driver.CUdriverProcAddress_flags
    default_stream = flags.CU_GET_PROC_ADDRESS_LEGACY_STREAM
    if _PER_THREAD:
        default_stream = flags.CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM
    return int(check(driver.cuGetProcAddress(name.encode(), 12000, default_stream)[:2]))


def _new_pool(ordinal: int) -> Any:
    properties = driver.CUmemPoolProps()
    properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = ordinal
    pool = check(driver.cuMemPoolCreate(properties))
    # Mapping memory afresh for each call costs more than the call, so the pool keeps some.
    keep = driver.cuuint64_t(check(driver.cuMemGetInfo()) // 16)
    threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    check(driver.cuMemPoolSetAttribute(pool, threshold, keep))
    return pool


class Gpu:
    """One GPU. Most methods need one of its contexts to be current: see `enter`.

    What we keep between calls belongs to the primary context, or like kernels and pools to none.
    """

    def __init__(self, ordinal: int) -> None:
        device = self._device = check(driver.cuDeviceGet(ordinal))

        def attribute(name: str) -> int:
            code = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return check(driver.cuDeviceGetAttribute(code, device))

        self.ordinal = ordinal
        self.name: str = check(driver.cuDeviceGetName(128, device)).split(b"\0")[0].decode()
        major, minor = attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")
        self.architecture = 10 * major + minor
        self.multiprocessors = attribute("MULTIPROCESSOR_COUNT")
        release = check(driver.cuDriverGetVersion())
        self.driver_version = f"{release // 1000}.{release % 1000 // 10}"
        if self.architecture < OLDEST_ARCHITECTURE:
            raise RuntimeError(f"{self.name} is too old: compute capability 7.5 is needed")
        if release < 12000:
            raise RuntimeError(
                f"the NVIDIA driver supports only CUDA {self.driver_version}; update it"
            )
        self._target = Target(self.architecture, driver=release)
        self._context = check(driver.cuDevicePrimaryCtxRetain(device))
        self._context_id = check(driver.cuCtxGetId(self._context))
        self._has_met_another_context = False  # until then, calls take shortcuts
        self.has_pools = bool(attribute("MEMORY_POOLS_SUPPORTED"))
        self.resources: Any = None  # see resources.py
        self._pool: Any = None
        self._pool_lock = threading.Lock()
        self._graph_memory = GraphMemory(check)
        self._kernels: dict[Hashable, Loaded] = {}

    # Context

    def enter(self) -> bool:
        """Make this GPU current. Returns whether `leave` must follow.

        If the caller is in another context of this GPU, such as a green one, that stays current.
        Each context has default streams of its own, and the caller's work is on those.
        """
        if driver.cuCtxGetId(0)[1] == self._context_id:
            return False
        self._check_for_reset()
        status, device = driver.cuCtxGetDevice()
        if not status and int(device) == self.ordinal:
            self._has_met_another_context = True
            return False
        check(driver.cuCtxPushCurrent(self._context))
        return True

    def _check_for_reset(self) -> None:
        """A reset keeps the primary context's handle, but changes its id."""
        if driver.cuCtxGetId(self._context)[1] == self._context_id:
            return
        if GPUS.get(self.ordinal) is self:
            del GPUS[self.ordinal]
            if self._pool is not None:  # a reset does not destroy pools
                driver.cuMemPoolDestroy(self._pool)
        raise ContextResetError(f"GPU {self.ordinal} has been reset")

    @contextlib.contextmanager
    def _within(self, context: Any) -> Iterator[None]:
        check(driver.cuCtxPushCurrent(context))
        try:
            with beside_captures():
                yield
        finally:
            self.leave()

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        entered = self.enter()
        try:
            yield
        finally:
            if entered:
                self.leave()

    beside_captures = staticmethod(beside_captures)
    is_capturing = staticmethod(_is_capturing)

    def leave(self) -> None:
        check(driver.cuCtxPopCurrent())

    # Kernels

    def kernels(self, wanted: Sequence[tuple[Builder, Hashable]]) -> list[Loaded]:
        """Each `build(spec)`. Those not yet loaded are compiled together."""
        try:
            return [self._kernels[kernel] for kernel in wanted]
        except KeyError:
            pass
        # The later kernels of a call tend to be the slowest to link, so they start first.
        missing = [each for each in dict.fromkeys(reversed(wanted)) if each not in self._kernels]
        binaries = compile_together(missing, self._target)
        with self.current(), beside_captures():
            for kernel, binary in zip(missing, binaries, strict=True):
                try:
                    self._kernels[kernel] = self._load(binary)
                except RuntimeError:  # it may have been stored by a compiler too new for the driver
                    binary = compile_again(kernel, self._target)
                    self._kernels[kernel] = self._load(binary)
        return [self._kernels[kernel] for kernel in wanted]

    def _load(self, binary: Binary) -> Loaded:
        # A kernel runs in any context. Its function in this one is quicker to launch.
        library = check(driver.cuLibraryLoadData(binary.code, [], [], 0, [], [], 0))
        kernel = check(driver.cuLibraryGetKernel(library, binary.entry.encode()))
        with self._within(self._context):
            function = check(driver.cuKernelGetFunction(kernel))
        if shared := binary.dynamic_shared_bytes:
            limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            check(driver.cuKernelSetAttribute(limit, shared, kernel, self._device))
        return launch_words(int(function), int(kernel), binary.starts_early, binary.threads, shared)

    def for_player(self) -> Driver:
        names = "LaunchKernelEx MemsetD8Async MemcpyAsync CtxGetId StreamGetId StreamIsCapturing"
        functions = [_entry_point(f"cu{name}") for name in names.split()]
        return Driver._make([*functions, self._context_id, min(_LEGACY_HANDLES), 0, 0])

    def raise_error(self, status: int) -> None:
        """For a status that one of those functions has returned."""
        check((driver.CUresult(status),))

    # Memory. All of it is ordered by the stream, and can be captured in a graph.

    def allocate(self, size: int, stream: int) -> int:
        with beside_captures():
            if self.has_pools:
                reply = driver.cuMemAllocFromPoolAsync(size, self._own_pool(), stream)
            else:
                reply = driver.cuMemAlloc(size)
        if reply[0] == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise MemoryError(f"the GPU is out of memory: cannot allocate {size:,} bytes")
        return int(check(reply))

    def free(self, address: int, stream: int) -> None:
        with beside_captures():
            if self.has_pools:
                check(driver.cuMemFreeAsync(address, stream))
            elif _is_capturing(stream):
                self._graph_memory.give_to_graph(address, stream)
            else:
                self.synchronize(stream)
                check(driver.cuMemFree(address))

    def allocate_on_host(self, size: int) -> int:
        """Pinned memory, which kernels can use at the same address."""
        with self._within(self._context):
            return int(check(driver.cuMemHostAlloc(size, driver.CU_MEMHOSTALLOC_DEVICEMAP)))

    def _own_pool(self) -> Any:
        with self._pool_lock:
            if self._pool is None:
                self._pool = _new_pool(self.ordinal)
        return self._pool

    def zero(self, address: int, size: int, stream: int) -> None:
        check(driver.cuMemsetD8Async(address, 0, size, stream))

    def copy(self, target: int, source: int, size: int, stream: int) -> None:
        """Copy bytes between any two of the host and the GPU."""
        check(driver.cuMemcpyAsync(target, source, size, stream))

    # Streams and events

    def new_stream(self) -> int:
        """A stream that waits for no other, not even the default one."""
        with self._within(self._context):
            return int(check(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)))

    @functools.cached_property
    def own_stream(self) -> int:
        return self.new_stream()

    def stream_identity(self, stream: int) -> int | None:
        """A number that no other stream ever has, or None while a graph is being captured.

        A handle will not do: handles are reused, and one names the default stream of every thread
        or context. The primary context's legacy stream, which cannot be captured, gets `LEGACY`.
        """
        if stream in _LEGACY_HANDLES and (
            not self._has_met_another_context or driver.cuCtxGetId(0)[1] == self._context_id
        ):
            return LEGACY
        if _is_capturing(stream):
            return None
        return int(check(driver.cuStreamGetId(stream)))

    def synchronize(self, stream: int) -> None:
        check(driver.cuStreamSynchronize(stream))

    def finish(self) -> None:
        """Wait for the work on all streams."""
        self._check_for_reset()
        with self._within(self._context):
            check(driver.cuCtxSynchronize())

    def record(self, stream: int) -> int:
        """An event for the work queued on `stream` so far. Hand it to `discard` in the end."""
        with self._within(check(driver.cuStreamGetCtx(stream))):  # as the event must be in
            event = check(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        check(driver.cuEventRecord(event, stream))
        return int(event)

    def follow(self, stream: int, other: int) -> None:
        """Make later work on `stream` wait for the work now on `other`. The host does not wait."""
        # A graph cannot depend on work outside it. Its owner orders the replays.
        if _is_capturing(stream) == _is_capturing(other):
            event = self.record(other)
            check(driver.cuStreamWaitEvent(stream, event, 0))
            self.discard(event)

    def has_happened(self, event: int) -> bool:
        with beside_captures():
            return driver.cuEventQuery(event)[0] != driver.CUresult.CUDA_ERROR_NOT_READY

    def discard(self, event: int) -> None:
        check(driver.cuEventDestroy(event))


GPUS: dict[int, Gpu] = {}


def get_gpu(ordinal: int) -> Gpu:
    gpu = GPUS.get(ordinal)
    if gpu is None:
        _start()
        gpu = GPUS.setdefault(ordinal, Gpu(ordinal))
    return gpu


def current_gpu() -> Gpu:
    """The calling thread's GPU, or the first one."""
    _start()
    status, device = driver.cuCtxGetDevice()
    return get_gpu(0 if status else int(device))


def _start() -> None:
    try:
        (status,) = driver.cuInit(0)
    except Exception as error:  # the loaders' exception types differ between releases
        raise NoGpuError("no NVIDIA driver is installed") from error
    if status in (driver.CUresult.CUDA_ERROR_NO_DEVICE, driver.CUresult.CUDA_ERROR_STUB_LIBRARY):
        raise NoGpuError("the NVIDIA driver sees no GPU")
    check((status,))
