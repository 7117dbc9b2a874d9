"""What the tiles along rows and down columns share: their arrays, and steps on single elements."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from numba import cuda, int64, uint32, uint64

from numba_scan.core.array import Array
from numba_scan.cuda.arguments import Lines, element, lines, no_lines
from numba_scan.cuda.indexing import divide
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import load, load_each, store_each
from numba_scan.cuda.ptx.words import reinterpret
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.scan.prefetch import Prefetch
from numba_scan.operators.algebra import LAZY_STEPS, Algebra, Operator
from numba_scan.operators.dialect import Compiled


class Start(NamedTuple):
    """How the initial value is used, as `ScanProblem` explains, and whether it is in `arrays`."""

    seeded: int = 0
    exclusive: int = 0
    is_array: int = 0


class Initial(NamedTuple):
    bits: tuple[int, ...]  # of one value for all, in two words for each array
    arrays: Lines
    start: Start = Start()
    stored_lines: int = 0  # the number of lines, if it is stored before each
    inner: int = 0


@functools.lru_cache(256)
def no_initial(operator: Operator) -> Initial:
    return Initial((0, 0) * len(operator.dtypes), no_lines(len(operator.dtypes)))


def initial_argument(
    plan: Recorder,
    operator: Operator,
    values: Sequence[Array],
    seeded: bool,
    exclusive: bool = False,
) -> Initial:
    """`values` are host scalars, or have the shape (outer, length, inner)."""
    bits, arrays, *_ = no_initial(operator)
    if values[0].shape:
        return Initial(bits, lines(*values), Start(int(seeded), int(exclusive), is_array=1))
    return Initial(
        plan.scalars(values, operator.initials), arrays, Start(int(seeded), int(exclusive))
    )


def initial_reader(algebra: Algebra) -> Compiled:
    """Make the function that gives the initial state of the line or segment at an element."""
    Value, seed = algebra.Initial, algebra.seed

    @device
    def read_initial(initial: Initial, outer: int64, along: int64, inner: int64) -> Any:
        value = reinterpret(initial.bits, Value)
        if initial.start.is_array:
            value = load_each(element(initial.arrays, outer, along, inner), Value)
        return seed(value)

    return read_initial


def initial_storer(algebra: Algebra) -> Compiled:
    """Make the function that stores each line's initial value before it, for `include_initial`."""
    read_initial, lower = initial_reader(algebra), algebra.lower

    @device
    def store_initial(initial: Initial, target: Lines) -> None:
        line = int64(cuda.grid(1))
        while line < initial.stored_lines:
            outer, inner = divide(line, initial.inner)
            value = lower(read_initial(initial, outer, 0, inner))
            store_each(element(target, outer, -1, inner), value)
            line += cuda.gridsize(1)

    return store_initial


class Scalars(NamedTuple):
    """The sources that are one value throughout, if they are given here and not in memory."""

    bits: tuple[int, ...]  # two words for each source
    are_given: int = 0


@functools.cache
def no_scalars(sources: int) -> Scalars:
    return Scalars((0, 0) * sources)


class Arrays(NamedTuple):
    """The arrays of a scan, and how they are cut into tiles."""

    source: Lines
    scalars: Scalars
    target: Lines
    initial: Initial
    heads: int  # the address of the head flags, or 0 if there are no segments
    grid: Any  # a `RowGrid` or a `ColumnGrid`
    prefetch: Prefetch


def example_arrays(operator: Operator, grid: Any) -> Arrays:
    """Arrays with the structure that a kernel of this operator takes."""
    source, target = no_lines(len(operator.sources)), no_lines(len(operator.targets))
    scalars, initial = no_scalars(len(operator.sources)), no_initial(operator)
    return Arrays(source, scalars, target, initial, 0, grid, Prefetch(source.addresses))


@device
def load_flags(heads: int64, position: int64) -> uint32:
    """The 32 head flags from `position` on."""
    address = heads + 4 * (position >> 5)
    both = uint64(load(address, uint32)) | uint64(load(address + 4, uint32)) << uint64(32)
    return uint32(both >> uint64(position & 31))


def strip_appender(algebra: Algebra, count: int) -> Compiled:
    """Make `append(state, element, index)` for `count` elements, whose total alone is used."""
    append, append_lazily = algebra.append, algebra.append_lazily

    @device
    def append_in_strip(state: Any, element: Any, index: int64) -> Any:
        if index % (LAZY_STEPS + 1) == LAZY_STEPS or index == count - 1:
            return append(state, element)
        return append_lazily(state, element)

    return append_in_strip


def condition_remover(algebra: Algebra) -> Compiled:
    """Make the function that takes (left, joins), where `left` is to be combined only if `joins`.

    It returns a pair that has the same effect. If the operator has a neutral state, that takes
    the place of a `left` that does not join, which saves a test on each item.
    """
    NEUTRAL = algebra.neutral
    if NEUTRAL is None:
        return device(lambda left, joins: (left, joins))
    return device(lambda left, joins: (left if joins else NEUTRAL, True))
