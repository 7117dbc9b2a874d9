"""`topk`."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.lib.array_utils import normalize_axis_index

from numba_scan.core.array import HOST
from numba_scan.core.dtypes import DType
from numba_scan.core.layout import Layout, dense
from numba_scan.core.primitive import Call, Primitive
from numba_scan.core.problems import Method
from numba_scan.core.rules import Namespace, Point, Saved, Values
from numba_scan.core.sort_problem import SortAddresses
from numba_scan.cpu import topk as on_cpu
from numba_scan.dispatch import apply
from numba_scan.functions.arguments import Device, as_size, resolve_method
from numba_scan.functions.planning import rows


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

    def plan(self, plan: Any, call: Call, options: TopkOptions) -> None:
        (keys,), (values, indices), k = call.inputs, call.results, options.k
        if keys is None or not values.layout.size:
            return
        axes = rows.axes_of(keys.layout, options.axis)
        problem = rows.problem_of(keys.layout, axes, options.largest, None, options.method)
        shape = values.layout.shape
        source = rows.source_rows(plan, keys, dense(problem.dtype, keys.layout.shape, axes))
        values = rows.target_rows(plan, values, dense(problem.dtype, shape, axes))
        indices = rows.target_rows(plan, indices, dense(rows.INDEX, shape, axes))
        addresses = source.address, values.address, indices.address
        if plan.device == HOST:
            numpy_allowed = plan.numpy_allowed
            plan.step(
                lambda *at: on_cpu.topk(problem, k, SortAddresses(*at), numpy_allowed), *addresses
            )
        else:
            from numba_scan.cuda.select import plan as on_gpu

            on_gpu.topk(plan, problem, k, SortAddresses(*addresses))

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

    def batch(
        self,
        xp: Namespace,
        inputs: Values,
        batched: Sequence[bool],
        size: int,
        options: TopkOptions,
    ) -> Values | None:
        axis = normalize_axis_index(options.axis, inputs[0].ndim - 1)
        return xp.apply(self, tuple(inputs), options._replace(axis=axis + 1))


TOPK = TopkPrimitive()
