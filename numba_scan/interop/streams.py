"""The `stream` argument."""

from typing import Any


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
