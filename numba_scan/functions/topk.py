"""`topk`."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.lib.array_utils import normalize_axis_index

from numba_scan.core.dtypes import INDEX, native
from numba_scan.core.layout import dense
from numba_scan.core.picking import Pick, PickingPrimitive
from numba_scan.core.planner import Planner
from numba_scan.core.primitive import Call, Device, DTypes, Layouts, Operands, present
from numba_scan.core.problems import Method, Sort
from numba_scan.core.rules import Point, Values, resized
from numba_scan.dispatch import apply
from numba_scan.dispatch.recall import recalling
from numba_scan.functions.arguments import as_size, refuse_columns, resolve_method
from numba_scan.operations import sorts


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
    device: Device = None,
    stream: Any = None,
    method: Method | None = None,
) -> TopK:
    """The `k` largest or smallest keys along an axis, in order, and their indices.

    The indices are the first `k` of `argsort(a, axis, descending=largest)`. So of equal keys the
    earliest are taken, and NaN comes last, unlike in PyTorch.

    Examples:
        >>> topk([3, 9, 1, 9, 4], 3)
        TopK(values=array([9, 9, 4]), indices=array([1, 3, 4]))
    """
    refuse_columns(a, "a", "stack them, or make a call for each")
    options = TopkOptions(as_size(k), operator.index(axis), bool(largest), resolve_method(method))
    return TopK(*apply(TOPK, (a,), options, (), device, stream))


class TopkOptions(NamedTuple):
    k: int
    axis: int
    largest: bool
    method: Method
    nan_is_greatest: bool = False  # as in PyTorch


class TopkPrimitive(PickingPrimitive[TopkOptions]):
    name, options_type = "topk", TopkOptions

    def infer(self, inputs: Operands, options: TopkOptions, outs: DTypes) -> Layouts:
        keys, k = sorts.check_keys(inputs[0]), options.k
        axis = normalize_axis_index(options.axis, len(keys.shape))
        length, shape = keys.shape[axis], resized(keys.shape, axis, k)
        if not 0 <= k <= length:
            raise ValueError(f"k must be from 0 to the length of the axis, {length}, not {k}")
        sorts.check_index_dtype(keys.adapter.widen(INDEX), length)
        return [dense(keys.dtype, shape), dense(keys.adapter.widen(INDEX), shape)]

    def plan(self, plan: Planner, call: Call, options: TopkOptions) -> None:
        (keys,), (values, indices) = present(call.inputs), call.results
        if values.size:
            axes = sorts.axes_of(keys.layout, options.axis)
            job = Sort(
                sorts.source_table(plan, keys, axes),
                options.method,
                descending=options.largest,
                key_target=sorts.target_table(plan, values, axes, native(keys.dtype)),
                indices=sorts.target_table(plan, indices, axes, INDEX),
                nan_is_greatest=options.nan_is_greatest,
            )
            plan.topk(job)

    def row_axis(self, options: TopkOptions) -> int:
        return options.axis

    def picks(self, at: Point[TopkOptions]) -> Sequence[Pick]:
        _, indices = at.results
        return [Pick(input=0, result=0, axis=at.options.axis % indices.ndim, indices=indices)]

    def saves(self, at: Point[TopkOptions], wanted: Sequence[bool]) -> Values:
        _, indices = at.results
        return [indices]


TOPK = TopkPrimitive()
