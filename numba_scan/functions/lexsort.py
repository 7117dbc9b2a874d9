"""`lexsort`."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import lexsort as numpy_lexsort  # so that a program may put ours in its place
from numpy.lib.array_utils import normalize_axis_index

from numba_scan.core.array import Array
from numba_scan.core.errors import UnsupportedInputError
from numba_scan.core.layout import dense
from numba_scan.core.planner import Planner
from numba_scan.core.primitive import Call, Device, DTypes, Layouts, Operands, Primitive, present
from numba_scan.core.problems import Key, Method
from numba_scan.core.rules import Batch, Values
from numba_scan.dispatch import apply
from numba_scan.dispatch.recall import recalling
from numba_scan.functions import numpy_sorts
from numba_scan.functions.arguments import resolve_method
from numba_scan.functions.sizes import index_dtype
from numba_scan.interop.columns import own_ranks
from numba_scan.operations.lexsort import WIDE_ROW, comparable, order_of_rows, plan_lexsort
from numba_scan.operations.sorts import check_keys, source_table

_NO_KEYS = "need sequence of keys with len > 0 in lexsort"


@recalling
def lexsort(
    keys: Any,
    axis: int = -1,
    *,
    descending: bool | Sequence[bool] | None = None,
    device: Device = None,
    stream: Any = None,
    method: Method | None = None,
) -> Any:
    """The indices that sort by several keys, like `numpy.lexsort`. The last key counts most.

    Args:
        keys: A sequence of arrays of one shape and any dtypes, or an array with a key in each row.
        axis: The axis of the keys to sort along.
        descending: One bool, or one for each key. Ties keep their order, and NaN still comes last.

    Examples:
        >>> lexsort(([3, 1, 2], [7, 9, 7]))
        array([2, 0, 1])
        >>> lexsort(([3, 1, 2], [7, 9, 7]), descending=(False, True))
        array([1, 2, 0])
    """
    is_stacked = not isinstance(keys, (tuple, list))
    inputs = (keys,) if is_stacked else tuple(keys)
    if not inputs:
        raise TypeError(_NO_KEYS)
    options = LexsortOptions(
        operator.index(axis), _directions(descending), is_stacked, resolve_method(method)
    )
    return apply(LEXSORT, inputs, options, (), device, stream)[0]


class LexsortOptions(NamedTuple):
    axis: int
    descending: bool | tuple[bool, ...]
    is_stacked: bool  # whether there is one input, with the keys along its first axis
    method: Method

    def directions(self, count: int) -> tuple[bool, ...]:
        """Whether each of `count` keys is descending."""
        if isinstance(self.descending, bool):
            return (self.descending,) * count
        if len(self.descending) != count:
            raise ValueError(
                f"descending has {len(self.descending)} entries, but there are {count} keys"
            )
        return self.descending


class LexsortPrimitive(Primitive[LexsortOptions]):
    name, options_type = "lexsort", LexsortOptions

    def infer(self, inputs: Operands, options: LexsortOptions, outs: DTypes) -> Layouts:
        if any(key and key.adapter.has_own_order for key in inputs):
            raise UnsupportedInputError("cannot sort an ordered categorical beside a GPU array")
        shape, *others = [check_keys(key).shape for key in inputs]
        count = len(inputs)
        if options.is_stacked:
            if not shape or shape[0] == 0:
                raise TypeError(_NO_KEYS)
            count, shape = shape[0], shape[1:]
        for other in others:
            if other != shape:
                raise ValueError(f"all keys need to be the same shape, not {shape} and {other}")
        options.directions(count)
        if not shape:
            raise UnsupportedInputError("each key needs an axis; pass one key as (key,)")
        length = shape[normalize_axis_index(options.axis, len(shape))]
        return [dense(index_dtype(present(inputs)[0].adapter, length), shape)]

    def plan(self, plan: Planner, call: Call, options: LexsortOptions) -> None:
        arrays, (order,) = present(call.inputs), call.results
        if not order.size:
            return
        arrays = [comparable(plan, array) for array in arrays]
        keys = _unstacked(arrays[0]) if options.is_stacked else arrays
        directions = options.directions(len(keys))
        is_wide = options.is_stacked and len(keys) >= WIDE_ROW and len(order.shape) == 1
        if is_wide and not any(directions):
            found = order_of_rows(plan, _as_rows(plan, arrays[0]), options.method)
            plan.copy(plan.writable(order), found)
            return
        axis = options.axis % len(order.shape)
        plan_lexsort(plan, list(map(Key, keys, directions)), axis, options.method, order)

    def in_numpy(self, inputs: Values, outs: Values, options: LexsortOptions) -> Values:
        keys = [key if (ranks := own_ranks(key)) is None else ranks for key in inputs]
        return [_in_numpy(keys[0] if options.is_stacked else keys, options)]

    def suits_numpy(self, inputs: Operands, options: LexsortOptions, results: Layouts) -> bool:
        return not options.descending and numpy_sorts.are_small(inputs)

    def batch(self, calls: Batch[LexsortOptions]) -> Values | None:
        xp, inputs, _, _, options = calls
        keys = list(map(calls.stacked, range(len(inputs))))
        axis = normalize_axis_index(options.axis, keys[0].ndim - 1 - options.is_stacked) + 1
        stacked = [xp.moveaxis(keys[0], 0, 1)] if options.is_stacked else keys
        return xp.apply(self, tuple(stacked), options._replace(axis=axis))


LEXSORT = LexsortPrimitive()


def _directions(descending: Any) -> bool | tuple[bool, ...]:
    if isinstance(descending, (tuple, list)) or getattr(descending, "shape", None):
        return tuple([bool(each) for each in descending])
    return bool(descending)


def _unstacked(array: Array) -> list[Array]:
    return [
        array.sliced(0, row, 1).transposed(range(1, len(array.shape)))
        for row in range(array.shape[0])
    ]


def _as_rows(plan: Planner, stacked: Array) -> Array:
    """A dense table with a column for each key, from the last to the first."""
    return source_table(plan, stacked.flipped(0), (1, 0))


def _in_numpy(keys: Any, options: LexsortOptions) -> Any:
    """NumPy checks the keys in any case, but it cannot sort by them in descending order."""
    order, axis = numpy_lexsort(keys, options.axis), options.axis
    directions = options.directions(len(keys))
    if not (any(directions) and order.ndim):
        return order
    order = np.indices(order.shape, np.intp, sparse=True)[axis]
    for key, descending in zip(keys, directions, strict=True):
        ordered = np.take_along_axis(np.asarray(key), order, axis)
        (further,) = numpy_sorts.answer(ordered, axis, None, descending, False, True, None, ())
        order = np.take_along_axis(order, further, axis)
    return order
