"""The short path for NumPy arrays, on which a plain scan starts as soon as NumPy's own would.

Only what the dtypes decide is remembered, since many programs never scan one length twice.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from numba_scan.api.scan import rules, small
from numba_scan.api.scan.host_lines import FEW_TO_COPY, reshaped, scan_end_to_end, scan_lines
from numba_scan.core import dtypes
from numba_scan.core.dtypes import HALVES, DType
from numba_scan.core.layout import Layout, dense, memory_order
from numba_scan.cpu.scan import (
    ROW_COST,
    Scanner,
    always_suits_numpy,
    scanner,
    suits_numpy,
    suits_one_pass,
    threads_to_copy,
)
from numba_scan.cpu.scan_kernels import TILE
from numba_scan.interop import NUMPY
from numba_scan.interop.numpy import export_dtype, import_dtype
from numba_scan.operators.builtin import EXTREMES, UFUNCS

_FEW_HALVES = 750 + 375 * ROW_COST  # in rows of two
_KINDS = np.ndarray, np.memmap


@dataclass(frozen=True, slots=True)
class _Arithmetic:
    """How an operator scans one set of dtypes."""

    ufunc: np.ufunc
    as_ours: small.Accumulate  # its `accumulate`, or one that rounds as our kernels would
    few: float  # see `always_suits_numpy`
    own: DType  # the type to compute in, which decides who scans: even integers may take floats
    is_cast: bool = True
    longest: float = math.inf  # of NumPy's rows. It rounds 16-bit floats at every step.
    kernels: Scanner | None = None


def accumulate_flattened(
    name: str, x: np.ndarray, dtype: Any, out: Any, skip_nan: bool
) -> np.ndarray | None:
    """`accumulate` for a large `x`, with no axis. A copy becomes the result, or goes to threads."""
    flat = reshaped(x, (x.size,))
    if flat is None:
        how = _arithmetic(name, x.dtype, None if dtype is None else np.dtype(dtype), None, skip_nan)
        is_plain = out is None and rules.may_cast_first(dtypes.native(x.dtype), how.own)
        kernels = how.kernels if is_plain else None
        if kernels and suits_one_pass(how.own, x.size):
            result = scan_end_to_end(kernels, x, how.own)
            if result is not None:
                return result
        if threads_to_copy(x.size) > 1:
            return None
        flat = (x.astype(how.own, "C") if kernels and how.is_cast else x).ravel()
        out = flat if kernels else out
    return accumulate(name, flat, 0, dtype, out, skip_nan, False)


def accumulate(
    name: str, x: np.ndarray, axis: Any, dtype: Any, out: Any, skip_nan: bool, include_initial: bool
) -> np.ndarray | None:
    """An inclusive scan with a built-in operator, or None if it needs the general path."""
    if type(axis) is not int:
        if not isinstance(axis, np.integer):
            return None
        axis = int(axis)
    shape, written = x.shape, None
    try:
        length = shape[axis]
    except IndexError:
        return None
    if include_initial:
        shape = (*shape[:axis], length + 1, *shape[axis:][1:])
    if out is not None:
        if type(out) not in _KINDS or out.shape != shape or 0 in out.strides:
            return None  # NumPy does not refuse every bad `out`
        written = out.dtype
    how = _arithmetic(name, x.dtype, None if dtype is None else np.dtype(dtype), written, skip_nan)
    size = x.size
    by_numpy = not size or (length <= how.longest and size + ROW_COST * (size // length) <= how.few)
    if not by_numpy:
        if size <= TILE and how.kernels and not include_initial:
            # What `_in_kernels` would do. For a few float16, its checks take too long.
            if out is None:
                out = np.empty(size, how.own) if x.ndim == 1 else _empty_like(x, how.own, shape)
            elif not out.flags.writeable or np.may_share_memory(x, out):
                return _in_kernels(how, x, axis, shape, out, False)
            how.kernels.on_objects(id(x), id(out), axis % len(shape))
            return out
        if size <= TILE or not _suits_numpy(how, x, axis, out, skip_nan, include_initial):
            return _in_kernels(how, x, axis, shape, out, include_initial)
    scan = how.as_ours if length > 2 else how.ufunc.accumulate  # two elements round only once
    if skip_nan:
        x = small.without_nans(x, how.ufunc)
    if include_initial:
        return small.after_identity(scan, how.ufunc, x, axis, dtype, out, shape)
    return scan(x, axis, dtype, out)


@functools.lru_cache(256)
def _arithmetic(
    name: str, source: DType, wanted: DType | None, out: DType | None, skip_nan: bool
) -> _Arithmetic:
    ufunc = UFUNCS[name]
    stored: list[Any] = [None if d is None else import_dtype(d) for d in (source, wanted, out)]
    given: list[Any] = [None if dtype is None else dtypes.native(dtype) for dtype in stored]
    try:
        own = rules.accumulator(name, given[0], given[1], given[2], NUMPY)
    except TypeError:  # NumPy has the answer, or the error
        return _Arithmetic(ufunc, ufunc.accumulate, math.inf, np.dtype(object))
    has_16_bits = own in HALVES and name not in EXTREMES
    own = export_dtype(own)
    is_cast = own != source or (out is not None and own != out)
    as_ours = small.in_single_precision(ufunc, own, is_cast) if has_16_bits else ufunc.accumulate
    try:
        arrays = (dense(stored[0], (1,)),), (stored[1],), (stored[2],)
        request = rules.request(name, False, NUMPY, *arrays, 0, "auto", skip_nan=skip_nan)
    except rules.UnsupportedDtypeError:
        return _Arithmetic(ufunc, as_ours, math.inf, own)
    targets = request.operator.targets if out is None else (stored[2],)
    operator = rules.as_stored(request, (stored[0],), targets).operator
    return _Arithmetic(
        ufunc,
        as_ours,
        _FEW_HALVES if has_16_bits else always_suits_numpy(own),
        own,
        is_cast,
        2 if has_16_bits else math.inf,
        None if request.discards_imaginary else scanner(operator, False, False),  # must warn
    )


def _suits_numpy(
    how: _Arithmetic, x: np.ndarray, axis: int, out: Any, skip_nan: bool, include_initial: bool
) -> bool:
    length = x.shape[axis]
    copies = how.is_cast or (include_initial and out is None) or not x.flags.aligned
    if how.longest == 2:
        return length == 1 and not (copies or skip_nan)  # NumPy moves it, and we convert it twice
    return suits_numpy(how.own, x.size, length, x.strides[axis], copies, out is None)


def _in_kernels(
    how: _Arithmetic,
    x: np.ndarray,
    axis: int,
    shape: tuple[int, ...],
    out: np.ndarray | None,
    include_initial: bool,
) -> np.ndarray | None:
    if how.kernels is None or (out is not None and not out.flags.writeable):
        return None
    target = result = _empty_like(x, how.own, shape) if out is None else out
    if include_initial:
        target = result.swapaxes(0, axis)[1:].swapaxes(0, axis)
    overlaps = out is not None and np.may_share_memory(x, target)
    if overlaps and not NUMPY.wrap(x).coincides(NUMPY.wrap(target)):
        if x.size > FEW_TO_COPY:
            return None
        x = x.copy("K")
    if x.size <= TILE:
        how.kernels.on_objects(id(x), id(target), axis % len(shape))
    elif not scan_lines(how.kernels, x, axis % len(shape), target):
        return None
    if include_initial:
        result.swapaxes(0, axis)[0] = how.ufunc.identity
    return result


def _empty_like(x: np.ndarray, dtype: DType, shape: tuple[int, ...]) -> np.ndarray:
    """A result, laid out as a ufunc would. `np.empty_like` puts a broadcast axis elsewhere."""
    if len(shape) == 1:
        return np.empty(shape, dtype)
    if 0 not in x.strides and shape == x.shape:
        return np.empty_like(x, dtype, "K", False)
    if x.flags.c_contiguous:
        return np.empty(shape, dtype)
    order = memory_order(Layout(dtype, x.shape, x.strides))
    return np.ndarray(shape, dtype, strides=dense(dtype, shape, order).strides)
