"""`reduce`."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numba_scan.core.layout import dense
from numba_scan.core.planner import Planner
from numba_scan.core.primitive import Call, Device, DTypes, Layouts, Operands, Primitive, present
from numba_scan.core.problems import Method, Reduction
from numba_scan.core.rules import Batch, Values, batch_lines
from numba_scan.dispatch import apply
from numba_scan.dispatch.recall import recalling
from numba_scan.functions import operands
from numba_scan.functions.arguments import resolve_method
from numba_scan.functions.operators import resolve_op, resolve_transform
from numba_scan.operations.associativity import check_associativity
from numba_scan.operations.indices import with_indices
from numba_scan.operations.initial import initial_shape
from numba_scan.operations.reduction import plan_reduction
from numba_scan.operations.scans import Scan
from numba_scan.operations.segments import check_offset_values, check_segments
from numba_scan.operators.snapshot import Snapshot


@recalling
def reduce(
    x: Any,
    op: str | np.ufunc | Callable[[Any, Any], Any] = "add",
    *,
    axis: int = -1,
    offsets: Any = None,
    initial: Any = None,
    dtype: Any = None,
    transform: Callable[[Any], Any] | None = None,
    return_indices: bool = False,
    out: Any = None,
    device: Device = None,
    stream: Any = None,
    method: Method | None = None,
) -> Any:
    """The total of `op` over each row along an axis, or over each segment of it.

    The arguments are those of `scan`. An empty row or segment gives `initial` or else the identity,
    so a custom `op` with `offsets` needs `initial`.

    Args:
        return_indices: For a maximum or a minimum, return `(values, indices)`. Each index is that
            of the first element that attains the value, as in `argmax`. It counts along the whole
            axis, and is -1 for an empty segment, or where no element beats `initial`.
    Returns:
        `out`, or an array of the same kind as `x`, without `axis`. With `offsets`, that axis has
        one entry for each segment. For a tuple, a tuple.

    Examples:
        >>> reduce([[3, 1, 2], [5, 4, 0]], "maximum")
        array([3, 5])
        >>> reduce([3, 1, 2, 5, 4], offsets=[0, 2, 2, 5])
        array([ 4,  0, 11])
        >>> reduce([3, 1, 2, 5, 5], "maximum", offsets=[0, 2, 5], return_indices=True)
        (array([3, 5]), array([0, 3]))
    """
    chosen, mapped = resolve_op(op), resolve_transform(transform)
    arrays, starts, wanted, outs, tuples = operands.as_groups(
        x, chosen, mapped, initial, dtype, None if return_indices else out
    )
    if return_indices:
        outs = operands.indexed_outs(chosen, out)
    options = ReduceOptions(
        chosen,
        operator.index(axis),
        wanted,
        resolve_method(method),
        tuples,
        mapped,
        bool(return_indices),
    )
    results = apply(REDUCE, (*arrays, *starts, offsets), options, outs, device, stream)
    if not outs:  # as NumPy's reductions do, give a scalar for a 0-d array
        results = [
            each[()] if type(each) is np.ndarray and not each.ndim else each for each in results
        ]
    return operands.as_returned(results, options)


class ReduceOptions(NamedTuple):
    op: str | Snapshot
    axis: int
    dtypes: tuple[Any, ...]
    method: Method
    tuples: bool = False
    transform: Snapshot | None = None
    indices: bool = False  # whether a maximum or a minimum gives its indices too


class ReducePrimitive(Primitive[ReduceOptions]):
    """The inputs are n arrays, n initial values and `offsets`.

    Its derivatives are in `rules/reduce.py`.
    """

    name, options_type = "reduce", ReduceOptions

    def infer(self, inputs: Operands, options: ReduceOptions, outs: DTypes) -> Layouts:
        sources, given, offsets, _ = operands.named(inputs, options)
        shape, _ = operands.common_layout(sources)
        own = operands.result_dtypes(options, sources, outs[:-1] if options.indices else outs)
        axis = normalize_axis_index(options.axis, len(shape))
        result_shape = initial_shape(shape, axis, check_segments(offsets, None, shape, axis))
        initial = operands.checked_initial(given, own, result_shape)
        if isinstance(options.op, Snapshot) and not initial and (offsets or not shape[axis]):
            raise ValueError("a custom operator needs initial with offsets, or for empty rows")
        if options.indices:
            own += (operands.index_result_dtype(sources[0], shape[axis], outs),)
        return [dense(dtype, result_shape) for dtype in own]

    def plan(self, plan: Planner, call: Call, options: ReduceOptions) -> None:
        sources, initial, offsets, _ = operands.named(call.inputs, options)
        chosen = operands.operator_of(plan, options, sources, call.results, call.inferred)
        sources = operands.broadcast(sources)
        shape = sources[0].shape
        axis = options.axis % len(shape)
        if offsets:
            check_offset_values(plan, offsets, shape, axis)
        check_associativity(plan, Scan(chosen, axis, options.method, offsets=offsets), sources)
        starts = present(initial)
        if options.indices:
            chosen, sources, starts = with_indices(plan, chosen, sources, starts, axis, "first")
        job = Reduction(chosen, axis, options.method, sources, call.results, starts)
        plan_reduction(plan, job._replace(offsets=offsets))

    def check_derivative(self, inputs: Operands, options: ReduceOptions) -> None:
        arrays = operands.named(inputs, options).arrays
        operands.check_derivative(options, arrays, self.infer(inputs, options, ()))

    def may_stay_on_host(self, inputs: Operands, index: int) -> bool:
        return index >= len(inputs) // 2

    def batch(self, calls: Batch[ReduceOptions]) -> Values | None:
        return batch_lines(self, calls, len(calls.options.dtypes), len(calls.options.dtypes))


REDUCE = ReducePrimitive()
