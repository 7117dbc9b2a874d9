"""The drop-ins for NumPy's cumulative functions."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numba_scan.core.errors import UnsupportedInputError
from numba_scan.core.problems import Method
from numba_scan.dispatch import apply
from numba_scan.functions.arguments import (
    Device,
    check_out_for_numpy,
    dimensions,
    is_labelled,
    numpy_may_answer,
    resolve_method,
)
from numba_scan.functions.scan import SCAN, ScanOptions


@dataclass(frozen=True, slots=True)
class _Function:
    numpy: Callable[..., Any]  # taken on import, so that a program may put ours in its place
    op: str
    skip_nan: bool = False
    flattens: bool = True  # what `axis=None` does with more than one dimension, if not raise


_CUMSUM, _CUMPROD = _Function(np.cumsum, "add"), _Function(np.cumprod, "multiply")
_NANCUMSUM = _Function(np.nancumsum, "add", skip_nan=True)
_NANCUMPROD = _Function(np.nancumprod, "multiply", skip_nan=True)
_CUMULATIVE_SUM = _Function(np.cumulative_sum, "add", flattens=False)
_CUMULATIVE_PROD = _Function(np.cumulative_prod, "multiply", flattens=False)


def cumsum(
    a: Any,
    axis: int | None = None,
    dtype: Any = None,
    out: Any = None,
    *,
    device: Device = None,
    stream: Any = None,
    method: Method | None = None,
) -> Any:
    """`numpy.cumsum`, for arrays on the host or a GPU. The keywords are those of `scan`.

    Examples:
        >>> cumsum([[1, 2], [3, 4]], axis=0)
        array([[1, 2],
               [4, 6]])
    """
    return _cumulate(_CUMSUM, a, axis, dtype, out, False, device, stream, method)


def cumprod(
    a: Any,
    axis: int | None = None,
    dtype: Any = None,
    out: Any = None,
    *,
    device: Device = None,
    stream: Any = None,
    method: Method | None = None,
) -> Any:
    """`numpy.cumprod`, for arrays on the host or a GPU. The keywords are those of `scan`.

    Examples:
        >>> cumprod([1, 2, 3])
        array([1, 2, 6])
    """
    return _cumulate(_CUMPROD, a, axis, dtype, out, False, device, stream, method)


def nancumsum(
    a: Any,
    axis: int | None = None,
    dtype: Any = None,
    out: Any = None,
    *,
    device: Device = None,
    stream: Any = None,
    method: Method | None = None,
) -> Any:
    """`numpy.nancumsum`: `cumsum` with NaN read as 0.

    Examples:
        >>> nancumsum([1, float("nan"), 2])
        array([1., 1., 3.])
    """
    return _cumulate(_NANCUMSUM, a, axis, dtype, out, False, device, stream, method)


def nancumprod(
    a: Any,
    axis: int | None = None,
    dtype: Any = None,
    out: Any = None,
    *,
    device: Device = None,
    stream: Any = None,
    method: Method | None = None,
) -> Any:
    """`numpy.nancumprod`: `cumprod` with NaN read as 1.

    Examples:
        >>> nancumprod([2, float("nan"), 3])
        array([2., 2., 6.])
    """
    return _cumulate(_NANCUMPROD, a, axis, dtype, out, False, device, stream, method)


def cumulative_sum(
    x: Any,
    /,
    *,
    axis: int | None = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: bool = False,
    device: Device = None,
    stream: Any = None,
    method: Method | None = None,
) -> Any:
    """`numpy.cumulative_sum`, for arrays on the host or a GPU.

    Examples:
        >>> cumulative_sum([1, 2, 3], include_initial=True)
        array([0, 1, 3, 6])
    """
    return _cumulate(_CUMULATIVE_SUM, x, axis, dtype, out, include_initial, device, stream, method)


def cumulative_prod(
    x: Any,
    /,
    *,
    axis: int | None = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: bool = False,
    device: Device = None,
    stream: Any = None,
    method: Method | None = None,
) -> Any:
    """`numpy.cumulative_prod`, for arrays on the host or a GPU.

    Examples:
        >>> cumulative_prod([1, 2, 3], include_initial=True)
        array([1, 1, 2, 6])
    """
    return _cumulate(_CUMULATIVE_PROD, x, axis, dtype, out, include_initial, device, stream, method)


def _cumulate(
    function: _Function,
    x: Any,
    axis: Any,
    dtype: Any,
    out: Any,
    include_initial: bool,
    device: Device,
    stream: Any,
    method: Any,
) -> Any:
    method = resolve_method(method)
    try:
        if is_labelled(x):
            raise UnsupportedInputError(f"cannot scan a {type(x).__name__} into a GPU array")
        along = _normalise_axis(function, x, axis)
        options = ScanOptions(
            function.op, along, (dtype,), method, bool(include_initial), skip_nan=function.skip_nan
        )
        outs = () if out is None else (out,)
        return apply(SCAN, (x, None, None, None), options, outs, device, stream)[0]
    except UnsupportedInputError:
        if not numpy_may_answer(x, out):
            raise
    if out is not None and not isinstance(x, np.matrix):  # which never flattens
        shape = [np.size(x)] if axis is None else list(np.shape(x) or (1,))
        shape[normalize_axis_index(axis or 0, len(shape))] += include_initial
        check_out_for_numpy(out, tuple(shape))
    extras = {} if function.flattens else {"include_initial": include_initial}
    return function.numpy(x, axis=axis, dtype=dtype, out=out, **extras)


def _normalise_axis(function: _Function, x: Any, axis: Any) -> int | None:
    """None flattens `x`, which is also how NumPy scans a scalar."""
    if axis is None:
        if not function.flattens and dimensions(x) > 1:
            raise ValueError("for arrays with more than one dimension, axis is required")
        return None
    if type(axis) in (bool, np.bool):
        raise TypeError("axis must be an integer, not a bool")
    axis = operator.index(axis)
    return None if axis in (0, -1) and not dimensions(x) else axis
