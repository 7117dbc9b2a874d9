"""The derivatives of any primitive whose results are elements of its inputs, picked by indices.

A tangent is picked by the same indices, and a cotangent is added back at them.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from numba_scan.core.layout import Shape
from numba_scan.core.primitive import Primitive
from numba_scan.core.rules import Options, Point, Value, Values, resized


class Pick(NamedTuple):
    """A result that is taken along `axis` from an input, or from that input flattened."""

    input: int
    result: int
    axis: int  # not negative
    # Distinct within a row. They broadcast to the result's first axes, and any others travel along.
    indices: Value
    is_picked: Value = None  # in the same shape: false where the result is only padding
    shape: Shape | None = None  # that the result is viewed in, if it is not its own


class PickingPrimitive(Primitive[Options]):
    @abstractmethod
    def picks(self, at: Point[Options]) -> Sequence[Pick]: ...

    def jvp(self, at: Point[Options], tangents: Values) -> Values:
        found = [None] * len(at.results)
        for pick in self.picks(at):
            tangent, shape = tangents[pick.input], _shape(at, pick)
            if tangent is not None and (length := _length(at, pick)) != 0:
                rows = tangent.reshape(resized(shape, pick.axis, length))
                picked = at.xp.take_along_axis(rows, _spread(at, pick, pick.indices), pick.axis)
                found[pick.result] = _without_padding(at, pick, picked).reshape(
                    at.results[pick.result].shape
                )
        return found

    def vjp(self, at: Point[Options], cotangents: Values, wanted: Sequence[bool]) -> Values:
        found = [None] * len(at.inputs)
        for pick in self.picks(at):
            g, shape = cotangents[pick.result], at.inputs[pick.input].shape
            if g is not None and wanted[pick.input]:
                if (length := _length(at, pick)) == 0:
                    found[pick.input] = at.xp.full(shape, 0, g)
                    continue
                g = _without_padding(at, pick, g.reshape(_shape(at, pick)))
                indices = _spread(at, pick, pick.indices)
                found[pick.input] = at.xp.add_along_axis(g, indices, pick.axis, length).reshape(
                    shape
                )
        return found


def _shape(at: Point[Options], pick: Pick) -> Shape:
    return pick.shape or at.results[pick.result].shape


def _length(at: Point[Options], pick: Pick) -> int:
    """Of the rows that are picked from."""
    shape = at.inputs[pick.input].shape
    return shape[pick.axis] if len(_shape(at, pick)) > 1 else math.prod(shape)


def _spread(at: Point[Options], pick: Pick, x: Value) -> Value:
    shape = _shape(at, pick)
    return at.xp.broadcast_to(x.reshape((*x.shape, *[1] * (len(shape) - x.ndim))), shape)


def _without_padding(at: Point[Options], pick: Pick, x: Value) -> Value:
    return x if pick.is_picked is None else at.xp.where(_spread(at, pick, pick.is_picked), x, 0)
