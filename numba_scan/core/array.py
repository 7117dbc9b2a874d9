"""One view of every library's arrays: strided memory on the host or a GPU."""

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numba_scan.core.dtypes import DType
from numba_scan.core.layout import Layout, Shape, collapse, dense

HOST = -1  # the `device` of host memory; GPUs count from 0
_Memory: Any = ctypes.c_char * (1 << 62)


class Array(NamedTuple):
    """It does not keep its memory alive. While a plan is made, `address` is symbolic."""

    address: int  # of element 0
    layout: Layout
    device: int

    @property
    def dtype(self) -> DType:
        return self.layout.dtype

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def strides(self) -> Shape:
        return self.layout.strides

    @property
    def size(self) -> int:
        return self.layout.size

    @property
    def nbytes(self) -> int:
        return self.layout.nbytes

    def view(self, layout: Layout, offset: int = 0) -> "Array":
        """The same memory under another layout, starting `offset` bytes further on."""
        return Array(self.address + offset, layout, self.device)

    def sliced(self, axis: int, start: int, count: int) -> "Array":
        """The `count` elements along `axis` from `start` on."""
        dtype, shape, strides = self.layout
        shape = (*shape[:axis], count, *shape[axis + 1 :])
        return self.view(Layout(dtype, shape, strides), start * strides[axis])

    def broadcast_to(self, shape: tuple[int, ...]) -> "Array":
        return self.view(self.layout.broadcast_to(shape))

    def reshaped(self, *shape: int) -> "Array":
        """The memory of a dense array, in another shape and in C order."""
        return self.view(dense(self.dtype, shape))

    def transposed(self, axes: Sequence[int]) -> "Array":
        """These axes, in this order. Of any other, only the first element is left."""
        dtype, shape, strides = self.layout
        return self.view(
            Layout(dtype, *[tuple([x[axis] for axis in axes]) for x in (shape, strides)])
        )

    def with_axis(self, axis: int) -> "Array":
        """With a new axis of length 1."""
        dtype, shape, strides = self.layout
        shape, strides = (*shape[:axis], 1, *shape[axis:]), (*strides[:axis], 0, *strides[axis:])
        return self.view(Layout(dtype, shape, strides))

    def flipped(self, *axes: int) -> "Array":
        dtype, shape, strides = self.layout
        last = sum([(shape[axis] - 1) * strides[axis] for axis in axes])
        steps = tuple([-stride if axis in axes else stride for axis, stride in enumerate(strides)])
        return self.view(Layout(dtype, shape, steps), last)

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
        distance = other.address - self.address
        if abs(distance) >> 63:  # they are symbolic addresses of unrelated memory
            return False
        low, high = self.layout.extent()
        other_low, other_high = other.layout.extent()
        return low < distance + other_high and distance + other_low < high

    def shares_bytes(self, other: "Array") -> bool:
        """Whether some byte belongs to both. Unlike `overlaps`, this tells two columns apart."""
        if not self.overlaps(other):
            return False
        anywhere = 1 << 60  # NumPy compares the addresses, and never reads them
        mine = as_numpy(self.layout, anywhere)
        return np.shares_memory(
            mine, as_numpy(other.layout, anywhere + other.address - self.address)
        )

    def coincides(self, other: "Array") -> bool:
        """Whether each element lies exactly on the other array's element of the same index."""
        mine, theirs = self.layout, other.layout
        return (
            self.address == other.address
            and mine.dtype.itemsize == theirs.dtype.itemsize
            and (mine.shape, mine.strides) == (theirs.shape, theirs.strides)
        )


def as_lines(arrays: Sequence[Array], axis: int) -> list[Array]:
    """Views of shape (outer, length, inner), of arrays that `collapse` together."""
    layouts = collapse([array.layout for array in arrays], axis)
    assert layouts is not None
    return list(map(Array.view, arrays, layouts))


def from_numpy(values: np.ndarray) -> Array:
    return Array(values.ctypes.data, Layout(values.dtype, values.shape, values.strides), HOST)


def as_numpy(layout: Layout, address: int) -> np.ndarray:
    """A NumPy view of the host memory at `address`, which it does not keep alive."""
    dtype, shape, strides = layout
    if 0 in shape:
        return np.empty(shape, dtype)
    before = -layout.extent()[0] if strides and min(strides) < 0 else 0
    return np.ndarray(shape, dtype, _Memory.from_address(address - before), before, strides)
