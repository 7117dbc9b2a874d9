"""The steps that the rules of scans and recurrences share."""

from typing import Any, NamedTuple

import numpy as np

from numba_scan.core import dtypes
from numba_scan.core.dtypes import FLOAT32
from numba_scan.core.layout import Shape
from numba_scan.core.problems import Method
from numba_scan.core.rules import Namespace, Point, Value, Values, as_indices, resized, sliced
from numba_scan.functions.adjoint import ADJOINT
from numba_scan.functions.recurrence import RECURRENCE, RecurrenceOptions
from numba_scan.functions.runs import RUN_LENGTH_ENCODE, RunOptions
from numba_scan.functions.scan import SCAN, ScanOptions
from numba_scan.functions.sizes import ZERO
from numba_scan.operations.initial import entries_along, initial_shape


class Lines(NamedTuple):
    """An axis, a direction along it, and its segments. A *head* starts a line or a segment."""

    xp: Namespace
    axis: int  # not negative
    reverse: bool
    method: Method
    offsets: Value
    keys: Value
    gated: bool = False  # see `RecurrenceOptions`

    @property
    def opposite(self) -> "Lines":
        return self._replace(reverse=not self.reverse)

    def scan(self, op: str, x: Value, initial: Value = None, exclusive: bool = False) -> Value:
        options = ScanOptions(
            op, self.axis, (None,), self.method, exclusive=exclusive, reverse=self.reverse
        )
        return self.xp.apply(SCAN, (x, initial, self.offsets, self.keys), options)[0]

    def sums(self, x: Value, initial: Value = None, exclusive: bool = False) -> Value:
        return self.scan("add", x, initial, exclusive)

    def spread(self, entries: Value, shape: Shape) -> Value:
        """The array of this shape in which each element has its line's or its segment's entry."""
        xp, axis = self.xp, self.axis
        if self.offsets is None:
            return xp.broadcast_to(entries.reshape(resized(shape, axis, 1)), shape)
        if len(shape) == 1 or shape[axis] == 0:  # a sum of zeros repeats what it starts from
            return self.sums(xp.full(shape, 0, entries), entries)
        count = entries.shape[axis]
        numbers = self._replace(axis=0).spread(xp.arange(count, entries), (shape[axis],))
        numbers = self._along(numbers.clip(0, count - 1), entries)  # bad offsets could give any
        return xp.take_along_axis(entries, xp.broadcast_to(numbers, shape), axis)

    def recurrence(self, a: Value, b: Value, initial: Value = None) -> Value:
        """`h[i] = a[i] * h[i - 1] + b[i]`, in the dtype of `b`."""
        options = RecurrenceOptions(
            self.axis, self.reverse, self.xp.dtype(b), self.method, self.gated
        )
        return self.xp.apply(RECURRENCE, (a, b, initial, self.offsets, self.keys), options)[0]

    def adjoint(self, a: Value, g: Value, h: Value = None, initial: Value = None) -> Values:
        """The transpose of `recurrence` applied to `g`, and given `h`, that times `previous(h)`."""
        options = RecurrenceOptions(self.axis, self.reverse, None, self.method, self.gated)
        return self.xp.apply(ADJOINT, (a, g, h, initial, self.offsets, self.keys), options)

    def previous(self, x: Value, initial: Value = None) -> Value:
        """`x` moved on by one place, with `initial` or else 0 at each head."""
        xp, axis, length = self.xp, self.axis, x.shape[self.axis]
        start = 0 if initial is None else initial
        if self.offsets is None and self.keys is None:
            return sliced(self.prepend(x, start), axis, int(self.reverse), length)
        start = xp.asarray(start, xp.dtype(x), x)
        if self.offsets is not None and start.ndim:
            start = self.sums(xp.full(x.shape, 0, x), start)  # each segment gets its own
        moved = self._replace(offsets=None, keys=None).previous(x)
        return xp.where(self.is_head(x), start, moved)

    def following(self, x: Value) -> Value:
        """With `at_heads`, the transpose of `previous`."""
        return self.opposite.previous(x)

    def prepend(self, x: Value, initial: Value) -> Value:
        """`x` with `initial` before each line."""
        edge = self.xp.full(initial_shape(x.shape, self.axis, None), initial, x)
        edge = edge.reshape(resized(x.shape, self.axis, 1))
        return self.xp.concat([x, edge] if self.reverse else [edge, x], self.axis)

    def after_first(self, x: Value) -> Value:
        """With `at_heads`, the transpose of `prepend`."""
        return sliced(x, self.axis, int(not self.reverse), x.shape[self.axis] - 1)

    def at_heads(self, x: Value, factors: Value = None) -> Value:
        """The heads of `x` or `factors * x`, in the shape of `initial`: 0 if there is none."""
        xp, axis, length = self.xp, self.axis, x.shape[self.axis]
        arrays = [x] if factors is None else [x, xp.broadcast_to(factors, x.shape)]
        count = None if self.offsets is None else self.offsets.shape[0] - 1
        if length == 0:
            return xp.full(
                initial_shape(x.shape, axis, 1 if self.keys is not None else count), 0, x
            )
        if self.keys is not None:  # all segments share one initial value
            return xp.sum(xp.where(self.is_head(x), self._product(arrays), 0), (axis,))
        if count is None:
            heads = [sliced(each, axis, length - 1 if self.reverse else 0, 1) for each in arrays]
            return self._product(heads).reshape(initial_shape(x.shape, axis, None))

        bounds = as_indices(xp, self.offsets, x)
        starts, ends = self._along(bounds[:-1], x), self._along(bounds[1:], x)
        is_filled = (starts >= 0) & (starts < ends) & (ends <= length)
        positions = xp.where(is_filled, ends - 1 if self.reverse else starts, 0)
        positions = xp.broadcast_to(positions, resized(x.shape, axis, count))
        heads = [xp.take_along_axis(each, positions, axis) for each in arrays]
        return xp.where(is_filled, self._product(heads), 0)

    def scale(self, factors: Value, x: Value) -> Value:
        return self.xp.where(factors != 0, x, 0) if self.gated else factors * x

    def _product(self, arrays: Values) -> Value:
        return arrays[0] if len(arrays) == 1 else self.scale(arrays[1], arrays[0])

    def is_head(self, x: Value) -> Value:
        ones = self.xp.broadcast_to(self.xp.asarray(1, FLOAT32, x), (x.shape[self.axis],))
        return self._along(self._replace(axis=0).sums(ones, exclusive=True) == 0, x)

    def _along(self, vector: Value, x: Value) -> Value:
        return vector.reshape(resized((1,) * x.ndim, self.axis, vector.shape[0]))


