"""`sort`, `argsort`, `sort_by_key` and `topk`."""

import itertools
import operator
from typing import Any

import numpy as np

from numba_scan.api.call import wrap_out
from numba_scan.api.offsets import wrap_offsets
from numba_scan.api.options import Device, check_device, resolve_method
from numba_scan.api.scan.rules import as_dtype
from numba_scan.api.scan.shortcuts import belongs_to_numpy
from numba_scan.api.sort import numpy_sorts, rules
from numba_scan.api.sort.run import run_argsort, run_sort, run_topk, sort_directly
from numba_scan.core.layout import Layout, dense
from numba_scan.core.problems import Method
from numba_scan.interop import Array, wrap

_INDEX = np.dtype(np.int64)


def sort(
    a: Any,
    axis: int | None = -1,
    kind: str | None = None,
    order: Any = None,
    *,
    stable: bool | None = None,
    descending: bool | None = None,
    offsets: Any = None,
    bits: tuple[int, int] | None = None,
    out: Any = None,
    device: Device = None,
    stream: Any = None,
    method: Method | None = None,
) -> Any:
    """A sorted copy of `a`, like `numpy.sort`. It is always stable, and NaN and NaT come last.

    Args:
        a: The keys.
        axis: The axis to sort along, or None to sort the flattened array.
        kind: Checked as NumPy checks it, and then ignored.
        order: For structured host arrays, which NumPy sorts: the fields to compare.
        stable: Ignored.
        descending: Put the greatest key first. Ties keep their order, and NaN still comes last.
        offsets: The boundaries of the segments of a one-dimensional `a`, from 0 to `len(a)`. Each
            segment is sorted by itself.
        bits: `(low, high)` orders integers by the bits from `low` up to but not including `high`,
            read as unsigned.
        out: Where to write the result. It may be `a`.
        device: `"cpu"` or `"cuda"` sends host data through the kernels there.
        stream: The CUDA stream to work on. By default, the current one of the array's library.
        method: `"auto"`, `"lookback"` or `"two_pass"`, which all give the same bits. By default,
            the environment variable `NUMBA_SCAN_METHOD`, or else `"auto"`.

    Returns:
        `out`, or an array of the same kind as `a` on the same device.

    Examples:
        >>> sort([3, 1, 2])
        array([1, 2, 3])
        >>> sort([3, 1, 2, 9, 4], descending=True, offsets=[0, 2, 5])
        array([3, 1, 9, 4, 2])
    """
    if kind is order is offsets is bits is out is device is None:
        result = sort_directly(a, axis, bool(descending), stream, method)
        if result is not None:
            return result

    method = _check_options(kind, stable, descending, device, method)
    has_extras = offsets is not None or bits is not None
    keys = _wrap_unless_numpy_sorts(a, order, has_extras or descending or device)
    if keys is None:
        result = numpy_sorts.answer(np.sort, a, axis, order, descending, has_extras, out)
        return numpy_sorts.deliver(result, out)

    layout, axis = _along(keys.layout, axis)
    boundaries, segments = _parse_offsets(offsets, layout)
    request = rules.request(
        layout, axis, bool(descending), rules.parse_bits(bits), method, segments
    )
    outs = None if out is None else [_wrap_out(out, layout, "out")]
    (result,) = run_sort(request, [keys], outs, boundaries, device, stream)
    return result.owner if out is None else out


def argsort(
    a: Any,
    axis: int | None = -1,
    kind: str | None = None,
    order: Any = None,
    *,
    stable: bool | None = None,
    descending: bool | None = None,
    offsets: Any = None,
    bits: tuple[int, int] | None = None,
    dtype: Any = None,
    out: Any = None,
    device: Device = None,
    stream: Any = None,
    method: Method | None = None,
) -> Any:
    """The indices that sort `a`, like `numpy.argsort`. Ties keep their order.

    The arguments are those of `sort`. With `offsets`, the indices point into the whole array.

    Args:
        dtype: The integer type of the indices. By default that of `out`, or else int64.

    Examples:
        >>> argsort([3, 1, 2, 1])
        array([1, 3, 2, 0])
        >>> argsort([3, 1, 2, 1], descending=True, dtype="int32")
        array([0, 2, 1, 3], dtype=int32)
    """
    method = _check_options(kind, stable, descending, device, method)
    has_extras = offsets is not None or bits is not None
    target = None if out is None else wrap_out(out)
    if dtype is None and target is not None:
        dtype = target.layout.dtype
    keys = _wrap_unless_numpy_sorts(a, order, has_extras or descending or device)
    if keys is None:
        result = numpy_sorts.answer(np.argsort, a, axis, order, descending, has_extras, out)
        if dtype is not None:
            rules.check_index_dtype(np.dtype(dtype), int(np.max(result, initial=0)) + 1)
            result = result.astype(dtype)
        return numpy_sorts.deliver(result, out)

    layout, axis = _along(
        keys.layout if keys.layout.shape else dense(keys.layout.dtype, (1,)), axis
    )
    boundaries, segments = _parse_offsets(offsets, layout)
    dtype = keys.adapter.widen(_INDEX) if dtype is None else as_dtype(dtype, keys.adapter)
    request = rules.request(
        layout, axis, bool(descending), rules.parse_bits(bits), method, segments, dtype
    )
    indices = dense(dtype, layout.shape)
    target = None if out is None else _wrap_out(out, indices, "out")
    result = run_argsort(request, keys, indices, target, boundaries, device, stream)
    return result.owner if out is None else out


