"""What a primitive's derivative and batching rules are written in.

A rule is written once, and PyTorch and JAX each run it on their own arrays. It may use `.shape`,
`.ndim`, `.reshape(shape)`, slices and Python's operators, and the `Namespace` that it is given.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from numpy.lib.array_utils import normalize_axis_index

from numba_scan.core import dtypes
from numba_scan.core.dtypes import DType
from numba_scan.core.layout import Shape

Value = Any  # a tensor or a JAX array. An input may also be None or a Python number.
Values = Sequence[Value]


class Point(NamedTuple):
    """The call at which a derivative is taken.

    In `vjp`, an array that `Primitive.saves` does not name may have only a shape and a dtype.
    """

    inputs: Values
    results: Values


class Saved(NamedTuple):
    """The indices of the inputs and the results whose elements `vjp` reads."""

    inputs: Collection[int]
    results: Collection[int] = ()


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

    def with_batch(self, x: Value, is_batched: bool, size: int) -> Value:
        """`x` with a batch axis in front, along which it is repeated if it had none."""
        return x if is_batched else self.broadcast_to(x, (size, *x.shape))


def part(x: Value, axis: int, start: int, count: int) -> Value:
    """The `count` elements along `axis` from `start` on."""
    return x[(*[slice(None)] * axis, slice(start, start + count))]


def resized(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def padded_batch(x: Value, ndim: int) -> Value:
    """A batched array with axes of length 1 after the first, so that it broadcasts as before."""
    return x.reshape((x.shape[0], *[1] * (ndim - x.ndim), *x.shape[1:]))


def batch_lines(
    xp: Namespace,
    inputs: Values,
    batched: Sequence[bool],
    size: int,
    count: int,
    axis: int,
) -> tuple[tuple[Any, ...], int] | None:
    """The inputs and the axis of one call that does a whole batch.

    The inputs are `count` arrays that broadcast together, their initial values, offsets and keys.
    """
    if any(batched[-2:]):
        return None
    ndims = [getattr(x, "ndim", 0) - has for x, has in zip(inputs[:count], batched, strict=False)]
    ndim = max(ndims)
    initial_ndim = ndim - (inputs[-2] is None and inputs[-1] is None)
    axis, arrays = normalize_axis_index(axis, ndim), list(inputs)
    for index, x in enumerate(inputs):
        if batched[index]:
            arrays[index] = padded_batch(x, 1 + (ndim if index < count else initial_ndim))
        elif index < count and ndims[index] == ndim:
            arrays[index] = xp.with_batch(x, False, size)
    return tuple(arrays), axis + 1
