"""Checks the arguments of a sort, and works out the problem that they describe."""

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numba_scan.core import dtypes
from numba_scan.core.dtypes import DType, native
from numba_scan.core.keys import key_orders
from numba_scan.core.layout import Layout, Shape, dense, dense_like, memory_order
from numba_scan.core.problems import Method
from numba_scan.core.sort_problem import SortProblem

_MOST_DIRECT_BYTES = 32 << 20  # more keys may have to save scratch, and hide the checks' time


class Request(NamedTuple):
    """A checked sort of keys with one layout."""

    problem: SortProblem
    axes: tuple[int, ...]  # from the outermost in, as the back ends want them: the sorted one last
    rows: Layout  # of the keys, dense in that order
    result: Layout  # of the sorted keys


def check_kind(kind: Any, stable: Any, descending: Any) -> None:
    """Every sort here is stable, so `kind` and `stable` are only checked, as NumPy checks them."""
    if kind is None:
        return
    if not isinstance(kind, str | bytes):
        raise TypeError(f"sort kind must be str, not {type(kind).__name__}")
    if (kind.decode() if isinstance(kind, bytes) else kind)[:1].lower() not in ("q", "h", "m", "s"):
        raise ValueError(f"sort kind must be one of 'quick', 'heap', or 'stable' (got {kind!r})")
    if stable is not None or descending is not None:
        raise ValueError(
            "`kind` and keyword parameters can't be provided at the same time. "
            "Use only one of them."
        )


def parse_bits(bits: Any) -> tuple[int, int] | None:
    if bits is None:
        return None
    try:
        low, high = map(operator.index, bits)
    except (TypeError, ValueError):
        raise TypeError(f"bits must be a pair of integers (low, high), not {bits!r}") from None
    return low, high


def check_index_dtype(dtype: DType, length: int) -> None:
    if dtype.kind not in "iu":
        raise TypeError(f"indices need an integer dtype, not {dtypes.name(dtype)}")
    if length - 1 > np.iinfo(dtype).max:
        raise ValueError(f"dtype {dtype} is too small for the indices of {length:,} keys")


@functools.lru_cache(maxsize=1024)
def request(
    keys: Layout,
    axis: int,
    descending: bool,
    bits: tuple[int, int] | None,
    method: Method,
    segments: int = 0,
    index_dtype: DType | None = None,
    values: tuple[int, ...] = (),
) -> Request:
    """With an `index_dtype`, only the indices are wanted."""
    dtype, shape = native(keys.dtype), keys.shape
    axis = normalize_axis_index(axis, len(shape))
    if bits is not None:
        _check_bits(bits, dtype)
    if index_dtype is not None:
        check_index_dtype(index_dtype, shape[axis])

    axes = (*(other for other in memory_order(keys) if other != axis), axis)
    problem = SortProblem(
        dtype,
        descending,
        bits,
        key_orders(dtype, descending, bits),
        math.prod(shape[other] for other in axes[:-1]),
        shape[axis],
        method,
        keys=index_dtype is None,
        index_size=0 if index_dtype is None else max(index_dtype.itemsize, 4),
        values=values,
        segments=segments,
    )
    return Request(problem, axes, dense(dtype, shape, axes), dense_like(keys))


@functools.lru_cache(maxsize=1024)
def direct_problem(keys: Layout, axis: int, descending: bool, method: Method) -> SortProblem | None:
    """The problem, if such keys are few, and neither they nor the result need rearranging."""
    if not (0 < keys.nbytes <= _MOST_DIRECT_BYTES and dtypes.is_supported(keys.dtype)):
        return None
    checked = request(keys, axis, descending, None, method)
    return checked.problem if keys == checked.rows == checked.result else None


def _check_bits(bits: tuple[int, int], dtype: DType) -> None:
    if dtype.kind not in "iu":
        raise TypeError(f"bits needs integer keys, not {dtypes.name(dtype)}")
    if not 0 <= bits[0] < bits[1] <= 8 * dtype.itemsize:
        raise ValueError(
            f"bits={bits} is out of range: {dtype} needs 0 <= low < high <= {8 * dtype.itemsize}"
        )


def value_size(values: Layout, keys: Shape) -> int:
    """How many bytes of `values` belong to each key."""
    if values.dtype.hasobject or values.dtype.kind == "T":
        raise TypeError(f"values of dtype {values.dtype} cannot be moved; index them with argsort")
    if values.shape[: len(keys)] != keys:
        raise ValueError(
            f"values have shape {values.shape}, which must start with the keys' {keys}"
        )
    return values.dtype.itemsize * math.prod(values.shape[len(keys) :])


def check_out_dtype(out: Layout, wanted: DType, name: str = "out") -> None:
    if native(out.dtype) != native(wanted):
        raise TypeError(
            f"{name} has dtype {dtypes.name(out.dtype)}, but the result has {dtypes.name(wanted)}"
        )
