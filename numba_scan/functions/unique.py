"""`unique`: a sort, and then a compaction of the runs."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import unique as numpy_unique  # so that a program may put ours in its place
from numpy.lib.array_utils import normalize_axis_index

from numba_scan.core.array import Array
from numba_scan.core.dtypes import narrowest_index, native
from numba_scan.core.layout import dense
from numba_scan.core.planner import Planner
from numba_scan.core.primitive import Call, Device, DTypes, Layouts, Operands, Primitive, present
from numba_scan.core.problems import Compaction, Method, Reduction, Sort
from numba_scan.core.rules import Values, resized
from numba_scan.dispatch.recall import recalling
from numba_scan.dispatch.sized import apply_sized
from numba_scan.functions import sizes
from numba_scan.functions.arguments import resolve_method
from numba_scan.functions.numpy_sorts import are_small
from numba_scan.functions.sizes import Fill
from numba_scan.operations.lexsort import comparable, order_of_rows
from numba_scan.operations.reduction import plan_reduction
from numba_scan.operations.scans import Scan, plan_scan
from numba_scan.operations.sorts import check_keys, plan_sort, source_rows
from numba_scan.operators.algebra import Operator
from numba_scan.operators.neighbours import difference_test

_FLAG = np.dtype(np.bool)
_NUMPY_TAKES_SORTED = np.lib.NumpyVersion(np.__version__) >= "2.3.0"


@recalling
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
    size: int | None = None,
    fill_value: Any = 0,
    device: Device = None,
    stream: Any = None,
    method: Method | None = None,
) -> Any:
    """The distinct elements or slices of `ar`, in order, like `numpy.unique`.

    Args:
        ar: The array, which is flattened unless there is an `axis`.
        return_index: Also return where each distinct item first occurs.
        return_inverse: Also return, for each item of `ar`, its place among the distinct ones.
        return_counts: Also return how often each occurs.
        axis: The axis whose slices are compared as wholes.
        equal_nan: Whether all NaNs are one element. Slices that hold a NaN always differ.
        sorted: With False, the order is left open. Only NumPy makes use of that.
        size: Cut or pad the results to this length, so that the call need not wait for the GPU.
        fill_value: What to pad the values with. Indices and counts are padded with 0.

    Returns:
        The values, or a tuple of them and the other results. With `size`, the true length comes
        last, as a 0-d array.

    Examples:
        >>> unique([7, 2, 7], return_inverse=True, return_counts=True)
        (array([2, 7]), array([1, 0, 1]), array([1, 2]))
        >>> unique([7, 2, 7], size=3, fill_value=-1)
        (array([ 2,  7, -1]), array(2))
    """
    options = UniqueOptions(
        axis=None if axis is None else operator.index(axis),
        first_index=bool(return_index),
        inverse=bool(return_inverse),
        counts=bool(return_counts),
        equal_nan=bool(equal_nan),
        size=sizes.resolve_size(size),
        fill=sizes.resolve_fill(fill_value),
        method=resolve_method(method),
        sorted=bool(sorted),
    )
    results = apply_sized(UNIQUE, (ar,), options, (), device, stream)
    return results[0] if len(results) == 1 else tuple(results)


class UniqueOptions(NamedTuple):
    axis: int | None
    first_index: bool
    inverse: bool
    counts: bool
    equal_nan: bool
    size: int | None
    fill: Fill
    method: Method
    sorted: bool = True


class _Results(NamedTuple):
    values: Array
    first_index: Array | None
    inverse: Array | None
    counts: Array | None
    length: Array


class UniquePrimitive(Primitive[UniqueOptions]):
    name, options_type = "unique", UniqueOptions

    def infer(self, inputs: Operands, options: UniqueOptions, outs: DTypes) -> Layouts:
        ar = check_keys(inputs[0])
        dtype, shape = native(ar.dtype), (ar.size,) if options.axis is None else ar.shape
        axis = normalize_axis_index(options.axis or 0, len(shape))
        size = sizes.result_length(options, shape[axis], dtype)
        number = sizes.index_dtype(ar.adapter, shape[axis])
        inverse = dense(number, ar.shape if options.axis is None else (shape[axis],))
        return [
            dense(dtype, resized(shape, axis, size)),
            *[dense(number, (size,))] * options.first_index,
            *[inverse] * options.inverse,
            *[dense(number, (size,))] * options.counts,
            dense(number, ()),
        ]

    def plan(self, plan: Planner, call: Call, options: UniqueOptions) -> None:
        (ar,), (values, *others, length) = present(call.inputs), map(plan.writable, call.results)
        ar = comparable(plan, ar)
        wanted = options.first_index, options.inverse, options.counts
        index, inverse, counts = (others.pop(0) if is_wanted else None for is_wanted in wanted)
        results, shape = _Results(values, index, inverse, counts, length), values.shape
        axis = (options.axis or 0) % len(shape)
        if (ar.shape[axis] if len(shape) > 1 else ar.size) == 0:
            plan.fill(length)
        elif len(shape) > 1:
            _unique_slices(plan, plan.readable(ar), axis, options.method, results)
        else:
            _unique_elements(plan, ar, options, results)
        sizes.pad_results(plan, options, length, [values], [index, counts], axis)

    def varying_axes(self, options: UniqueOptions) -> Sequence[int | None]:
        others = *[0] * options.first_index, *[None] * options.inverse, *[0] * options.counts
        return options.axis or 0, *others

    def in_numpy(self, inputs: Values, outs: Values, options: UniqueOptions) -> Values | None:
        if options.size is not None:
            return None
        wanted: Any = options.first_index, options.inverse, options.counts
        others: Any = {"axis": options.axis, "equal_nan": options.equal_nan}
        if _NUMPY_TAKES_SORTED:
            others["sorted"] = options.sorted
        found = numpy_unique(inputs[0], *wanted, **others)
        return [*found, None] if any(wanted) else [found, None]

    def suits_numpy(self, inputs: Operands, options: UniqueOptions, results: Layouts) -> bool:
        """Of floats that are equal, NumPy may keep any, and its releases differ about NaN."""
        is_plain = options.size is options.axis is None and present(inputs)[0].dtype.isnative
        return is_plain and options.sorted and results[0].dtype.kind in "iu" and are_small(inputs)


UNIQUE = UniquePrimitive()


def _unique_elements(plan: Planner, ar: Array, options: UniqueOptions, to: _Results) -> None:
    keys, order, method = plan.empty(to.values.dtype, ar.size), None, options.method
    if to.first_index or to.inverse:
        order = plan.empty(to.length.dtype if to.first_index else narrowest_index(ar.size), ar.size)
    with plan.phase():
        plan_sort(plan, Sort(ar, method, key_target=keys, indices=order), axis=None)
    job = Compaction(keys, to.length, to.values.size, method, True, [keys], [to.values])
    if to.first_index and order:  # the sort is stable, so a run starts with its first occurrence
        job = job._replace(sources=[keys, order], targets=[to.values, to.first_index])
    plan.compact(job._replace(counts=to.counts, equal_nan=options.equal_nan))
    if to.inverse and order:
        numbers = _numbered(plan, _changes(plan, keys, options.equal_nan), method)
        plan.scatter(to.inverse.reshaped(ar.size), numbers, 0, order, method)


def _unique_slices(plan: Planner, ar: Array, axis: int, method: Method, to: _Results) -> None:
    count, others = ar.shape[axis], [other for other in range(len(ar.shape)) if other != axis]
    if ar.size:
        table = source_rows(plan, ar, dense(ar.dtype, ar.shape, (axis, *others)))
        table = table.reshaped(count, ar.size // count)
    else:  # empty slices are all alike
        table = plan.empty(_FLAG, count, 1)
        plan.fill(table)
    order, changes = order_of_rows(plan, table, method), plan.empty(_FLAG, count - 1)
    with plan.phase():
        ordered = plan.temporary(table.layout)
        plan.take(ordered, table, 0, order)
        either = Operator("logical_or", (_FLAG,), (_FLAG,), (_FLAG,))
        plan_reduction(
            plan, Reduction(either, 1, method, [_changes(plan, ordered, False)], [changes])
        )

    numbers, size = _numbered(plan, changes, method), to.values.shape[axis]
    firsts = to.first_index or plan.empty(to.length.dtype, min(size, count))
    wide = plan.duplicate(order, dense(to.length.dtype, (count,)))
    plan.compact(
        Compaction(numbers, to.length, size, method, True, [wide], [firsts], counts=to.counts)
    )
    plan.take(to.values, ar, axis, firsts, to.length)
    if to.inverse:
        plan.scatter(to.inverse, numbers, 0, order, method)


def _changes(plan: Planner, items: Array, equal_nan: bool) -> Array:
    """Whether each element differs from the next one along the first axis."""
    earlier, later = (items.sliced(0, start, items.shape[0] - 1) for start in (0, 1))
    changes = plan.empty(_FLAG, *later.shape)
    plan.map(difference_test(items.dtype, equal_nan), changes, earlier, later)
    return changes


def _numbered(plan: Planner, changes: Array, method: Method) -> Array:
    """For each item in order, how many distinct ones are less."""
    numbers = plan.empty(narrowest_index(changes.size + 1), changes.size + 1)
    add = Operator("add", (_FLAG,), (numbers.dtype,), (numbers.dtype,))
    plan_scan(plan, Scan(add, 0, method, include_initial=True), [changes], [numbers])
    return numbers
