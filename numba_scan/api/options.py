"""The keywords that every function takes: `device`, `stream` and `method`."""

import os
from typing import Any, Literal, get_args

from numba_scan.core.problems import Method

Device = Literal["cpu", "cuda"] | None
_METHODS = get_args(Method)

# A miss in `os.environ` raises and catches twice, which is a twentieth of a small call's time.
_ENVIRONMENT = getattr(os.environ, "_data", os.environ)
_VARIABLE = getattr(os.environ, "encodekey", str)("NUMBA_SCAN_METHOD")


def check_device(device: Any) -> None:
    if device is not None and device not in ("cpu", "cuda"):
        raise ValueError(f"device must be None, 'cpu' or 'cuda', not {device!r}")


def resolve_method(method: Any) -> Method:
    """`method`, or for None the default that NUMBA_SCAN_METHOD sets."""
    name = "method"
    if method is None:
        if _VARIABLE not in _ENVIRONMENT:
            return "auto"
        name, method = "NUMBA_SCAN_METHOD", os.environ.get("NUMBA_SCAN_METHOD") or "auto"
    if method not in _METHODS:
        raise ValueError(f"{name} must be 'auto', 'lookback' or 'two_pass', not {method!r}")
    return method


def stream_handle(stream: Any) -> int:
    """The driver's handle of any library's stream."""
    if isinstance(stream, int) and not isinstance(stream, bool):
        if stream < 0:
            raise ValueError(f"a stream handle cannot be negative, got {stream}")
        return stream
    protocol = getattr(stream, "__cuda_stream__", None)
    if protocol is not None:
        return int((protocol() if callable(protocol) else protocol)[1])
    for attribute in ("cuda_stream", "ptr"):  # PyTorch and CuPy, before they had the protocol
        if isinstance(handle := getattr(stream, attribute, None), int):
            return handle
    raise TypeError(
        "stream must be a CuPy, PyTorch or Numba stream, an object with __cuda_stream__ "
        f"or an integer handle, not {type(stream).__name__}"
    )
