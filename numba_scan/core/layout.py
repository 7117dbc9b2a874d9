"""Shapes and strides: the arithmetic of where an array's elements lie. Strides are in bytes."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from numba_scan.core.dtypes import DType

Shape = tuple[int, ...]


class Layout(NamedTuple):
    dtype: DType
    shape: Shape
    strides: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def extent(self) -> tuple[int, int]:
        """The first byte that the elements touch and one past the last, from element 0."""
        low, high = 0, self.dtype.itemsize
        for count, stride in zip(self.shape, self.strides, strict=True):
            if count == 0:
                return 0, 0
            if stride < 0:
                low += (count - 1) * stride
            else:
                high += (count - 1) * stride
        return low, high

    def is_dense(self) -> bool:
        """Whether the elements fill `nbytes` bytes from element 0, in some order of the axes."""
        expected = self.dtype.itemsize
        for stride, count in sorted(zip(self.strides, self.shape, strict=True)):
            if count != 1 and stride != expected:
                return False
            expected *= count
        return True

    def repeats_elements(self) -> bool:
        """Whether several indices name the same bytes, as in a broadcast or a sliding window."""
        axes = sorted((abs(s), n) for n, s in zip(self.shape, self.strides, strict=True) if n != 1)
        if 0 in self.shape or not self.dtype.itemsize:
            return False
        reach, are_nested = self.dtype.itemsize, True
        for stride, count in axes:
            are_nested &= stride >= reach
            reach += (count - 1) * stride
        if are_nested or reach < self.nbytes:
            return not are_nested
        starts = np.ravel(sum(np.ix_(*[np.arange(count) * stride for stride, count in axes])))
        starts.sort()
        return bool(np.diff(starts).min() < self.dtype.itemsize)

    def broadcasts_to(self, shape: Shape) -> bool:
        pairs = zip(reversed(self.shape), reversed(shape), strict=False)
        return len(self.shape) <= len(shape) and all(have in (1, want) for have, want in pairs)

    def broadcast_to(self, shape: Shape) -> "Layout":
        if not self.broadcasts_to(shape):
            raise ValueError(f"cannot broadcast shape {self.shape} to {shape}")
        kept = (s if have != 1 else 0 for s, have in zip(self.strides, self.shape, strict=True))
        return Layout(self.dtype, shape, (0,) * (len(shape) - len(self.shape)) + tuple(kept))


def broadcast_shapes(first: Shape, second: Shape) -> Shape:
    """Unlike NumPy's, this leaves a tracer's symbolic sizes symbolic."""
    pairs = list(zip_longest(reversed(first), reversed(second), fillvalue=1))[::-1]
    if any(one != other and one != 1 and other != 1 for one, other in pairs):
        raise ValueError(f"cannot broadcast shapes {first} and {second} together")
    return tuple([other if one == 1 else one for one, other in pairs])


def dense(dtype: DType, shape: Shape, order: Sequence[int] | None = None) -> Layout:
    """A layout with no gaps. `order` lists the axes from the outermost in; C order by default."""
    if len(shape) == 1:
        return Layout(dtype, shape, (dtype.itemsize,))
    strides = [0] * len(shape)
    step = dtype.itemsize
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return Layout(dtype, shape, tuple(strides))


def memory_order(layout: Layout) -> tuple[int, ...]:
    """The axes from the outermost in, as NumPy's order "K" has them.

    An axis that is broadcast or has one element says nothing about order, and keeps its place.
    """
    if len(layout.shape) == 1:
        return (0,)
    steps = [abs(s) if n != 1 else 0 for n, s in zip(layout.shape, layout.strides, strict=True)]
    order: list[int] = []
    for axis in reversed(range(len(steps))):
        place = 0
        for position, other in enumerate(order):
            if steps[axis] and steps[other]:
                if steps[other] <= steps[axis]:
                    break
                place = position + 1
        order.insert(place, axis)
    return tuple(order)


def dense_like(layout: Layout, dtype: DType | None = None) -> Layout:
    """A layout with no gaps whose axes lie in the same order as those of `layout`."""
    return dense(layout.dtype if dtype is None else dtype, layout.shape, memory_order(layout))


def merge_axes(layouts: Sequence[Layout], axes: Sequence[int]) -> list[tuple[int, Shape]]:
    """Merge those neighbours among `axes` that every layout walks as one axis.

    Returns, from the outermost in, each remaining axis's length and its stride in each layout.
    Axes of one element are dropped.
    """
    merged: list[tuple[int, Shape]] = []
    for axis in axes:
        count = layouts[0].shape[axis]
        if count == 1:
            continue
        strides = tuple(layout.strides[axis] for layout in layouts)
        if merged and merged[-1][1] == tuple(stride * count for stride in strides):
            count *= merged.pop()[0]
        merged.append((count, strides))
    return merged


def widest_access(*byte_counts: int, most: int = 16) -> int:
    """The largest power of two, up to `most`, that divides these sizes, strides and addresses."""
    return math.gcd(most, *byte_counts)


def collapse(layouts: Sequence[Layout], axis: int) -> list[Layout] | None:
    """`layouts` with the shape (outer, length, inner) around `axis`, or None if that takes a copy.

    The first layout decides the order. `inner` is 1 unless it has an axis that is closer in
    memory than `axis`, and then neighbours in `inner` are the closest of all.
    """
    lead = layouts[0]
    if len(lead.shape) == 1:
        return [
            Layout(dtype, (1, *shape, 1), (0, *strides, 0)) for dtype, shape, strides in layouts
        ]
    others = [other for other in memory_order(lead) if other != axis]
    merged = merge_axes(layouts, others)
    absent = (1, (0,) * len(layouts))
    has_inner = merged and (
        lead.shape[axis] == 1 or abs(merged[-1][1][0]) < abs(lead.strides[axis])
    )
    inner = merged.pop() if has_inner else absent
    outer = merged.pop() if merged else absent
    if merged:
        return None
    shape = outer[0], lead.shape[axis], inner[0]
    return [
        Layout(layout.dtype, shape, (down, layout.strides[axis], across))
        for layout, down, across in zip(layouts, outer[1], inner[1], strict=True)
    ]
