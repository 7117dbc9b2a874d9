"""`topk`."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.lib.array_utils import normalize_axis_index

from numba_scan.core.dtypes import INDEX, native
from numba_scan.core.layout import dense
from numba_scan.core.picking import Pick, PickingPrimitive
from numba_scan.core.planner import Planner
from numba_scan.core.primitive import Call, Device, DTypes, Layouts, Operands, three
from numba_scan.core.problems import Method, Sort
from numba_scan.core.rules import Batch, Point, Values, as_indices, resized
from numba_scan.dispatch import apply
from numba_scan.dispatch.recall import recalling
from numba_scan.functions.arguments import as_size, check_per_row, refuse_columns, resolve_method
from numba_scan.operations import sorts
from numba_scan.operations.ragged import lengths_up_to
from numba_scan.operations.segments import check_offset_values, check_offsets


class TopK(NamedTuple):
    values: Any
    indices: Any


@recalling
def topk(
    a: Any,
    k: int,
    *,
    axis: int = -1,
    largest: bool = True,
    offsets: Any = None,
    lengths: Any = None,
    device: Device = None,
    stream: Any = None,
    method: Method | None = None,
) -> TopK:
    """The `k` largest or smallest keys along an axis, in order, and their indices.

    The indices are the first `k` of `argsort(a, axis, descending=largest)`. So of equal keys the
    earliest are taken, and NaN comes last, unlike in PyTorch.

    Args:
        offsets: The boundaries of segments along `axis`, as in `reduce`. In the results, that axis
            becomes two: (segments, k). The indices count from the start of each segment.
        lengths: How many keys of each row count, in the shape of `a` without `axis`. With this or
            `offsets`, there may be fewer than k. The other values are then 0, and their indices -1.

    Examples:
        >>> topk([3, 9, 1, 9, 4], 3)
        TopK(values=array([9, 9, 4]), indices=array([1, 3, 4]))
        >>> topk([3, 9, 1, 9, 4], 2, offsets=[0, 4, 5]).indices.tolist()
        [[1, 3], [0, -1]]
    """
    refuse_columns(a, "a", "stack them, or make a call for each")
    options = TopkOptions(as_size(k), operator.index(axis), bool(largest), resolve_method(method))
    inputs = (a,) if offsets is None and lengths is None else (a, offsets, lengths)
    return TopK(*apply(TOPK, inputs, options, (), device, stream))


class TopkOptions(NamedTuple):
    k: int
    axis: int
    largest: bool
    method: Method
    nan_is_greatest: bool = False  # as in PyTorch


class TopkPrimitive(PickingPrimitive[TopkOptions]):
    """The inputs are the keys, `offsets` and `lengths`."""

    name, options_type = "topk", TopkOptions

    def infer(self, inputs: Operands, options: TopkOptions, outs: DTypes) -> Layouts:
        (given, offsets, lengths), k = three(inputs), options.k
        keys = sorts.check_keys(given)
        axis = normalize_axis_index(options.axis, len(keys.shape))
        length, shape = keys.shape[axis], resized(keys.shape, axis, k)
        if k < 0 or (k > length and not (offsets or lengths)):
            raise ValueError(f"k must be from 0 to the length of the axis, {length}, not {k}")
        if offsets and lengths:
            raise ValueError("offsets and lengths cannot be combined")
        if offsets:
            shape = *shape[:axis], check_offsets(offsets, keys.shape, axis), *shape[axis:]
        if lengths:
            check_per_row(lengths, "lengths", (*shape[:axis], *shape[axis + 1 :]), integers=True)
            lengths.check_values(lengths_up_to(length).check)
        sorts.check_index_dtype(keys.adapter.widen(INDEX), length)
        return [dense(keys.dtype, shape), dense(keys.adapter.widen(INDEX), shape)]

    def plan(self, plan: Planner, call: Call, options: TopkOptions) -> None:
        (keys, offsets, lengths), (values, indices) = three(call.inputs), call.results
        assert keys
        *others, axis = axes = sorts.axes_of(keys.layout, options.axis)
        if offsets:
            check_offset_values(plan, offsets, keys.shape, axis)
        if lengths and (lengths.device != plan.device or not keys.size):
            plan.require(lengths_up_to(keys.shape[axis]), lengths)
        if not (keys.size and values.size):
            plan.fill(plan.writable(values))
            plan.fill(plan.writable(indices), -1)
            return
        result_axes = [*[x + (x > axis) for x in others], axis, axis + 1] if offsets else axes
        job = Sort(
            sorts.source_table(plan, keys, axes),
            options.method,
            descending=options.largest,
            key_target=sorts.target_table(plan, values, result_axes, native(keys.dtype)),
            indices=sorts.target_table(plan, indices, result_axes, INDEX),
            nan_is_greatest=options.nan_is_greatest,
            offsets=offsets and sorts.signed_integers(plan, offsets),
        )
        if lengths:
            rows = lengths.broadcast_to((*keys.shape[:axis], *keys.shape[axis + 1 :]))
            rows = sorts.signed_integers(plan, rows.with_axis(axis).transposed(others))
            job = job._replace(lengths=rows.reshaped(rows.size))
        plan.topk(job)

    def may_stay_on_host(self, inputs: Operands, index: int) -> bool:
        return index > 0

    def row_axis(self, options: TopkOptions) -> int:
        return options.axis

    def batch(self, calls: Batch[TopkOptions]) -> Values | None:
        (xp, inputs, batched, _, options), a = calls, calls.stacked(0)
        if any(batched[1:2]):
            return None
        lengths = [calls.for_each_row(2, a.ndim - 2)] if inputs[2:] else []
        axis = normalize_axis_index(options.axis, a.ndim - 1) + 1
        return xp.apply(self, (a, *inputs[1:2], *lengths), options._replace(axis=axis))

    def picks(self, at: Point[TopkOptions]) -> Sequence[Pick]:
        (xp, inputs, (_, indices), options), offsets = at, three(at.inputs)[1]
        shape, axis = inputs[0].shape, options.axis % inputs[0].ndim
        if len(inputs) == 1:
            return [Pick(input=0, result=0, axis=axis, indices=indices)]
        is_picked, ones = indices >= 0, (1,) * len(shape)
        if offsets is not None:
            starts = as_indices(xp, offsets[:-1], indices)
            indices = indices + starts.reshape(resized((*ones, 1), axis, starts.shape[0]))
        merged = resized(
            shape, axis, math.prod(indices.shape[axis : indices.ndim - len(shape) + axis + 1])
        )
        indices, is_picked = indices.reshape(merged), is_picked.reshape(merged)
        # The padding adds zeros to the gradient, which would queue if they all went to one element.
        slots = xp.arange(merged[axis], indices).reshape(resized(ones, axis, merged[axis]))
        indices = xp.where(is_picked, indices, slots) % max(shape[axis], 1)
        return [Pick(0, 0, axis, indices, is_picked, merged)]

    def saves(self, at: Point[TopkOptions], wanted: Sequence[bool]) -> Values:
        _, indices = at.results
        return [indices, *at.inputs[1:2]]


TOPK = TopkPrimitive()
