"""The primitive of `median`, `quantile` and their forms that skip NaN."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

# These are bound now, so that a program may put ours in their place.
from numpy import median, nanmedian, nanquantile, quantile
from numpy.lib.array_utils import normalize_axis_tuple

from numba_scan.core import dtypes, errors
from numba_scan.core.array import HOST, Array
from numba_scan.core.dtypes import INDEX, DType, native
from numba_scan.core.errors import UnsupportedInputError
from numba_scan.core.layout import dense, memory_order
from numba_scan.core.planner import Planner
from numba_scan.core.primitive import Call, DTypes, Layouts, Operands, Primitive, three
from numba_scan.core.problems import Formula, Method, Quantiles, RankPair
from numba_scan.core.ranks import METHODS, Fraction, pair_at
from numba_scan.core.rules import Values
from numba_scan.interop.columns import has_missing_values
from numba_scan.operations import sorts
from numba_scan.operations.segments import check_offset_values, check_offsets

_FLOAT64 = np.dtype(np.float64)
_MOST_WARNINGS = 100  # NumPy gives one for each row that has only NaN


class QuantileOptions(NamedTuple):
    axes: tuple[int, ...] | None
    keepdims: bool
    method: str  # one of `quantile`'s, or "median"
    sort_method: Method
    q: tuple[float, ...]
    q_shape: tuple[int, ...]
    q_type: str  # "Python int", "Python float", or the name of a dtype
    # Adds a second result, with a new axis of length 2 after those of `q`: the indices of each
    # pair's near and far key, among the reduced elements in C order. With offsets they count on
    # from row to row. A ragged call also gets a third result: the weight of each far key.
    with_indices: bool = False
    skips_nan: bool = False


def is_ragged(options: QuantileOptions, keys: DType, offsets: Any) -> bool:
    """Whether the rows may differ in their numbers of keys."""
    return offsets is not None or (options.skips_nan and dtypes.kind(keys) in "fcmM")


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


def _result_dtype(keys: DType, options: QuantileOptions, has_segments: bool) -> DType:
    kind, is_median = dtypes.kind(keys), options.method == "median"
    if is_median and kind == "M":
        raise TypeError("datetimes have no mean, and so no median; use quantile(a, 0.5)")
    if kind == "c" and not is_median:
        raise TypeError("a must be an array of real numbers")
    if kind in "cmM" or _takes_keys(options):
        return _FLOAT64 if has_segments and kind in "biu" else keys  # an empty one gives NaN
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
    found = [pair_at(fraction.positions(length)) for fraction in _fractions(options)]
    pairs = [RankPair(int(near), int(far), float(weight)) for near, far, weight in found]
    return _formula(options), tuple(pairs)


def _formula(options: QuantileOptions) -> Formula:
    return "mean" if options.method == "median" else "take" if _takes_keys(options) else "lerp"


def _fractions(options: QuantileOptions) -> tuple[Fraction, ...]:
    method = METHODS["linear" if options.method == "median" else options.method]
    return tuple([Fraction(q, method, _weight_dtype(options)) for q in options.q])


class QuantilePrimitive(Primitive[QuantileOptions]):
    """The inputs are the keys, `weights` and `offsets`.

    Its derivatives and its batching are in `rules/quantile.py`.
    """

    name, options_type = "quantile", QuantileOptions

    def infer(self, inputs: Operands, options: QuantileOptions, outs: DTypes) -> Layouts:
        given, weights, offsets = three(inputs)
        keys = sorts.check_keys(given)
        ragged = is_ragged(options, keys.dtype, offsets)
        if weights:
            raise UnsupportedInputError("only host arrays take weights, and only with no offsets")
        if not dtypes.is_supported(_q_dtype(options)) or (ragged and options.q_type == "float16"):
            raise UnsupportedInputError(f"only host arrays take a q of dtype {options.q_type}")
        dtype, shape = _result_dtype(native(keys.dtype), options, bool(offsets)), keys.shape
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
        if not (length or options.method == "median" or offsets or options.skips_nan):
            raise IndexError("cannot take a quantile of an empty axis")

        kept = [n for axis, n in enumerate(shape) if axis not in reduced]
        if offsets and len(reduced) != 1:
            raise ValueError(f"offsets cut a single axis; pass axis= for keys of shape {shape}")
        if options.keepdims or offsets:
            count = check_offsets(offsets, shape, reduced[0]) if offsets else 1
            kept = [count if axis in reduced else n for axis, n in enumerate(shape)]
        results = [dense(widen(dtype), (*options.q_shape, *kept))]
        if options.with_indices:
            sorts.check_index_dtype(widen(INDEX), math.prod(shape))
            results.append(dense(widen(INDEX), (*options.q_shape, 2, *kept)))
            results += [dense(widen(_FLOAT64), results[0].shape)] * ragged
        return results

    def plan(self, plan: Planner, call: Call, options: QuantileOptions) -> None:
        (keys, _, offsets), (values, *others) = three(call.inputs), call.results
        assert keys
        dtype, shape = native(keys.dtype), keys.shape
        reduced = reduced_axes(options, len(shape))
        if offsets:
            check_offset_values(plan, offsets, shape, reduced[0])
        if not (keys.size and values.size):
            _fill_with_nan(plan, values, warns=not offsets)
            return
        if options.skips_nan and keys.device == HOST and not offsets:
            plan.on_host(partial(_warn_of_rows_of_nan, reduced), keys)
        if not others:  # then the order within a row does not matter, and may save a copy
            reduced = tuple(axis for axis in memory_order(keys.layout) if axis in reduced)
        kept = [axis for axis in range(len(shape)) if axis not in reduced]
        length = math.prod(shape[axis] for axis in reduced)
        source = sorts.source_rows(plan, keys, dense(dtype, shape, (*kept, *reduced)))
        own, written = _result_dtype(dtype, options, bool(offsets)), native(values.dtype)
        is_wider = dtypes.kind(own) == "f" and written.itemsize > own.itemsize  # as `out` may be
        own = written if is_wider else own
        if values.overlaps(source) or (offsets and values.overlaps(offsets)):
            values = plan.stand_in(plan.writable(values), dense(own, values.shape))

        def table(result: Array, dtype: DType, *between: int) -> Array:
            """In the shape (quantiles, *between, rows). Segments are the innermost axis."""
            order, lead = list(range(len(result.shape))), len(result.shape) - len(shape)
            if offsets:
                order.append(order.pop(lead + reduced[0]))
            rows = sorts.target_rows(plan, result, dense(dtype, result.shape, order))
            return rows.reshaped(len(options.q), *between, values.size // len(options.q))

        rows = source.reshaped(keys.size // length, length)
        job = Quantiles(rows, options.sort_method, (), _formula(options), table(values, own))
        if others:
            job = job._replace(indices=table(others[0], INDEX, 2))
        if is_ragged(options, dtype, offsets):
            job = job._replace(
                fractions=_fractions(options),
                skips_nan=is_ragged(options, dtype, None),
                offsets=offsets and sorts.signed_integers(plan, offsets),
                weights=table(others[1], _FLOAT64) if others else None,
            )
        else:
            formula, pairs = rank_pairs(options, length)
            job = job._replace(formula=formula, pairs=pairs)
        plan.quantiles(job)

    def may_stay_on_host(self, inputs: Operands, index: int) -> bool:
        return index == 2

    def in_numpy(self, inputs: Values, outs: Values, options: QuantileOptions) -> Values | None:
        keys, weights, offsets = three(inputs)
        # NumPy would read missing values as data.
        if keys is None or offsets is not None or has_missing_values(inputs):
            return None
        given: Any = {"out": outs[0] if outs else None, "keepdims": options.keepdims}
        if options.method == "median":
            return [(nanmedian if options.skips_nan else median)(keys, options.axes, **given)]
        q: Any = np.array(options.q, _q_dtype(options)).reshape(options.q_shape)
        q = q.item() if options.q_type.startswith("Python") else q
        given |= {"method": options.method, "weights": weights}
        return [(nanquantile if options.skips_nan else quantile)(keys, q, options.axes, **given)]


def _fill_with_nan(plan: Planner, results: Array, warns: bool) -> None:
    nan = np.empty((), results.dtype)
    with np.errstate(invalid="ignore"):
        dtypes.assign(nan, np.array(np.nan))
    if warns and results.size:
        plan.call(errors.warn, "Median of an empty slice", RuntimeWarning)
    plan.fill(plan.writable(results), nan)


def _warn_of_rows_of_nan(reduced: tuple[int, ...], keys: np.ndarray) -> None:
    """Only the rows that start with a NaN are read."""
    rows = np.moveaxis(keys[None], [axis + 1 for axis in reduced], range(-len(reduced), 0))
    firsts: Any = ..., *[0] * len(reduced)
    suspects = rows[np.isnan(dtypes.for_numpy(rows[firsts]))]
    count = np.isnan(dtypes.for_numpy(suspects)).all(tuple(range(1, suspects.ndim))).sum()
    for _ in range(min(count, _MOST_WARNINGS)):
        errors.warn("All-NaN slice encountered", RuntimeWarning)


QUANTILE = QuantilePrimitive()
