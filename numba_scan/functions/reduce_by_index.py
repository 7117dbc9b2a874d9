"""`reduce_by_index`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numba_scan.core import dtypes
from numba_scan.core.layout import dense
from numba_scan.core.planner import Planner
from numba_scan.core.primitive import Call, Device, DTypes, Layouts, Operands, Primitive, present
from numba_scan.core.problems import Method, Reduction
from numba_scan.core.rules import Batch, Values, resized
from numba_scan.dispatch import apply
from numba_scan.dispatch.recall import recalling
from numba_scan.functions import operands
from numba_scan.functions.arguments import as_count, resolve_method
from numba_scan.functions.operators import resolve_op, resolve_transform
from numba_scan.operations.associativity import check_associativity
from numba_scan.operations.by_index import indices_below, plan_by_index
from numba_scan.operations.scans import Scan
from numba_scan.operators.snapshot import Snapshot


@recalling
def reduce_by_index(
    indices: Any,
    x: Any,
    op: str | np.ufunc | Callable[[Any, Any], Any] = "add",
    *,
    length: int,
    initial: Any = None,
    dtype: Any = None,
    transform: Callable[[Any], Any] | None = None,
    device: Device = None,
    stream: Any = None,
    method: Method | None = None,
) -> Any:
    """The total of `op` for each index, like `ufunc.at` or `index_add_`, but in a fixed order.

    The other arguments are those of `reduce`. An index that does not occur gives `initial` or else
    the identity, so a custom `op` needs `initial`.

    Args:
        indices: One integer for each position along the first axis of `x`, in any order. Slices
            whose index is -1 are left out.
        length: The number of totals. Every index must be less.

    Returns:
        An array of the same kind as `x`, whose first axis has this `length`. Entry `i` combines, in
        their order, the slices whose index is `i`. For a tuple, a tuple.

    Examples:
        >>> reduce_by_index([2, 0, 2, -1], [1.0, 2.0, 3.0, 4.0], length=3)
        array([2., 0., 4.])
    """
    chosen, mapped = resolve_op(op), resolve_transform(transform)
    arrays, starts, wanted, _, tuples = operands.as_groups(x, chosen, mapped, initial, dtype, None)
    count = as_count(length, "length")
    options = ByIndexOptions(chosen, count, wanted, resolve_method(method), tuples, mapped)
    results = apply(REDUCE_BY_INDEX, (*arrays, *starts, indices), options, (), device, stream)
    return operands.as_returned(results, options)


class ByIndexOptions(NamedTuple):
    op: str | Snapshot
    length: int
    dtypes: tuple[Any, ...]
    method: Method
    tuples: bool = False
    transform: Snapshot | None = None


class ByIndexPrimitive(Primitive[ByIndexOptions]):
    """The inputs are those of `reduce`, with the indices in place of `offsets`.

    Its derivatives are in `rules/reduce_by_index.py`.
    """

    name, options_type = "reduce_by_index", ByIndexOptions

    def infer(self, inputs: Operands, options: ByIndexOptions, outs: DTypes) -> Layouts:
        sources, given, indices, _ = operands.named(inputs, options)
        shape, _ = operands.common_layout(sources)
        if indices is None or (indices.size and indices.dtype.kind not in "iu"):
            raise TypeError(
                f"indices must be integers, not {indices and dtypes.name(indices.dtype)}"
            )
        if indices.shape != shape[:1] or not shape:
            raise ValueError(
                f"indices has shape {indices.shape}, but must run along axis 0 of {shape}"
            )
        indices.check_values(indices_below(options.length).check)
        own = operands.result_dtypes(options, sources, outs)
        shape = resized(shape, 0, options.length)
        initial = operands.checked_initial(given, own, shape)
        if isinstance(options.op, Snapshot) and not initial:
            raise ValueError("a custom operator needs initial, for the indices that do not occur")
        return [dense(dtype, shape) for dtype in own]

    def plan(self, plan: Planner, call: Call, options: ByIndexOptions) -> None:
        sources, initial, indices, _ = operands.named(call.inputs, options)
        assert indices
        chosen = operands.operator_of(plan, options, sources, call.results, call.inferred)
        sources = operands.broadcast(sources)
        check_associativity(plan, Scan(chosen, 0, options.method), sources)
        job = Reduction(chosen, 0, options.method, sources, call.results, present(initial))
        plan_by_index(plan, job, indices, checks=True)

    def check_derivative(self, inputs: Operands, options: ByIndexOptions) -> None:
        arrays = operands.named(inputs, options).arrays
        operands.check_derivative(options, arrays, self.infer(inputs, options, ()))

    def may_stay_on_host(self, inputs: Operands, index: int) -> bool:
        return index >= len(inputs) // 2

    def batch(self, calls: Batch[ByIndexOptions]) -> Values | None:
        """With the same indices for all, a batch is more columns, along a new last axis."""
        xp, inputs, batched, _, options = calls
        if batched[-1]:
            return None

        def with_columns(index: int) -> Any:
            x = inputs[index]
            if x is None or (index >= len(options.dtypes) and not getattr(x, "ndim", 0)):
                return x
            return xp.moveaxis(calls.stacked(index), 0, -1)

        arrays = *map(with_columns, range(len(inputs) - 1)), inputs[-1]
        return [xp.moveaxis(total, -1, 0) for total in xp.apply(self, arrays, options)]


REDUCE_BY_INDEX = ByIndexPrimitive()
