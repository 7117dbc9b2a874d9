"""Small host scans, which NumPy finishes in the time that our kernels take to start."""

import functools
from typing import Any

import numpy as np

from numba_scan import dtypes
from numba_scan.api.scan import rules
from numba_scan.arrays import NUMPY
from numba_scan.arrays.numpy import export_dtype, import_dtype
from numba_scan.cpu.scan import ALWAYS_SUITS_NUMPY, suits_numpy
from numba_scan.dtypes import FLOAT32, HALVES, DType
from numba_scan.operators.builtin import EXTREMES, UFUNCS

_FEW_HALVES = 1024
_FEW_TO_COPY = 1 << 20


def flattened(x: np.ndarray) -> np.ndarray:
    """`x` in one dimension, or as it is if that takes a large copy, which the result can hold."""
    return x.reshape(-1) if x.size <= _FEW_TO_COPY or x.flags.c_contiguous else x


def accumulate(
    name: str, x: np.ndarray, axis: int, dtype: Any, out: Any, skip_nan: bool, include_initial: bool
) -> np.ndarray | None:
    """NumPy's scan of `x`, or None if it would be slower than ours or break one of our promises."""
    shape = x.shape
    if not -len(shape) <= axis < len(shape):
        return None
    length, written = shape[axis], None
    if include_initial:
        shape = (*shape[:axis], length + 1, *shape[axis:][1:])
    if out is not None:
        if type(out) is not np.ndarray or out.shape != shape or 0 in out.strides:
            return None  # NumPy does not refuse every bad `out`
        written = out.dtype
    wanted = None if dtype is None else np.dtype(dtype)
    ufunc, own, is_cast, rounds_early = _arithmetic(name, x.dtype, wanted, written)
    scan = ufunc.accumulate
    if rounds_early and length > 2:  # two elements round only once anyway
        if x.size > _FEW_HALVES:
            return None
        scan = functools.partial(_in_single_precision, ufunc, own)
    elif x.size > ALWAYS_SUITS_NUMPY:
        copies = is_cast or (include_initial and out is None) or not x.flags.aligned
        # NumPy only moves these, where our kernels would convert them twice.
        only_moves = rounds_early and length == 1 and not (copies or skip_nan)
        if not (
            only_moves or suits_numpy(own, x.size, length, x.strides[axis], copies, out is None)
        ):
            return None

    if skip_nan:
        x = without_nans(x, ufunc)
    if not include_initial:
        return scan(x, axis, dtype, out)
    if out is None:
        body = scan(x, axis, dtype, None)
        out = np.empty_like(body, shape=shape)
        out.swapaxes(0, axis)[1:] = body.swapaxes(0, axis)
    else:
        scan(x, axis, dtype, out.swapaxes(0, axis)[1:].swapaxes(0, axis))
    out.swapaxes(0, axis)[0] = ufunc.identity
    return out


@functools.lru_cache(256)
def _arithmetic(
    name: str, source: DType, wanted: DType | None, out: DType | None
) -> tuple[np.ufunc, DType, bool, bool]:
    """The ufunc, the type to compute in, whether that takes a cast, and whether it has 16 bits.

    It is this type that decides who scans, since even integers may be scanned as floats.
    """
    given: list[Any] = [
        None if dtype is None else import_dtype(dtypes.native(dtype))
        for dtype in (source, wanted, out)
    ]
    try:
        own = rules.accumulator(name, given[0], given[1], given[2], NUMPY)
    except TypeError:  # NumPy has the answer, or the error
        return UFUNCS[name], np.dtype(object), True, False
    rounds_early = own in HALVES and name not in EXTREMES
    own = export_dtype(own)
    return UFUNCS[name], own, own != source or (out is not None and own != out), rounds_early


def _in_single_precision(
    ufunc: np.ufunc, half: DType, x: np.ndarray, axis: int, _: Any, out: np.ndarray | None
) -> np.ndarray:
    """`astype` is quicker than a cast inside `accumulate`, which sets up buffers."""
    wide = (x if x.dtype is half else x.astype(half)).astype(FLOAT32)
    result = ufunc.accumulate(wide, axis).astype(half)
    if out is None:
        return result
    out[...] = result
    return out


def without_nans(x: np.ndarray, ufunc: np.ufunc) -> np.ndarray:
    """`x` with the identity in place of each NaN. Objects may be NaN, but NaT is not skipped."""
    kind = x.dtype.kind
    if kind not in "fcVO":
        return x
    x = x.copy("K")
    np.copyto(x, ufunc.identity, "unsafe", where=np.isnan(x) if kind == "c" else x != x)
    return x
