"""Plans `map`, `require` and `copy`. A copy is the driver's, a transposition, or else a `map`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from numba_scan.core.array import HOST, Array
from numba_scan.core.dtypes import is_supported
from numba_scan.core.layout import Layout, dense, memory_order, merge_axes, widest_access
from numba_scan.core.requirement import Requirement
from numba_scan.cuda.arguments import Report
from numba_scan.cuda.move import elementwise, transpose
from numba_scan.cuda.runtime.recorder import Recorder

_NO_REPORT = Report()
_LEAST_PLANE = 512  # elements; smaller planes would leave most of a transposed tile empty


def copy(plan: Recorder, target: Array, source: Array) -> None:
    if not target.size:
        return
    if target.device == HOST:
        plan.download(target, source)
    elif source.device != HOST:
        _copy_on_the_gpu(plan, target, source)
    elif is_supported(target.dtype) and _is_scalar(source):
        map_elements(plan, None, target, source)
    else:
        plan.upload(target, source)


def map_elements(
    plan: Recorder,
    function: Callable[..., Any] | None,
    target: Array,
    *sources: Array,
    report: Report = _NO_REPORT,
) -> None:
    if not target.size:
        return
    arrays = [
        (x if _is_scalar(x) else plan.readable(x)).broadcast_to(target.shape) for x in sources
    ]
    given = tuple([array.dtype for array in arrays])
    scalars = sum([_is_scalar(array) << number for number, array in enumerate(arrays)])
    bits = (0, 0) * len(arrays)
    if scalars:
        values = [x if _is_scalar(x) else plan.constant(np.zeros((), x.dtype)) for x in arrays]
        bits = plan.scalars(values, given)
    merged = merge_axes([x.layout for x in (target, *arrays)], memory_order(target.layout))
    merged = merged or [(1, (0,) * (1 + len(arrays)))]
    axes = tuple([elementwise.Axis(length, steps[0], steps[1:]) for length, steps in merged[::-1]])
    architecture, addresses = plan.gpu.architecture, tuple([array.address for array in arrays])
    spec = elementwise.MapSpec(
        function, given, target.dtype, scalars, len(axes), architecture, report != _NO_REPORT
    )
    blocks = -(-target.size // (elementwise.THREADS * elementwise.ITEMS))
    plan.launch(
        elementwise.build, spec, blocks, target.address, addresses, bits, target.size, axes, report
    )


def require(plan: Recorder, requirement: Requirement, values: Array) -> None:
    if values.device == HOST:
        Recorder.require(plan, requirement, values)
        return
    nowhere = Array(0, dense(np.dtype(bool), ()).broadcast_to(values.shape), plan.device)
    limits, report = map(plan.number, requirement.limits), plan.report(requirement.fault)
    map_elements(plan, requirement.is_bad, nowhere, values, *limits, report=report)


def _is_scalar(array: Array) -> bool:
    """Whether it is one value on the host, which can travel as a kernel's argument."""
    return array.device == HOST and not any(array.strides) and is_supported(array.dtype)


def _copy_on_the_gpu(plan: Recorder, target: Array, source: Array) -> None:
    """Only a cast needs the arrays aligned."""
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
    map_elements(plan, None, target, source)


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


def _try_transpose(plan: Recorder, target: Array, source: Array) -> bool:
    """Plan the copy if it changes which axis is innermost, and say whether it does."""
    size = target.dtype.itemsize
    axes = merge_axes((target.layout, source.layout), memory_order(target.layout))
    if not 2 <= len(axes) <= 3 or 16 % size or not (target.is_aligned() and source.is_aligned()):
        return False
    written = axes.pop()
    axes.sort(key=lambda axis: abs(axis[1][1]))
    read, outer = axes[0], axes[1] if len(axes) > 1 else (1, (0, 0))
    if not 0 < abs(read[1][1]) < abs(written[1][1]) or read[0] * written[0] < _LEAST_PLANE:
        return False

    # A tile is about square, unless one side of the plane is too short for that.
    spare_bits = transpose.TILE_BITS - (written[0] - 1).bit_length()
    read_bits = min((read[0] - 1).bit_length(), max(5, spare_bits))
    tile_bits = read_bits, transpose.TILE_BITS - read_bits, 0
    sides = [
        transpose.Axis(length, strides[0], strides[1], bits, -(-length >> bits))
        for (length, strides), bits in zip((read, written, outer), tile_bits, strict=True)
    ]
    blocks = sides[0].tiles * sides[1].tiles * sides[2].tiles
    plan.launch(transpose.build, size, blocks, target.address, source.address, *sides)
    return True
