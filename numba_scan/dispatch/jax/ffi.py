"""A handler for XLA's foreign function interface (FFI), made with ctypes.

XLA calls the handler with the addresses of a custom call's buffers, and the handler replays a plan
on them. The structures are the leading fields of those in XLA's `xla/ffi/api/c_api.h`, whose
binary interface is stable.
"""

import atexit
import contextlib
import ctypes
import os
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any

import jax
import numpy as np
from jax.extend.backend import backends

from numba_scan.core.array import HOST

# Takes the addresses of the arguments and then the results, the device, and the stream.
Function = Callable[[list[int], int, int], None]

_TARGET = "numba_scan"
_API_VERSION = 0, 1
_INVALID_ARGUMENT, _INTERNAL = 3, 13
_METADATA_EXTENSION = 1
# XLA never says that a program has run for the last time, so these stay.
_FUNCTIONS: dict[int, Function] = {}
_PROCESS = os.getpid()


def call(
    function: Function, key: int, results: Sequence[Any], arguments: Sequence[jax.Array]
) -> Sequence[jax.Array]:
    """Trace a custom call of `function`. Equal 63-bit keys must mean equivalent functions."""
    _FUNCTIONS[key] = function
    return jax.ffi.ffi_call(_TARGET, results)(*arguments, key=np.uint64(key))


@atexit.register
def _finish_pending_calls() -> None:
    """Once Python has begun to shut down, the handler cannot run, and XLA would wait for ever.

    Live arrays show most pending programs. For those whose results were dropped, we wait for one
    more on each device, which runs after all that this thread has started.
    """
    if not _FUNCTIONS or os.getpid() != _PROCESS:  # a forked child has none of XLA's threads
        return
    for name, backend in backends().items():
        with jax.set_mesh(None):
            zeros = [jax.device_put(np.int32(0), device) for device in backend.local_devices()]
            last = list(map(jax.jit(jax.numpy.negative), zeros))
        for array in (*last, *jax.live_arrays(name)):
            with contextlib.suppress(jax.errors.JaxRuntimeError):  # not ours to report
                array.block_until_ready()


def _structure(**fields: Any) -> Any:
    """A structure that starts, as nearly all of XLA's do, with its size and its extensions."""
    members = [("size", c_size_t), ("extension", c_void_p), *fields.items()]
    return type("Structure", (ctypes.Structure,), {"_fields_": members})


class _Scalar(ctypes.Structure):
    _fields_ = (("dtype", c_int), ("value", POINTER(c_uint64)))


_Version = _structure(major=c_int, minor=c_int)


class _Metadata(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("version", _Version), ("traits", ctypes.c_uint32))


class _Extension(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("type", c_int),
        ("next", c_void_p),
        ("metadata", POINTER(_Metadata)),
    )


_NewError = _structure(message=c_char_p, code=c_int)
_StreamQuery = _structure(context=c_void_p, stream=c_size_t)
_DeviceQuery = _structure(context=c_void_p, ordinal=ctypes.c_int32)
# These return an error or null. They are so short that releasing the GIL would only cost time.
_ApiFunction = ctypes.PYFUNCTYPE(c_void_p, c_void_p)
_Api = _structure(
    version=_Version,
    internal=c_void_p,
    new_error=_ApiFunction,
    unused=c_void_p * 3,
    get_stream=_ApiFunction,
    also_unused=c_void_p * 12,
    get_device=_ApiFunction,
)
_Buffer = _structure(dtype=c_int, address=c_size_t)
_Buffers = _structure(count=c_int64, types=c_void_p, items=POINTER(POINTER(_Buffer)))
_Attributes = _structure(
    count=c_int64, types=c_void_p, names=c_void_p, items=POINTER(POINTER(_Scalar))
)
_CallFrame = _structure(
    api=POINTER(_Api),
    context=c_void_p,
    stage=c_int,
    arguments=_Buffers,
    results=_Buffers,
    attributes=_Attributes,
)


def _handler(on_gpu: bool) -> Any:
    @ctypes.CFUNCTYPE(c_void_p, c_void_p)
    def handle(address: int) -> int | None:
        frame = _CallFrame.from_address(address)
        if frame.extension and _answer_metadata_query(frame):
            return None
        try:
            function = _FUNCTIONS.get(frame.attributes.items[0][0].value[0])
            if function is None:
                raise RuntimeError("this program must be traced by the process that runs it")
            addresses = [
                buffer[0].address
                for buffers in (frame.arguments, frame.results)
                for buffer in buffers.items[: buffers.count]
            ]
            if on_gpu:
                function(addresses, *_device_and_stream(frame))
            else:
                _run_with_subnormals(function, addresses)
        except BaseException as error:  # ctypes would print it, and XLA would use the results
            return _as_xla_error(frame, error)
        return None

    return handle


def _answer_metadata_query(frame: Any) -> bool:
    """XLA first calls a handler only to ask which version of the interface it was made for."""
    extension = _Extension.from_address(frame.extension)
    if extension.type != _METADATA_EXTENSION:
        return False
    metadata = extension.metadata[0]
    metadata.version = _Version(ctypes.sizeof(_Version), None, *_API_VERSION)
    metadata.traits = 0  # so XLA keeps the call out of its command buffers
    return True


def _device_and_stream(frame: Any) -> tuple[int, int]:
    api, context = frame.api[0], frame.context
    device = _DeviceQuery(ctypes.sizeof(_DeviceQuery), None, context)
    stream = _StreamQuery(ctypes.sizeof(_StreamQuery), None, context)
    if api.get_device(ctypes.addressof(device)) or api.get_stream(ctypes.addressof(stream)):
        raise RuntimeError("XLA gave the call no GPU stream")
    return device.ordinal, stream.stream


_C_LIBRARY = ctypes.PyDLL("ucrtbase" if os.name == "nt" else None)
_FloatModes = c_int64 * 16  # room for any platform's `fenv_t`
_PYTHONS_FLOAT_MODES = _FloatModes()
_C_LIBRARY.fegetenv(_PYTHONS_FLOAT_MODES)


def _run_with_subnormals(function: Function, addresses: list[int]) -> None:
    """XLA makes the CPU read subnormal floats as zero, and a sort would then lose those keys.

    Any thread that the call starts would inherit that mode too, and keep it.
    """
    xlas_modes = _FloatModes()
    _C_LIBRARY.fegetenv(xlas_modes)
    _C_LIBRARY.fesetenv(_PYTHONS_FLOAT_MODES)
    try:
        function(addresses, HOST, 0)
    finally:
        _C_LIBRARY.fesetenv(xlas_modes)


def _as_xla_error(frame: Any, error: BaseException) -> int:
    message = f"numba_scan: {type(error).__name__}: {error}".encode(errors="replace")
    code = _INVALID_ARGUMENT if isinstance(error, ValueError) else _INTERNAL
    request = _NewError(ctypes.sizeof(_NewError), None, message, code)
    return frame.api[0].new_error(ctypes.addressof(request))


_HANDLERS = {"cpu": _handler(on_gpu=False), "CUDA": _handler(on_gpu=True)}
for _platform, _handle in _HANDLERS.items():
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(_handle), _platform)
