"""The `Planner`: the operations that every function is made of, and the memory that they need.

Each back end implements all the operations, so code that plans a call never asks which it has.
"""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from numba_scan.core import problems
from numba_scan.core.array import HOST, Array, as_numpy, from_numpy
from numba_scan.core.dtypes import DType, native
from numba_scan.core.layout import Layout, dense, dense_like
from numba_scan.core.plan import FIRST_ARRAY, SYMBOLIC, HostCall, ReadyStep, Slot, aligned, symbol
from numba_scan.core.problems import Key, Method
from numba_scan.core.requirement import Requirement, ScalarCheck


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
        self.steps: list[Any] = []
        self._misalignments = [0] * FIRST_ARRAY + list(misalignments)
        self._host_arena = Arena(Slot.HOST_SCRATCH)
        self._arena = self._host_arena if device == HOST else Arena(Slot.SCRATCH)
        self._stand_ins: list[tuple[Array, Array]] = []
        self._constants: list[Any] = []

    # Moving elements. For `take`, `scatter` and `pad`, the target is dense and in C order, and the
    # indices `at` have one axis.

    @abstractmethod
    def copy(self, target: Array, source: Array) -> None:
        """Copy, with an unsafe cast, between arrays of one shape that do not overlap."""

    @abstractmethod
    def map(self, function: Callable[..., Any], target: Array, *sources: Array) -> None:
        """`target[i] = function(*[source[i] for source in sources])`, with broadcasting.

        `function` stands at the top level of one of our modules. A GPU compiles it for single
        numbers, and the CPU calls it on arrays, so it keeps to operators and NumPy's ufuncs. It
        sees 16-bit floats as float32, and times as int64. The target must be `writable`.
        """

    @abstractmethod
    def take(
        self, target: Array, source: Array, axis: int, at: Array, length: Array | None = None
    ) -> None:
        """`target = source.take(at, axis)`, as far as the 0-d `length` goes."""

    @abstractmethod
    def scatter(
        self, target: Array, source: Array, axis: int, at: Array, method: Method | None = None
    ) -> None:
        """The reverse of `take`, for distinct indices. A negative one is passed over.

        If all three have one axis and `at` is a permutation, pass a `method`: a GPU then sorts long
        ones first. Integers that are not negative may then also go to a wider target.
        """

    @abstractmethod
    def pad(self, target: Array, axis: int, length: Array, fill: np.ndarray) -> None:
        """Write `fill` along `axis`, from the 0-d `length` on."""

    @abstractmethod
    def expand(self, target: Array, source: Array, ends: Array) -> None:
        """`repeat`: the copies of `source[i]` end at `target[ends[i]]`, or where the target does.

        All have one axis and are not empty, and `ends` is dense int64. The source may be
        `positions`. What follows the last end is not written.
        """

    # Scans, and what is built on them. `core/problems.py` explains each job.

    @abstractmethod
    def positions(self, length: int, dtype: DType) -> Array:
        """`arange(length)` in int32 or int64, as a source for `map`, `scan` and the like."""

    @abstractmethod
    def head_flags(self, segments: problems.Segments, reverse: bool) -> int:
        """The address of a bitmap that marks each segment's first element, in the scan's order."""

    @abstractmethod
    def scan(self, problem: problems.ScanProblem) -> None: ...

    @abstractmethod
    def finish_adjoint(self, arrays: Sequence[Array], heads: int) -> None:
        """The last step of each line and the last product of each segment, in a backward pass.

        The arrays have shape (outer, length, inner), in the scan's order. They are the adjoint,
        the products, `a`, `g`, and the initial values if there are any.
        """

    @abstractmethod
    def compact(self, job: problems.Compaction) -> None: ...

    @abstractmethod
    def reduce(self, job: problems.Reduction) -> None: ...

    @abstractmethod
    def histogram(self, job: problems.Histogram) -> None: ...

    # Ordering

    @abstractmethod
    def sort(self, job: problems.Sort) -> None: ...

    @abstractmethod
    def lexsort(self, keys: Sequence[Key], method: Method, order: Array, is_begun: bool) -> None:
        """Make `order`, or refine it if it `is_begun`, by a few keys of which the last counts most.

        All are dense tables. Or one key has a third axis, along which its first element counts
        most.
        """

    @abstractmethod
    def topk(self, job: problems.Sort) -> None:
        """`sort`, for `key_target` and int64 `indices` that have room for only the first keys.

        With `offsets`, which cut every row, those have a row for each segment. The indices count
        from its start. Where there are too few keys, the rest are 0, and their indices -1.
        """

    @abstractmethod
    def quantiles(self, job: problems.Quantiles) -> None: ...

    @abstractmethod
    def sample(self, job: problems.Sampling) -> None: ...

    @abstractmethod
    def search(self, job: problems.Search) -> None: ...

    # Steps

    def call(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Call `function(*arguments)` on every run, with real addresses for the symbolic ones."""
        self.steps.append(HostCall(function, arguments))

    def derive(self, count: int, function: Callable[..., tuple], *arguments: int) -> Sequence[int]:
        """A call that returns `count` values. Returns symbols for them, to pass to later steps.

        Only integers can be passed on. Any other value is just kept alive until the call ends.
        If no argument is symbolic, the values are the same on every run. The function is then
        called now, and its own values are returned.
        """
        if all(argument < SYMBOLIC for argument in arguments):
            self._constants.append(values := function(*arguments))
            return values
        self.call(function, *arguments)
        return self._new_symbols(count)

    def _new_symbols(self, count: int) -> list[int]:
        first = len(self._misalignments)
        self._misalignments += [0] * count
        return [symbol(slot) for slot in range(first, first + count)]

    def _ready(self, function: Callable[..., Any], arguments: Sequence[Any]) -> ReadyStep:
        patches = []
        for position, argument in enumerate(arguments):
            if type(argument) is int and argument >= SYMBOLIC:
                patches.append((position, *self._slot_and_offset(argument)))
        return ReadyStep(function, list(arguments), patches)

    def _slot_and_offset(self, address: int) -> tuple[int, int]:
        slot = (address + SYMBOLIC) >> 64
        return slot, address - (slot << 64) - self._misalignments[slot]

    def on_host(
        self, function: Callable[..., Any], *arrays: Array | Sequence[Array] | int | None
    ) -> None:
        """Call `function` on every run, with NumPy views in place of these host arrays."""
        given = [
            x for each in arrays for x in ([each] if isinstance(each, Array | int) else each or ())
        ]

        def real(each: Any, addresses: Iterator[int]) -> Any:
            if type(each) is Array:
                return as_numpy(each.layout, next(addresses))
            if type(each) is int:
                return next(addresses)
            return each and [real(x, addresses) for x in each]

        def call(*addresses: int) -> None:
            remaining = iter(addresses)
            function(*[real(each, remaining) for each in arrays])

        self.call(call, *[each.address if isinstance(each, Array) else each for each in given])

    @abstractmethod
    def inspect(self, check: Callable[..., bool], subject: Hashable, *lines: Array) -> None:
        """Call `check`, which takes short slices of these 1-D arrays, and raises or says if it ran.

        Reading from a GPU means waiting for it. So arrays there are inspected only once for a plan,
        not after `subject` has passed, and never while a graph is being captured.
        """

    def require(self, requirement: Requirement, values: Array) -> None:
        """Raise at once if values on the host are bad. A GPU reports its own at a later call."""
        if values.shape:
            self.on_host(requirement.check, values)
        else:
            self.call(ScalarCheck(requirement, values.dtype), values.address)

    def number(self, value: int) -> Array:
        """A constant, as a source for `map`."""
        return self.constant(np.array(value, np.int64))

    def fill(self, target: Array, value: np.ndarray | int = 0) -> None:
        """Write one value to every element."""
        constant = self.constant(np.asarray(value, target.dtype))
        self.copy(target, constant.broadcast_to(target.shape))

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

    def empty(self, dtype: DType, *shape: int) -> Array:
        """A temporary in C order."""
        return self.temporary(dense(dtype, shape))

    def host_temporary(self, layout: Layout) -> Array:
        return Array(self._host_arena.take(layout.nbytes), layout, HOST)

    def constant(self, values: np.ndarray) -> Array:
        """A host array that the plan keeps alive."""
        self._constants.append(values)
        return from_numpy(values)

    # Arrays that the kernels cannot use where they are

    def takes(self, array: Array) -> bool:
        """Whether the kernels can use `array` where it is."""
        return array.device == self.device and array.dtype.isnative and array.is_aligned()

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
        return self.stand_in(array, dense_like(array.layout, native(array.dtype)))

    def stand_in(self, array: Array, layout: Layout) -> Array:
        """A temporary that is copied to `array` at the end of the call."""
        temporary = self.temporary(layout)
        self.deliver(array, temporary)
        return temporary

    def deliver(self, target: Array, source: Array) -> None:
        """Copy `source` to `target` at the end of the call."""
        self._stand_ins.append((target, source))

    def deliver_to(self, device: int) -> None:
        """Record the copies from stand-ins. The latest goes first: its target may be one too."""
        for target, source in reversed(self._stand_ins):
            if target.device == device:
                self.copy(target, source)
