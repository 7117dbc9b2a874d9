"""The `initial` argument: one value for all, or an array with one for each row or segment."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from numba_scan.core import dtypes
from numba_scan.core.adapter import Operand
from numba_scan.core.array import HOST, Array
from numba_scan.core.dtypes import INDEX, DType
from numba_scan.core.layout import Layout, Shape, collapse, dense, memory_order
from numba_scan.core.planner import Planner
from numba_scan.operators import builtin
from numba_scan.operators.algebra import Operator

NO_INDEX = -1  # of a maximum or a minimum that is an initial value, and not an element
_RANKS = {"b": 0, "u": 1, "i": 1, "m": 1, "M": 1, "f": 2, "c": 3}


def initial_shape(shape: Shape, axis: int, segment_count: int | None) -> Shape:
    """The shape that `initial` must broadcast to."""
    along = () if segment_count is None else (segment_count,)
    return (*shape[:axis], *along, *shape[axis + 1 :])


def entries_along(axis: int, ndim: int, shapes: Sequence[Shape]) -> int:
    """How many entries initial values of these shapes have along one of `ndim` axes.

    Counting the segments that `keys` make would mean waiting for the GPU. So we assume one for each
    of these entries, and the work itself checks that.
    """
    lengths = [shape[axis - ndim] for shape in shapes if len(shape) >= ndim - axis]
    return next((length for length in lengths if length != 1), 1)


def check_initial(initial: Operand, dtype: DType, shape: Shape) -> None:
    """Check all that does not depend on its values. `shape` is from `initial_shape`."""
    given = initial.dtype
    if not dtypes.is_supported(dtypes.native(given)):
        raise TypeError(f"initial must be numeric, not {dtypes.name(given)}")
    if initial.device != HOST and _RANKS[dtypes.kind(given)] > _RANKS[dtypes.kind(dtype)]:
        raise TypeError(f"initial of dtype {dtypes.name(given)} does not fit {dtypes.name(dtype)}")
    if not initial.layout.broadcasts_to(shape):
        raise ValueError(
            f"initial has shape {initial.shape}, but must be a scalar "
            f"or have one value for each row or segment, in shape {shape}"
        )
    initial.check_values(functools.partial(cast_initial, dtypes.accumulated(dtype)))


@functools.lru_cache(256)
def identities(operator: Operator) -> tuple[np.ndarray, ...]:
    """What an exclusive scan with no `initial` starts with: a value, and perhaps its index."""
    dtype, *indices = operator.initials
    value = np.empty((), dtype)
    dtypes.assign(value, np.asarray(builtin.identity(operator.name, dtype)))
    return value, *[np.array(NO_INDEX, index) for index in indices]


def _cast(target: np.ndarray, values: np.ndarray) -> None:
    """Copy `values` to `target`, and raise if that changes one, other than by rounding a float."""
    if target.dtype.kind in "fc" and values.dtype.kind in "biuf":
        target[...] = values
        return
    values = dtypes.for_numpy(values)
    with np.errstate(invalid="ignore"):
        dtypes.assign(target, values if target.dtype.kind == "c" else values.real)
    if target.dtype.kind in "fc":
        lost = target.dtype.kind == "f" and values.dtype.kind == "c" and np.any(values.imag != 0)
    else:
        lost = np.any((target != values) & (values == values))
        lost = lost or (values.dtype.kind in "fc" and np.any(values != values))
    if lost:
        raise ValueError(f"initial does not fit the scan's dtype, {dtypes.name(target.dtype)}")


def cast_initial(dtype: DType, values: np.ndarray) -> np.ndarray:
    cast = np.empty(values.shape, dtype)
    _cast(cast, values)
    return cast


@functools.lru_cache(256)
def cast_scalar(bits: bytes, given: DType, dtype: DType) -> np.ndarray:
    value = np.frombuffer(bits, given).reshape(())
    return value if given == dtype else cast_initial(dtype, value)


def is_host_scalar(array: Array) -> bool:
    return array.device == HOST and not array.shape


def checked_cast(plan: Planner, value: Array, dtype: DType) -> Array:
    """Host values as `dtype`, with a check on every call that they fit. Others as they are."""
    given, shape, _ = value.layout
    if value.device != HOST or given == dtype:
        return value
    if shape:
        cast = plan.host_temporary(dense(dtype, shape, memory_order(value.layout)))
        plan.on_host(_cast, cast, value)
        return cast

    def read(address: int) -> tuple[int, np.ndarray]:
        scalar = cast_scalar(ctypes.string_at(address, given.itemsize), given, dtype)
        return scalar.ctypes.data, scalar

    return Array(plan.derive(2, read, value.address)[0], Layout(dtype, (), ()), HOST)


def per_line(plan: Planner, value: Array, dtype: DType, targets: list[Array], axis: int) -> Array:
    """`value` in the shape of `targets`, repeated along `axis`. A copy, unless none is needed.

    `value` has their shape, but length 1 along `axis`.
    """
    lead = targets[0].layout
    if value.dtype == dtype and plan.takes(value) and not any(map(value.overlaps, targets)):
        view = value.broadcast_to(lead.shape)
        alone, together = collapse((lead,), axis), collapse((lead, view.layout), axis)
        if alone and together and alone[0].shape == together[0].shape:
            return view
    return _dense_copy(plan, value, dtype, memory_order(lead)).broadcast_to(lead.shape)


def per_segment(
    plan: Planner,
    values: Array,
    dtype: DType,
    lead: Layout,
    axis: int,
    offsets: Array,
    reverse: bool,
) -> Array:
    """An array in the shape of `lead`, which holds each segment's value at the segment's head."""
    order, count = memory_order(lead), offsets.size - 1
    heads, spread = plan.empty(INDEX, count), plan.temporary(dense(dtype, lead.shape, order))
    starts, ends = offsets.sliced(0, 0, count), offsets.sliced(0, 1, count)
    plan.map(_last_position if reverse else _first_position, heads, starts, ends)
    values = _dense_copy(plan, values, dtype, order)
    plan.scatter(spread.transposed(order), values.transposed(order), order.index(axis), heads)
    return spread


def _first_position(start: Any, end: Any) -> Any:
    """Of a segment. An empty one gives -1."""
    return (np.int64(start) + 1) * (start < end) - 1


def _last_position(start: Any, end: Any) -> Any:
    return np.int64(end) * (start < end) - 1


def _dense_copy(plan: Planner, value: Array, dtype: DType, order: Sequence[int]) -> Array:
    source = value if value.device == HOST else plan.readable(value)
    return plan.duplicate(source, dense(dtype, value.shape, order))
