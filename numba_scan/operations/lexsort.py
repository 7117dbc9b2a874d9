"""Plans a sort by several keys, as stable sorts from the least significant key on."""

from collections.abc import Sequence

import numpy as np

from numba_scan.core.array import Array
from numba_scan.core.dtypes import INDEX, narrowest_index
from numba_scan.core.layout import dense_like
from numba_scan.core.planner import Planner
from numba_scan.core.problems import Key, Method
from numba_scan.operations.sorts import plan_sort, source_table, target_table

_SORTED_TOGETHER = 4  # keys; a GPU's kernel is compiled for their dtypes
WIDE_ROW = 32  # with so many keys of one dtype, whole rows of them are compared instead


def comparable(plan: Planner, array: Array) -> Array:
    """`array`, or for bools a copy with only 0 and 1. Any other byte is true as well."""
    if array.dtype.kind != "b" or not array.size:
        return array
    numbers = plan.duplicate(plan.readable(array), dense_like(array.layout, np.dtype(np.uint8)))
    return numbers.view(dense_like(array.layout))


def plan_lexsort(plan: Planner, keys: Sequence[Key], axis: int, method: Method, to: Array) -> None:
    """The last key is the most significant. All have the shape of `to`, which is not empty.

    If later steps read `to`, it must be a dense line of the `narrowest_index`. Any other array may
    be filled only at the end of the call.
    """
    if len(keys) == 1:
        plan_sort(plan, keys[0].sort(method, to, is_begun=False), axis)
        return
    shape = to.shape
    axes = *[other for other in range(len(shape)) if other != axis], axis
    # Indices that are sorted again travel in every pass, so they are kept narrow until the end.
    is_one_sort = len(keys) <= _SORTED_TOGETHER and bits_of(keys) <= 64
    dtype = to.dtype if is_one_sort else narrowest_index(shape[axis])
    order = target_table(plan, to, axes, dtype)
    for first in range(0, len(keys), _SORTED_TOGETHER):
        with plan.phase():
            some = keys[first : first + _SORTED_TOGETHER]
            tables = [key._replace(array=source_table(plan, key.array, axes)) for key in some]
            plan.lexsort(tables, method, order, is_begun=first > 0)


def order_of_rows(plan: Planner, table: Array, method: Method) -> Array:
    """The indices that sort the rows of a dense table. A row's first key counts most."""
    count, width = table.shape
    if width >= WIDE_ROW:
        order = plan.empty(INDEX, count)
        plan.lexsort([Key(table.with_axis(0))], method, order.with_axis(0), is_begun=False)
        return order
    order = plan.empty(narrowest_index(count), count)
    keys = [Key(table.sliced(1, number, 1).transposed([0])) for number in reversed(range(width))]
    plan_lexsort(plan, keys, 0, method, order)
    return order


def bits_of(keys: Sequence[Key]) -> int:
    return sum(8 * key.array.dtype.itemsize for key in keys)
