"""The `Planner`: the operations that every function is made of, and the memory that they need.

Each back end implements all the operations, so code that plans a call never asks which it has.
"""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from numba_scan.core.array import HOST, Array, as_numpy
from numba_scan.core.dtypes import native
from numba_scan.core.layout import Layout, dense_like
from numba_scan.core.plan import FIRST_ARRAY, HOST_SCRATCH, SCRATCH, SYMBOLIC, Step, aligned, symbol
from numba_scan.core.problems import (
    Compaction,
    Key,
    KeyedReduction,
    Method,
    QuantileProblem,
    Reduction,
    ScanProblem,
    Search,
    SortAddresses,
    SortProblem,
)


class Arena:
    """Lays pieces of scratch out in one allocation, whose address will be bound to `slot`."""

    def __init__(self, slot: int) -> None:
        self._start, self.used, self.size = symbol(slot), 0, 0

    def take(self, size: int) -> int:
        address = self._start + self.used
        self.used += aligned(max(size, 1))
        self.size = max(self.size, self.used)
        return address


class Planner(ABC):
    """Records the steps of one call on one device.

    `misalignments` has, for each input and result, its address modulo 16. Symbolic addresses share
    it, so planning code may choose wide loads as it would for real addresses.
    """

    def __init__(self, device: int, misalignments: Sequence[int] = ()) -> None:
        self.device = device
        self.steps: list[Step] = []
        self._misalignments = [0] * FIRST_ARRAY + list(misalignments)
        self._host_arena = Arena(HOST_SCRATCH)
        self._arena = self._host_arena if device == HOST else Arena(SCRATCH)
        self._stand_ins: list[tuple[Array, Array]] = []
        self._constants: list[Any] = []

    # Moving elements. Each target but that of `copy` is dense and in C order.

    @abstractmethod
    def copy(self, target: Array, source: Array) -> None:
        """Copy, with an unsafe cast, between arrays of one shape that do not overlap."""

    @abstractmethod
    def take(self, target: Array, source: Array, axis: int, at: Array, length: Array) -> None:
        """`target = source.take(at, axis)`, as far as the 0-d `length` goes."""

    @abstractmethod
    def pad(self, target: Array, axis: int, length: Array, fill: np.ndarray) -> None:
        """Write `fill` along `axis`, from the 0-d `length` on."""

    @abstractmethod
    def scatter(self, target: Array, order: Array, source: Array, method: Method) -> None:
        """`target[order] = source`, for a permutation and integers that are not negative."""

    # Scans

    @abstractmethod
    def scan(
        self,
        problem: ScanProblem,
        sources: Sequence[int],
        targets: Sequence[int],
        initial: Sequence[int],
        heads: int,
    ) -> None:
        """Do `problem` on the arrays at these addresses. `heads` is the segments' bitmap, or 0."""

    @abstractmethod
    def head_flags(self, boundaries: Array, by_keys: bool, length: int, reverse: bool) -> int:
        """The address of a bitmap that marks each segment's first element, in the scan's order."""

    @abstractmethod
    def spread(
        self, target: Array, values: Array, offsets: Array, reverse: bool, runs: Array | None
    ) -> None:
        """Write each segment's entry of `values` to `target`, at the element that is scanned first.

        `target` has shape (outer, length, inner), and `values` (outer, segments, inner). If the
        offsets were found from keys, it is an error unless the 0-d `runs` equals `segments`.
        """

    @abstractmethod
    def finish_adjoint(self, arrays: Sequence[Array], heads: int) -> None:
        """The last step of each line and the last product of each segment, in a backward pass.

        The arrays have shape (outer, length, inner), in the scan's order. They are the adjoint,
        the products, `a`, `g`, and the initial values if there are any.
        """

    # Groups

    @abstractmethod
    def compact(self, job: Compaction) -> None: ...

    @abstractmethod
    def reduce(self, job: Reduction) -> None: ...

    @abstractmethod
    def reduce_by_key(self, job: KeyedReduction) -> None: ...

    @abstractmethod
    def rank(
        self, ranks: Array, items: Array, order: Array | None, equal_nan: bool, method: Method
    ) -> None:
        """For each row of `items` in `order`, which sorts them, how many distinct rows are less."""

    # Ordering

    @abstractmethod
    def sort(self, problem: SortProblem, at: SortAddresses) -> None:
        """Do `problem` on the arrays at these addresses."""

    @abstractmethod
    def sort_by_several(
        self, keys: Sequence[Key], method: Method, order: Array, is_begun: bool
    ) -> None:
        """Make `order`, or refine it if it `is_begun`, by a few keys of which the last counts most.

        All arrays are dense, with shape (rows, length).
        """

    @abstractmethod
    def sort_wide_rows(self, table: Array, order: Array) -> None:
        """The int64 numbers of a dense table's rows, in order. A row's first key counts most."""

    @abstractmethod
    def topk(self, problem: SortProblem, k: int, at: SortAddresses) -> None:
        """Fill `at.target` and `at.indices`, of shape (rows, k), with what a sort puts first."""

    @abstractmethod
    def quantiles(
        self, problem: QuantileProblem, keys: Array, target: Array, indices: Array | None
    ) -> None: ...

    @abstractmethod
    def search(self, job: Search) -> None: ...

    # Steps

    def step(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Call `function(*arguments)` on every run, with real addresses for the symbolic ones."""
        patches, misalignments = [], self._misalignments
        for position, argument in enumerate(arguments):
            if type(argument) is int and argument >= SYMBOLIC:
                slot = (argument + SYMBOLIC) >> 64
                patches.append((position, slot, argument - (slot << 64) - misalignments[slot]))
        self.steps.append(Step(function, list(arguments), patches))

    def derive(self, count: int, function: Callable[..., tuple], *arguments: int) -> Sequence[int]:
        """A step that returns `count` values. Returns symbols for them, to pass to later steps.

        Only integers can be passed on. Any other value is just kept alive until the call ends.
        If no argument is symbolic, the values are the same on every run. The function is then
        called now, and its own values are returned.
        """
        if all(argument < SYMBOLIC for argument in arguments):
            self._constants.append(values := function(*arguments))
            return values
        self.step(function, *arguments)
        first = len(self._misalignments)
        self._misalignments += [0] * count
        return [symbol(slot) for slot in range(first, first + count)]

    def on_host(self, function: Callable[..., Any], *arrays: Array) -> None:
        """Call `function` on every run, with a NumPy view of each of these host arrays."""
        layouts = [array.layout for array in arrays]

        def call(*addresses: int) -> None:
            function(*map(as_numpy, layouts, addresses))

        self.step(call, *[array.address for array in arrays])

    @abstractmethod
    def inspect(self, check: Callable[..., bool], subject: Hashable, *lines: Array) -> None:
        """Call `check`, which takes short slices of these 1-D arrays, and raises or says if it ran.

        Reading from a GPU means waiting for it. So arrays there are inspected only once for a plan,
        not after `subject` has passed, and never while a graph is being captured.
        """

    def fill(self, target: Array, value: np.ndarray | int = 0) -> None:
        """Write one value to every element."""
        constant = self.constant(np.asarray(value, target.layout.dtype))
        self.copy(target, constant.broadcast_to(target.layout.shape))

    # Memory

    def scratch(self, size: int) -> int:
        """The address of `size` uninitialised bytes on the plan's device."""
        return self._arena.take(size)

    @contextlib.contextmanager
    def phase(self) -> Iterator[None]:
        """The scratch that is taken inside is free again after it."""
        used = self._arena.used
        yield
        self._arena.used = used

    def temporary(self, layout: Layout) -> Array:
        """An uninitialised array with a dense `layout`, on the plan's device."""
        return Array(self.scratch(layout.nbytes), layout, self.device)

    def host_temporary(self, layout: Layout) -> Array:
        return Array(self._host_arena.take(layout.nbytes), layout, HOST)

    def constant(self, values: np.ndarray) -> Array:
        """A host array that the plan keeps alive."""
        self._constants.append(values)
        return Array(values.ctypes.data, Layout(values.dtype, values.shape, values.strides), HOST)

    # Arrays that the kernels cannot use where they are

    def takes(self, array: Array) -> bool:
        """Whether the kernels can use `array` where it is."""
        return array.device == self.device and array.layout.dtype.isnative and array.is_aligned()

    def duplicate(self, array: Array, layout: Layout | None = None) -> Array:
        """A temporary copy of `array`, by default with its axes in the same order."""
        copy = self.temporary(layout or dense_like(array.layout))
        self.copy(copy, array)
        return copy

    def readable(self, array: Array) -> Array:
        """`array`, or a copy of it if the kernels cannot read it where it is."""
        if self.takes(array):
            return array
        # Along a broadcast axis, one element is copied, and the copy is broadcast again.
        dtype, shape, strides = array.layout
        distinct = tuple(n if s else min(n, 1) for n, s in zip(shape, strides, strict=True))
        core = array.view(Layout(dtype, distinct, strides))
        copy = self.duplicate(core, dense_like(core.layout, native(dtype)))
        return copy if distinct == shape else copy.broadcast_to(shape)

    def writable(self, array: Array) -> Array:
        """`array`, or a stand-in for it if the kernels cannot write it where it is."""
        if self.takes(array):
            return array
        return self.stand_in(array, dense_like(array.layout, native(array.layout.dtype)))

    def stand_in(self, array: Array, layout: Layout) -> Array:
        """A temporary that is copied to `array` at the end of the call."""
        temporary = self.temporary(layout)
        self.deliver(array, temporary)
        return temporary

    def deliver(self, target: Array, source: Array) -> None:
        """Copy `source` to `target` at the end of the call."""
        self._stand_ins.append((target, source))

    def _deliver_to(self, device: int) -> None:
        # The latest goes first, because its target may itself be a stand-in.
        for target, source in reversed(self._stand_ins):
            if target.device == device:
                self.copy(target, source)
