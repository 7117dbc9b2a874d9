"""`scan`."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from numba_scan.api.call import wrap_out
from numba_scan.api.options import Device, check_device, resolve_method
from numba_scan.api.scan import initial as initials
from numba_scan.api.scan import rules, segments, shortcuts
from numba_scan.api.scan.run import run
from numba_scan.core.problems import Method
from numba_scan.interop import HOST, NUMPY, Array, adapter_for, wrap
from numba_scan.operators import builtin, custom
from numba_scan.operators.snapshot import Snapshot


def scan(
    x: Any,
    op: str | np.ufunc | Callable[[Any, Any], Any] = "add",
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
    device: Device = None,
    stream: Any = None,
    method: Method | None = None,
) -> Any:
    """The running results of `op` along an axis: `x[0]`, `op(x[0], x[1])`, and so on.

    Args:
        x: An array, or with a custom `op` a tuple of arrays of one shape. `dtype`, `initial` and
            `out` are then tuples too.
        op: `"add"`, `"multiply"`, `"maximum"`, `"minimum"`, `"fmax"`, `"fmin"`, `"logaddexp"`,
            `"bitwise_and"`, `"bitwise_or"`, `"bitwise_xor"`, `"logical_and"`, `"logical_or"`,
            `"logical_xor"`, the NumPy ufunc of that name, or a function `f(accumulated, next)`
            that Numba can compile. It must be associative, and need not be commutative.
        axis: The axis to scan along.
        exclusive: Move the results up by one, and start with `initial` or else the identity.
        include_initial: Return n + 1 results: the exclusive scan, and then the total.
        reverse: Scan each row or segment from its end.
        initial: The leftmost operand of every row or segment. A scalar, or an array with one
            value for each row, or for each segment of `offsets`.
        offsets: The boundaries of the segments of a one-dimensional `x`, from 0 to `len(x)`.
        keys: For a one-dimensional `x`: a segment starts wherever the key changes.
        dtype: The type to compute in. By default a built-in operator follows `ufunc.accumulate`,
            and a custom one keeps the type of `x`.
        out: Where to write the result. It may be `x`.
        device: `"cpu"` or `"cuda"` sends host data through the kernels there.
        stream: The CUDA stream to work on. By default, the current one of the array's library.
        method: `"auto"`, `"lookback"` or `"two_pass"`, which all give the same bits. By default,
            the environment variable `NUMBA_SCAN_METHOD`, or else `"auto"`.

    Returns:
        `out`, or an array of the same kind as `x` on the same device. For a tuple, a tuple.

    Examples:
        >>> scan([3, 1, 2])
        array([3, 4, 6])
        >>> scan([3, 1, 2], include_initial=True)
        array([0, 3, 4, 6])
        >>> scan([3, 1, 2, 5, 4], "maximum", offsets=[0, 2, 5])
        array([3, 3, 2, 5, 5])
    """
    is_simple = initial is None and offsets is None and keys is None
    is_plain = is_simple and not (exclusive or include_initial or reverse)
    if is_plain and type(op) is str:
        result = shortcuts.accumulate(op, x, axis, dtype, out, device, stream, method)
        if result is not None:
            return result

    check_device(device)
    method, chosen = resolve_method(method), rules.resolve_op(op)
    tuples = isinstance(chosen, Snapshot) and isinstance(x, tuple)
    if isinstance(x, tuple) and not tuples and any(map(_is_on_device, x)):
        raise TypeError("a tuple of arrays needs a custom op that takes and returns tuples")
    if tuples and not x:
        raise ValueError("cannot scan an empty tuple of arrays")

    def each(value: Any, name: str) -> tuple[Any, ...]:
        if not tuples or value is None:
            return (value,) * (len(x) if tuples else 1)
        if not isinstance(value, tuple) or len(value) != len(x):
            raise TypeError(f"with a tuple of {len(x)} arrays, {name} must be a tuple of {len(x)}")
        return value

    try:
        sources = [_wrap_input(part) for part in each(x, "x")]
        outs = None if out is None else [wrap_out(part) for part in each(out, "out")]
        adapter = sources[-1].adapter
        request = rules.request(
            chosen,
            tuples,
            adapter,
            tuple([source.layout for source in sources]),
            tuple([rules.as_dtype(part, adapter) for part in each(dtype, "dtype")]),
            tuple([part.layout.dtype for part in outs] if outs else [None] * len(sources)),
            operator.index(axis),
            method,
            bool(exclusive),
            bool(include_initial),
            bool(reverse),
        )
    except rules.UnsupportedDtypeError:
        if not (is_plain and isinstance(chosen, str) and shortcuts.numpy_may_answer(x, out)):
            raise
        shortcuts.check_out_for_numpy(x, out, axis)
        return builtin.UFUNCS[chosen].accumulate(x, axis, dtype, out)

    shape, parts = request.results[0].shape, None
    shortcuts.check_outs(outs or (), shape)
    rows = shape[: request.axis] + shape[request.axis + 1 :]
    if offsets is not None or keys is not None:
        parts = segments.parse(offsets, keys, sources[0].layout.shape, include_initial)
        rows = () if parts.by_keys else (parts.array.layout.size - 1,)
    starts = (
        None
        if initial is None
        else initials.parse(each(initial, "initial"), request.operator, rows)
    )
    try:
        results = run(request, sources, outs, device, stream, starts, parts)
    except Exception as error:
        explained = custom.explain(chosen, error) if isinstance(chosen, Snapshot) else None
        if explained is None:
            raise
        raise explained from None
    if out is not None:
        return out
    return tuple(result.owner for result in results) if tuples else results[0].owner


def _is_on_device(value: Any) -> bool:
    return adapter_for(value) not in (None, NUMPY) and wrap(value).device != HOST


def _wrap_input(value: Any) -> Array:
    if shortcuts.belongs_to_numpy(value):
        raise rules.UnsupportedDtypeError(
            f"cannot scan a {type(value).__name__} with these options; pass a plain array"
        )
    return wrap(value)
