"""`scan` and the cumulative drop-ins for Dask arrays: checks their arguments."""

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import dask.array as da
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from numba_scan.core import dtypes
from numba_scan.dask import arguments
from numba_scan.dask.scan_graph import scan_arrays
from numba_scan.dask.scan_steps import steps_for
from numba_scan.interop.numpy import import_dtype
from numba_scan.operators.builtin import UFUNCS

_NAMES = {ufunc: name for name, ufunc in UFUNCS.items()}


def scan(
    single: Any,
    /,
    x: Any,
    op: Any = "add",
    *,
    axis: int = -1,
    exclusive: bool = False,
    include_initial: bool = False,
    reverse: bool = False,
    initial: Any = None,
    offsets: Any = None,
    keys: Any = None,
    dtype: Any = None,
    out: Any = None,
    device: Any = None,
    stream: Any = None,
    method: Any = None,
) -> Any:
    arguments.refuse(offsets=offsets, keys=keys, out=out, stream=stream)
    if isinstance(x, tuple) and isinstance(op, str | np.ufunc):
        raise TypeError("a tuple of arrays needs a custom op that takes and returns tuples")
    if exclusive and include_initial:
        raise ValueError("include_initial cannot be combined with exclusive")
    moves = bool(exclusive), bool(include_initial), bool(reverse)
    return _scan(single, x, op, axis, dtype, device, method, initial, *moves)


def _scan(
    single: Any,
    x: Any,
    op: Any,
    axis: int,
    dtype: Any,
    device: Any,
    method: Any,
    initial: Any = None,
    exclusive: bool = False,
    include_initial: bool = False,
    reverse: bool = False,
    skip_nan: bool = False,
) -> Any:
    tuples = isinstance(x, tuple)
    arrays = [arguments.as_dask(part) for part in (x if tuples else [x])]
    arguments.check_place(arrays, device)
    shape = arrays[0].shape
    if any(array.shape != shape for array in arrays):
        shapes = " and ".join(str(array.shape) for array in arrays)
        raise ValueError(f"the arrays of a tuple must have one shape, not {shapes}")
    for array in arrays:
        arguments.check_dtype(array.dtype, "scan")
    axis = normalize_axis_index(operator.index(axis), len(shape))

    # A scan of no elements checks the other arguments, and gives the dtypes.
    hollows = [arguments.hollow(a, (*shape[:axis], 0, *shape[axis + 1 :])) for a in arrays]
    trial = single.scan(
        tuple(hollows) if tuples else hollows[0],
        op,
        axis=axis,
        exclusive=exclusive or include_initial,
        initial=_for_trial(initial),
        dtype=dtype,
        device=arguments.on_client(device),
        method=method,
    )
    results = tuple(part.dtype for part in (trial if tuples else [trial]))
    arguments.check_dtype(results[0], "scan into")

    lead = arguments.without_empty_chunks(max(arrays, key=lambda array: array.npartitions))
    arrays = [arguments.rechunk(array, lead.chunks) for array in arrays]
    if initial is not None:
        initial = [_per_row(value, lead, axis) for value in (initial if tuples else [initial])]
    if reverse:
        arrays = [_flip(array, axis) for array in arrays]
    op = _NAMES[op] if isinstance(op, np.ufunc) else op
    nan_scan = None
    if skip_nan and dtypes.kind(import_dtype(lead.dtype)) in "fc":
        nan_scan = single.nancumsum if op == "add" else single.nancumprod
    steps = steps_for(op, results[0])(
        single.scan, op, tuples, axis, results, nan_scan, device, method
    )
    scanned = scan_arrays(steps, arrays, initial, exclusive, include_initial)
    if reverse:
        scanned = [_flip(array, axis) for array in scanned]
    return tuple(scanned) if tuples else scanned[0]


def _flip(array: da.Array, axis: int) -> da.Array:
    return da.flip(array, axis) if array.size else array


def _for_trial(initial: Any) -> Any:
    """`initial`, with a zero for whatever is not on this host."""
    if isinstance(initial, tuple):
        return tuple(map(_for_trial, initial))
    return np.zeros((), initial.dtype) if _is_elsewhere(initial) else initial


def _is_elsewhere(value: Any) -> bool:
    return isinstance(value, da.Array) or arguments.is_cupy(value)


def _per_row(value: Any, lead: da.Array, axis: int) -> Any:
    """A host scalar as it is, and anything else in the chunks of the rows of `lead`."""
    if not _is_elsewhere(value):
        value = np.array(value)  # a copy, since the tasks run later
        if not value.ndim:
            return value
    array = arguments.as_dask(value)
    if arguments.is_cupy(array._meta):
        arguments.check_place([lead, array], None)
    rows, chunks = ((*sizes[:axis], *sizes[axis + 1 :]) for sizes in (lead.shape, lead.chunks))
    try:
        array = da.broadcast_to(array, rows)
    except ValueError:
        raise ValueError(
            f"initial has shape {array.shape}, but must be a scalar "
            f"or have one value for each row, in shape {rows}"
        ) from None
    return arguments.rechunk(array, chunks)


def _along(x: Any, axis: Any) -> tuple[da.Array, int]:
    """The array that NumPy's cumulative functions would scan, and the axis."""
    if isinstance(axis, bool | np.bool):
        raise TypeError("axis must be an integer, not a bool")
    array = arguments.as_dask(x)
    if axis is None or not array.ndim:
        array = arguments.flatten(array)
    return array, 0 if axis is None else axis


def _classic(op: str, skip_nan: bool = False) -> Callable[..., Any]:
    def cumulate(
        single: Any,
        /,
        a: Any,
        axis: int | None = None,
        dtype: Any = None,
        out: Any = None,
        *,
        device: Any = None,
        stream: Any = None,
        method: Any = None,
    ) -> Any:
        arguments.refuse(out=out, stream=stream)
        a, axis = _along(a, axis)
        return _scan(single, a, op, axis, dtype, device, method, skip_nan=skip_nan)

    return cumulate


def _standard(op: str) -> Callable[..., Any]:
    def cumulate(
        single: Any,
        x: Any,
        /,
        *,
        axis: int | None = None,
        dtype: Any = None,
        out: Any = None,
        include_initial: bool = False,
        device: Any = None,
        stream: Any = None,
        method: Any = None,
    ) -> Any:
        arguments.refuse(out=out, stream=stream)
        if axis is None and np.ndim(x) > 1:
            raise ValueError("for arrays with more than one dimension, axis is required")
        x, axis = _along(x, axis)
        longer = bool(include_initial)
        return _scan(single, x, op, axis, dtype, device, method, include_initial=longer)

    return cumulate


cumsum, cumprod = _classic("add"), _classic("multiply")
nancumsum, nancumprod = _classic("add", skip_nan=True), _classic("multiply", skip_nan=True)
cumulative_sum, cumulative_prod = _standard("add"), _standard("multiply")


def linear_recurrence(single: Any, /, *args: Any, **options: Any) -> NoReturn:
    raise TypeError(
        "linear_recurrence does not take Dask arrays; rechunk its axis to -1 and use map_blocks"
    )
