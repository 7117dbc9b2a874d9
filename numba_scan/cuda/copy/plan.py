"""Chooses between the driver's copy, a transposition, and the kernel for any strides."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from numba_scan.core.array import Array
from numba_scan.core.dtypes import DType
from numba_scan.core.layout import Layout, memory_order, merge_axes, widest_access
from numba_scan.cuda.copy import strided, transpose
from numba_scan.cuda.runtime.compiler import flatten

if TYPE_CHECKING:
    from numba_scan.cuda.runtime.recorder import Recorder

_LEAST_PLANE = 512  # elements; smaller planes would leave most of a transposed tile empty


def copy(plan: "Recorder", target: Array, source: Array) -> None:
    """Copy between arrays of one shape that do not overlap. Only a cast needs them aligned."""
    to, of = target.layout, source.layout
    if to == of and to.is_dense():
        plan.copy_bytes(target.address, source.address, to.nbytes)
        return
    if to.dtype == of.dtype:
        if _try_transpose(plan, target, source):
            return
        steps = to.dtype.itemsize, *to.strides, *of.strides
        piece = widest_access(target.address, source.address, *steps, most=8)
        target, source = _in_pieces(target, piece), _in_pieces(source, piece)
    elif not (to.dtype.isnative and of.dtype.isnative):  # they differ only in byte order
        target, source = _in_native_bytes(target), _in_native_bytes(source)
    _launch(plan, target, (source.address, 0), source.layout, fill=False)


def fill(plan: "Recorder", target: Array, dtype: DType, words: Sequence[int]) -> None:
    """Set every element of an aligned array to the cast of a value, whose bits are two words."""
    value = Layout(dtype, (), ()).broadcast_to(target.layout.shape)
    _launch(plan, target, words, value, fill=True)


def _in_pieces(array: Array, size: int) -> Array:
    """`array` with a new last axis, which walks each element in pieces of `size` bytes."""
    dtype, shape, strides = array.layout
    return array.view(
        Layout(np.dtype(f"u{size}"), (*shape, dtype.itemsize // size), (*strides, size))
    )


def _in_native_bytes(array: Array) -> Array:
    """`array` with two new axes, which walk each element's bytes in this machine's order."""
    dtype, shape, strides = array.layout
    parts = 2 if dtype.kind == "c" else 1
    size = dtype.itemsize // parts
    step, first = (1, 0) if dtype.isnative else (-1, size - 1)
    layout = Layout(np.dtype(np.uint8), (*shape, parts, size), (*strides, size, step))
    return array.view(layout, first)


def _launch(
    plan: "Recorder", target: Array, origin: Sequence[int], source: Layout, fill: bool
) -> None:
    to = target.layout
    merged = merge_axes((to, source), memory_order(to)) or [(1, (0, 0))]
    axes = tuple(strided.Axis(length, *strides) for length, strides in reversed(merged))
    spec = strided.CopySpec(source.dtype, to.dtype, len(axes), fill, plan.gpu.architecture)
    blocks = -(-to.size // (strided.THREADS * strided.ITEMS))
    plan.launch(strided.build, spec, blocks, target.address, *origin, to.size, *flatten(axes))


def _try_transpose(plan: "Recorder", target: Array, source: Array) -> bool:
    """Plan the copy if it changes which axis is innermost, and say whether it does."""
    size = target.layout.dtype.itemsize
    axes = merge_axes((target.layout, source.layout), memory_order(target.layout))
    if not 2 <= len(axes) <= 3 or 16 % size or not (target.is_aligned() and source.is_aligned()):
        return False
    written = axes.pop()
    axes.sort(key=lambda axis: abs(axis[1][1]))
    read, outer = axes[0], axes[1] if len(axes) > 1 else (1, (0, 0))
    if not 0 < abs(read[1][1]) < abs(written[1][1]) or read[0] * written[0] < _LEAST_PLANE:
        return False

    # A tile is about square, unless one side of the plane is too short for that.
    read_bits = min(
        (read[0] - 1).bit_length(), max(5, transpose.TILE_BITS - (written[0] - 1).bit_length())
    )
    sides = [
        transpose.Axis(length, strides[0], strides[1], bits, -(-length >> bits))
        for (length, strides), bits in zip(
            (read, written, outer), (read_bits, transpose.TILE_BITS - read_bits, 0), strict=True
        )
    ]
    blocks = sides[0].tiles * sides[1].tiles * sides[2].tiles
    arguments = target.address, source.address, *sides[0], *sides[1], *sides[2]
    plan.launch(transpose.build, size, blocks, *arguments)
    return True
