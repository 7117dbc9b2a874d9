"""The drop-ins for NumPy's cumulative functions."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from numba_scan.api.call import wrap_out
from numba_scan.api.options import Device, check_device, resolve_method
from numba_scan.api.scan import rules, shortcuts
from numba_scan.api.scan.run import run
from numba_scan.core.layout import Layout
from numba_scan.core.problems import Method
from numba_scan.interop import wrap
from numba_scan.operators.builtin import UFUNCS


@dataclass(frozen=True, slots=True)
class _Function:
    numpy: Callable[..., Any]
    op: str
    skip_nan: bool = False
    flattens: bool = True  # what `axis=None` does with more than one dimension, if not raise

    def ask_numpy(self, x: Any, axis: Any, dtype: Any, out: Any, include_initial: bool) -> Any:
        if self.skip_nan and type(x) is ndarray and x.dtype.kind == "V":
            x = np.where(x != x, x.dtype.type(UFUNCS[self.op].identity), x)  # bfloat16's NaN
        options = {} if self.flattens else {"include_initial": include_initial}
        return self.numpy(x, axis=axis, dtype=dtype, out=out, **options)


_TAKEN_AS_ARRAYS = frozenset([list, tuple, range, np.memmap, *np.ScalarType])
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
    if type(x) in _TAKEN_AS_ARRAYS:
        x = np.asarray(x)
    op, skip_nan, flattens = function.op, function.skip_nan, function.flattens
    if include_initial:
        done = None
    else:
        along = 0 if axis is None and getattr(x, "ndim", 0) == 1 else axis
        done = shortcuts.accumulate(op, x, along, dtype, out, device, stream, method, skip_nan)
    if done is not None:
        return done

    check_device(device)
    method = resolve_method(method)
    try:
        if shortcuts.belongs_to_numpy(x):
            raise rules.UnsupportedDtypeError(f"cannot scan a {type(x).__name__} into a GPU array")
        source = wrap(x)
        if not source.layout.shape:
            source = source.view(Layout(source.layout.dtype, (1,), (source.layout.dtype.itemsize,)))
        if axis is None and not flattens and len(source.layout.shape) > 1:
            raise ValueError("for arrays with more than one dimension, axis is required")
        if isinstance(axis, bool | np.bool):
            raise TypeError("axis must be an integer, not a bool")
        target = None if out is None else wrap_out(out)
        request = rules.request(
            op,
            False,
            source.adapter,
            (source.layout,),
            (rules.as_dtype(dtype, source.adapter),),
            (target and target.layout.dtype,),
            None if axis is None else operator.index(axis),
            method,
            include_initial=bool(include_initial),
            skip_nan=skip_nan,
        )
    except rules.UnsupportedDtypeError:
        if not shortcuts.numpy_may_answer(x, out):
            raise
        shortcuts.check_out_for_numpy(x, out, axis, include_initial)
        return function.ask_numpy(x, axis, dtype, out, include_initial)
    outs = None if target is None else [target]
    shortcuts.check_outs(outs or (), request.results[0].shape)
    (result,) = run(request, [source], outs, device, stream)
    return result.owner if out is None else out
