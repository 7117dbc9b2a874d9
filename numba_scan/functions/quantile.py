"""`median` and `quantile`."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import median as numpy_median  # so that a program may put ours in their place
from numpy import quantile as numpy_quantile
from numpy.lib.array_utils import normalize_axis_tuple

from numba_scan.core import dtypes, errors
from numba_scan.core.array import Array
from numba_scan.core.dtypes import INDEX, DType, native
from numba_scan.core.errors import UnsupportedInputError
from numba_scan.core.layout import dense, memory_order
from numba_scan.core.planner import Planner
from numba_scan.core.primitive import Call, Device, DTypes, Layouts, Operands, Primitive
from numba_scan.core.problems import Formula, Method, Quantiles, RankPair
from numba_scan.core.rules import Values
from numba_scan.dispatch import apply
from numba_scan.dispatch.recall import recalling
from numba_scan.functions.arguments import resolve_method
from numba_scan.functions.quantile_methods import METHODS
from numba_scan.interop.columns import has_missing_values
from numba_scan.interop.host import as_elements
from numba_scan.operations.sorts import check_index_dtype, check_keys, source_rows, target_rows

Axis = int | Sequence[int] | None

_FLOAT64 = np.dtype(np.float64)


@recalling
def median(
    a: Any,
    axis: Axis = None,
    out: Any = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
    *,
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
        device: `"cuda"` sends host data through the GPU.
        stream: The CUDA stream to work on. By default, the current one of the array's library.

    Returns:
        An array of the same kind as `a` on the same device. Integers give float64.

    Examples:
        >>> median([[3, 9, 1, 4], [5, 5, 0, 7]], axis=1)
        array([3.5, 5. ])
    """
    return _reduce((as_elements(a),), axis, out, keepdims, "median", 0.5, device, stream)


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
    if method not in METHODS:
        raise ValueError(f"{method!r} is not a valid method. Use one of: {', '.join(METHODS)}")
    inputs = (as_elements(a),) if weights is None else (a, weights)
    return _reduce(inputs, axis, out, keepdims, method, q, device, stream)


class QuantileOptions(NamedTuple):
    axes: tuple[int, ...] | None
    keepdims: bool
    method: str  # one of `quantile`'s, or "median"
    sort_method: Method
    q: tuple[float, ...]
    q_shape: tuple[int, ...]
    q_type: str  # "Python int", "Python float", or the name of a dtype
    # Adds a second result, with a new axis of length 2 after those of `q`: the indices of each
    # pair's near and far key, among the reduced elements in C order.
    with_indices: bool = False


def _reduce(
    inputs: tuple[Any, ...],
    axis: Any,
    out: Any,
    keepdims: bool,
    method: str,
    q: Any,
    device: Device,
    stream: Any,
) -> Any:
    axes = None
    if axis is not None:
        is_listed = isinstance(axis, (tuple, list, range)) or getattr(axis, "ndim", 0) > 0
        axes = tuple([operator.index(each) for each in (axis if is_listed else [axis])])
    options = QuantileOptions(axes, bool(keepdims), method, resolve_method(None), *_fractions(q))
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


def reduced_axes(options: QuantileOptions, dimensions: int) -> tuple[int, ...]:
    if options.axes is None:
        return tuple(range(dimensions))
    return tuple(sorted(normalize_axis_tuple(options.axes, dimensions)))


def _q_dtype(options: QuantileOptions) -> DType:
    return np.dtype(options.q_type.removeprefix("Python "))


def _weight_dtype(options: QuantileOptions) -> DType:
    return _q_dtype(options) if _q_dtype(options).kind == "f" else _FLOAT64


def _takes_keys(options: QuantileOptions) -> bool:
    """Whether each quantile is one of the keys, with their type."""
    is_whole = options.method == "linear" and _q_dtype(options).kind != "f"
    return is_whole or (options.method != "median" and METHODS[options.method].takes_keys)


def _result_dtype(keys: DType, options: QuantileOptions) -> DType:
    kind, is_median = dtypes.kind(keys), options.method == "median"
    if is_median and kind == "M":
        raise TypeError("datetimes have no mean, and so no median; use quantile(a, 0.5)")
    if kind == "c" and not is_median:
        raise TypeError("a must be an array of real numbers")
    if kind in "cmM" or _takes_keys(options):
        return keys
    if kind == "b" and not is_median:
        raise TypeError("cannot interpolate between booleans; use method='lower' or 'higher'")
    if options.q_type.startswith("Python"):
        return keys if kind == "f" else _FLOAT64
    widened = dtypes.FLOAT32 if keys == dtypes.BFLOAT16 else keys
    return np.result_type(widened, _weight_dtype(options))


def _can_hold(out: DType, result: DType) -> bool:
    kinds = dtypes.kind(out), dtypes.kind(result)
    return out == result or (dtypes.is_supported(out) and kinds[0] == "f" and kinds[1] in "iuf")


