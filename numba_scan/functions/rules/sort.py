"""The rules of `sort`. It only moves elements, so derivatives follow its indices."""

import math
from collections.abc import Sequence

from numpy.lib.array_utils import normalize_axis_index

from numba_scan.core.rules import Namespace, Point, Saved, Value, Values
from numba_scan.functions.sort import SORT, SortOptions


def jvp(xp: Namespace, at: Point, tangents: Values, options: SortOptions) -> Values:
    indices, (dkeys, _, *dvalues) = _indices(xp, at, options), tangents
    axis = (options.axis or 0) % indices.ndim

    def moved(x: Value) -> Value:
        return None if x is None else xp.take_along_axis(x, _spread(xp, indices, x), axis)

    keys = [None if dkeys is None else moved(dkeys.reshape(indices.shape))] if options.keys else []
    return [*keys, *[None] * options.indices, *map(moved, dvalues)]


def vjp(
    xp: Namespace, at: Point, cotangents: Values, wanted: Sequence[bool], options: SortOptions
) -> Values:
    indices = _indices(xp, at, options)
    axis = (options.axis or 0) % indices.ndim

    def moved_back(g: Value, is_wanted: bool) -> Value:
        if g is None or not is_wanted:
            return None
        return xp.add_along_axis(g, _spread(xp, indices, g), axis, g.shape[axis])

    to_keys = moved_back(cotangents[0], wanted[0])
    to_values = map(moved_back, cotangents[options.keys + options.indices :], wanted[2:])
    return [None if to_keys is None else to_keys.reshape(at.inputs[0].shape), None, *to_values]


def saves(at: Point, wanted: Sequence[bool], options: SortOptions) -> Saved:
    return Saved((), (len(at.results) - 1,)) if options.indices else Saved((0, 1))


def _indices(xp: Namespace, at: Point, options: SortOptions) -> Value:
    """The call's own, or else those of a second sort."""
    if options.indices:
        return at.results[-1]
    return xp.apply(SORT, tuple(at.inputs[:2]), options._replace(keys=False, indices=True))[0]


def _spread(xp: Namespace, indices: Value, x: Value) -> Value:
    """`indices` in the shape of `x`, whose further axes travel along."""
    return xp.broadcast_to(
        indices.reshape((*indices.shape, *[1] * (x.ndim - indices.ndim))), x.shape
    )


def batch(
    xp: Namespace, inputs: Values, batched: Sequence[bool], size: int, options: SortOptions
) -> Values | None:
    offsets = inputs[1]
    keys, *values = [
        xp.with_batch(inputs[index], batched[index], size) for index in (0, *range(2, len(inputs)))
    ]
    if options.axis is None:
        keys = keys.reshape((size, math.prod(keys.shape[1:])))
    axis = normalize_axis_index(options.axis or 0, keys.ndim - 1)
    if offsets is None:
        return xp.apply(SORT, (keys, None, *values), options._replace(axis=axis + 1))
    if batched[1] or options.index_dtype is not None or keys.ndim != 2 or size == 0:
        return None

    # Segments need one-dimensional keys, so the rows are laid end to end.
    length = keys.shape[1]
    # Offsets on the host stay there, where bad ones are refused at once.
    starts, shifts = (xp.arange(size, like).reshape((size, 1)) * length for like in (keys, offsets))
    bounds = xp.asarray(offsets, xp.dtype(shifts), offsets) + shifts
    keys, *values = [x.reshape((size * length, *x.shape[2:])) for x in (keys, *values)]
    flat = xp.apply(SORT, (keys, bounds.reshape((-1,)), *values), options)
    results = [x.reshape((size, length, *x.shape[1:])) for x in flat]
    return [*results[:-1], results[-1] - starts] if options.indices else results


SORT.define(jvp=jvp, vjp=vjp, saves=saves, batch=batch)
