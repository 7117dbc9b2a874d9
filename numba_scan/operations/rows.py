"""Plans a sort: gets arrays into the dense rows that the back ends take, and the results back."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from numba_scan.core import dtypes
from numba_scan.core.adapter import Operand
from numba_scan.core.array import HOST, Array
from numba_scan.core.dtypes import DType, native
from numba_scan.core.errors import UnsupportedInputError
from numba_scan.core.keys import key_orders
from numba_scan.core.layout import Layout, dense, memory_order
from numba_scan.core.planner import Planner
from numba_scan.core.problems import Method, Offsets, SortAddresses, SortProblem
from numba_scan.operations.segments import check_offset_values

INDEX = np.dtype(np.int64)
_NARROW_INDEX = np.dtype(np.int32)


class Sort(NamedTuple):
    """A checked sort. Each target is None or empty if it is not wanted."""

    axis: int | None  # None sorts the keys flattened in C order
    descending: bool
    bits: tuple[int, int] | None
    method: Method
    keys: Array
    key_target: Array | None
    index_target: Array | None = None
    values: Sequence[Array] = ()
    value_targets: Sequence[Array] = ()
    offsets: Array | None = None


def refuse_own_order(keys: Operand | None) -> None:
    if keys is not None and keys.adapter.has_own_order:
        raise TypeError(
            "an ordered categorical does not order its values as they compare; pass its codes"
        )


def check_keys(keys: Operand | None) -> Layout:
    refuse_own_order(keys)
    if keys is None or not dtypes.is_supported(native(keys.layout.dtype)):
        name = "object" if keys is None else dtypes.name(keys.layout.dtype)
        raise UnsupportedInputError(f"cannot sort keys of dtype {name} here")
    return keys.layout


def check_index_dtype(dtype: DType, length: int) -> None:
    if dtype.kind not in "iu":
        raise TypeError(f"indices need an integer dtype, not {dtypes.name(dtype)}")
    if length > 1 << 8 * dtype.itemsize - (dtype.kind == "i"):
        raise ValueError(f"dtype {dtype} is too small for the indices of {length:,} keys")


def check_out_dtype(out: DType, wanted: DType, name: str = "out") -> None:
    if native(out) != native(wanted):
        raise TypeError(
            f"{name} has dtype {dtypes.name(out)}, but the result has {dtypes.name(wanted)}"
        )


def check_sorter(length: int, places: np.ndarray) -> None:
    if places.size and not 0 <= places.min() <= places.max() < length:
        raise ValueError("Sorter index out of range.")


def axes_of(keys: Layout, axis: int) -> tuple[int, ...]:
    """The axes from the outermost in, as the back ends want them: the sorted one last."""
    axis %= len(keys.shape)
    return (*[other for other in memory_order(keys) if other != axis], axis)


def problem_of(
    keys: Layout,
    axes: Sequence[int],
    descending: bool,
    bits: tuple[int, int] | None,
    method: Method,
    keeps_keys: bool = True,
    index_size: int = 0,
    values: tuple[int, ...] = (),
    segments: int = 0,
) -> SortProblem:
    dtype, length = native(keys.dtype), keys.shape[axes[-1]]
    order = dtype, descending, bits, key_orders(dtype, descending, bits)
    wanted = keeps_keys, index_size, values, segments
    return SortProblem(*order, keys.size // length, length, method, *wanted)


def plan_sort(plan: Planner, sort: Sort) -> None:
    keys, layout = sort.keys, sort.keys.layout
    if sort.axis is None:
        keys, layout = _flattened(keys), dense(layout.dtype, (layout.size,))
    if sort.offsets:
        check_offset_values(plan, sort.offsets, layout.shape, 0)
    if not layout.size:
        return
    shape, axes = layout.shape, axes_of(layout, sort.axis or 0)
    key_rows = dense(native(layout.dtype), shape, axes)

    # Each array that is both read and written: its source, its result, and their layout in rows.
    moved = [(keys, sort.key_target, key_rows)] if sort.key_target else []
    for values, target in zip(sort.values, sort.value_targets, strict=True):
        if values.layout.nbytes:
            values, target = _as_bytes(values), _as_bytes(target)
            dtype, whole, _ = values.layout
            moved.append(
                (values, target, dense(dtype, whole, (*axes, *range(len(axes), len(whole)))))
            )
    written = [target for _, target, _ in moved]
    if sort.index_target:
        written.append(sort.index_target)
    offsets = sort.offsets and _offset_rows(plan, sort.offsets, written)
    read = [keys, *sort.values]
    pairs = [_paired_rows(plan, *each, read, written) for each in moved]
    key_target: Array | None = None
    if sort.key_target:
        source, key_target = pairs.pop(0)
    else:
        source = _apart(plan, keys, key_rows, written)

    indices = None
    if sort.index_target:
        dtype = native(sort.index_target.layout.dtype)
        dtype = dtype if dtype.itemsize >= 4 else _NARROW_INDEX
        indices = target_rows(plan, sort.index_target, dense(dtype, shape, axes))
    problem = problem_of(
        layout,
        axes,
        sort.descending,
        sort.bits,
        sort.method,
        keeps_keys=key_target is not None,
        index_size=indices.layout.dtype.itemsize if indices else 0,
        values=tuple([values.layout.nbytes // math.prod(shape) for values, _ in pairs]),
        segments=offsets.layout.size - 1 if offsets else 0,
    )
    at = SortAddresses(
        source.address,
        key_target.address if key_target else 0,
        indices.address if indices else 0,
        tuple([values.address for values, _ in pairs]),
        tuple([values.address for _, values in pairs]),
        Offsets(offsets.address, offsets.layout.dtype.itemsize) if offsets else Offsets(),
    )
    plan.sort(problem, at)


def source_rows(plan: Planner, array: Array, layout: Layout) -> Array:
    """`array` if it has `layout` already, or else a copy that has."""
    return _apart(plan, array, layout, ())


def target_rows(plan: Planner, array: Array, layout: Layout) -> Array:
    """`array` if it has `layout` already, or else a stand-in that has."""
    if _is_ready(plan, array, layout):
        return array
    return plan.stand_in(array if _lies_as(array, layout) else plan.writable(array), layout)


def _lies_as(array: Array, layout: Layout) -> bool:
    """Whether `array` has `layout`, apart from the strides of axes with one element."""
    if array.layout == layout:
        return True
    dtype, shape, strides = array.layout
    if shape != layout.shape:  # it is still to be flattened
        return False
    pairs = zip(shape, strides, layout.strides, strict=True)
    return dtype == layout.dtype and all(n == 1 or have == want for n, have, want in pairs)


def _is_ready(plan: Planner, array: Array, layout: Layout) -> bool:
    return array.device == plan.device and _lies_as(array, layout) and array.is_aligned()


def _copy_in(plan: Planner, rows: Array, array: Array) -> None:
    """Copy `array` to `rows`. If it is still to be flattened, it fills one row in C order."""
    if array.layout.shape != rows.layout.shape:
        rows = rows.view(dense(rows.layout.dtype, array.layout.shape))
    # A GPU rearranges faster than the host does, so host arrays travel as they lie.
    is_direct = plan.device == HOST or _lies_as(array, rows.layout)
    plan.copy(rows, array if is_direct else plan.readable(array))


def _apart(plan: Planner, array: Array, layout: Layout, written: Sequence[Array]) -> Array:
    """`array` with `layout`, where no write to the other arrays can change it."""
    if _is_ready(plan, array, layout) and not any(map(array.overlaps, written)):
        return array
    rows = plan.temporary(layout)
    _copy_in(plan, rows, array)
    return rows


def _paired_rows(
    plan: Planner,
    source: Array,
    out: Array,
    layout: Layout,
    read: Sequence[Array],
    written: Sequence[Array],
) -> tuple[Array, Array]:
    """The rows that the sort reads for one array, and the rows that it writes.

    The first overlap nothing that is written, unless they are exactly the second.
    """
    others = [other for other in written if other is not out or not out.coincides(source)]
    if _is_ready(plan, source, layout) and not any(map(source.overlaps, others)):
        return source, target_rows(plan, out, layout)
    # The source is copied into the target and sorted there, which must spoil no other source.
    target = target_rows(plan, out, layout)
    if target is out and any(map(out.overlaps, read)):
        target = plan.stand_in(out, layout)
    _copy_in(plan, target, source)
    return target, target


def _offset_rows(plan: Planner, offsets: Array, written: Sequence[Array]) -> Array:
    """The offsets as dense int64, or on a GPU as the int32 that they are."""
    dtype, shape, _ = offsets.layout
    stays_narrow = dtype == _NARROW_INDEX and plan.device != HOST
    return _apart(plan, offsets, dense(dtype if stays_narrow else INDEX, shape), written)


def _flattened(array: Array) -> Array:
    """`array` with one axis, if it lies in C order. Otherwise its copy into rows flattens it."""
    dtype, shape, _ = array.layout
    ordered = dense(dtype, shape)
    return array.view(dense(dtype, (ordered.size,))) if _lies_as(array, ordered) else array


def _as_bytes(array: Array) -> Array:
    """`array` with a dtype that is only a size, so that copies move its bits unchanged."""
    dtype, shape, strides = array.layout
    return array.view(Layout(np.dtype(f"V{dtype.itemsize}"), shape, strides))
