"""`compress` and `flatnonzero`."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import compress as numpy_compress  # so that a program may put ours in their place
from numpy import flatnonzero as numpy_flatnonzero
from numpy.lib.array_utils import normalize_axis_index

from numba_scan.core import dtypes
from numba_scan.core.array import HOST
from numba_scan.core.dtypes import DType
from numba_scan.core.errors import UnsupportedInputError
from numba_scan.core.layout import Layout, dense
from numba_scan.core.planner import Planner
from numba_scan.core.primitive import Call, Operands, Primitive
from numba_scan.core.problems import Compaction, Method
from numba_scan.core.rules import Namespace, Point, Saved, Value, Values, resized
from numba_scan.dispatch.sized import apply_sized
from numba_scan.functions.arguments import Device, resolve_method
from numba_scan.functions.scan import SCAN, ScanOptions
from numba_scan.functions.sizes import (
    ZERO,
    Fill,
    fill_as,
    index_dtype,
    resolve_fill,
    resolve_size,
)
from numba_scan.interop import Operand
from numba_scan.operations.lines import flattened


def compress(
    condition: Any,
    a: Any,
    axis: int | None = None,
    out: Any = None,
    *,
    size: int | None = None,
    fill_value: Any = 0,
    device: Device = None,
    stream: Any = None,
    method: Method | None = None,
) -> Any:
    """The elements or slices of `a` where `condition` is true, in order, as `numpy.compress`.

    Args:
        condition: One value for each position along `axis`. Positions past its end are left out.
        a: The array to take from.
        axis: The axis to take slices along. By default `a` is flattened.
        out: Where to write the result, for host arrays and with no `size`.
        size: Cut or pad the result to this length, so that the call need not wait for the GPU.
        fill_value: What to pad with.

    Returns:
        An array of the same kind as `a`. With `size`, that and the true length, as a 0-d array.

    Examples:
        >>> compress([True, False, True], [5, 6, 7])
        array([5, 7])
        >>> compress([True, False, True], [5, 6, 7], size=4, fill_value=-1)
        (array([ 5,  7, -1, -1]), array(2))
    """
    axis = None if axis is None else operator.index(axis)
    options = CompressOptions(
        axis, resolve_size(size), resolve_fill(fill_value), resolve_method(method)
    )
    if out is not None and size is not None:
        raise TypeError("out cannot be combined with size")
    outs = () if out is None else (out,)
    results = apply_sized(COMPRESS, (a, condition), options, device, stream, outs)
    return results[0] if size is None else tuple(results)


def flatnonzero(
    a: Any,
    *,
    size: int | None = None,
    fill_value: int = 0,
    device: Device = None,
    stream: Any = None,
    method: Method | None = None,
) -> Any:
    """The indices at which the flattened `a` is not zero, as `numpy.flatnonzero`.

    `size` and `fill_value` are as in `compress`.

    Examples:
        >>> flatnonzero([[0, 3], [4, 0]])
        array([1, 2])
    """
    options = CompressOptions(
        None, resolve_size(size), resolve_fill(fill_value), resolve_method(method)
    )
    results = apply_sized(FLATNONZERO, (a,), options, device, stream)
    return results[0] if size is None else tuple(results)


class CompressOptions(NamedTuple):
    axis: int | None
    size: int | None
    fill: Fill
    method: Method


class _LongConditionError(UnsupportedInputError, IndexError):
    """NumPy takes a condition that is longer than the axis, if the rest of it is false."""


def _suits_numpy(inputs: Any, options: CompressOptions, results: Sequence[Layout]) -> bool:
    """NumPy counts before it allocates, which saves the copy that cuts a result to its length."""
    given = [array.layout.dtype for array in inputs]
    return options.size is None and all(d.isnative and d != dtypes.BFLOAT16 for d in given)


def element_dtype(array: Operand | None, name: str) -> DType:
    """The dtype of an array whose elements are only compared or moved. Strings need the host."""
    if array is None:
        raise TypeError(f"{name} must be an array, not None")
    dtype = array.layout.dtype
    is_plain = (
        array.device == HOST and not (dtype.hasobject or dtype.kind == "T") and dtype.itemsize
    )
    if not (is_plain or dtypes.is_supported(dtypes.native(dtype))):
        raise UnsupportedInputError(
            f"{name} has dtype {dtypes.name(dtype)}, which is not supported"
        )
    return dtypes.native(dtype)


class CompressPrimitive(Primitive[CompressOptions]):
    """The inputs are `a` and the condition."""

    name, options_type = "compress", CompressOptions

    def infer(
        self, inputs: Any, options: CompressOptions, outs: Sequence[DType]
    ) -> Sequence[Layout]:
        a, condition = inputs
        if len(outs) == 1:  # a framework's own buffers would include the length
            raise UnsupportedInputError("out is taken only with host arrays")
        dtype, _ = element_dtype(a, "a"), element_dtype(condition, "condition")
        if len(condition.layout.shape) != 1:
            raise ValueError(
                f"condition must be a 1-d array, but has shape {condition.layout.shape}"
            )
        shape = (a.layout.size,) if options.axis is None else a.layout.shape or (1,)
        axis, (count,) = normalize_axis_index(options.axis or 0, len(shape)), condition.layout.shape
        if count > shape[axis]:
            raise _LongConditionError(
                f"condition has {count} elements, but the axis has only {shape[axis]}"
            )
        if options.size is not None:
            fill_as(options.fill, dtype)
        shape = resized(shape, axis, count if options.size is None else options.size)
        return [dense(dtype, shape), dense(index_dtype(a.adapter, count), ())]

    def plan(self, plan: Planner, call: Call, options: CompressOptions) -> None:
        (a, condition), (target, length) = call.inputs, map(plan.writable, call.results)
        assert a is not None
        assert condition is not None
        dtype, shape, _ = target.layout
        axis = (options.axis or 0) % len(shape)
        job = Compaction(condition, length, shape[axis], options.method)
        if len(shape) > 1:
            at = plan.temporary(dense(length.layout.dtype, (min(job.size, condition.layout.size),)))
            plan.compact(job._replace(indices=at))
            plan.take(target, a, axis, at, length)
        else:
            source = flattened(plan, a) if a.layout.size else a
            plan.compact(job._replace(sources=[source], targets=[target]))
        if options.size is not None:
            plan.pad(target, axis, length, fill_as(options.fill, dtype))

    def may_stay_on_host(self, inputs: Operands, index: int) -> bool:
        return index == 1

    def varying_axes(self, options: CompressOptions) -> Sequence[int | None]:
        return [options.axis or 0]

    def in_numpy(self, inputs: Values, outs: Values, options: CompressOptions) -> Values | None:
        if options.size is not None:
            return None
        try:
            return [numpy_compress(inputs[1], inputs[0], options.axis, *outs), None]
        except IndexError as error:
            if isinstance(error.__context__, _LongConditionError):  # which says more
                return None
            raise

    suits_numpy = staticmethod(_suits_numpy)

    def jvp(self, xp: Namespace, at: Point, tangents: Values, options: CompressOptions) -> Values:
        if tangents[0] is None:  # only the condition has one
            return [None, None]
        return [xp.apply(self, (tangents[0], at.inputs[1]), options._replace(fill=ZERO))[0], None]

    def vjp(
        self,
        xp: Namespace,
        at: Point,
        cotangents: Values,
        wanted: Sequence[bool],
        options: CompressOptions,
    ) -> Values:
        (a, condition), g = at.inputs, cotangents[0]
        axis = (options.axis or 0) % g.ndim
        is_kept = xp.asarray(condition != 0, np.dtype(bool), g)
        gradient = scatter_back(xp, g, axis, is_kept, is_kept, options.method)
        length = a.shape[axis] if g.ndim > 1 else math.prod(a.shape)
        if length > condition.shape[0]:
            rest = xp.full(resized(g.shape, axis, length - condition.shape[0]), 0, g)
            gradient = xp.concat([gradient, rest], axis)
        return [gradient.reshape(a.shape), None]

    def saves(self, at: Point, wanted: Sequence[bool], options: CompressOptions) -> Saved:
        return Saved((1,))

    def batch(
        self,
        xp: Namespace,
        inputs: Values,
        batched: Sequence[bool],
        size: int,
        options: CompressOptions,
    ) -> Values | None:
        a, condition = inputs
        if batched[1]:
            return None
        if options.axis is None or a.ndim == 1:
            a = a.reshape((size, math.prod(a.shape[1:])))
        axis = normalize_axis_index(options.axis or 0, a.ndim - 1) + 1
        kept, length = xp.apply(self, (a, condition), options._replace(axis=axis))
        return [kept, xp.with_batch(length, False, size)]


def scatter_back(
    xp: Namespace, g: Value, axis: int, is_kept: Value, is_wanted: Value | None, method: Method
) -> Value:
    """Give each wanted position the entry of `g` for the last kept one so far. Others get 0."""
    shape, size = resized(g.shape, axis, is_kept.shape[0]), g.shape[axis]
    if size == 0:
        return xp.full(shape, 0, g)
    (counts,) = xp.apply(SCAN, (is_kept, None, None, None), ScanOptions("add", 0, (None,), method))
    is_there = counts <= size if is_wanted is None else (counts <= size) & is_wanted
    along = resized((1,) * g.ndim, axis, is_kept.shape[0])
    entries = xp.broadcast_to((counts - 1).clip(0, size - 1).reshape(along), shape)
    return xp.where(is_there.reshape(along), xp.take_along_axis(g, entries, axis), 0)


class FlatnonzeroPrimitive(Primitive[CompressOptions]):
    name, options_type = "flatnonzero", CompressOptions

    def infer(
        self, inputs: Any, options: CompressOptions, outs: Sequence[DType]
    ) -> Sequence[Layout]:
        element_dtype(inputs[0], "a")
        count = inputs[0].layout.size
        dtype = index_dtype(inputs[0].adapter, count)
        if options.size is not None:
            fill_as(options.fill, dtype)
        return [dense(dtype, (count if options.size is None else options.size,)), dense(dtype, ())]

    def plan(self, plan: Planner, call: Call, options: CompressOptions) -> None:
        (a,), (indices, length) = call.inputs, map(plan.writable, call.results)
        assert a is not None
        flags = flattened(plan, a) if a.layout.size else a
        plan.compact(
            Compaction(flags, length, indices.layout.size, options.method, indices=indices)
        )
        if options.size is not None:
            plan.pad(indices, 0, length, fill_as(options.fill, indices.layout.dtype))

    def in_numpy(self, inputs: Values, outs: Values, options: CompressOptions) -> Values | None:
        return [numpy_flatnonzero(inputs[0]), None] if options.size is None else None

    suits_numpy = staticmethod(_suits_numpy)


COMPRESS = CompressPrimitive()
FLATNONZERO = FlatnonzeroPrimitive()
