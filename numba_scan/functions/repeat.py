"""`repeat`."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import repeat as numpy_repeat  # so that a program may put ours in its place
from numpy.lib.array_utils import normalize_axis_index

from numba_scan.core import dtypes
from numba_scan.core.array import Array
from numba_scan.core.dtypes import INDEX, native
from numba_scan.core.errors import UnsupportedInputError
from numba_scan.core.layout import dense
from numba_scan.core.planner import Planner
from numba_scan.core.primitive import Call, Device, DTypes, Layouts, Operands, Primitive, present
from numba_scan.core.problems import Method
from numba_scan.core.requirement import Requirement
from numba_scan.core.rules import Batch, Point, Values, as_indices, resized, sliced
from numba_scan.dispatch import apply
from numba_scan.dispatch.recall import recalling
from numba_scan.dispatch.sized import apply_sized
from numba_scan.functions import sizes
from numba_scan.functions.arguments import as_count, resolve_method
from numba_scan.functions.compress import batch_of_slices, check_elements
from numba_scan.functions.reduce import REDUCE, ReduceOptions
from numba_scan.functions.scan import SCAN, ScanOptions
from numba_scan.functions.sizes import ZERO, Fill
from numba_scan.interop.columns import has_missing_values
from numba_scan.operations.scans import Scan, flattened, plan_scan
from numba_scan.operators.algebra import Operator


@recalling
def repeat(
    a: Any,
    repeats: Any,
    axis: int | None = None,
    *,
    size: int | None = None,
    fill_value: Any = 0,
    device: Device = None,
    stream: Any = None,
    method: Method | None = None,
) -> Any:
    """Each element or slice of `a` so many times over, as `numpy.repeat`.

    `size` and `fill_value` are as in `compress`. A call waits for the GPU only if it has no `size`,
    and `repeats` is not one of Python's integers.

    Args:
        a: The array to take from.
        repeats: One count for all, or one for each position along `axis`.
        axis: The axis to repeat slices along. By default `a` is flattened.

    Returns:
        An array of the same kind as `a`. With `size`, that and the true length, as a 0-d array.

    Examples:
        >>> repeat([5, 6, 7], [2, 0, 1])
        array([5, 5, 7])
        >>> repeat([5, 6, 7], [2, 0, 1], size=4, fill_value=-1)
        (array([ 5,  5,  7, -1]), array(3))
    """
    axis = None if axis is None else operator.index(axis)
    options = RepeatOptions(
        axis, sizes.resolve_size(size), sizes.resolve_fill(fill_value), resolve_method(method)
    )
    if size is None and type(repeats).__name__ in ("int", "SymInt"):
        options = options._replace(times=as_count(repeats, "repeats"))
        return apply(REPEAT, (a, None), options, (), device, stream)[0]
    results = apply_sized(REPEAT, (a, repeats), options, (), device, stream)
    return results[0] if size is None else tuple(results)


class RepeatOptions(NamedTuple):
    axis: int | None
    size: int | None
    fill: Fill
    method: Method
    times: int | None = None  # the count of all, in place of `repeats`. No length is then given.


def _good_counts(positions: int) -> Requirement:
    """Their sum must not overflow."""
    most = 2**62 // max(positions, 1)
    return Requirement(_is_bad_count, "a negative count in repeats, or an enormous one", (most,))


def _is_bad_count(count: Any, most: Any) -> Any:
    return (count < 0) | (count > most)


class RepeatPrimitive(Primitive[RepeatOptions]):
    """The inputs are `a` and `repeats`."""

    name, options_type = "repeat", RepeatOptions

    def infer(self, inputs: Operands, options: RepeatOptions, outs: DTypes) -> Layouts:
        a, repeats = check_elements(inputs[0], "a"), inputs[1]
        shape = (a.size,) if options.axis is None else a.shape or (1,)
        dtype, axis = native(a.dtype), normalize_axis_index(options.axis or 0, len(shape))
        if options.times is not None:
            return [dense(dtype, resized(shape, axis, shape[axis] * options.times))]
        if repeats is None or repeats.dtype.kind not in "biu":
            name = repeats and dtypes.name(repeats.dtype)
            raise UnsupportedInputError(f"repeats must be integers, not {name}")
        if repeats.shape not in ((), (1,), (shape[axis],)):
            raise ValueError(
                f"repeats has shape {repeats.shape}, but needs one count for all, "
                f"or one for each of the {shape[axis]} positions"
            )
        repeats.check_values(lambda counts: _good_counts(shape[axis]).check(counts))
        count = sizes.result_length(options, 0, dtype)
        return [
            dense(dtype, resized(shape, axis, count)),
            dense(sizes.index_dtype(a.adapter, count), ()),
        ]

    def plan(self, plan: Planner, call: Call, options: RepeatOptions) -> None:
        (a, *repeats), (target, *length) = present(call.inputs), map(plan.writable, call.results)
        axis = (options.axis or 0) % len(target.shape)
        a = plan.readable(flattened(plan, a) if len(target.shape) == 1 else a)
        if options.times is not None:
            shape = *a.shape[: axis + 1], options.times, *a.shape[axis + 1 :]
            plan.copy(target.reshaped(*shape), a.with_axis(axis + 1).broadcast_to(shape))
            return
        plan.require(_good_counts(a.shape[axis]), repeats[0])
        if a.shape[axis]:
            _plan_copies(plan, a, repeats[0], axis, target, length[0], options.method)
        else:
            plan.fill(length[0])
        sizes.pad_results(plan, options, length[0], [target], axis=axis)

    def may_stay_on_host(self, inputs: Operands, index: int) -> bool:
        return index == 1

    def varying_axes(self, options: RepeatOptions) -> Sequence[int | None]:
        return [options.axis or 0]

    def in_numpy(self, inputs: Values, outs: Values, options: RepeatOptions) -> Values | None:
        a, repeats = inputs
        # NumPy would read missing values as data.
        if options.size is not None or has_missing_values(repeats):
            return None
        if options.times is None:
            return [numpy_repeat(a, repeats, options.axis), None]
        return [numpy_repeat(a, options.times, options.axis)]

    def suits_numpy(self, inputs: Operands, options: RepeatOptions, results: Layouts) -> bool:
        """It refuses counts of uint64."""
        given = [array.dtype for array in present(inputs)]
        is_plain = all(each.isnative and each != dtypes.BFLOAT16 for each in given)
        return options.size is None and is_plain and np.dtype(np.uint64) not in given[1:]

    def batch(self, calls: Batch[RepeatOptions]) -> Values | None:
        return batch_of_slices(self, calls)

    def jvp(self, at: Point[RepeatOptions], tangents: Values) -> Values:
        copies, *length = at.xp.apply(
            self, (tangents[0], at.inputs[1]), at.options._replace(fill=ZERO)
        )
        return [copies, *[None for _ in length]]

    def vjp(self, at: Point[RepeatOptions], cotangents: Values, wanted: Sequence[bool]) -> Values:
        """Each element gets the sum over its copies. The padding is one more segment."""
        (xp, (a, repeats), _, options), g = at, cotangents[0]
        axis, count = (options.axis or 0) % g.ndim, (a.shape or (1,))[options.axis or 0]
        count = math.prod(a.shape) if options.axis is None else count
        repeats = as_indices(xp, options.times if repeats is None else repeats, g)
        sums = ScanOptions("add", 0, (None,), options.method, include_initial=True)
        (starts,) = xp.apply(SCAN, (xp.broadcast_to(repeats, (count,)), None, None, None), sums)
        offsets = xp.concat(
            [starts.clip(0, g.shape[axis]), xp.full((1,), g.shape[axis], starts)], 0
        )
        (totals,) = xp.apply(
            REDUCE, (g, None, offsets), ReduceOptions("add", axis, (None,), options.method)
        )
        return [sliced(totals, axis, 0, count).reshape(a.shape), None]

    def saves(self, at: Point[RepeatOptions], wanted: Sequence[bool]) -> Values:
        return at.inputs[1:]


REPEAT = RepeatPrimitive()


def _plan_copies(
    plan: Planner, a: Array, repeats: Array, axis: int, target: Array, length: Array, method: Method
) -> None:
    count, repeats = a.shape[axis], plan.readable(repeats)
    ends, sums = plan.empty(INDEX, count), Operator("add", (repeats.dtype,), (INDEX,), (INDEX,))
    plan_scan(plan, Scan(sums, 0, method), [repeats.broadcast_to((count,))], [ends])
    last = ends.sliced(0, count - 1, 1).transposed(())
    plan.map(_true_length, length, last, plan.number(np.iinfo(length.dtype).max))
    if not target.size:
        return
    if len(target.shape) == 1:
        plan.expand(target, a, ends)
        return
    at = plan.empty(length.dtype, target.shape[axis])
    plan.expand(at, plan.positions(count, at.dtype), ends)
    plan.take(target, a, axis, at, length)


def _true_length(total: Any, most: Any) -> Any:
    """Bad counts can add up to anything."""
    return (total > 0) * (total + (total > most) * (most - total))
