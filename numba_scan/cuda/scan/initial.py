"""The initial value of a scan or a reduction, as an argument of its kernels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from numba import cuda, int64

from numba_scan.core.array import Array
from numba_scan.cuda.arguments import Lines, element, lines, no_lines
from numba_scan.cuda.indexing import divide
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import load_each, store_each
from numba_scan.cuda.ptx.words import reinterpret
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.operators.algebra import Algebra, Operator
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
