"""`run_length_encode` and `reduce_by_key`, which work on runs of equal neighbours."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from numba_scan.core.dtypes import native
from numba_scan.core.layout import Layout, dense
from numba_scan.core.picking import Pick, PickingPrimitive
from numba_scan.core.planner import Planner
from numba_scan.core.primitive import Call, Device, DTypes, Layouts, Operands, present
from numba_scan.core.problems import Compaction, Method, Reduction
from numba_scan.core.rules import Batch, Namespace, Options, Point, Value, Values, resized
from numba_scan.dispatch.recall import recalling
from numba_scan.dispatch.sized import apply_sized
from numba_scan.functions import operands, sizes
from numba_scan.functions.arguments import resolve_method
from numba_scan.functions.compress import check_elements, kept_by
from numba_scan.functions.operators import resolve_op, resolve_transform
from numba_scan.functions.sizes import Fill
from numba_scan.interop import Operand
from numba_scan.operations.associativity import check_associativity
from numba_scan.operations.scans import Scan
from numba_scan.operators.neighbours import differ
from numba_scan.operators.snapshot import Snapshot


@recalling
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
    options = RunOptions(
        sizes.resolve_size(size), sizes.resolve_fill(fill_value), resolve_method(method)
    )
    return tuple(apply_sized(RUN_LENGTH_ENCODE, (a,), options, (), device, stream))


@recalling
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
    chosen, mapped = resolve_op(op), resolve_transform(transform)
    arrays, _, wanted, _, tuples = operands.as_groups(x, chosen, mapped, None, dtype, None)
    sizing = sizes.resolve_size(size), sizes.resolve_fill(fill_value), resolve_method(method)
    options = ReduceByKeyOptions(*sizing, chosen, wanted, tuples, mapped)
    firsts, *totals = apply_sized(REDUCE_BY_KEY, (keys, *arrays), options, (), device, stream)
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


class _RunsPrimitive(PickingPrimitive[Options]):
    """The first input is the keys, and the first result has the first key of each run."""

    def picks(self, at: Point[Options]) -> Sequence[Pick]:
        return [kept_by(at, _heads(at.xp, at.inputs[0]))]

    def saves(self, at: Point[Options], wanted: Sequence[bool]) -> Values:
        return at.inputs[:1]


class RunLengthPrimitive(_RunsPrimitive[RunOptions]):
    name, options_type = "run_length_encode", RunOptions

    def infer(self, inputs: Operands, options: RunOptions, outs: DTypes) -> Layouts:
        values, length = _keys_and_length(inputs[0], "a", options)
        return [values, dense(length.dtype, values.shape), length]

    def plan(self, plan: Planner, call: Call, options: RunOptions) -> None:
        (a,), (values, counts, length) = present(call.inputs), map(plan.writable, call.results)
        a = plan.readable(a)
        job = Compaction(a, length, values.size, options.method, runs=True, counts=counts)
        plan.compact(job._replace(sources=[a], targets=[values]))
        sizes.pad_results(plan, options, length, [values], [counts])


class ReduceByKeyPrimitive(_RunsPrimitive[ReduceByKeyOptions]):
    """The inputs are the keys and the arrays of `x`.

    The derivatives of its totals are in `rules/reduce.py`.
    """

    name, options_type = "reduce_by_key", ReduceByKeyOptions

    def infer(self, inputs: Operands, options: ReduceByKeyOptions, outs: DTypes) -> Layouts:
        firsts, length = _keys_and_length(inputs[0], "keys", options)
        keys, *sources = present(inputs)
        shape, _ = operands.common_layout(sources)
        own = operands.result_dtypes(options, sources, ())
        if shape[:1] != keys.shape:
            raise ValueError(f"keys has shape {keys.shape}, but must run along axis 0 of {shape}")
        shape = resized(shape, 0, sizes.result_length(options, shape[0], *own))
        return [firsts, *[dense(dtype, shape) for dtype in own], length]

    def plan(self, plan: Planner, call: Call, options: ReduceByKeyOptions) -> None:
        keys, *sources = present(call.inputs)
        firsts, *totals, length = map(plan.writable, call.results)
        chosen = operands.operator_of(plan, options, sources, totals, call.inferred[1:-1])
        sources = operands.broadcast(sources)
        check_associativity(plan, Scan(chosen, 0, options.method, keys=keys), sources)
        job = Reduction(chosen, 0, options.method, sources, totals)
        plan.reduce(job._replace(keys=keys, firsts=firsts, length=length))
        sizes.pad_results(plan, options, length, [firsts, *totals])

    def check_derivative(self, inputs: Operands, options: ReduceByKeyOptions) -> None:
        totals = self.infer(inputs, options, ())[1:-1]
        operands.check_derivative(options, present(inputs[1:]), totals)

    def like(self, inputs: Operands, options: ReduceByKeyOptions, result: int) -> int:
        return min(result, 1)

    def batch(self, calls: Batch[ReduceByKeyOptions]) -> Values | None:
        """With the same keys for all, a batch is more columns."""
        xp, (keys, *_), batched, _, options = calls
        if batched[0]:
            return None
        arrays = map(calls.stacked, range(1, len(batched)))
        columns = [None if x is None else xp.moveaxis(x, 0, 1) for x in arrays]
        firsts, *totals, length = xp.apply(self, (keys, *columns), options)
        totals = [xp.moveaxis(total, 1, 0) for total in totals]
        return [calls.repeated(firsts), *totals, calls.repeated(length)]


def _keys_and_length(
    given: Operand | None, name: str, options: sizes.SizedOptions
) -> tuple[Layout, Layout]:
    """The layouts of the runs' first keys, and of their number."""
    keys = check_elements(given, name)
    if len(keys.shape) != 1:
        raise ValueError(f"{name} must be one-dimensional, but has shape {keys.shape}")
    dtype, (count,) = native(keys.dtype), keys.shape
    firsts = dense(dtype, (sizes.result_length(options, count, dtype),))
    return firsts, dense(sizes.index_dtype(keys.adapter, count), ())


def _heads(xp: Namespace, keys: Value) -> Value:
    """Whether each key starts a run."""
    first = xp.broadcast_to(xp.asarray(True, np.dtype(bool), keys), keys[:1].shape)
    return xp.concat([first, differ(keys[1:], keys[:-1])], 0)


RUN_LENGTH_ENCODE = RunLengthPrimitive()
REDUCE_BY_KEY = ReduceByKeyPrimitive()
