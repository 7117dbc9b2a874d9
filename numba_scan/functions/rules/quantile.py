"""The rules of `median` and `quantile`. Each result is a mix of two keys, picked by rank."""

import math
import operator
from collections.abc import Sequence

from numba_scan.core.primitive import three
from numba_scan.core.problems import RankPair
from numba_scan.core.rules import Batch, Namespace, Point, Value, Values, sliced
from numba_scan.functions.quantile_primitive import (
    QUANTILE,
    QuantileOptions,
    is_ragged,
    rank_pairs,
    reduced_axes,
)
from numba_scan.functions.rules import ragged_quantile

_Mix = list[tuple[int, float]]  # the keys that make one result, each with its share


def jvp(at: Point[QuantileOptions], tangents: Values) -> Values:
    (xp, (keys, *_), (result, *indices), options), tangent = at, tangents[0]
    if 0 in (*tangent.shape, *result.shape):
        return [None] * len(at.results)
    if _is_ragged(at):
        return [ragged_quantile.jvp(at, tangent), *[None] * len(indices)]
    positions, mixes = _sources(xp, keys, options)
    taken = xp.take_along_axis(tangent.reshape((-1,)), positions.reshape((-1,)), 0)
    taken = xp.asarray(taken, xp.dtype(result), result).reshape(positions.shape)
    mixed = xp.concat([sum([taken[n] * share for n, share in mix]) for mix in mixes], 0)
    return [xp.where(result != result, 0, mixed.reshape(result.shape)), *[None] * len(indices)]


def vjp(at: Point[QuantileOptions], cotangents: Values, wanted: Sequence[bool]) -> Values:
    xp, (keys, *others), (result, *_), options = at
    shape, cotangent, rest = keys.shape, cotangents[0], [None] * len(others)
    if cotangent is None:  # only the weights were used, which no small change of a key moves
        return [None, *rest]
    if 0 in (*shape, *cotangent.shape):
        return [xp.full(shape, 0, cotangent), *rest]
    if _is_ragged(at):
        return [ragged_quantile.vjp(at, cotangent), *rest]
    positions, mixes = _sources(xp, keys, options)
    cotangent = xp.where(result != result, 0, cotangent).reshape((len(mixes), -1))
    shares: list[Value] = [0] * positions.shape[0]
    for number, mix in enumerate(mixes):
        for source, share in mix:
            shares[source] = shares[source] + cotangent[number] * share
    gradient = xp.add_along_axis(
        xp.concat(shares, 0), positions.reshape((-1,)), 0, math.prod(shape)
    )
    return [gradient.reshape(shape)]


def saves(at: Point[QuantileOptions], wanted: Sequence[bool]) -> Values:
    """A NaN result depends on no finite key, so it gives no gradient."""
    return [*at.inputs, at.results[0]]


def batch(calls: Batch[QuantileOptions]) -> Values | None:
    xp, inputs, batched, _, options = calls
    if any(batched[1:]):
        return None
    axes = tuple(axis + 1 for axis in reduced_axes(options, inputs[0].ndim - 1))
    results = xp.apply(QUANTILE, tuple(inputs), options._replace(axes=axes))
    return [
        xp.moveaxis(result, len(options.q_shape) + (number == 1), 0)
        for number, result in enumerate(results)
    ]


def _is_ragged(at: Point[QuantileOptions]) -> bool:
    keys, _, offsets = three(at.inputs)
    return is_ragged(at.options, at.xp.dtype(keys), offsets)


def _sources(xp: Namespace, keys: Value, options: QuantileOptions) -> tuple[Value, list[_Mix]]:
    """Where the keys that make the results lie in the flattened input, and how they are mixed.

    The first has shape (ranks, rows), and the mixes point into its first axis. It has each rank
    only once, because a GPU adds several shares of a gradient to one key in no fixed order.
    """
    shape, reduced = keys.shape, reduced_axes(options, keys.ndim)
    # A median takes half of each of two keys, which may be one. So its length can stay symbolic.
    pairs: Sequence[RankPair] = [RankPair(0, 1, 0.5)]
    if options.method != "median":
        _, pairs = rank_pairs(options, operator.index(math.prod(shape[axis] for axis in reduced)))
    ranks = [rank for pair in pairs for rank in (pair.near, pair.far)]
    slots = {rank: slot for slot, rank in enumerate(ranks)}
    numbers = {rank: number for number, rank in enumerate(slots)}
    indices = xp.apply(QUANTILE, (keys,), options._replace(with_indices=True))[1]
    indices = indices.reshape((len(ranks), -1))
    indices = xp.concat([sliced(indices, 0, slot, 1) for slot in slots.values()], 0)

    # Take the index within the row, and the row's number, apart into one coordinate for each axis.
    row, positions, stride = xp.arange(indices.shape[1], keys), indices * 0, 1
    for axis in reversed(range(len(shape))):
        if axis in reduced:
            coordinate, indices = indices % shape[axis], indices // shape[axis]
        else:
            coordinate, row = row % shape[axis], row // shape[axis]
        positions, stride = positions + coordinate * stride, stride * shape[axis]
    mixes = [((near, 1 - weight), (far, weight)) for near, far, weight in pairs]
    return positions, [[(numbers[rank], share) for rank, share in mix if share] for mix in mixes]


QUANTILE.define(jvp=jvp, vjp=vjp, saves=saves, batch=batch)
