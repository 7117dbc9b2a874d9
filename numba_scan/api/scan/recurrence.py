"""`linear_recurrence`."""

import operator
from typing import Any

import numpy as np

from numba_scan.api.call import wrap_out
from numba_scan.api.options import Device, resolve_method
from numba_scan.api.scan import initial as initials
from numba_scan.api.scan import rules, shortcuts
from numba_scan.api.scan.run import run
from numba_scan.core import dtypes
from numba_scan.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType
from numba_scan.core.layout import dense
from numba_scan.core.problems import Method
from numba_scan.interop import HOST, Array, as_numpy, wrap


def linear_recurrence(
    a: Any,
    b: Any,
    *,
    axis: int = -1,
    initial: Any = None,
    reverse: bool = False,
    out: Any = None,
    device: Device = None,
    stream: Any = None,
    method: Method | None = None,
) -> Any:
    """Solve `h[i] = a[i] * h[i - 1] + b[i]` along an axis, for real or complex floats.

    Args:
        a: The factors: a scalar, or an array that broadcasts against `b`.
        b: The terms.
        axis: The axis of the broadcast shape that the recurrence runs along.
        initial: `h[-1]`: a scalar, or an array with one value for each row. Without it,
            `h[0] = b[0]`.
        reverse: Solve `h[i] = a[i] * h[i + 1] + b[i]` instead.
        out: Where to write `h`. It may be `a` or `b`.
        device: As for `scan`.
        stream: As for `scan`.
        method: As for `scan`.

    Returns:
        `out`, or an array of the same kind as `b` with the dtype `result_type(a, b)`.

    Examples:
        >>> linear_recurrence(0.5, [4.0, 0.0, 1.0])
        array([4., 2., 2.])
    """
    for value in (a, b):
        if shortcuts.belongs_to_numpy(value):
            raise TypeError(f"cannot take a {type(value).__name__}; pass a plain array")
    given = [wrap(a), wrap(b)]
    dtype = _result_type((a, b), given)
    shape = np.broadcast_shapes(given[0].layout.shape, given[1].layout.shape)
    sources: list[Array | np.ndarray] = []
    layouts = []
    for array in given:
        if array.device == HOST and not array.layout.shape and shape:
            constant = np.empty((), dtype)
            dtypes.assign(constant, as_numpy(array))
            sources.append(constant)
            layouts.append(dense(dtype, ()).broadcast_to(shape))
        else:
            layouts.append(array.layout.broadcast_to(shape))
            sources.append(array.view(layouts[-1]))
    outs = None if out is None else [wrap_out(out, shape)]
    if outs and dtypes.kind(outs[0].layout.dtype) not in ("c" if dtype.kind == "c" else "fc"):
        written = dtypes.name(outs[0].layout.dtype)
        raise TypeError(f"out has dtype {written}, which cannot hold {dtypes.name(dtype)}")
    request = rules.request(
        "recurrence",
        False,
        given[1].adapter,
        tuple(layouts),
        (dtype,),
        (outs[0].layout.dtype if outs else None,),
        operator.index(axis),
        resolve_method(method),
        reverse=bool(reverse),
    )
    rows = shape[: request.axis] + shape[request.axis + 1 :]
    starts = None if initial is None else initials.parse([initial], request.operator, rows)
    (result,) = run(request, sources, outs, device, stream, starts)
    return result.owner if out is None else out


def weighted_recurrence(
    sources: tuple[Any, Any, Any],
    outs: tuple[Any, Any],
    initial: Any,
    axis: int,
    reverse: bool,
    device: Device,
    method: Method | None,
) -> None:
    """From `(a, b, weights)` to `(h, h * weights)` in one pass. All have one shape and dtype."""
    arrays = [wrap(source) for source in sources]
    dtype, shape, _ = arrays[1].layout
    layouts, pair = tuple(array.layout for array in arrays), (dtype, dtype)
    options = axis, resolve_method(method)
    request = rules.request(
        "recurrence", False, arrays[1].adapter, layouts, pair, pair, *options, reverse=reverse
    )
    starts = initials.parse([initial] * 2, request.operator, shape[:axis] + shape[axis + 1 :])
    run(request, arrays, [wrap_out(out, shape) for out in outs], device, None, starts)


def _result_type(values: tuple[Any, Any], arrays: list[Array]) -> DType:
    """`numpy.result_type`, in which Python's numbers adapt to the other operand."""
    given = [array.layout.dtype for array in arrays]

    def names() -> str:
        return " and ".join(map(dtypes.name, given))

    if any(dtypes.kind(dtype) not in "biufc" for dtype in given):
        raise TypeError(f"linear_recurrence takes real or complex numbers, not {names()}")
    result = np.result_type(
        *(
            value
            if type(value) in (int, float, complex)
            else FLOAT16
            if dtype == BFLOAT16
            else dtype
            for value, dtype in zip(values, given, strict=True)
        )
    )
    if result.kind not in "fc":
        raise TypeError(f"linear_recurrence needs a or b to be floats, not {names()}")
    if result == FLOAT16 and BFLOAT16 in given:
        return FLOAT32 if FLOAT16 in given else BFLOAT16
    return result
