"""What NumPy needs to scan a small array as our kernels would, in the time they take to start."""

from collections.abc import Callable
from typing import Any

import numpy as np

from numba_scan.core.dtypes import FLOAT32, DType

Accumulate = Callable[[np.ndarray, int, Any, np.ndarray | None], np.ndarray]


def in_single_precision(ufunc: np.ufunc, half: DType, is_cast: bool) -> Accumulate:
    """`ufunc.accumulate` for a 16-bit float type, without rounding at every step.

    `is_cast` says that the input or `out` has another type.
    """
    accumulate = ufunc.accumulate

    def scan(x: np.ndarray, axis: int, _: Any, out: np.ndarray | None) -> np.ndarray:
        if x.ndim > 1 and 0 in x.strides:  # `astype` would make a broadcast axis the innermost
            x = np.positive(x, dtype=half, casting="unsafe")
        elif is_cast:
            x = x.astype(half)
        # `astype` is quicker than a cast inside `accumulate`, which sets up buffers.
        wide = accumulate(x.astype(FLOAT32), axis)
        if out is None:
            return wide.astype(half)
        out[...] = wide.astype(half) if is_cast else wide
        return out

    return scan


def after_identity(
    scan: Accumulate,
    ufunc: np.ufunc,
    x: np.ndarray,
    axis: int,
    dtype: Any,
    out: np.ndarray | None,
    shape: tuple[int, ...],
) -> np.ndarray:
    """The identity and then the scan, which together have `shape`."""
    if out is None:
        body = scan(x, axis, dtype, None)
        out = np.empty_like(body, shape=shape)
        out.swapaxes(0, axis)[1:] = body.swapaxes(0, axis)
    else:
        scan(x, axis, dtype, out.swapaxes(0, axis)[1:].swapaxes(0, axis))
    out.swapaxes(0, axis)[0] = ufunc.identity
    return out


def without_nans(x: np.ndarray, ufunc: np.ufunc) -> np.ndarray:
    """`x` with the identity in place of each NaN. Objects may be NaN, but NaT is not skipped."""
    kind = x.dtype.kind
    if kind not in "fcVO":
        return x
    x = x.copy("K")
    np.copyto(x, ufunc.identity, "unsafe", where=np.isnan(x) if kind == "c" else x != x)
    return x
