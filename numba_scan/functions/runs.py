"""`run_length_encode` and `reduce_by_key`, which work on runs of equal neighbours."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from numba_scan.core.dtypes import DType
from numba_scan.core.layout import Layout, dense
from numba_scan.core.planner import Planner
from numba_scan.core.primitive import Call, Operands, Primitive
from numba_scan.core.problems import Compaction, KeyedReduction, Method
from numba_scan.core.rules import Namespace, Point, Saved, Value, Values
from numba_scan.dispatch.sized import apply_sized
from numba_scan.functions import operands
from numba_scan.functions.arguments import Device, resolve_method
from numba_scan.functions.compress import COMPRESS, CompressOptions, element_dtype, scatter_back
from numba_scan.functions.reduce import check_is_sum
from numba_scan.functions.sizes import (
    ZERO,
    Fill,
    fill_as,
    index_dtype,
    resolve_fill,
    resolve_size,
)
from numba_scan.interop import Operand
from numba_scan.operations.associativity import check_associativity
from numba_scan.operations.lines import Scan
from numba_scan.operators.snapshot import Snapshot


def run_length_encode(
    a: Any,
    *,
    size: int | None = None,
    fill_value: Any = 0,
    device: Device = None,
    stream: Any = None,
    method: Method | None = None,
) -> tuple[Any, ...]:
    """The first element and the length of each run of equal neighbours in a one-dimensional array.

    Each NaN is a run of its own. `size` and `fill_value` are as in `compress`, but counts are
    padded with 0.

    Returns:
        `(values, counts)`, and with `size` also the number of runs.

    Examples:
        >>> run_length_encode([7, 7, 2, 7, 7, 7])
        (array([7, 2, 7]), array([2, 1, 3]))
    """
    options = RunOptions(resolve_size(size), resolve_fill(fill_value), resolve_method(method))
    return tuple(apply_sized(RUN_LENGTH_ENCODE, (a,), options, device, stream))


def reduce_by_key(
    keys: Any,
    x: Any,
    op: str | np.ufunc | Callable[[Any, Any], Any] = "add",
    *,
    dtype: Any = None,
    transform: Callable[[Any], Any] | None = None,
    size: int | None = None,
    fill_value: Any = 0,
    device: Device = None,
    stream: Any = None,
    method: Method | None = None,
) -> tuple[Any, ...]:
    """The total of `op` over each run of equal neighbours in `keys`.

    `keys` is one-dimensional, and runs along the first axis of `x`. To bring all equal keys
    together, sort first. `x`, `op`, `dtype` and `transform` are as in `scan`, and `size` and
    `fill_value` as in `compress`.

    Returns:
        `(keys, totals)` with an entry for each run, and with `size` also the number of runs.

    Examples:
        >>> reduce_by_key([7, 7, 2, 7], [1.0, 2.0, 3.0, 4.0])
        (array([7, 2, 7]), array([3., 3., 4.]))
    """
    chosen, mapped = operands.resolve_op(op), operands.resolve_transform(transform)
    arrays, _, wanted, _, tuples = operands.as_groups(x, chosen, mapped, None, dtype, None)
    sizing = resolve_size(size), resolve_fill(fill_value), resolve_method(method)
    options = ReduceByKeyOptions(*sizing, chosen, wanted, tuples, mapped)
    try:
        firsts, *totals = apply_sized(REDUCE_BY_KEY, (keys, *arrays), options, device, stream)
    except Exception as error:
        raise operands.explained(chosen, error) from error.__cause__
    if size is None:
        return firsts, operands.as_returned(totals, options)
    return firsts, operands.as_returned(totals[:-1], options), totals[-1]


class RunOptions(NamedTuple):
    size: int | None
    fill: Fill
    method: Method


class ReduceByKeyOptions(NamedTuple):
    size: int | None
    fill: Fill
    method: Method
    op: str | Snapshot
    dtypes: tuple[Any, ...]
    tuples: bool = False
    transform: Snapshot | None = None


class RunLengthPrimitive(Primitive[RunOptions]):
    name, options_type = "run_length_encode", RunOptions

    def infer(self, inputs: Any, options: RunOptions, outs: Sequence[DType]) -> Sequence[Layout]:
        values, length = _keys_and_length(inputs[0], "a", options)
        return [values, dense(length.dtype, values.shape), length]

    def plan(self, plan: Planner, call: Call, options: RunOptions) -> None:
        (a,), (values, counts, length) = call.inputs, map(plan.writable, call.results)
        assert a is not None
        a = plan.readable(a)
        size, method = values.layout.size, options.method
        plan.compact(Compaction(a, length, size, method, True, [a], [values], counts=counts))
        if options.size is not None:
            plan.pad(values, 0, length, fill_as(options.fill, values.layout.dtype))
            plan.pad(counts, 0, length, fill_as(ZERO, counts.layout.dtype))

    def jvp(self, xp: Namespace, at: Point, tangents: Values, options: RunOptions) -> Values:
        return [_keys_tangent(xp, at.inputs[0], tangents[0], options), None, None]

    def vjp(
        self,
        xp: Namespace,
        at: Point,
        cotangents: Values,
        wanted: Sequence[bool],
        options: RunOptions,
    ) -> Values:
        is_head = _heads(xp, at.inputs[0])
        return [scatter_back(xp, cotangents[0], 0, is_head, is_head, options.method)]

    def saves(self, at: Point, wanted: Sequence[bool], options: RunOptions) -> Saved:
        return Saved((0,))


class ReduceByKeyPrimitive(Primitive[ReduceByKeyOptions]):
    """The inputs are the keys and the arrays of `x`."""

    name, options_type = "reduce_by_key", ReduceByKeyOptions

    def infer(
        self, inputs: Any, options: ReduceByKeyOptions, outs: Sequence[DType]
    ) -> Sequence[Layout]:
        keys, length = _keys_and_length(inputs[0], "keys", options)
        sources = [source for source in inputs[1:] if source]
        own, shape = operands.result_dtypes(options, sources, ()), sources[0].layout.shape
        if shape[:1] != inputs[0].layout.shape:
            raise ValueError(
                f"keys has shape {inputs[0].layout.shape}, but must run along axis 0 of {shape}"
            )
        if options.size is not None:
            for dtype in own:
                fill_as(options.fill, dtype)
        return [keys, *[dense(dtype, (*keys.shape, *shape[1:])) for dtype in own], length]

    def plan(self, plan: Planner, call: Call, options: ReduceByKeyOptions) -> None:
        keys, *sources = [array for array in call.inputs if array]
        firsts, *totals, length = map(plan.writable, call.results)
        chosen = operands.operator_of(plan, options, sources, totals, call.inferred[1:-1])
        check_associativity(plan, Scan(chosen, 0, options.method, keys=keys), sources)
        job = KeyedReduction(chosen, options.method, keys, sources, firsts, totals, length)
        plan.reduce_by_key(job)
        if options.size is not None:
            for result in (firsts, *totals):
                plan.pad(result, 0, length, fill_as(options.fill, result.layout.dtype))

    def like(self, inputs: Operands, options: ReduceByKeyOptions, result: int) -> int:
        return min(result, 1)

    def jvp(
        self, xp: Namespace, at: Point, tangents: Values, options: ReduceByKeyOptions
    ) -> Values:
        keys, totals = at.inputs[0], [None] * (len(at.results) - 2)
        if any(tangent is not None for tangent in tangents[1:]):
            check_is_sum(self.name, options)
            dx = xp.asarray(tangents[1], xp.dtype(at.results[1]), at.results[1])
            totals = [xp.apply(self, (keys, dx), options._replace(fill=ZERO))[1]]
        return [_keys_tangent(xp, keys, tangents[0], options), *totals, None]

    def vjp(
        self,
        xp: Namespace,
        at: Point,
        cotangents: Values,
        wanted: Sequence[bool],
        options: ReduceByKeyOptions,
    ) -> Values:
        is_head, gradients = _heads(xp, at.inputs[0]), [None] * len(at.inputs)
        if wanted[0] and cotangents[0] is not None:
            gradients[0] = scatter_back(xp, cotangents[0], 0, is_head, is_head, options.method)
        if any(wanted[1:]) and any(g is not None for g in cotangents[1:]):
            check_is_sum(self.name, options)
            gradients[1] = scatter_back(xp, cotangents[1], 0, is_head, None, options.method)
        return gradients

    def saves(self, at: Point, wanted: Sequence[bool], options: ReduceByKeyOptions) -> Saved:
        return Saved((0,))

    def batch(
        self,
        xp: Namespace,
        inputs: Values,
        batched: Sequence[bool],
        size: int,
        options: ReduceByKeyOptions,
    ) -> Values | None:
        """With the same keys for all, a batch is more columns."""
        if batched[0]:
            return None
        arrays = [
            None if x is None else xp.moveaxis(xp.with_batch(x, has, size), 0, 1)
            for x, has in zip(inputs[1:], batched[1:], strict=True)
        ]
        firsts, *totals, length = xp.apply(self, (inputs[0], *arrays), options)
        firsts, length = (xp.with_batch(each, False, size) for each in (firsts, length))
        return [firsts, *[xp.moveaxis(total, 1, 0) for total in totals], length]


def _keys_and_length(
    keys: Operand, name: str, options: RunOptions | ReduceByKeyOptions
) -> tuple[Layout, Layout]:
    """The layouts of the runs' first keys, and of their number."""
    dtype, shape = element_dtype(keys, name), keys.layout.shape
    if len(shape) != 1:
        raise ValueError(f"{name} must be one-dimensional, but has shape {shape}")
    if options.size is not None:
        fill_as(options.fill, dtype)
    firsts = dense(dtype, shape if options.size is None else (options.size,))
    return firsts, dense(index_dtype(keys.adapter, shape[0]), ())


def _heads(xp: Namespace, keys: Value) -> Value:
    """Whether each key starts a run."""
    first = xp.broadcast_to(xp.asarray(True, np.dtype(bool), keys), keys[:1].shape)
    return xp.concat([first, keys[1:] != keys[:-1]], 0)


def _keys_tangent(
    xp: Namespace, keys: Value, tangent: Value, options: RunOptions | ReduceByKeyOptions
) -> Value:
    if tangent is None:
        return None
    firsts = CompressOptions(None, options.size, ZERO, options.method)
    return xp.apply(COMPRESS, (tangent, _heads(xp, keys)), firsts)[0]


RUN_LENGTH_ENCODE = RunLengthPrimitive()
REDUCE_BY_KEY = ReduceByKeyPrimitive()
