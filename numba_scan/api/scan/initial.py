"""The `initial` argument: one value for all rows, or an array with one for each."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from numba_scan.api.call import Call
from numba_scan.core import dtypes
from numba_scan.core.dtypes import DType
from numba_scan.core.layout import Layout, collapse, dense, memory_order
from numba_scan.interop import HOST, Array, as_numpy, wrap
from numba_scan.operators import builtin
from numba_scan.operators.algebra import Operator

Initial = np.ndarray | Array  # a 0-d host array of the scan's dtype, or the caller's array


def parse(values: Sequence[Any], operator: Operator, rows: tuple[int, ...]) -> list[Initial]:
    """Check one `initial` for each array. `rows` is the shape that an array must broadcast to."""
    parsed: list[Initial] = []
    for value, dtype in zip(values, operator.initials, strict=True):
        array = wrap(value)
        given = array.layout.dtype
        if not dtypes.is_supported(dtypes.native(given)):
            raise TypeError(f"initial must be numeric, not {dtypes.name(given)}")
        if array.device == HOST:
            array = wrap(_cast(as_numpy(array), dtype))
        elif _RANKS[dtypes.kind(given)] > _RANKS[dtypes.kind(dtype)]:
            raise TypeError(
                f"initial of dtype {dtypes.name(given)} does not fit {dtypes.name(dtype)}"
            )
        if not array.layout.shape:
            parsed.append(array.owner if array.device == HOST else array)
            continue
        try:
            parsed.append(array.view(array.layout.broadcast_to(rows)))
        except ValueError:
            raise ValueError(
                f"initial has shape {array.layout.shape}, but must be a scalar "
                f"or have one value for each row or segment, in shape {rows}"
            ) from None
    return parsed


_RANKS = {"b": 0, "u": 1, "i": 1, "m": 1, "M": 1, "f": 2, "c": 3}


def _cast(values: np.ndarray, dtype: DType) -> np.ndarray:
    """`values` as `dtype`. A float may be rounded, but nothing else may be lost."""
    cast = np.empty(values.shape, dtype)
    if values.dtype == dtype:
        return values
    with warnings.catch_warnings(), np.errstate(invalid="ignore"):
        warnings.simplefilter("ignore", np.exceptions.ComplexWarning)
        dtypes.assign(cast, values)
    if dtypes.kind(dtype) in "fc":
        lost = dtype.kind != "c" and values.dtype.kind == "c" and np.any(values.imag != 0)
    else:
        lost = np.any((cast != values) & (values == values))
        lost = lost or (values.dtype.kind in "fc" and np.any(values != values))
    if lost:
        raise ValueError(f"initial does not fit the scan's dtype, {dtypes.name(dtype)}")
    return cast


def identity(operator: Operator) -> list[Initial]:
    """What an exclusive scan with no `initial` starts with."""
    if operator.name == "custom":
        raise ValueError("a custom operator needs initial for exclusive or include_initial")
    (dtype,) = operator.initials
    value = np.empty((), dtype)
    dtypes.assign(value, np.asarray(builtin.identity(operator.name, dtype)))
    return [value]


def materialise(call: Call, value: Initial, layout: Layout) -> Array:
    """A temporary with `layout` that holds `value`. Nothing that the scan writes can overlap it."""
    if isinstance(value, np.ndarray):
        array = call.temporary(layout)
        call.fill(array, value)
        return array
    value = value if value.device == HOST else call.readable(value)
    return call.duplicate(value.view(value.layout.broadcast_to(layout.shape)), layout)


def per_row(call: Call, value: Initial, dtype: DType, targets: list[Array], axis: int) -> Array:
    """`value` in the shape of `targets`, repeated along `axis`. A copy, unless none is needed."""
    lead = targets[0].layout

    def repeated(array: Array) -> Array:
        strides = array.layout.strides or (0,) * (len(lead.shape) - 1)
        return array.view(Layout(dtype, lead.shape, (*strides[:axis], 0, *strides[axis:])))

    if isinstance(value, Array) and value.layout.dtype == dtype and call.takes(value):
        view = repeated(value)
        alone, together = collapse((lead,), axis), collapse((lead, view.layout), axis)
        keeps_lines = alone and together and alone.shape == together.shape
        if keeps_lines and not any(map(value.overlaps, targets)):
            return view
    shape = lead.shape[:axis] + lead.shape[axis + 1 :]
    order = [other - (other > axis) for other in memory_order(lead) if other != axis]
    return repeated(materialise(call, value, dense(dtype, shape, order)))
