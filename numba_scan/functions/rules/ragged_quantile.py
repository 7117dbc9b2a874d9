"""The derivatives of quantiles of segments, or of rows whose NaNs are skipped.

Each row has ranks and weights of its own, so a second call finds them along with the keys' indices.
"""

import math

from numba_scan.core.primitive import three
from numba_scan.core.rules import Point, Value
from numba_scan.functions.quantile_primitive import QUANTILE, QuantileOptions, reduced_axes


def jvp(at: Point[QuantileOptions], tangent: Value) -> Value:
    xp, (result, *_), (indices, shares) = at.xp, at.results, _sources(at)
    rows = _as_rows(at, xp.asarray(tangent, xp.dtype(result), result))
    mixed = [
        sum(
            [
                xp.take_along_axis(rows, indices[number, side], 1) * shares[side][number]
                for side in (0, 1)
            ]
        )
        for number in range(indices.shape[0])
    ]
    found = _like_results(at, xp.concat(mixed, 0))
    return xp.asarray(xp.where(result != result, 0, found), xp.dtype(result), result)


def vjp(at: Point[QuantileOptions], cotangent: Value) -> Value:
    """Each sum has one share for a key, as a GPU would add several in no fixed order."""
    xp, (keys, *_), (result, *_), options = at
    (indices, shares), reduced = _sources(at), reduced_axes(options, keys.ndim)
    g, length = _as_tables(at, xp.where(result != result, 0, cotangent)), _length(at)
    gradient: Value = sum(
        [
            xp.add_along_axis(g[number] * shares[side][number], indices[number, side], 1, length)
            for number in range(indices.shape[0])
            for side in (0, 1)
        ]
    )
    order = [*[axis for axis in range(keys.ndim) if axis not in reduced], *reduced]
    gradient = gradient.reshape(tuple([keys.shape[axis] for axis in order]))
    for number, axis in enumerate(reduced):
        gradient = xp.moveaxis(gradient, keys.ndim - len(reduced) + number, axis)
    return gradient


def _sources(at: Point[QuantileOptions]) -> tuple[Value, tuple[Value, Value]]:
    """The indices, in the shape (quantiles, 2, rows, segments), and the near and the far shares."""
    xp, inputs, (result, *_), options = at
    _, indices, weights = xp.apply(QUANTILE, tuple(inputs), options._replace(with_indices=True))
    weights = xp.asarray(_as_tables(at, weights), xp.dtype(result), result)
    indices = _as_tables(at, indices).reshape((weights.shape[0], 2, *weights.shape[1:]))
    return indices % _length(at), (1 - weights, weights)


def _length(at: Point[QuantileOptions]) -> int:
    keys = at.inputs[0]
    return math.prod([keys.shape[axis] for axis in reduced_axes(at.options, keys.ndim)])


def _as_rows(at: Point[QuantileOptions], x: Value) -> Value:
    """An array like the keys, in the shape (rows, length)."""
    for number, axis in enumerate(reduced_axes(at.options, x.ndim)):
        x = at.xp.moveaxis(x, axis - number, -1)
    return x.reshape((-1, _length(at)))


def _segments(at: Point[QuantileOptions]) -> tuple[int, int]:
    """The results' axis that has the segments, counted from the end, and their number."""
    keys, _, offsets = three(at.inputs)
    assert keys is not None
    if offsets is None:
        return 0, 1
    return reduced_axes(at.options, keys.ndim)[0] - keys.ndim, offsets.shape[0] - 1


def _as_tables(at: Point[QuantileOptions], x: Value) -> Value:
    """An array like the results, with one table of shape (rows, segments) for each quantile."""
    axis, count = _segments(at)
    rows = math.prod(at.inputs[0].shape) // _length(at)
    return (at.xp.moveaxis(x, axis, -1) if axis else x).reshape((-1, rows, count))


def _like_results(at: Point[QuantileOptions], tables: Value) -> Value:
    """The inverse of `_as_tables`."""
    (axis, count), shape = _segments(at), list(at.results[0].shape)
    if not axis:
        return tables.reshape(tuple(shape))
    del shape[axis]
    return at.xp.moveaxis(tables.reshape((*shape, count)), -1, axis)