def rank_pairs(options: QuantileOptions, length: int) -> tuple[Formula, tuple[RankPair, ...]]:
    """Where the quantiles lie among `length` sorted keys."""
    if options.method == "median":
        pair = RankPair((length - 1) // 2, length // 2, 0.5)
        return "take" if length % 2 else "mean", (pair,)
    pairs: list[RankPair] = []
    positions = METHODS[options.method].positions(length, options.q, _weight_dtype(options))
    for position in positions.tolist():
        lower, weight = int(position), position % 1
        upper = lower + (weight > 0)
        pairs.append(
            RankPair(lower, upper, weight) if weight < 0.5 else RankPair(upper, lower, 1 - weight)
        )
    return "take" if _takes_keys(options) else "lerp", tuple(pairs)


class QuantilePrimitive(Primitive[QuantileOptions]):
    """Its derivatives and its batching are in `rules/quantile.py`."""

    name, options_type = "quantile", QuantileOptions

    def infer(self, inputs: Operands, options: QuantileOptions, outs: DTypes) -> Layouts:
        keys = check_keys(inputs[0])
        if len(inputs) > 1:
            raise UnsupportedInputError("only host arrays take weights")
        if not dtypes.is_supported(_q_dtype(options)):
            raise UnsupportedInputError(f"only host arrays take a q of dtype {options.q_type}")
        dtype, shape = _result_dtype(native(keys.dtype), options), keys.shape
        widen = keys.adapter.widen
        if outs and not _can_hold(native(outs[0]), dtype):
            names = dtypes.name(outs[0]), dtypes.name(dtype)
            raise UnsupportedInputError(f"out has dtype {names[0]}, which cannot hold {names[1]}")
        if not all(0 <= fraction <= 1 for fraction in options.q):
            raise ValueError("Quantiles must be in the range [0, 1]")
        if len(options.q_shape) > 2:  # NumPy takes two, whatever it says
            raise ValueError("q must be a scalar or 1d")
        reduced = reduced_axes(options, len(shape))
        length = math.prod(shape[axis] for axis in reduced)
        if not length and options.method != "median":
            raise IndexError("cannot take a quantile of an empty axis")

        kept = [n for axis, n in enumerate(shape) if axis not in reduced]
        if options.keepdims:
            kept = [1 if axis in reduced else n for axis, n in enumerate(shape)]
        results = [dense(widen(dtype), (*options.q_shape, *kept))]
        if options.with_indices:
            check_index_dtype(widen(INDEX), math.prod(shape))
            results.append(dense(widen(INDEX), (*options.q_shape, 2, *kept)))
        return results

    def plan(self, plan: Planner, call: Call, options: QuantileOptions) -> None:
        (keys,), (values, *indices) = call.inputs, call.results
        if keys is None or not values.size:
            return
        if not keys.size:
            _fill_with_nan(plan, values)
            return
        dtype, shape = native(keys.dtype), keys.shape
        reduced = reduced_axes(options, len(shape))
        if not indices:  # then the order within a row does not matter, and may save a copy
            reduced = tuple(axis for axis in memory_order(keys.layout) if axis in reduced)
        kept = [axis for axis in range(len(shape)) if axis not in reduced]
        length = math.prod(shape[axis] for axis in reduced)
        count = keys.size // length
        source = source_rows(plan, keys, dense(dtype, shape, (*kept, *reduced)))
        formula, pairs = rank_pairs(options, length)
        own, written = _result_dtype(dtype, options), native(values.dtype)
        is_wider = dtypes.kind(own) == "f" and written.itemsize > own.itemsize  # as `out` may be
        own = written if is_wider else own
        if values.overlaps(source):
            values = plan.stand_in(plan.writable(values), dense(own, values.shape))
        target = _dense_target(plan, values, own, (len(pairs), count))
        found = [_dense_target(plan, x, INDEX, (len(pairs), 2, count)) for x in indices]
        table = source.reshaped(count, length)
        plan.quantiles(Quantiles(table, options.sort_method, pairs, formula, target, *found))

    def in_numpy(self, inputs: Values, outs: Values, options: QuantileOptions) -> Values | None:
        if has_missing_values(inputs):  # which NumPy would read as data
            return None
        given: Any = {"out": outs[0] if outs else None, "keepdims": options.keepdims}
        if options.method == "median":
            return [numpy_median(inputs[0], options.axes, **given)]
        q: Any = np.array(options.q, _q_dtype(options)).reshape(options.q_shape)
        q = q.item() if options.q_type.startswith("Python") else q
        given |= {"method": options.method, "weights": inputs[1] if len(inputs) > 1 else None}
        return [numpy_quantile(inputs[0], q, options.axes, **given)]


def _dense_target(plan: Planner, result: Array, dtype: DType, shape: tuple[int, ...]) -> Array:
    return target_rows(plan, result, dense(dtype, result.shape)).reshaped(*shape)


def _fill_with_nan(plan: Planner, medians: Array) -> None:
    nan = np.empty((), medians.dtype)
    with np.errstate(invalid="ignore"):
        dtypes.assign(nan, np.array(np.nan))
    plan.call(errors.warn, "Median of an empty slice", RuntimeWarning)
    plan.fill(plan.writable(medians), nan)


QUANTILE = QuantilePrimitive()
