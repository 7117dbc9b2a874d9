"""`sort`, `argsort` and `sort_by_key`."""

import operator
from typing import Any

from numba_scan.core.primitive import Device
from numba_scan.core.problems import Method
from numba_scan.dispatch import apply
from numba_scan.dispatch.recall import recalling
from numba_scan.functions.arguments import as_pair, dimensions, refuse_columns, resolve_method
from numba_scan.functions.sort_primitive import SORT, SortOptions


@recalling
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
    return_indices: bool = False,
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
        return_indices: Return `(values, indices)` from one sort. The indices are `argsort`'s.
        out: Where to write the result. It may be `a`. With `return_indices`, a pair.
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
    _check_kind(kind, stable, descending)
    options = SortOptions(
        None if axis is None else operator.index(axis),
        bool(descending),
        _parse_bits(bits),
        resolve_method(method),
        indices=bool(return_indices),
        fields=_parse_fields(order, a),
    )
    if out is None or not return_indices:
        outs = () if out is None else (out,)
    else:
        outs = as_pair(out, "(values, indices)")
    results = apply(SORT, (a, offsets), options, outs, device, stream)
    return tuple(results) if return_indices else results[0]


@recalling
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
    _check_kind(kind, stable, descending)
    along = None if axis is None else operator.index(axis)
    if along in (0, -1) and _is_scalar(a):
        along = None
    options = SortOptions(
        along,
        bool(descending),
        _parse_bits(bits),
        resolve_method(method),
        keys=False,
        indices=True,
        index_dtype=dtype,
        fields=_parse_fields(order, a),
    )
    return apply(SORT, (a, offsets), options, () if out is None else (out,), device, stream)[0]


@recalling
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
    refuse_columns(keys, "keys", "to sort by several, use lexsort")
    is_tuple = isinstance(values, tuple)
    moved = values if is_tuple else (values,)
    outs: tuple[Any, ...] = ()
    if out is not None:
        outs = as_pair(out, "(keys, values)")
        if is_tuple and not (isinstance(outs[1], tuple) and len(outs[1]) == len(values)):
            raise TypeError(f"out[1] must be a tuple of {len(values)} arrays, as values is")
        outs = (outs[0], *outs[1]) if is_tuple else outs
    options = SortOptions(
        operator.index(axis), bool(descending), _parse_bits(bits), resolve_method(method)
    )
    results = apply(SORT, (keys, offsets, *moved), options, outs, device, stream)
    return results[0], tuple(results[1:]) if is_tuple else results[1]


def _is_scalar(a: Any) -> bool:
    return not isinstance(a, (list, tuple)) and not dimensions(a)


def _parse_fields(order: Any, a: Any) -> Any:
    if order is not None and not getattr(getattr(a, "dtype", None), "names", None):
        raise ValueError("Cannot specify order when the array has no fields.")
    return tuple(order) if isinstance(order, list) else order


def _check_kind(kind: Any, stable: Any, descending: Any) -> None:
    """Every sort here is stable, so `kind` and `stable` are only checked, as NumPy checks them."""
    if kind is None:
        return
    if not isinstance(kind, (str, bytes)):
        raise TypeError(f"sort kind must be str, not {type(kind).__name__}")
    if (kind.decode() if isinstance(kind, bytes) else kind)[:1].lower() not in ("q", "h", "m", "s"):
        raise ValueError(f"sort kind must be one of 'quick', 'heap', or 'stable' (got {kind!r})")
    if stable is not None or descending is not None:
        raise ValueError(
            "`kind` and keyword parameters can't be provided at the same time. "
            "Use only one of them."
        )


def _parse_bits(bits: Any) -> tuple[int, int] | None:
    if bits is None:
        return None
    try:
        low, high = map(operator.index, bits)
    except (TypeError, ValueError):
        raise TypeError(f"bits must be a pair of integers (low, high), not {bits!r}") from None
    return low, high
