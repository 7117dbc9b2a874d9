"""`topk`."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.lib.array_utils import normalize_axis_index

from numba_scan.core.dtypes import DType
from numba_scan.core.layout import Layout, dense
from numba_scan.core.planner import Planner
from numba_scan.core.primitive import Call, Primitive
from numba_scan.core.problems import Method, SortAddresses
from numba_scan.core.rules import Namespace, Point, Saved, Values
from numba_scan.dispatch import apply
from numba_scan.functions.arguments import Device, as_size, refuse_columns, resolve_method
from numba_scan.operations import rows


class TopK(NamedTuple):
    values: Any
    indices: Any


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


class TopkPrimitive(Primitive[TopkOptions]):
    name, options_type = "topk", TopkOptions

    def infer(self, inputs: Any, options: TopkOptions, outs: Sequence[DType]) -> Sequence[Layout]:
        dtype, shape, _ = rows.check_keys(inputs[0])
        axis = normalize_axis_index(options.axis, len(shape))
        if not 0 <= options.k <= shape[axis]:
            raise ValueError(
                f"k must be from 0 to the length of the axis, {shape[axis]}, not {options.k}"
            )
        index_dtype = inputs[0].adapter.widen(rows.INDEX)
        rows.check_index_dtype(index_dtype, shape[axis])
        shape = (*shape[:axis], options.k, *shape[axis + 1 :])
        return [dense(dtype, shape), dense(index_dtype, shape)]

    def row_axis(self, options: TopkOptions) -> int:
        return options.axis

    def plan(self, plan: Planner, call: Call, options: TopkOptions) -> None:
        (keys,), (values, indices), k = call.inputs, call.results, options.k
        if keys is None or not values.layout.size:
            return
        axes = rows.axes_of(keys.layout, options.axis)
        problem = rows.problem_of(keys.layout, axes, options.largest, None, options.method)
        shape = values.layout.shape
        source = rows.source_rows(plan, keys, dense(problem.dtype, keys.layout.shape, axes))
        values = rows.target_rows(plan, values, dense(problem.dtype, shape, axes))
        indices = rows.target_rows(plan, indices, dense(rows.INDEX, shape, axes))
        plan.topk(problem, k, SortAddresses(source.address, values.address, indices.address))

    def jvp(self, xp: Namespace, at: Point, tangents: Values, options: TopkOptions) -> Values:
        return [xp.take_along_axis(tangents[0], at.results[1], options.axis), None]

    def vjp(
        self,
        xp: Namespace,
        at: Point,
        cotangents: Values,
        wanted: Sequence[bool],
        options: TopkOptions,
    ) -> Values:
        length = at.inputs[0].shape[options.axis]
        return [
            xp.add_along_axis(
                cotangents[0], at.results[1], options.axis % at.results[1].ndim, length
            )
        ]

    def saves(self, at: Point, wanted: Sequence[bool], options: TopkOptions) -> Saved:
        return Saved((), (1,))


TOPK = TopkPrimitive()
