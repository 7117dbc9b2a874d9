"""What DLPack's stream rules need of the CUDA driver."""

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
    status, current = driver.cuCtxGetDevice()
    if not status and int(current) == ordinal:  # perhaps in a green context, which must stay
        yield
        return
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
