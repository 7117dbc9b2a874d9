"""`median` and `quantile`, and their forms that skip NaN."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from numba_scan.core import dtypes
from numba_scan.core.dtypes import native
from numba_scan.core.primitive import Device
from numba_scan.core.ranks import METHODS
from numba_scan.dispatch import apply
from numba_scan.dispatch.recall import recalling
from numba_scan.functions.arguments import resolve_method
from numba_scan.functions.quantile_primitive import QUANTILE, QuantileOptions
from numba_scan.interop.columns import has_missing_values
from numba_scan.interop.host import as_elements

Axis = int | Sequence[int] | None


@recalling
def median(
    a: Any,
    axis: Axis = None,
    out: Any = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
    *,
    offsets: Any = None,
    device: Device = None,
    stream: Any = None,
) -> Any:
    """The middle key, or the mean of the two middle keys, like `numpy.median`.

    A row that holds a NaN gives NaN.

    Args:
        a: The keys.
        axis: The axis or axes to reduce. None means all of them.
        out: Where to write the result.
        overwrite_input: Ignored, as the input is never changed.
        keepdims: Keep the reduced axes in the result, with length 1.
        offsets: The boundaries of segments along a single axis, as in `reduce`. That axis then has
            one entry for each. An empty segment gives NaN.
        device: `"cuda"` sends host data through the GPU.
        stream: The CUDA stream to work on. By default, the current one of the array's library.

    Returns:
        An array of the same kind as `a` on the same device. Integers give float64.

    Examples:
        >>> median([[3, 9, 1, 4], [5, 5, 0, 7]], axis=1)
        array([3.5, 5. ])
        >>> median([3, 9, 1, 4, 5], offsets=[0, 3, 3, 5])
        array([3. , nan, 4.5])
    """
    return _reduce(a, None, offsets, out, _options(axis, keepdims), device, stream)


@recalling
def quantile(
    a: Any,
    q: Any,
    axis: Axis = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: Any = None,
    offsets: Any = None,
    device: Device = None,
    stream: Any = None,
) -> Any:
    """The value that a fraction `q` of the keys lie below, like `numpy.quantile`.

    The other arguments are those of `median`.

    Args:
        q: A number from 0 to 1, or a sequence of them on the host. Its axes come first in the
            result. A Python number keeps the type of float keys, and a list counts as float64.
        method: What to give between two keys: `"linear"`, `"lower"`, `"higher"`, `"nearest"`,
            `"midpoint"`, or any other of NumPy's.
        weights: As in NumPy, for host arrays.

    Examples:
        >>> quantile([3, 9, 1, 4, 7], [0.25, 0.9])
        array([3. , 8.2])
        >>> quantile([[3, 9, 1], [4, 7, 0]], 0.9, axis=1, method="lower")
        array([3, 4])
    """
    return _reduce(a, weights, offsets, out, _options(axis, keepdims, method, q), device, stream)


@recalling
def nanmedian(
    a: Any,
    axis: Axis = None,
    out: Any = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
    *,
    offsets: Any = None,
    device: Device = None,
    stream: Any = None,
) -> Any:
    """`median` of the keys that are not NaN, like `numpy.nanmedian`. With none, it is NaN.

    Examples:
        >>> nanmedian([[3, float("nan"), 1], [5, 6, 0]], axis=1)
        array([2., 5.])
    """
    options = _options(axis, keepdims)._replace(skips_nan=True)
    return _reduce(a, None, offsets, out, options, device, stream)


@recalling
def nanquantile(
    a: Any,
    q: Any,
    axis: Axis = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: Any = None,
    offsets: Any = None,
    device: Device = None,
    stream: Any = None,
) -> Any:
    """`quantile` of the keys that are not NaN, like `numpy.nanquantile`. With none, it is NaN.

    Examples:
        >>> nanquantile([3, float("nan"), 1, 5], [0.25, 1])
        array([2., 5.])
    """
    options = _options(axis, keepdims, method, q)._replace(skips_nan=True)
    return _reduce(a, weights, offsets, out, options, device, stream)


def _options(axis: Any, keepdims: bool, *method_and_q: Any) -> QuantileOptions:
    """With no method, those of a median."""
    method, q = method_and_q or ("median", 0.5)
    if method_and_q and method not in METHODS:
        raise ValueError(f"{method!r} is not a valid method. Use one of: {', '.join(METHODS)}")
    axes = None
    if axis is not None:
        is_listed = isinstance(axis, (tuple, list, range)) or getattr(axis, "ndim", 0) > 0
        axes = tuple([operator.index(each) for each in (axis if is_listed else [axis])])
    return QuantileOptions(axes, bool(keepdims), method, resolve_method(None), *_fractions(q))


def _reduce(
    a: Any,
    weights: Any,
    offsets: Any,
    out: Any,
    options: QuantileOptions,
    device: Device,
    stream: Any,
) -> Any:
    is_plain = weights is None and offsets is None
    inputs = (as_elements(a),) if is_plain else (as_elements(a), weights, offsets)
    result = apply(QUANTILE, inputs, options, () if out is None else (out,), device, stream)[0]
    return result[()] if type(result) is np.ndarray and out is None else result


def _fractions(q: Any) -> tuple[tuple[float, ...], tuple[int, ...], str]:
    """The values, the shape and the type of `q`."""
    if type(q) in (int, float):
        return (float(q),), (), "Python int" if type(q) is int else "Python float"
    if type(q) in (list, tuple) and all(type(each) is float for each in q):
        return tuple(q), (len(q),), "float64"  # which PyTorch's compiler can trace
    array = np.asarray(q)
    if array.dtype.kind not in "biufO" or has_missing_values(q):
        raise TypeError(f"q must be a real number or a sequence of them, not {q!r}")
    values = array.astype(float) if dtypes.is_supported(native(array.dtype)) else array
    return tuple(values.ravel().tolist()), array.shape, array.dtype.name
