"""Chooses the back end for a call."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any

from numba_scan.api.call import Call, common_device
from numba_scan.api.cpu_call import CpuCall
from numba_scan.api.options import Device, check_device, stream_handle
from numba_scan.interop import HOST, Array
from numba_scan.out_of_core import room

try:
    from numba_scan.api.gpu_call import GpuCall, scan_directly  # noqa: F401
    from numba_scan.cuda.runtime import driver
    from numba_scan.out_of_core.trip import Trip
except ImportError as error:  # as on macOS, which has no numba-cuda
    _MISSING: ImportError | None = error
else:
    _MISSING = None


def begin(
    arrays: Sequence[Array],
    device: Device,
    stream: Any,
    prefer_gpu: bool = False,
    is_scan: bool = False,
) -> Call:
    """Start a call on `arrays`, inputs first. Use the result in a `with` statement.

    `prefer_gpu` says that host data this large is done sooner through a GPU, if there is one.
    A large host scan always goes in pieces, so that free memory does not decide its rounding.
    """
    check_device(device)
    handle = None if stream is None else stream_handle(stream)
    place = common_device(arrays)
    if place != HOST:
        if device == "cpu":
            raise ValueError("device='cpu' takes host arrays; copy the GPU array to the host first")
    elif device == "cpu" or (device is None and not (prefer_gpu and _has_room())):
        return CpuCall()
    if _MISSING:
        raise RuntimeError(f"the GPU back end needs numba-cuda: {_MISSING}") from _MISSING
    try:
        if place != HOST:
            return GpuCall(arrays, place, handle)
        if room.IS_SHORT.get() or (is_scan and arrays[0].layout.size > room.LONGEST_WHOLE_SCAN):
            from numba_scan.out_of_core.call import PiecewiseCall  # which imports this module

            driver.current_gpu()  # raises if there is none
            return PiecewiseCall(handle)
        return Trip(handle)
    except driver.NoGpuError as error:
        raise RuntimeError(f"device='cuda' needs a GPU, but {error}") from None


def _has_room() -> bool:
    return not room.IS_SHORT.get() and has_gpu()


@functools.cache
def has_gpu() -> bool:
    """Whether the GPU back end can run. Warns, once, of a GPU that is present but unusable."""
    if _MISSING:
        return False
    try:
        driver.current_gpu()
    except driver.NoGpuError:
        return False
    except (RuntimeError, MemoryError) as error:
        warnings.warn(f"numba_scan cannot use the GPU, and uses the CPU: {error}", stacklevel=8)
        return False
    return True
