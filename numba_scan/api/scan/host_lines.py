"""Hands NumPy arrays of any layout to the CPU kernels, which take (outer, length, inner)."""

import itertools
import math

import numpy as np

from numba_scan.core import threads
from numba_scan.core.dtypes import DType
from numba_scan.core.layout import Layout, merge_axes
from numba_scan.cpu import pages
from numba_scan.cpu.scan import ELEMENTS_PER_THREAD, LEAST_SHARED_PART, Scanner, Views
from numba_scan.cpu.scan_kernels import TILE
from numba_scan.interop.numpy import address_of

FEW_TO_COPY = 1 << 20  # elements. The general path copies more on threads, and in less memory.
_FEW_TO_MERGE = 1 << 17  # elements, which are scanned before their parts would be found
_LEAST_PART = 2048  # elements, which take as long to copy as a kernel takes to start
_ABSENT = 1, (0, 0)


def scan_lines(kernels: Scanner, x: np.ndarray, axis: int, target: np.ndarray) -> bool:
    """Scan `x` into `target` and return True, unless that takes a large copy."""
    if x.ndim == 1:
        views = address_of(x), 0, x.strides[0], 0, address_of(target), 0, target.strides[0], 0
        kernels.run((1, len(x), 1), views)
        return True
    if not target.flags.c_contiguous:
        steps = [-abs(stride) for stride in target.strides]
        order = sorted(range(x.ndim), key=steps.__getitem__)
        x, target, axis = x.transpose(order), target.transpose(order), order.index(axis)
    lengths = x.shape
    shape = math.prod(lengths[:axis]), lengths[axis], math.prod(lengths[axis + 1 :])
    if shape[1] == shape[2] == 1:  # as columns, they share the cost of opening a line
        shape = 1, 1, shape[0]
    source, lines = reshaped(x, shape), reshaped(target, shape)
    if source is not None and lines is not None:
        _run(kernels, source, lines)
    elif x.size <= _FEW_TO_MERGE and shape[1] <= TILE:
        kernels.on_objects(id(x), id(target), axis)
    elif not _scan_in_parts(kernels, x, axis, target):
        if x.size > FEW_TO_COPY:
            return False
        written = np.empty(shape, target.dtype) if lines is None else lines
        if source is None and x.dtype == target.dtype:  # the result has room for the copy
            source = written
            source.reshape(lengths, copy=False)[...] = x
        _run(kernels, x.reshape(shape) if source is None else source, written)
        if lines is None:
            target[...] = written.reshape(lengths)
    return True


def scan_end_to_end(kernels: Scanner, x: np.ndarray, dtype: DType) -> np.ndarray | None:
    """Scan `x` as if flattened, where it lies. None, unless its rows are evenly spaced.

    One thread takes the rows in order, and each starts from the last result of the one before.
    """
    rows = reshaped(x, (x.size // x.shape[-1], x.shape[-1], 1))
    if rows is None:
        return None
    result = np.empty(x.size, dtype)
    lines = result.reshape(rows.shape)
    kernels.run(rows[:1].shape, _views(rows, lines), alone=True)
    ends = address_of(lines[0, -1]), lines.strides[0], 0, 0
    kernels.run(rows[1:].shape, _views(rows[1:], lines[1:]), ends, seeded=True, alone=True)
    return result


def reshaped(x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | None:
    """A view of `x` with this shape, or None if that takes a copy."""
    try:
        return x.reshape(shape, copy=False)
    except ValueError:
        return None


def _run(kernels: Scanner, x: np.ndarray, target: np.ndarray) -> None:
    kernels.run(x.shape, _views(x, target))


def _views(x: np.ndarray, target: np.ndarray) -> Views:
    return address_of(x), *x.strides, address_of(target), *target.strides


def _scan_in_parts(kernels: Scanner, x: np.ndarray, axis: int, target: np.ndarray) -> bool:
    """Give the kernels two of the other axes and loop over the rest, if the parts are not small."""
    layouts = [Layout(array.dtype, array.shape, array.strides) for array in (x, target)]
    before, after = merge_axes(layouts, range(axis)), merge_axes(layouts, range(axis + 1, x.ndim))
    inner, across = after.pop() if after else _ABSENT
    *rest, (outer, down) = sorted(before + after) or [_ABSENT]
    shape = outer, x.shape[axis], inner
    if math.prod(shape) < (LEAST_SHARED_PART if x.size > FEW_TO_COPY else _LEAST_PART):
        return False
    reading, writing = zip(down, (x.strides[axis], target.strides[axis]), across, strict=True)
    starts = [(address_of(x), address_of(target))]
    for count, (x_step, target_step) in rest:
        pairs = itertools.product(starts, range(count))
        starts = [(read + i * x_step, write + i * target_step) for (read, write), i in pairs]
    pages.claim(address_of(target), layouts[1], threads.worthwhile(x.size, ELEMENTS_PER_THREAD))
    kernels.run_parts(shape, [(read, *reading, write, *writing) for read, write in starts])
    return True
