"""Ways around the general path, for input that is small or that only NumPy understands."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numba_scan.api import placement
from numba_scan.api.call import check_out_shape
from numba_scan.api.options import Device, resolve_method, stream_handle
from numba_scan.api.scan import rules
from numba_scan.api.scan.plan import plan
from numba_scan.core.dtypes import DType
from numba_scan.core.layout import Layout
from numba_scan.core.problems import Method, ScanProblem
from numba_scan.interop import ADAPTERS, HOST, NUMPY, Adapter, Array, adapter_for, wrap
from numba_scan.operators.builtin import UFUNCS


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
    if adapter is None or device is not None or name not in UFUNCS:
        return None
    if adapter is NUMPY:
        return None
    if type(axis) is not int:
        if not isinstance(axis, np.integer):
            return None
        axis = operator.index(axis)
    source, target, in_place = adapter.wrap(x), None, False
    if source.device == HOST:
        return None
    if out is not None:
        if type(out) is not type(x):
            return None
        target = adapter.wrap(out)
        if target.device != source.device or not target.writable:
            return None
        in_place = source.overlaps(target)
        if in_place and not source.coincides(target):
            return None
    wanted = dtype if dtype is None else rules.as_dtype(dtype, adapter)
    written = target and target.layout
    options = in_place, resolve_method(method), skip_nan
    direct = _direct(name, adapter, source.layout, axis, wanted, written, options)
    if direct is None:
        return None
    problem, layout = direct
    if source.address % source.layout.dtype.itemsize:
        return None
    if target and target.address % layout.dtype.itemsize:
        return None
    handle = None if stream is None else stream_handle(stream)
    result = placement.scan_directly(problem, source, target or layout, handle)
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
    options: tuple[bool, Method, bool],
) -> tuple[ScanProblem, Layout] | None:
    """The problem and the result's layout, if a GPU can take these arrays as they are."""
    in_place, method, skip_nan = options
    if not source.shape or 0 in source.shape:
        return None
    if _is_awkward(source) or (out and _is_awkward(out)):
        return None
    arrays = (source,), (wanted,), (out and out.dtype,)
    try:
        request = rules.request(name, False, adapter, *arrays, axis, method, skip_nan=skip_nan)
    except rules.UnsupportedDtypeError:  # the general path has the message
        return None
    result = out or request.results[0]
    if result.shape != request.results[0].shape or result.repeats_elements():
        return None
    planned = plan(request, (result,), (source,), (), in_place)
    return None if planned is None or request.discards_imaginary else (planned.problem, result)


def _is_awkward(layout: Layout) -> bool:
    """Whether it has the other byte order, or steps by parts of an element."""
    dtype, shape, strides = layout
    steps = [stride for count, stride in zip(shape, strides, strict=True) if count != 1]
    return not dtype.isnative or any(step % (dtype.itemsize or 1) for step in steps)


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
