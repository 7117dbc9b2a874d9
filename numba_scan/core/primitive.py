"""Primitives: the few operations that all public functions come down to.

A primitive takes a flat tuple of arrays, with None for those left out, and a hashable named tuple
of options. It is written once, as a set of rules, and `dispatch` serves every array library from
those rules.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

from numpy.lib.array_utils import normalize_axis_index

from numba_scan.core.adapter import Operand
from numba_scan.core.array import Array
from numba_scan.core.dtypes import DType
from numba_scan.core.layout import Layout
from numba_scan.core.planner import Planner
from numba_scan.core.rules import Batch, NoDerivativeError, Options, Point, Values

Item = TypeVar("Item")
Operands = Sequence[Operand | None]
Group = tuple[Any, ...]  # of a caller's own arrays
Device = Literal["cpu", "cuda"] | None
DTypes = Sequence[DType]
Layouts = Sequence[Layout]
PRIMITIVES: dict[str, "Primitive[Any]"] = {}


def present(inputs: Iterable[Item | None]) -> list[Item]:
    """Those of some inputs that were not left out."""
    return [each for each in inputs if each is not None]


def three(inputs: Sequence[Item | None]) -> tuple[Item | None, ...]:
    """The inputs of a primitive whose calls leave out the second and the third if both are None."""
    return (*inputs, None, None)[:3]


def _named(name: str) -> "Primitive[Any]":
    return PRIMITIVES[name]


class Call(NamedTuple):
    """The arrays of a call that is being planned, at symbolic addresses."""

    inputs: Sequence[Array | None]
    # New arrays, or the caller's own, which may have any layout and overlap the inputs.
    results: Sequence[Array]
    inferred: Layouts  # what `infer` returned
    operands: Operands  # what `infer` was given


class Primitive(ABC, Generic[Options]):
    name: ClassVar[str]
    options_type: ClassVar[type]
    # Whether a call in place only moves elements, so that stopping halfway would lose some.
    permutes: ClassVar[bool] = False

    def __init__(self) -> None:
        PRIMITIVES[self.name] = self

    def __reduce__(self) -> tuple[Any, ...]:
        """A task that Dask sends to another process uses that process's own."""
        return _named, (self.name,)

    @abstractmethod
    def infer(self, inputs: Operands, options: Options, outs: DTypes) -> Layouts:
        """Check the arguments, and return the layout that each result has if it is new.

        `outs` has the dtypes of the caller's own result arrays, or is empty.
        """

    @abstractmethod
    def plan(self, plan: Planner, call: Call, options: Options) -> None:
        """Record the steps that fill the results."""

    def may_stay_on_host(self, inputs: Operands, index: int) -> bool:
        """Whether this input, such as `offsets`, may be on the host while the rest are on a GPU."""
        return False

    def like(self, inputs: Operands, options: Options, result: int) -> int:
        """The index of the input whose kind of array a result has."""
        return 0

    def varying_axes(self, options: Options) -> Sequence[int | None]:
        """For each result whose length depends on the data, the axis. By default it is the first.

        `dispatch/sized.py` explains such results.
        """
        return ()

    # The rules for NumPy, which `dispatch/eager.py` applies.

    def in_numpy(self, inputs: Values, outs: Values, options: Options) -> Values | None:
        """NumPy's results for the caller's own host arrays, or None if it has no such call."""
        return None

    def suits_numpy(self, inputs: Operands, options: Options, results: Layouts) -> bool:
        """Whether `in_numpy` is quicker than our kernels, and gives exactly what they would."""
        return False

    def is_worth_the_gpu(self, inputs: Operands) -> bool:
        """Whether these host arrays are done sooner by sending them through a GPU."""
        return False

    def always_goes_in_pieces(self, inputs: Operands) -> bool:
        """Whether these host arrays go through the GPU in pieces even if they would fit whole."""
        return False

    # The rules for PyTorch, JAX and Dask. Only real and complex floats have derivatives.

    def row_axis(self, options: Options) -> int | None:
        """The axis of the first input along which it works, if it treats each such row alone.

        The other arrays' shapes start like the first input's, but a result's rows may have another
        length. Batching and Dask need only that, and an option that is named `axis`. None means
        that the work cannot be split.
        """
        return None

    def batch(self, calls: Batch[Options]) -> Values | None:
        """All results have the batch axis first. None means that the calls are made one by one."""
        axis, options = self.row_axis(calls.options), calls.options
        if axis is None:
            return None
        arrays = tuple(map(calls.stacked, range(len(calls.inputs))))
        axis = normalize_axis_index(axis, arrays[0].ndim - 1) + 1
        return calls.xp.apply(self, arrays, options._replace(axis=axis))  # type: ignore[attr-defined]

    def check_derivative(self, inputs: Operands, options: Options) -> None:
        """Raise if a user's function among the options has no derivative, before the call runs."""

    def jvp(self, at: Point[Options], tangents: Values) -> Values:
        """The results' tangents, with their shapes and dtypes. None stands for zero.

        It is linear in `tangents`, of which at least one is given.
        """
        raise NoDerivativeError(f"{self.name} has no derivative")

    def vjp(self, at: Point[Options], cotangents: Values, wanted: Sequence[bool]) -> Values:
        """The transpose of `jvp`, with no complex conjugates: a gradient for each `wanted` input.

        None stands for zero, and at least one cotangent is given. The caller passes each gradient
        through `xp.fit`, so it may still have a broadcast shape or a wider dtype.
        """
        raise NoDerivativeError(f"{self.name} has no derivative")

    def saves(self, at: Point[Options], wanted: Sequence[bool]) -> Values:
        """The inputs and results whose elements `vjp` reads. `at` holds only stand-ins for them.

        It may raise `NoDerivativeError`, which is then early.
        """
        return [*at.inputs, *at.results]

    def saved_positions(self, at: Point[Options], wanted: Sequence[bool]) -> Values:
        """Where those lie among the inputs, followed by the results."""
        positions, count = range(len(at.inputs) + len(at.results)), len(at.inputs)
        return self.saves(at._replace(inputs=positions[:count], results=positions[count:]), wanted)

    def define(self, **rules: Callable[..., Any]) -> None:
        """Set some of the methods above to plain functions.

        This is for rules that call each other's primitives, and so must be written after them all.
        """
        vars(self).update(rules)
