"""Ways around the general path, for input that is small or that only NumPy understands."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numba_scan.api import placement
from numba_scan.api.call import check_out_shape
from numba_scan.api.options import Device, resolve_method, stream_handle
from numba_scan.api.scan import rules
from numba_scan.api.scan.plan import plan
from numba_scan.arrays import ADAPTERS, HOST, NUMPY, Adapter, Array, adapter_for, wrap
from numba_scan.cpu import scan as cpu
from numba_scan.dtypes import FLOAT32, DType, is_supported
from numba_scan.layout import Layout
from numba_scan.operators.builtin import UFUNCS
from numba_scan.problems import Method, ScanProblem

_FEW_HALVES = 1500


def accumulate(
    name: str,
    x: Any,
    axis: Any,
    dtype: Any,
    out: Any,
    device: Device,
    stream: Any,
    method: Any,
    skip_nan: bool = False,
) -> Any:
    """An inclusive scan with a built-in operator, or None if it needs the general path.

    A small scan takes less time than that path's checks, so the commonest calls skip them.
    """
    adapter = ADAPTERS.get(type(x))
    if adapter is None or device is not None or name not in UFUNCS or type(axis) is not int:
        return None
    if adapter is NUMPY:
        if method is not None or stream is not None or not x.ndim:
            return None
        is_few = is_few_halves(name, x, dtype, out)
        if is_few or is_for_numpy(name, x, axis, dtype, out):
            return _through_numpy(UFUNCS[name], x, axis, dtype, out, skip_nan, is_few)
        if out is not None or dtype is not None or x.dtype.kind not in "biufcV":
            return None
    source = adapter.wrap(x)
    if (source.device == HOST and adapter is not NUMPY) or not source.is_aligned():
        return None
    target, in_place = None, False
    if out is not None:
        if type(out) is not type(x):
            return None
        target = adapter.wrap(out)
        if target.device != source.device or not (target.writable and target.is_aligned()):
            return None
        in_place = source.overlaps(target)
        if in_place and not source.coincides(target):
            return None
    wanted = dtype if dtype is None else rules.as_dtype(dtype, adapter)
    written = target and target.layout
    method = resolve_method(method)
    direct = _direct(
        name, adapter, source.layout, axis, wanted, written, in_place, method, skip_nan
    )
    if direct is None:
        return None
    if adapter is NUMPY:
        result = NUMPY.empty(direct[1])
        cpu.scan(direct[0], (source.address,), (result.address,), None, 0)
        return result.owner
    handle = None if stream is None else stream_handle(stream)
    result = placement.scan_directly(direct[0], source, target or direct[1], handle)
    if out is None:
        return result.owner
    adapter.mark_written(result)
    return out


@functools.lru_cache(1024)
def _direct(
    name: str,
    adapter: Adapter,
    source: Layout,
    axis: int,
    wanted: DType | None,
    out: Layout | None,
    in_place: bool,
    method: Method,
    skip_nan: bool,
) -> tuple[ScanProblem, Layout] | None:
    """The problem and the result's layout, if the kernels can take these arrays as they are."""
    if not source.shape or 0 in source.shape or not is_supported(source.dtype):
        return None
    if out and (out.shape != source.shape or out.repeats_elements() or not out.dtype.isnative):
        return None
    written = out and out.dtype
    request = rules.request(
        name, False, adapter, (source,), (wanted,), (written,), axis, method, skip_nan=skip_nan
    )
    result = out or request.results[0]
    planned = plan(request, (result,), (source,), (), in_place)
    return None if planned is None or request.discards_imaginary else (planned.problem, result)


def is_for_numpy(name: str, x: np.ndarray, axis: int | None, dtype: Any, out: Any) -> bool:
    """Whether a host scan is so small that NumPy does it sooner, and just as well."""
    size = x.size
    if out is not None:  # see `check_out_for_numpy`
        shape = (size,) if axis is None or not x.ndim else x.shape
        if type(out) is not np.ndarray or out.shape != shape:
            return False
    if axis is None or not x.ndim:
        length, stride = size, 0
    elif -x.ndim <= axis < x.ndim:
        length, stride = x.shape[axis], x.strides[axis]
    else:
        return False
    if dtype is not None:
        return cpu.suits_numpy(name, np.dtype(dtype), size, length, stride)
    return cpu.suits_numpy(name, x.dtype, size, length, stride) and (
        out is None or cpu.suits_numpy(name, out.dtype, size, length, stride)
    )


def is_few_halves(name: str, x: np.ndarray, dtype: Any, out: Any) -> bool:
    """Whether `x` has so few 16-bit floats that NumPy should scan them, as `float32`."""
    is_half = x.dtype.char in "eE" and x.dtype.isnative  # the second is bfloat16
    is_plain = dtype is None and out is None and name in ("add", "multiply")
    return is_half and is_plain and x.size <= _FEW_HALVES


def without_nans(x: np.ndarray, ufunc: np.ufunc) -> np.ndarray:
    """`x` with the identity in place of each NaN. Objects may be NaN, but NaT is not skipped."""
    if x.dtype.kind not in "fcVO":
        return x
    x = x.copy("K")
    np.copyto(x, ufunc.identity, "unsafe", where=x != x)
    return x


def _through_numpy(
    ufunc: np.ufunc, x: np.ndarray, axis: int, dtype: Any, out: Any, skip_nan: bool, widen: bool
) -> Any:
    if skip_nan:
        x = without_nans(x, ufunc)
    if widen and x.shape[axis % x.ndim] > 2:  # two elements round only once anyway
        return ufunc.accumulate(x, axis, FLOAT32).astype(x.dtype)
    return ufunc.accumulate(x, axis, dtype, out)


def belongs_to_numpy(value: Any) -> bool:
    """Whether `value` is more than its elements, as a masked array or a pandas object is."""
    if adapter_for(value) is not None or isinstance(value, np.generic):
        return False
    return hasattr(value, "__array_ufunc__") or hasattr(value, "__array_function__")


def numpy_may_answer(x: Any, out: Any) -> bool:
    """Whether a call that the kernels cannot take may go to NumPy: never with data on a GPU."""
    return all(adapter_for(value) is None or wrap(value).device == HOST for value in (x, out))


def check_outs(outs: Sequence[Array], shape: tuple[int, ...]) -> None:
    for index, out in enumerate(outs):
        check_out_shape(out, shape)
        if out.layout.size and any(out.address == other.address for other in outs[:index]):
            raise ValueError("the arrays in out must not overlap each other")


def check_out_for_numpy(x: Any, out: Any, axis: Any, include_initial: bool = False) -> None:
    """Some releases of NumPy crash on an `out` of the wrong shape, or fill only part of it."""
    if isinstance(out, np.ndarray) and not isinstance(x, np.matrix):  # which never flattens
        shape = [np.size(x)] if axis is None else list(np.shape(x) or (1,))
        shape[normalize_axis_index(axis or 0, len(shape))] += include_initial
        if out.shape != tuple(shape):
            raise ValueError(f"out has shape {out.shape}, but the result has shape {tuple(shape)}")
