"""Copies on the GPU that change which axis is innermost."""

from numba_scan.core.layout import memory_order, merge_axes
from numba_scan.cuda.kernels import transpose as kernel
from numba_scan.cuda.runtime.queue import Queue
from numba_scan.interop import Array

_LEAST_PLANE = 512  # elements; smaller planes would leave most of a tile empty


def try_copy(queue: Queue, target: Array, source: Array) -> bool:
    """Copy between arrays of one dtype and shape if that is a transposition, and say so."""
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
        (read[0] - 1).bit_length(), max(5, kernel.TILE_BITS - (written[0] - 1).bit_length())
    )
    sides = [
        kernel.Axis(length, strides[0], strides[1], bits, -(-length >> bits))
        for (length, strides), bits in zip(
            (read, written, outer), (read_bits, kernel.TILE_BITS - read_bits, 0), strict=True
        )
    ]
    blocks = sides[0].tiles * sides[1].tiles * sides[2].tiles
    arguments = target.address, source.address, *sides[0], *sides[1], *sides[2]
    queue.launch(kernel.build, size, blocks, *arguments)
    return True