def sort_by_key(
    keys: Any,
    values: Any,
    *,
    axis: int = -1,
    descending: bool | None = None,
    offsets: Any = None,
    bits: tuple[int, int] | None = None,
    out: Any = None,
    device: Device = None,
    stream: Any = None,
    method: Method | None = None,
) -> tuple[Any, Any]:
    """Sort `keys`, and move `values` with them. Ties keep their order.

    The other arguments are those of `sort`, and `axis` is an axis of `keys`.

    Args:
        values: An array or a tuple of arrays, with elements of any size. The shape of each starts
            with that of `keys`, and further axes travel along.
        out: A pair like the result. Its arrays may be the inputs.

    Returns:
        The sorted keys, and the values or a tuple of them.

    Examples:
        >>> sort_by_key([3, 1, 2], [[30, 31], [10, 11], [20, 21]])[1].tolist()
        [[10, 11], [20, 21], [30, 31]]
    """
    method = _check_options(None, None, descending, device, method)
    is_tuple = isinstance(values, tuple)
    sources = [_wrap_keys(keys, "with values")]
    sources += map(_wrap_values, values if is_tuple else [values])
    layout = sources[0].layout
    sizes = [rules.value_size(array.layout, layout.shape) for array in sources[1:]]
    boundaries, segments = _parse_offsets(offsets, layout)
    options = operator.index(axis), bool(descending), rules.parse_bits(bits), method, segments
    request = rules.request(layout, *options, None, tuple(filter(None, sizes)))
    outs = None if out is None else _wrap_out_pair(out, sources, is_tuple)
    results = [
        result.owner for result in run_sort(request, sources, outs, boundaries, device, stream)
    ]
    if out is not None:
        return tuple(out)
    return results[0], tuple(results[1:]) if is_tuple else results[1]


def topk(
    a: Any,
    k: int,
    *,
    axis: int = -1,
    largest: bool = True,
    device: Device = None,
    stream: Any = None,
    method: Method | None = None,
) -> tuple[Any, Any]:
    """The `k` largest or smallest keys along an axis, in order, and their indices.

    The indices are the first `k` of `argsort(a, axis, descending=largest)`. So of equal keys the
    earliest are taken, and NaN comes last, unlike in PyTorch.

    Examples:
        >>> topk([3, 9, 1, 9, 4], 3)
        (array([9, 9, 4]), array([1, 3, 4]))
    """
    method, k = _check_options(None, None, None, device, method), operator.index(k)
    keys = _wrap_keys(a, "for topk")
    request = rules.request(keys.layout, operator.index(axis), bool(largest), None, method)
    length, index_dtype = request.problem.length, keys.adapter.widen(_INDEX)
    if not 0 <= k <= length:
        raise ValueError(f"k must be from 0 to the length of the axis, {length}, not {k}")
    rules.check_index_dtype(index_dtype, length)
    values, indices = run_topk(request, keys, k, index_dtype, device, stream)
    return values.owner, indices.owner


def _check_options(kind: Any, stable: Any, descending: Any, device: Device, method: Any) -> Method:
    rules.check_kind(kind, stable, descending)
    check_device(device)
    return resolve_method(method)


def _wrap_unless_numpy_sorts(keys: Any, order: Any, needs_kernels: Any) -> Array | None:
    if not needs_kernels and numpy_sorts.is_tiny(keys):
        return None
    array = numpy_sorts.wrap_keys(keys)
    if array is not None and order is not None:
        raise ValueError("Cannot specify order when the array has no fields.")
    return array


def _wrap_keys(keys: Any, where: str) -> Array:
    array = numpy_sorts.wrap_keys(keys)
    if array is None:
        raise numpy_sorts.refusal(keys, where)
    return array


def _wrap_values(values: Any) -> Array:
    if belongs_to_numpy(values):
        raise TypeError(f"values must be plain arrays, not a {type(values).__name__}")
    return wrap(values)


def _along(layout: Layout, axis: Any) -> tuple[Layout, int]:
    """The layout that is sorted, which for `axis=None` is the flattened one, and the axis."""
    if axis is not None:
        return layout, operator.index(axis)
    return layout if len(layout.shape) == 1 else dense(layout.dtype, (layout.size,)), 0


def _parse_offsets(offsets: Any, keys: Layout) -> tuple[Array | None, int]:
    """The offsets, and how many segments they make."""
    if offsets is None:
        return None, 0
    if len(keys.shape) != 1:
        raise ValueError(f"offsets need one-dimensional keys, but they have shape {keys.shape}")
    array = wrap_offsets(offsets, keys.size)
    return array, array.layout.size - 1


def _wrap_out(out: Any, result: Layout, name: str) -> Array:
    array = wrap_out(out, result.shape, name)
    rules.check_out_dtype(array.layout, result.dtype, name)
    return array


def _wrap_out_pair(out: Any, sources: list[Array], is_tuple: bool) -> list[Array]:
    if not isinstance(out, tuple | list) or len(out) != 2:
        raise TypeError("out must be a pair: (keys, values)")
    if is_tuple and not (isinstance(out[1], tuple) and len(out[1]) == len(sources) - 1):
        raise TypeError(f"out[1] must be a tuple of {len(sources) - 1} arrays, as values is")
    outs = [_wrap_out(out[0], sources[0].layout, "out[0]")]
    for part, source in zip(out[1] if is_tuple else out[1:], sources[1:], strict=True):
        outs.append(_wrap_out(part, source.layout, "out[1]"))
        if outs[-1].layout.dtype != source.layout.dtype:
            raise TypeError("out[1] must have the byte order of the values")
    for first, second in itertools.combinations(outs, 2):
        are_dense = first.layout.is_dense() and second.layout.is_dense()
        if first.overlaps(second) and (are_dense or first.address == second.address):
            raise ValueError("the arrays in out must not overlap each other")
    return outs
