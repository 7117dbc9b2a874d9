"""Host input that NumPy sorts: what the kernels do not take, and what is too small for them."""

from typing import Any

import numpy as np

from numba_scan.api.call import check_out_shape, wrap_out
from numba_scan.api.scan.shortcuts import belongs_to_numpy, numpy_may_answer
from numba_scan.api.sort import rules
from numba_scan.core import dtypes
from numba_scan.interop import Array, as_numpy, wrap

_TINY = 512  # NumPy sorts this many keys in less time than our checks take


def wrap_keys(keys: Any) -> Array | None:
    """Describe `keys`, or return None if the kernels do not take them."""
    if belongs_to_numpy(keys):
        return None
    array = wrap(keys)
    return array if dtypes.is_supported(dtypes.native(array.layout.dtype)) else None


def refusal(keys: Any, where: str) -> TypeError:
    if belongs_to_numpy(keys):
        return TypeError(f"cannot sort a {type(keys).__name__} {where}; pass a plain array")
    return TypeError(f"cannot sort keys of dtype {dtypes.name(wrap(keys).layout.dtype)} {where}")


def is_tiny(keys: Any) -> bool:
    return type(keys) is np.ndarray and keys.size <= _TINY and keys.dtype.kind in "biufcmM"


def answer(
    function: Any,
    keys: Any,
    axis: Any,
    order: Any,
    descending: Any,
    has_extras: bool,
    out: Any,
) -> Any:
    """`function` is `numpy.sort` or `numpy.argsort`. `has_extras` means `offsets` or `bits`."""
    if not numpy_may_answer(keys, out):
        raise refusal(keys, "on the GPU")
    if has_extras:
        raise refusal(keys, "with offsets or bits")
    if descending:
        return function(keys, axis, order=order, stable=True, descending=True)
    return function(keys, axis, kind="stable", order=order)


def deliver(result: Any, out: Any) -> Any:
    if out is None:
        return result
    target = wrap_out(out)
    check_out_shape(target, result.shape)
    rules.check_out_dtype(target.layout, result.dtype)
    np.copyto(out if isinstance(out, np.ndarray) else as_numpy(target), result)
    target.adapter.mark_written(target)
    return out
