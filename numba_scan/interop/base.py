"""One view of every library's arrays, and what an adapter must tell us about them."""

from abc import ABC, abstractmethod
from typing import Any, Protocol

import numpy as np

from numba_scan.core.dtypes import DType
from numba_scan.core.layout import Layout

HOST = -1  # the `device` of host memory; GPUs count from 0


class Array:
    """Strided memory on the host or a GPU. `owner` is the object that keeps it alive."""

    __slots__ = ("adapter", "address", "device", "layout", "owner", "writable")

    def __init__(
        self,
        owner: Any,
        adapter: "Adapter",
        address: int,
        layout: Layout,
        device: int,
        writable: bool = True,
    ) -> None:
        self.owner = owner
        self.adapter = adapter
        self.address = address
        self.layout = layout
        self.device = device
        self.writable = writable

    def view(self, layout: Layout, offset: int = 0) -> "Array":
        """The same memory under another layout, starting `offset` bytes further on."""
        address = self.address + offset
        return Array(self.owner, self.adapter, address, layout, self.device, self.writable)

    def is_aligned(self) -> bool:
        """Whether every element starts at a multiple of its size, as the kernels' loads need."""
        dtype, shape, strides = self.layout
        bits = self.address
        for axis, stride in enumerate(strides):
            if shape[axis] != 1:
                bits |= stride
        size = dtype.itemsize
        return not bits & ((size & -size) - 1) & 15

    def overlaps(self, other: "Array") -> bool:
        """Whether the two arrays' address ranges meet. Interleaved arrays count as overlapping."""
        low, high = self.layout.extent()
        other_low, other_high = other.layout.extent()
        distance = other.address - self.address
        return low < distance + other_high and distance + other_low < high

    def coincides(self, other: "Array") -> bool:
        """Whether each element lies exactly on the other array's element of the same index."""
        mine, theirs = self.layout, other.layout
        return (
            self.address == other.address
            and mine.dtype.itemsize == theirs.dtype.itemsize
            and mine[1:] == theirs[1:]
        )


class Pool(Protocol):
    """Stream-ordered device memory, for libraries that have no pool of their own."""

    stream: int

    def lend(self, size: int) -> tuple[Any, int]:
        """Return an object that owns `size` bytes, and their address."""


class Adapter(ABC):
    """What we need from an array library."""

    @abstractmethod
    def wrap(self, array: Any) -> Array:
        """Describe one of the library's arrays, without copying it or waiting for it."""

    @abstractmethod
    def empty(self, layout: Layout, device: int, pool: Pool | None) -> Array:
        """Make one of the library's arrays with a dense `layout`. On the host, `pool` is None."""

    def stream(self, array: Array) -> int:
        """The handle of the stream on which the library would work on `array` now."""
        return 0

    def frees_in_order(self, stream: int) -> bool:
        """Whether a dropped array outlasts the work already queued on its `stream`."""
        return True

    def numpy_dtype(self, dtype: Any) -> DType:
        """What a `dtype=` argument means, if the library has dtypes of its own."""
        return np.dtype(dtype)

    def widen(self, dtype: DType) -> DType:
        """The library's type for a sum that NumPy would widen to `dtype`."""
        return dtype

    def mark_written(self, array: Array) -> None:  # noqa: B027 - optional
        """Tell the library that we changed `array`."""
