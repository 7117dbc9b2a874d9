"""What a primitive's derivative and batching rules are written in.

A rule is written once, and PyTorch and JAX each run it on their own arrays. It may use `.shape`,
`.ndim`, `.reshape(shape)`, slices and Python's operators, and the `Namespace` that it is given.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from numpy.lib.array_utils import normalize_axis_index

from numba_scan.core import dtypes
from numba_scan.core.dtypes import DType
from numba_scan.core.layout import Shape

Value = Any  # a tensor or a JAX array. An input may also be None or a Python number.
Values = Sequence[Value]
Options = TypeVar("Options", bound=tuple[Any, ...])


class Point(NamedTuple, Generic[Options]):
    """The call at which a derivative is taken.

    In `vjp`, an array that `Primitive.saves` leaves out may have only a shape and a dtype.
    """

    xp: "Namespace"
    inputs: Values
    results: Values
    options: Options


class Batch(NamedTuple, Generic[Options]):
    """So many calls, to be made as one. The `batched` inputs have the batch axis first."""

    xp: "Namespace"
    inputs: Values
    batched: Sequence[bool]
    size: int
    options: Options

    def stacked(self, index: int) -> Value:
        """An input with the batch axis, along which it is repeated if it had none."""
        x = self.inputs[index]
        return x if self.batched[index] or x is None else self.repeated(x)

    def repeated(self, x: Value) -> Value:
        return self.xp.broadcast_to(x, (self.size, *x.shape))

    def for_each_row(self, index: int, ndim: int) -> Value:
        """An input that broadcasts to `ndim` axes in each call, so that it does for the batch."""
        x = self.inputs[index]
        if not self.batched[index]:
            return x
        return x.reshape((self.size, *[1] * (ndim + 1 - x.ndim), *x.shape[1:]))

    def flattened(self, x: Value) -> Value:
        """A batched array, with one axis for each call."""
        return x.reshape((self.size, math.prod(x.shape[1:])))


class NoDerivativeError(RuntimeError):
    """A derivative was asked of a call that has none."""


class Namespace(ABC):
    """A framework's operations, named as in the array API standard. All dtypes are ours.

    A new array goes on the device of `like`.
    """

    @abstractmethod
    def apply(self, primitive: Any, inputs: tuple[Value, ...], options: Any) -> Values:
        """Call a primitive, in a way that can itself be differentiated and batched."""

    @abstractmethod
    def dtype(self, x: Value) -> DType: ...

    @abstractmethod
    def asarray(self, x: Value, dtype: DType, like: Value) -> Value:
        """Cast an array or a Python number, and move it."""

    @abstractmethod
    def arange(self, count: int, like: Value) -> Value:
        """In the framework's usual type for indices."""

    @abstractmethod
    def broadcast_to(self, x: Value, shape: Shape) -> Value: ...

    @abstractmethod
    def moveaxis(self, x: Value, source: int, target: int) -> Value: ...

    @abstractmethod
    def concat(self, arrays: Values, axis: int) -> Value: ...

    @abstractmethod
    def where(self, condition: Value, x: Value, y: Value) -> Value:
        """One of `x` and `y` may be a Python number."""

    @abstractmethod
    def exp(self, x: Value) -> Value: ...

    @abstractmethod
    def sum(self, x: Value, axes: tuple[int, ...]) -> Value:
        """The summed axes stay, with length 1. There is at least one."""

    @abstractmethod
    def take_along_axis(self, x: Value, indices: Value, axis: int) -> Value:
        """`indices` has the shape of the result."""

    @abstractmethod
    def add_along_axis(self, x: Value, indices: Value, axis: int, length: int) -> Value:
        """The transpose of `take_along_axis`: add `x` into zeros that have this `length`."""

    def full(self, shape: Shape, value: Value, like: Value) -> Value:
        """A number or an array, broadcast to `shape`, with the dtype of `like`."""
        return self.broadcast_to(self.asarray(value, self.dtype(like), like), shape)

    def fit(self, gradient: Value, x: Value) -> Value:
        """Undo the broadcast, the cast and the move that the input `x` went through."""
        dtype = self.dtype(x)
        if self.dtype(gradient).kind == "c" and dtypes.kind(dtype) != "c":
            gradient = gradient.real
        if gradient.ndim != x.ndim or gradient.shape != x.shape:
            padded = (1,) * (gradient.ndim - x.ndim) + tuple(x.shape)
            axes = tuple(axis for axis, count in enumerate(padded) if count != gradient.shape[axis])
            gradient = (self.sum(gradient, axes) if axes else gradient).reshape(x.shape)
        return self.asarray(gradient, dtype, x)


def sliced(x: Value, axis: int, start: int, count: int) -> Value:
    """The `count` elements along `axis` from `start` on."""
    return x[(*[slice(None)] * axis, slice(start, start + count))]


def resized(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def as_indices(xp: Namespace, x: Value, like: Value) -> Value:
    """Integers, in the framework's usual type for indices and on the device of `like`."""
    return xp.asarray(x, xp.dtype(xp.arange(0, like)), like)


def take_rows(xp: Namespace, x: Value, rows: Value) -> Value:
    """`x[rows]`."""
    shape = resized(x.shape, 0, rows.shape[0])
    at = rows.reshape(resized((1,) * x.ndim, 0, rows.shape[0]))
    return xp.take_along_axis(x, xp.broadcast_to(at, shape), 0)


def spread_by_index(xp: Namespace, totals: Value, indices: Value) -> Value:
    """`totals[indices]`, with 0 for an index that has no total."""
    return take_rows(xp, with_row_of_zeros(xp, totals), rows_of_totals(xp, indices, totals))


def rows_of_totals(xp: Namespace, indices: Value, totals: Value) -> Value:
    """The row that each index names. One that has none gets the row after the last."""
    indices, length = as_indices(xp, indices, totals), totals.shape[0]
    return xp.where((indices >= 0) & (indices < length), indices, length)


def with_row_of_zeros(xp: Namespace, x: Value) -> Value:
    return xp.concat([x, xp.full(resized(x.shape, 0, 1), 0, x)], 0)


def batch_lines(
    primitive: Any, calls: Batch[Any], arrays: int, initial: int, extra_axes: Sequence[int] = ()
) -> Values | None:
    """The batching rule of a primitive that works along lines: a batch is more of them.

    The inputs are so many `arrays` that broadcast together, so many `initial` values, and then
    the boundaries of any segments. Each array may have some `extra_axes` at its end, as a matrix
    has beside a vector.
    """
    xp, inputs, batched, size, options = calls
    if any(batched[arrays + initial :]):
        return None
    ndims = [getattr(x, "ndim", 0) - has for x, has in zip(inputs[:arrays], batched, strict=False)]
    extra = extra_axes or [0] * arrays
    ndims = [count - more for count, more in zip(ndims, extra, strict=True)]
    ndim, given = max(ndims), list(inputs)
    initial_ndim = ndim - all(x is None for x in inputs[arrays + initial :])
    for index, x in enumerate(inputs):
        if batched[index]:  # new axes after the first make it broadcast as before
            padding = [1] * ((ndim + extra[index] if index < arrays else initial_ndim) + 1 - x.ndim)
            given[index] = x.reshape((size, *padding, *x.shape[1:]))
        elif index < arrays and ndims[index] == ndim:
            given[index] = calls.repeated(x)
    axis = normalize_axis_index(options.axis, ndim) + 1
    return xp.apply(primitive, tuple(given), options._replace(axis=axis))
