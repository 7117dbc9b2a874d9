"""What an adapter must tell us about its library's arrays."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from numba_scan.core.dtypes import DType
from numba_scan.core.layout import Layout
from numba_scan.core.plan import Allocator


@dataclass(eq=False)
class Operand:
    """All that a plan depends on about one array.

    Adapters return one shared instance for like arrays, so plans can be looked up by identity.
    """

    adapter: "Adapter"
    layout: Layout
    device: int
    misalignment: int = 0  # the address modulo 16
    writable: bool = True

    def __post_init__(self) -> None:
        self.dtype, self.shape = self.layout.dtype, self.layout.shape

    @property
    def size(self) -> int:
        return self.layout.size

    @functools.cached_property
    def extent(self) -> tuple[int, int]:
        return self.layout.extent()

    def check_values(self, check: Callable[[np.ndarray], np.ndarray | None]) -> None:
        """Run `check` now if the values are known already. It may return them in a better dtype."""


class Constant(Operand):
    """Host values that go into a traced program, whose plan will find them on the device."""

    def __init__(self, operand: Operand, values: np.ndarray) -> None:
        super().__init__(operand.adapter, operand.layout, operand.device)
        self.values = values

    def check_values(self, check: Callable[[np.ndarray], np.ndarray | None]) -> None:
        checked = check(self.values)
        if checked is not None:
            self.values = checked


Description = tuple[Operand, int, Any]  # with the address, and an object that keeps it valid


class Adapter(ABC):
    """What we need from an array library."""

    arrays_have_streams = False  # or else the library has a current stream for all its arrays
    has_memory_pool = False  # whose memory we can use as scratch, on the library's own stream
    pool_knows_captures = False  # whether that pool sets memory aside for a captured graph
    rounds_numbers = False  # whether a Python number is compared in the precision of its floats
    is_labelled = False  # whether NumPy's functions give these arrays results of their own kind
    has_own_order = False  # whether its elements are ranked by something other than their values

    is_watched: Callable[[], bool] | None = None  # whether a tracer must see this thread's calls

    @abstractmethod
    def describe(self, array: Any) -> Description:
        """Describe one of the library's arrays, without copying it or waiting for it."""

    def describe_plain(self, array: Any) -> tuple[Hashable, int, Any] | None:
        """`describe` for a repeated call, in which any facts that decide the `Operand` will do.

        None means that the array needs more care than that.
        """
        return None

    @abstractmethod
    def allocator(self, layout: Layout, device: int) -> Allocator:
        """The function that makes the library's arrays with this dense `layout`."""

    def stream(self, owner: Any, device: int) -> int:
        """The handle of the stream on which the library would work on an array now."""
        return 0

    def frees_in_order(self, stream: int) -> bool:
        """Whether a dropped array outlasts the work already queued on its `stream`."""
        return True

    def attach_stream(self, result: Any, handle: int, origin: Any) -> None:  # noqa: B027 - optional
        """Tell a new array that has a stream of its own which it is, and whose."""

    def numpy_dtype(self, dtype: Any) -> DType:
        """What a `dtype=` argument means, if the library has dtypes of its own."""
        return np.dtype(dtype)

    def widen(self, dtype: DType) -> DType:
        """The library's own type for sums or indices where NumPy's is `dtype`, as JAX's int32."""
        return dtype

    def mark_written(self, owner: Any) -> None:  # noqa: B027 - optional
        """Tell the library that we changed an array."""
