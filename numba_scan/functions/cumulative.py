"""The drop-ins for NumPy's cumulative functions."""

import operator
from typing import Any, NamedTuple

import numpy as np

from numba_scan.core.primitive import Device
from numba_scan.core.problems import Method
from numba_scan.dispatch import apply
from numba_scan.dispatch.recall import recalling
from numba_scan.functions.arguments import dimensions, resolve_method
from numba_scan.functions.scan import SCAN, ScanOptions


class _Function(NamedTuple):
    name: str
    op: str
    skip_nan: bool = False
    flattens: bool = True  # what `axis=None` does with more than one dimension, if not raise


_CUMSUM, _CUMPROD = _Function("cumsum", "add"), _Function("cumprod", "multiply")
_NANCUMSUM = _Function("nancumsum", "add", skip_nan=True)
_NANCUMPROD = _Function("nancumprod", "multiply", skip_nan=True)
_CUMULATIVE_SUM = _Function("cumulative_sum", "add", flattens=False)
_CUMULATIVE_PROD = _Function("cumulative_prod", "multiply", flattens=False)


@recalling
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


@recalling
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


@recalling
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


@recalling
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


@recalling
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


@recalling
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
    options = ScanOptions(
        function.op,
        _normalise_axis(function, x, axis),
        (dtype,),
        resolve_method(method),
        bool(include_initial),
        skip_nan=function.skip_nan,
        drop_in=function.name,
    )
    outs = () if out is None else (out,)
    return apply(SCAN, (x, None, None, None), options, outs, device, stream)[0]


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
