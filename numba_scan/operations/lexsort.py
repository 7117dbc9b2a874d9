"""Plans a sort by several keys, as stable sorts from the least significant key on."""

from collections.abc import Sequence

import numpy as np

from numba_scan.core.array import Array
from numba_scan.core.dtypes import DType, native
from numba_scan.core.layout import Layout, dense, dense_like
from numba_scan.core.planner import Planner
from numba_scan.core.problems import Key, Method
from numba_scan.operations.rows import INDEX, Sort, plan_sort, source_rows, target_rows

_SORTED_TOGETHER = 4  # keys; a GPU's kernel is compiled for their dtypes
WIDE_ROW = 32  # with so many keys of one dtype, whole rows of them are compared instead


def narrowest_index(length: int) -> DType:
    return np.dtype(np.int32 if length < 2**31 else np.int64)


def comparable(plan: Planner, array: Array) -> Array:
    """`array`, or for bools a copy with only 0 and 1. Any other byte is true as well."""
    if array.layout.dtype.kind != "b" or not array.layout.size:
        return array
    numbers = plan.duplicate(plan.readable(array), dense_like(array.layout, np.dtype(np.uint8)))
    return numbers.view(dense_like(array.layout))


def plan_lexsort(plan: Planner, keys: Sequence[Key], axis: int, method: Method, to: Array) -> None:
    """The last key is the most significant. All have the shape of `to`, which is not empty.

    If later steps read `to`, it must be a dense line of the `narrowest_index`. Any other array may
    be filled only at the end of the call.
    """
    if len(keys) == 1:
        plan_sort(plan, Sort(axis, keys[0].descending, None, method, keys[0].array, None, to))
        return
    shape = to.layout.shape
    axes = *[other for other in range(len(shape)) if other != axis], axis
    # Indices that are sorted again travel in every pass, so they are kept narrow until the end.
    is_one_sort = len(keys) <= _SORTED_TOGETHER and bits_of(keys) <= 64
    dtype = to.layout.dtype if is_one_sort else narrowest_index(shape[axis])
    order = _as_table(target_rows(plan, to, dense(dtype, shape, axes)), shape[axis])
    for first in range(0, len(keys), _SORTED_TOGETHER):
        with plan.phase():
            some = keys[first : first + _SORTED_TOGETHER]
            tables = [key._replace(array=_table(plan, key.array, axes)) for key in some]
            plan.sort_by_several(tables, method, order, is_begun=first > 0)


def order_of_rows(plan: Planner, table: Array, method: Method) -> Array:
    """The indices that sort the rows of a dense table. A row's first key counts most."""
    dtype, (count, width), _ = table.layout
    if width >= WIDE_ROW:
        order = plan.temporary(dense(INDEX, (count,)))
        plan.sort_wide_rows(table, order)
        return order
    order = plan.temporary(dense(narrowest_index(count), (count,)))
    column = Layout(dtype, (count,), (width * dtype.itemsize,))
    keys = [Key(table.view(column, number * dtype.itemsize)) for number in reversed(range(width))]
    plan_lexsort(plan, keys, 0, method, order)
    return order


def bits_of(keys: Sequence[Key]) -> int:
    return sum(8 * key.array.layout.dtype.itemsize for key in keys)


def _table(plan: Planner, array: Array, axes: Sequence[int]) -> Array:
    dtype, shape, _ = array.layout
    rows = source_rows(plan, array, dense(native(dtype), shape, axes))
    return _as_table(rows, shape[axes[-1]])


def _as_table(rows: Array, length: int) -> Array:
    """Dense rows of this length, with one axis for all the others."""
    return rows.view(dense(rows.layout.dtype, (rows.layout.size // length, length)))
