"""One call of a public function: where it runs, and how its arrays get there and back."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from types import TracebackType
from typing import Any, Self

import numpy as np

from numba_scan.core.dtypes import native
from numba_scan.core.layout import Layout, dense_like
from numba_scan.core.problems import ScanProblem
from numba_scan.interop import HOST, NUMPY, Array, adapter_for


class Call(ABC):
    """A context in which arrays are turned into ones that the chosen back end's kernels can use.

    Results that had to be computed elsewhere are delivered when it ends without an error.
    """

    __slots__ = ("_deliveries", "device")

    def __init__(self, device: int) -> None:
        self.device = device
        self._deliveries: list[tuple[Array, Array]] = []

    @abstractmethod
    def result(self, like: Array, layout: Layout) -> Array:
        """A new array for the caller, of the same kind as `like` and in the same place."""

    @abstractmethod
    def temporary(self, layout: Layout) -> Array:
        """Uninitialised memory for the kernels, with a dense `layout`, until the call ends."""

    @abstractmethod
    def copy(self, target: Array, source: Array) -> None:
        """Copy, with an unsafe cast, between arrays of one shape that do not overlap."""

    @abstractmethod
    def fill(self, target: Array, value: np.ndarray) -> None:
        """Set every element to the cast of a 0-d array."""

    @abstractmethod
    def scan(
        self,
        problem: ScanProblem,
        sources: tuple[int, ...],
        targets: tuple[int, ...],
        initial: tuple[Any, ...] | None,
        heads: int,
    ) -> None:
        """Do `problem` on the arrays at these addresses. `heads` is from `segment_heads`, or 0."""

    @abstractmethod
    def segment_heads(self, array: Array, by_keys: bool, size: int, reverse: bool) -> int:
        """The address of the bitmap of segment heads that offsets or keys describe."""

    @abstractmethod
    def spread(self, target: Array, values: Array, offsets: Array, reverse: bool) -> None:
        """Write each segment's entry of `values` to the element of `target` scanned first."""

    def duplicate(self, array: Array, layout: Layout | None = None) -> Array:
        """A temporary copy of `array`, by default with its axes in the same order."""
        copy = self.temporary(layout or dense_like(array.layout))
        self.copy(copy, array)
        return copy

    def readable(self, array: Array) -> Array:
        """`array`, or a copy of it if the kernels cannot read it where it is."""
        if self.takes(array):
            return array
        # A broadcast axis need not be copied out.
        dtype, shape, strides = array.layout
        distinct = tuple(n if s else min(n, 1) for n, s in zip(shape, strides, strict=True))
        core = array.view(Layout(dtype, distinct, strides))
        copy = self.duplicate(core, _native(core.layout))
        return copy if distinct == shape else copy.view(copy.layout.broadcast_to(shape))

    def writable(self, array: Array) -> Array:
        """`array`, or a stand-in for it if the kernels cannot write it where it is."""
        return array if self.takes(array) else self.stand_in(array, _native(array.layout))

    def takes(self, array: Array) -> bool:
        """Whether the kernels can use `array` where it is."""
        if array.layout.dtype.isnative:
            return array.device == self.device and array.is_aligned()
        if array.device != HOST:
            raise TypeError(f"dtype {array.layout.dtype} is not in the GPU's byte order")
        return False

    def scans(self, array: Array) -> bool:
        """`takes`, for the source or the target of a scan."""
        return self.takes(array)

    def stand_in(self, array: Array, layout: Layout) -> Array:
        """A temporary that is copied to `array` when the call ends."""
        temporary = self.temporary(layout)
        self._deliveries.append((array, temporary))
        return temporary

    def close(self) -> None:  # noqa: B027 - optional
        """Release what the call holds."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: Any, traceback: TracebackType | None) -> None:
        try:
            while self._deliveries and kind is None:
                self.copy(*self._deliveries.pop())  # the last first: a stand-in may have its own
        finally:
            self.close()


def _native(layout: Layout) -> Layout:
    return dense_like(layout, native(layout.dtype))


def wrap_out(out: Any, shape: tuple[int, ...] | None = None, name: str = "out") -> Array:
    """Describe an array that the caller wants written, or say why it cannot be."""
    adapter = adapter_for(out)
    if adapter is None and not isinstance(out, np.ndarray):
        raise TypeError(f"{name} must be an array, not {type(out).__name__}")
    array = (adapter or NUMPY).wrap(out)
    if shape is not None:
        check_out_shape(array, shape, name)
    if not array.writable:
        raise ValueError(f"{name} is read-only")
    if 0 in array.layout.strides and array.layout.repeats_elements():
        raise ValueError(f"{name} is broadcast, so several results would share one element")
    return array


def check_out_shape(out: Array, shape: tuple[int, ...], name: str = "out") -> None:
    if out.layout.shape != shape:
        raise ValueError(f"{name} has shape {out.layout.shape}, but the result has shape {shape}")


def common_device(arrays: Sequence[Array]) -> int:
    """The device that all of `arrays` are on."""
    device = arrays[0].device
    for array in arrays:
        if array.device != device:
            places = ["the host" if d == HOST else f"GPU {d}" for d in (device, array.device)]
            raise ValueError(
                f"the arrays are on different devices, {places[0]} and {places[1]}; move one"
            )
    return device
