"""The arguments `size` and `fill_value`, which fix a length that depends on the data."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from numba_scan.core import dtypes
from numba_scan.core.adapter import Adapter
from numba_scan.core.array import Array
from numba_scan.core.dtypes import DType
from numba_scan.core.planner import Planner
from numba_scan.core.primitive import present
from numba_scan.functions.arguments import as_count

# A `fill_value` with its text, which tells apart values that are equal, such as 0.0 and -0.0. NaN
# and NaT have only their text, because an option that is not equal to itself never finds its plan.
Fill = tuple[Any, str]
ZERO: Fill = 0, "0"


class SizedOptions(Protocol):
    @property
    def size(self) -> int | None: ...
    @property
    def fill(self) -> Fill: ...


def result_length(options: SizedOptions, longest: int, *filled: DType) -> int:
    """The length of the results, once the fill value is known to fit these dtypes of theirs."""
    if options.size is None:
        return longest
    for dtype in filled:
        fill_as(options.fill, dtype)
    return options.size


def pad_results(
    plan: Planner,
    options: SizedOptions,
    length: Array,
    values: Sequence[Array],
    numbers: Sequence[Array | None] = (),
    axis: int = 0,
) -> None:
    """Pad `values` along `axis` with the fill value, and indices or counts with 0."""
    if options.size is not None:
        for array in values:
            plan.pad(array, axis, length, fill_as(options.fill, array.dtype))
        for array in present(numbers):
            plan.pad(array, 0, length, fill_as(ZERO, array.dtype))


def resolve_size(size: Any) -> int | None:
    return None if size is None else as_count(size, "size")


def resolve_fill(value: Any) -> Fill:
    if isinstance(value, (np.generic, np.ndarray)) and not value.ndim:
        value = np.asarray(value)[()] if value.dtype.kind in "mM" else value.item()
    if not isinstance(value, (int, float, complex, str, bytes, np.generic)):
        raise TypeError(f"fill_value must be a scalar on the host, not {type(value).__name__}")
    return value if value == value else None, str(value)


def fill_as(fill: Fill, dtype: DType) -> np.ndarray:
    """The fill value as a 0-d array. A float may be rounded, but nothing else may be lost."""
    filled, kind = np.zeros((), dtype), dtypes.kind(dtype)
    value = np.asarray(_not_a_number(fill[1], dtype) if fill[0] is None else fill[0])
    if fill == ZERO:
        return filled
    may_round = kind in "fc" and np.can_cast(value.dtype, f"{kind}8", "same_kind")
    kinds = {"m": "mi", "M": "Mi", "S": "S", "U": "U"}.get(kind, "biuf")
    if may_round or value.dtype.kind in kinds:
        with np.errstate(all="ignore"):
            dtypes.assign(filled, value)
        if may_round or (kind in "mM" and value.dtype.kind == "i"):
            return filled
        if filled == value or (filled != filled and value != value):  # as NaT is
            return filled
    raise ValueError(f"fill_value {fill[1]} does not fit the dtype {dtypes.name(dtype)}")


def _not_a_number(text: str, dtype: DType) -> Any:
    if text == "NaT":
        return np.array(text, dtype if dtype.kind in "mM" else "m8[s]")
    return complex(text) if "j" in text else float(text)


def index_dtype(adapter: Adapter, longest: int) -> DType:
    """The dtype of the true length, and of indices and counts, which go up to `longest`."""
    dtype = adapter.widen(np.dtype(np.int64))
    if dtype.itemsize < 8 and longest >= 2**31:
        raise ValueError(f"a length of {longest} does not fit in {dtype}; set jax_enable_x64")
    return dtype
