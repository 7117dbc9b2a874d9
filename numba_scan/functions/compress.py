"""`compress` and `flatnonzero`."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import compress as numpy_compress  # so that a program may put ours in their place
from numpy import flatnonzero as numpy_flatnonzero
from numpy.lib.array_utils import normalize_axis_index

from numba_scan.core import dtypes
from numba_scan.core.array import HOST
from numba_scan.core.errors import UnsupportedInputError
from numba_scan.core.layout import dense
from numba_scan.core.picking import Pick, PickingPrimitive
from numba_scan.core.planner import Planner
from numba_scan.core.primitive import Call, Device, DTypes, Layouts, Operands, Primitive, present
from numba_scan.core.problems import Compaction, Method
from numba_scan.core.rules import Batch, Point, Value, Values, resized
from numba_scan.dispatch.recall import recalling
from numba_scan.dispatch.sized import apply_sized
from numba_scan.functions import sizes
from numba_scan.functions.arguments import resolve_method
from numba_scan.functions.sizes import ZERO, Fill
from numba_scan.interop import Operand
from numba_scan.operations.scans import flattened


@recalling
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
        axis, sizes.resolve_size(size), sizes.resolve_fill(fill_value), resolve_method(method)
    )
    if out is not None and size is not None:
        raise TypeError("out cannot be combined with size")
    outs = () if out is None else (out,)
    results = apply_sized(COMPRESS, (a, condition), options, outs, device, stream)
    return results[0] if size is None else tuple(results)


@recalling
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
        None, sizes.resolve_size(size), sizes.resolve_fill(fill_value), resolve_method(method)
    )
    results = apply_sized(FLATNONZERO, (a,), options, (), device, stream)
    return results[0] if size is None else tuple(results)


class CompressOptions(NamedTuple):
    axis: int | None
    size: int | None
    fill: Fill
    method: Method


class _LongConditionError(UnsupportedInputError, IndexError):
    """NumPy takes a condition that is longer than the axis, if the rest of it is false."""


def _suits_numpy(inputs: Operands, options: CompressOptions, results: Layouts) -> bool:
    """NumPy counts before it allocates, which saves the copy that cuts a result to its length."""
    given = [array.dtype for array in present(inputs)]
    return options.size is None and all(d.isnative and d != dtypes.BFLOAT16 for d in given)


def batch_of_slices(primitive: Primitive[Any], calls: Batch[Any]) -> Values | None:
    """For a primitive whose second input chooses slices of its first, if all calls share that."""
    xp, (a, choice), (_, is_each_its_own), _, options = calls
    if is_each_its_own:
        return None
    if options.axis is None or a.ndim == 1:
        a = calls.flattened(a)
    axis = normalize_axis_index(options.axis or 0, a.ndim - 1) + 1
    chosen, *length = xp.apply(primitive, (a, choice), options._replace(axis=axis))
    return [chosen, *map(calls.repeated, length)]


def check_elements(array: Operand | None, name: str) -> Operand:
    """An array whose elements are only compared or moved. Strings need the host."""
    if array is None:
        raise TypeError(f"{name} must be an array, not None")
    dtype = array.dtype
    is_plain = (
        array.device == HOST and not (dtype.hasobject or dtype.kind == "T") and dtype.itemsize
    )
    if not (is_plain or dtypes.is_supported(dtypes.native(dtype))):
        raise UnsupportedInputError(
            f"{name} has dtype {dtypes.name(dtype)}, which is not supported"
        )
    return array


class CompressPrimitive(PickingPrimitive[CompressOptions]):
    """The inputs are `a` and the condition."""

    name, options_type = "compress", CompressOptions

    def infer(self, inputs: Operands, options: CompressOptions, outs: DTypes) -> Layouts:
        if len(outs) == 1:  # a framework's own buffers would include the length
            raise UnsupportedInputError("out is taken only with host arrays")
        a, condition = check_elements(inputs[0], "a"), check_elements(inputs[1], "condition")
        if len(condition.shape) != 1:
            raise ValueError(f"condition must be a 1-d array, but has shape {condition.shape}")
        dtype = dtypes.native(a.dtype)
        shape = (a.size,) if options.axis is None else a.shape or (1,)
        axis, (count,) = normalize_axis_index(options.axis or 0, len(shape)), condition.shape
        if count > shape[axis]:
            raise _LongConditionError(
                f"condition has {count} elements, but the axis has only {shape[axis]}"
            )
        shape = resized(shape, axis, sizes.result_length(options, count, dtype))
        return [dense(dtype, shape), dense(sizes.index_dtype(a.adapter, count), ())]

    def plan(self, plan: Planner, call: Call, options: CompressOptions) -> None:
        (a, condition), (target, length) = present(call.inputs), map(plan.writable, call.results)
        axis = (options.axis or 0) % len(target.shape)
        job = Compaction(condition, length, target.shape[axis], options.method)
        if len(target.shape) > 1:
            at = plan.empty(length.dtype, min(job.size, condition.size))
            plan.compact(job._replace(indices=at))
            plan.take(target, a, axis, at, length)
        else:
            plan.compact(job._replace(sources=[flattened(plan, a)], targets=[target]))
        sizes.pad_results(plan, options, length, [target], axis=axis)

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

    def picks(self, at: Point[CompressOptions]) -> Sequence[Pick]:
        a, condition = at.inputs
        axis = (at.options.axis or 0) % at.results[0].ndim
        return [kept_by(at, at.xp.asarray(condition != 0, np.dtype(bool), a), axis)]

    def saves(self, at: Point[CompressOptions], wanted: Sequence[bool]) -> Values:
        _, condition = at.inputs
        return [condition]

    def batch(self, calls: Batch[CompressOptions]) -> Values | None:
        return batch_of_slices(self, calls)


def kept_by(at: Point[Any], mask: Value, axis: int = 0) -> Pick:
    """How a sized call's first result comes from its first input, if it keeps what `mask` marks."""
    xp, options = at.xp, CompressOptions(None, at.options.size, ZERO, at.options.method)
    indices, length = xp.apply(FLATNONZERO, (mask,), options)
    slots, shape = xp.arange(indices.shape[0], mask), (*[1] * axis, indices.shape[0])
    # The padding adds zeros to the gradient, which would queue if they all went to one element.
    indices = xp.where(slots < length, indices, slots % max(mask.shape[0], 1))
    return Pick(0, 0, axis, indices.reshape(shape), (slots < length).reshape(shape))


class FlatnonzeroPrimitive(Primitive[CompressOptions]):
    name, options_type = "flatnonzero", CompressOptions

    def infer(self, inputs: Operands, options: CompressOptions, outs: DTypes) -> Layouts:
        a = check_elements(inputs[0], "a")
        dtype = sizes.index_dtype(a.adapter, a.size)
        return [dense(dtype, (sizes.result_length(options, a.size, dtype),)), dense(dtype, ())]

    def plan(self, plan: Planner, call: Call, options: CompressOptions) -> None:
        (a,), (indices, length) = present(call.inputs), map(plan.writable, call.results)
        job = Compaction(flattened(plan, a), length, indices.size, options.method, indices=indices)
        plan.compact(job)
        sizes.pad_results(plan, options, length, [indices])

    def in_numpy(self, inputs: Values, outs: Values, options: CompressOptions) -> Values | None:
        return [numpy_flatnonzero(inputs[0]), None] if options.size is None else None

    suits_numpy = staticmethod(_suits_numpy)


COMPRESS = CompressPrimitive()
FLATNONZERO = FlatnonzeroPrimitive()