def lines_of(at: Point[Any], gated: bool, initial_count: int = 1) -> Lines:
    """Those of a call whose last inputs are so many initial values, `offsets` and `keys`.

    Only offsets can say which entry of `initial` a segment takes, so keys may be turned into them.
    """
    (*initial, offsets, keys), ndim = at.inputs[-2 - initial_count :], at.results[0].ndim
    xp, axis, method = at.xp, (at.options.axis or 0) % ndim, at.options.method
    count = entries_along(axis, ndim, [getattr(value, "shape", ()) for value in initial])
    if keys is not None and count != 1:
        offsets, keys = offsets_of_runs(xp, keys, count, method), None
    return Lines(xp, axis, at.options.reverse, method, offsets, keys, gated)


def offsets_of_runs(xp: Namespace, keys: Value, count: int, method: Method) -> Value:
    """Those of the first `count` runs. If there are fewer, empty ones follow."""
    lengths = xp.apply(RUN_LENGTH_ENCODE, (keys,), RunOptions(count, ZERO, method))[1]
    sums = ScanOptions("add", 0, (None,), method, include_initial=True)
    return xp.apply(SCAN, (lengths, None, None, None), sums)[0]


def shares_of_log_sum(xp: Namespace, log_sum: Value, *terms: Value) -> Values:
    """`exp(term - log_sum)` for each term, in the type that `logaddexp` computes in."""
    # Clipping keeps infinities from cancelling to NaN. A term of -inf still gets exactly 0.
    dtype = dtypes.accumulated(xp.dtype(log_sum))
    largest = float(np.finfo(dtype).max)
    log_sum = xp.asarray(log_sum, dtype, log_sum).clip(-largest, largest)
    clipped = [xp.asarray(term, dtype, log_sum).clip(None, largest) for term in terms]
    return [xp.exp(term - log_sum) for term in clipped]


def total(*terms: Value) -> Value:
    """The sum of the terms that are not None, or None."""
    given = [term for term in terms if term is not None]
    return sum(given[1:], given[0]) if given else None
