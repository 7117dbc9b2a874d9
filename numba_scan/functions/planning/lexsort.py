"""Plans a sort by several keys, as stable sorts from the least significant key on."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from numba_scan.core.array import HOST, Array
from numba_scan.core.dtypes import DType, native
from numba_scan.core.keys import key_orders
from numba_scan.core.layout import dense, dense_like
from numba_scan.core.plan import Planner
from numba_scan.core.problems import Method
from numba_scan.cpu import search as on_cpu
from numba_scan.functions.planning.rows import Sort, plan_sort, source_rows, target_rows

if TYPE_CHECKING:
    from numba_scan.cuda.runtime.planner import GpuPlanner

_PACKED_TOGETHER = 4  # keys; a kernel is compiled for their dtypes


class Key(NamedTuple):
    array: Array
    descending: bool = False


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
    if plan.device == HOST:
        rows = target_rows(plan, to, dense(to.layout.dtype, shape, axes))
        _sort_by_each(plan, keys, axes, method, _as_table(rows, shape[axis]))
        return

    # Indices that are sorted again travel in every pass, so they are kept narrow until the end.
    is_one_sort = len(keys) <= _PACKED_TOGETHER and _bits_of(keys) <= 64
    dtype = to.layout.dtype if is_one_sort else narrowest_index(shape[axis])
    order = _as_table(target_rows(plan, to, dense(dtype, shape, axes)), shape[axis])
    for first in range(0, len(keys), _PACKED_TOGETHER):
        with plan.phase():
            some = keys[first : first + _PACKED_TOGETHER]
            tables = [key._replace(array=_table(plan, key.array, axes)) for key in some]
            _sort_packed(cast("GpuPlanner", plan), tables, method, order, is_begun=first > 0)


def _sort_packed(
    plan: "GpuPlanner", keys: Sequence[Key], method: Method, order: Array, is_begun: bool
) -> None:
    from numba_scan.cuda.search import plan as on_gpu

    parts = [
        (array, part)
        for array, descending in keys
        for part in key_orders(array.layout.dtype, descending)
    ]
    fields, formats = on_gpu.find_ranges(plan, parts), tuple([part.format for _, part in parts])
    bits = _bits_of(keys)
    words = plan.temporary(dense(np.dtype("u4" if bits <= 32 else "u8"), order.layout.shape))
    for first_bit in range(0, bits, 64):
        so_far = order if is_begun or first_bit else None
        on_gpu.pack(plan, words, first_bit, formats, fields, so_far)
        plan_sort(plan, _further(words, False, method, order, is_begun=so_far is not None))


def _sort_by_each(
    plan: Planner, keys: Sequence[Key], axes: Sequence[int], method: Method, order: Array
) -> None:
    for number, (array, descending) in enumerate(keys):
        with plan.phase():
            table = _table(plan, array, axes)
            if number:
                table, unordered = plan.temporary(table.layout), table
                plan.on_host(on_cpu.take_along_rows, table, unordered, order)
            plan_sort(plan, _further(table, descending, method, order, is_begun=number > 0))


def _further(keys: Array, descending: bool, method: Method, order: Array, is_begun: bool) -> Sort:
    """The sort that makes `order`, or that moves it along with keys which it may overwrite."""
    if is_begun:
        return Sort(1, descending, None, method, keys, keys, None, [order], [order])
    return Sort(1, descending, None, method, keys, None, order)


def _bits_of(keys: Sequence[Key]) -> int:
    return sum(8 * key.array.layout.dtype.itemsize for key in keys)


def _table(plan: Planner, array: Array, axes: Sequence[int]) -> Array:
    dtype, shape, _ = array.layout
    rows = source_rows(plan, array, dense(native(dtype), shape, axes))
    return _as_table(rows, shape[axes[-1]])


def _as_table(rows: Array, length: int) -> Array:
    """Dense rows of this length, with one axis for all the others."""
    return rows.view(dense(rows.layout.dtype, (rows.layout.size // length, length)))
