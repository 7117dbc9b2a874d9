"""How much room there is on the GPU, and the second attempt of a call that found too little."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

# The most GPU memory that a call on host arrays may hold at once, in bytes. For tests.
BUDGET: int | None = None

IS_SHORT: ContextVar[bool] = ContextVar("is_short", default=False)

LONGEST_WHOLE_SCAN = 1 << 26
_LEAST_PIECE = 256


class GpuFullError(MemoryError):
    """A trip through the GPU ran out of memory before it had written anything on the host."""


def again(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Make a call that has raised `GpuFullError`, this time without sending its arrays whole."""
    token = IS_SHORT.set(True)
    try:
        return function(*args, **kwargs)
    finally:
        IS_SHORT.reset(token)


def at_any_size(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except GpuFullError:
            pass  # leaving the handler drops the first attempt's arrays
        return again(function, args, kwargs)

    return call


class Capacity:
    """How many elements to send at once. It halves whenever that proves too many.

    Asking the driver would not do: other programs and threads take memory at any moment.
    """

    def __init__(self, most_bytes: int, bytes_per_element: int) -> None:
        usable = most_bytes if BUDGET is None else min(most_bytes, BUDGET * 7 // 8)
        self.elements = max(usable // bytes_per_element, _LEAST_PIECE)

    def shrink(self, failed: int) -> None:
        """Take note that a piece of `failed` elements did not fit."""
        if failed <= _LEAST_PIECE:
            raise MemoryError(
                "the GPU has no room for even a small piece of the array; "
                "free some of its memory, or leave out device='cuda'"
            )
        self.elements = max(failed // 2, _LEAST_PIECE)
