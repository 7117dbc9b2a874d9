"""Plans: the steps of a call, recorded once and replayed with each call's own addresses.

Planning code reads as if it ran at once: it adds offsets to addresses, takes scratch memory and
launches kernels. But its addresses are *symbolic*. Each is `(slot << 64) + offset`, which no real
argument can be, and stands for `bindings[slot] + offset`. A call fills in its list of bindings and
replays the steps. So all checking and choosing is done once for each plan, not for each call.
"""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from numba_scan.core.array import HOST, Array, as_numpy
from numba_scan.core.dtypes import native
from numba_scan.core.layout import Layout, dense_like
from numba_scan.core.problems import ScanProblem
from numba_scan.core.sort_problem import SortAddresses, SortProblem

# The bindings start with these slots. The arrays follow, and then whatever the steps derive.
STREAM, SCRATCH, HOST_SCRATCH, TILE_STATES, EPOCH, COUNTERS, FIRST_ARRAY = range(1, 8)
ALIGNMENT = 256  # of each piece of scratch, within its allocation
# Integers from here up are symbolic. It is below slot 1, because an offset may be negative.
_SYMBOLIC = 1 << 63

Bindings = list[Any]
# Makes a new array, and returns it with its address.
Allocator = Callable[[], tuple[Any, int]]


def symbol(slot: int) -> int:
    return slot << 64


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class Step(NamedTuple):
    """A call of `function`. If it returns a tuple, that is appended to the bindings."""

    function: Callable[..., Any]
    arguments: list[Any]
    patches: list[tuple[int, int, int]]  # the position, slot and offset of each symbolic argument


def replay(steps: Sequence[Step], bindings: Bindings) -> None:
    for function, template, patches in steps:
        arguments = template.copy()
        for position, slot, offset in patches:
            arguments[position] = bindings[slot] + offset
        derived = function(*arguments)
        if derived:
            bindings += derived


class Plan(ABC):
    """A checked call, ready to run on any arrays that have the layouts it was made for."""

    # How to make each result, and which library it belongs to. Both are empty with `out`.
    allocators: Sequence[Allocator] = ()
    result_adapters: Sequence[Any] = ()
    scratch_bytes: int = 0  # the GPU memory that it needs beside the inputs and the results

    @abstractmethod
    def run(self, owners: list[Any], bindings: Bindings, stream: Any) -> list[Any]:
        """Make the call, and return the new arrays.

        `owners` has an object that keeps each input and `out` alive, and `bindings` their
        addresses from `FIRST_ARRAY` on. `stream` is the caller's argument.
        """

    def run_at(self, addresses: Sequence[int], stream: int = 0, scratch: int = 0) -> None:
        """Run on memory that the caller owns and orders: the inputs and then the outs.

        `scratch` has `scratch_bytes` bytes, and is aligned to `ALIGNMENT`.
        """
        self.run([], [0] * FIRST_ARRAY + list(addresses), stream or None)

    def allocate(self, bindings: Bindings) -> list[Any]:
        results = []
        for allocator in self.allocators:
            result, address = allocator()
            results.append(result)
            bindings.append(address)
        return results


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

    @abstractmethod
    def copy(self, target: Array, source: Array) -> None:
        """Copy, with an unsafe cast, between arrays of one shape that do not overlap."""

    # The two algorithms that all others build on. Each back end has its own.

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
    def sort(self, problem: SortProblem, at: SortAddresses) -> None:
        """Do `problem` on the arrays at these addresses."""

    # Steps

    def step(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Call `function(*arguments)` on every run, with real addresses for the symbolic ones."""
        patches, misalignments = [], self._misalignments
        for position, argument in enumerate(arguments):
            if type(argument) is int and argument >= _SYMBOLIC:
                slot = (argument + _SYMBOLIC) >> 64
                patches.append((position, slot, argument - (slot << 64) - misalignments[slot]))
        self.steps.append(Step(function, list(arguments), patches))

    def derive(self, count: int, function: Callable[..., tuple], *arguments: int) -> Sequence[int]:
        """A step that returns `count` values. Returns symbols for them, to pass to later steps.

        Only integers can be passed on. Any other value is just kept alive until the call ends.
        If no argument is symbolic, the values are the same on every run. The function is then
        called now, and its own values are returned.
        """
        if all(argument < _SYMBOLIC for argument in arguments):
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
