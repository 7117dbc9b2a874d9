"""Custom calls through XLA's foreign function interface (FFI), which replay plans on its buffers.

`core/xla_handler.py` has the function that XLA calls. This is the part of it that needs Python.
"""

import atexit
import contextlib
import ctypes
import os
from collections.abc import Iterator, Sequence
from ctypes import c_int64, c_void_p
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.backend import backends

from numba_scan.core import xla_handler as handler
from numba_scan.core.array import HOST
from numba_scan.core.plan import ALIGNMENT, DECLINED, Plan, aligned


class Runner(NamedTuple):
    """What a custom call does."""

    plans: dict[int, Plan]  # for each device
    absent: Sequence[int]  # the inputs that are left out


_TARGET = "numba_scan"
_API_VERSION = 0, 1
_INVALID_ARGUMENT, _INTERNAL = 3, 13
_METADATA_EXTENSION = 1
# XLA never says that a program has run for the last time, so these stay.
_RUNNERS: dict[int, Runner] = {}
_PROCESS = os.getpid()


def call(
    runner: Runner, digest: int, results: Sequence[Any], arguments: Sequence[jax.Array]
) -> Sequence[jax.Array]:
    """Trace a custom call. Equal 62-bit digests must mean equivalent runners."""
    key = digest << 1 | handler.ON_GPU * (HOST not in runner.plans)
    _RUNNERS[key] = runner
    # The scratch is one more result, which nothing reads.
    size = max(plan.scratch_bytes for plan in runner.plans.values())
    scratch = jax.ShapeDtypeStruct((size and size + ALIGNMENT,), np.uint8)
    return jax.ffi.ffi_call(_TARGET, [*results, scratch])(*arguments, key=np.uint64(key))[:-1]


@atexit.register
def _finish_pending_calls() -> None:
    """Once Python has begun to shut down, the handler cannot run, and XLA would wait for ever.

    Live arrays show most pending programs. For those whose results were dropped, we wait for one
    more on each device, which runs after all that this thread has started.
    """
    if not _RUNNERS or os.getpid() != _PROCESS:  # a forked child has none of XLA's threads
        return
    for name, backend in backends().items():
        with jax.set_mesh(None):
            zeros = [jax.device_put(np.int32(0), device) for device in backend.local_devices()]
            last = list(map(jax.jit(jax.numpy.negative), zeros))
        for array in (*last, *jax.live_arrays(name)):
            with contextlib.suppress(jax.errors.JaxRuntimeError):  # not ours to report
                array.block_until_ready()


@ctypes.CFUNCTYPE(c_int64, c_int64, c_int64, c_int64)
def _in_python(frame: int, request: int, status: int) -> int:
    """Returns XLA's error or 0. With no `request`, it says whether it has answered the frame."""
    if not request:
        return _answer_metadata_query(handler.CallFrame.from_address(frame))
    try:
        _run(handler.Request.from_address(request), status)
    except BaseException as error:  # ctypes would print it, and XLA would use the results
        return _as_xla_error(handler.CallFrame.from_address(frame), error)
    return 0


def _run(request: Any, status: int) -> None:
    if request.key not in _RUNNERS:
        raise RuntimeError("this program must be traced by the process that runs it")
    plans, absent = _RUNNERS[request.key]
    if request.stream == -1 or request.device not in plans:
        raise RuntimeError("XLA gave the call no GPU stream")
    plan = plans[request.device]
    if status != DECLINED:
        plan.raise_error(status)
    *addresses, scratch = (c_int64 * request.count).from_address(request.buffers)
    if any(address & 15 for address in addresses):
        raise RuntimeError("XLA gave the call a buffer that is not aligned to 16 bytes")
    for index in absent:
        addresses.insert(index, 0)
    with _with_subnormals() if request.device == HOST else contextlib.nullcontext():
        plan.run_at(addresses, request.stream, aligned(scratch))
    if plan.compiled and max(absent, default=0) < 63:
        handler.enlist(request, plan, sum(1 << index for index in absent))


def _answer_metadata_query(frame: Any) -> bool:
    """XLA first calls a handler only to ask which version of the interface it was made for."""
    extension = handler.Extension.from_address(frame.extension)
    if extension.type != _METADATA_EXTENSION:
        return False
    metadata = handler.Metadata.from_address(extension.metadata)
    metadata.version = handler.Version(ctypes.sizeof(handler.Version), 0, *_API_VERSION)
    metadata.traits = 0  # so XLA keeps the call out of its command buffers
    return True


_C_LIBRARY = ctypes.PyDLL("ucrtbase" if os.name == "nt" else None)
_FloatModes = c_int64 * 16  # room for any platform's `fenv_t`
_PYTHONS_FLOAT_MODES = _FloatModes()
_C_LIBRARY.fegetenv(_PYTHONS_FLOAT_MODES)


@contextlib.contextmanager
def _with_subnormals() -> Iterator[None]:
    """XLA makes the CPU read subnormal floats as zero, and a sort would then lose those keys.

    Any thread that the call starts would inherit that mode too, and keep it.
    """
    xlas_modes = _FloatModes()
    _C_LIBRARY.fegetenv(xlas_modes)
    _C_LIBRARY.fesetenv(_PYTHONS_FLOAT_MODES)
    try:
        yield
    finally:
        _C_LIBRARY.fesetenv(xlas_modes)


def _as_xla_error(frame: Any, error: BaseException) -> int:
    message = f"numba_scan: {type(error).__name__}: {error}".encode(errors="replace")
    code = _INVALID_ARGUMENT if isinstance(error, ValueError) else _INTERNAL
    request = handler.NewError(ctypes.sizeof(handler.NewError), 0, message, code)
    new_error = ctypes.PYFUNCTYPE(c_int64, c_int64)(handler.Api.from_address(frame.api).new_error)
    return new_error(ctypes.addressof(request))


_HANDLER = ctypes.c_void_p(handler.address(ctypes.cast(_in_python, c_void_p).value or 0))
for _platform in ("cpu", "CUDA"):
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(_HANDLER), _platform)
