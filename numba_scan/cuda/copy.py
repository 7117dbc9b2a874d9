"""Copies and fills on the GPU."""

import math

import numpy as np

from numba_scan.core.layout import Layout, memory_order, merge_axes, widest_access
from numba_scan.cuda import transpose
from numba_scan.cuda.kernels import copy as kernel
from numba_scan.cuda.runtime.compiler import as_arguments, flatten
from numba_scan.cuda.runtime.queue import Queue
from numba_scan.interop import Array


def copy(queue: Queue, target: Array, source: Array) -> None:
    """Copy between arrays of one shape that do not overlap. Only a cast needs them aligned."""
    layouts = target.layout, source.layout
    if layouts[0].dtype == layouts[1].dtype:
        if layouts[0] == layouts[1] and layouts[0].is_dense() and layouts[0].size:
            queue.gpu.copy(target.address, source.address, layouts[0].nbytes, queue.stream)
            return
        if transpose.try_copy(queue, target, source):
            return
        steps = layouts[0].dtype.itemsize, *layouts[0].strides, *layouts[1].strides
        piece = widest_access(target.address, source.address, *steps, most=8)
        layouts = _in_pieces(layouts[0], piece), _in_pieces(layouts[1], piece)
    _launch(queue, target.address, (source.address, 0), *layouts, fill=False)


def fill(queue: Queue, target: Array, value: np.ndarray) -> None:
    """Set every element of an aligned array to the cast of a 0-d host array."""
    source = Layout(value.dtype, (), ()).broadcast_to(target.layout.shape)
    _launch(
        queue, target.address, as_arguments([value.tobytes()]), target.layout, source, fill=True
    )


def _in_pieces(layout: Layout, size: int) -> Layout:
    """`layout` with a new last axis, which walks each element in pieces of `size` bytes."""
    dtype, shape, strides = layout
    return Layout(np.dtype(f"u{size}"), (*shape, dtype.itemsize // size), (*strides, size))


def _launch(
    queue: Queue, address: int, origin: tuple[int, ...], target: Layout, source: Layout, fill: bool
) -> None:
    size = math.prod(target.shape)
    if not size:
        return
    merged = merge_axes((target, source), memory_order(target)) or [(1, (0, 0))]
    axes = tuple(kernel.Axis(length, *strides) for length, strides in reversed(merged))
    spec = kernel.CopySpec(source.dtype, target.dtype, len(axes), fill, queue.gpu.architecture)
    blocks = -(-size // (kernel.THREADS * kernel.ITEMS))
    queue.launch(kernel.build, spec, blocks, address, *origin, size, *flatten(axes))
