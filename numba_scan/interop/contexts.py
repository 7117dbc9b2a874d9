"""The two things that DLPack's stream rules need of the CUDA driver."""

import contextlib
from collections.abc import Iterator
from typing import Any

from cuda.bindings import driver


def _value(reply: tuple[Any, ...]) -> Any:
    if reply[0]:
        raise RuntimeError(f"the CUDA driver reported {reply[0].name}")
    return reply[-1]


@contextlib.contextmanager
def on_gpu(ordinal: int) -> Iterator[None]:
    """Make a GPU current, so that "the default stream" means this GPU's."""
    _value(driver.cuInit(0))
    device = _value(driver.cuDeviceGet(ordinal))
    context = _value(driver.cuDevicePrimaryCtxRetain(device))
    try:
        _value(driver.cuCtxPushCurrent(context))
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()
    finally:
        driver.cuDevicePrimaryCtxRelease(device)


def follow(stream: int | None, other: int) -> None:
    """Make `stream`, or for None the host, wait for the work now queued on `other`."""
    if stream is None:
        _value(driver.cuStreamSynchronize(other))
        return
    event = _value(driver.cuEventCreate(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING))
    try:
        _value(driver.cuEventRecord(event, other))
        _value(driver.cuStreamWaitEvent(stream, event, 0))
    finally:
        driver.cuEventDestroy(event)
