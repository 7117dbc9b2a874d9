"""What the scan kernel needs of a tile, whether it runs along rows or down columns."""

from typing import Any, Literal, NamedTuple

from numba import int64, uint32, uint64

from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import advance, load, load_each
from numba_scan.cuda.ptx.words import reinterpret
from numba_scan.operators.algebra import HASTY_STEPS, Algebra
from numba_scan.operators.dialect import Compiled


class Strides(NamedTuple):
    """In bytes. Each field holds one stride for each array."""

    outer: tuple[int, ...]
    along: tuple[int, ...]
    inner: tuple[int, ...]


class Operand(NamedTuple):
    """The arrays that are read, or those that are written."""

    addresses: tuple[int, ...]
    strides: Strides


class Arrays(NamedTuple):
    """The arrays of a scan, and how they are cut into tiles."""

    source: Operand
    target: Operand
    initial: Operand  # for a scalar, the value's own bits stand in for the addresses
    heads: int  # the address of the head flags: a bit for each position, set where a segment starts
    grid: Any  # a `RowGrid` or a `ColumnGrid`
    policy: int  # the L2 eviction policy with which a row tile is loaded, if the kernel prefetches


class Tile(NamedTuple):
    """Tile number `idx` down each of `width` neighbouring columns, from `column` on.

    Rows are laid end to end, so a scan along rows has a single column of tiles.
    """

    column: int
    idx: int  # `index` is a method of every tuple
    width: int


class Items(NamedTuple):
    """A thread's part of a tile, in registers. The compiler keeps only the entries in use."""

    elements: Any  # as they were loaded
    states: Any  # what the scan has made of them so far


class Start(NamedTuple):
    """How each row, column or segment begins. `ScanProblem` explains the fields."""

    exclusive: bool
    seeded: bool
    initial: Literal["none", "scalar", "array"]
    stores_initial: bool = False


class Aggregate(NamedTuple):
    """A tile's own elements, combined. If a segment starts in the tile, only those from there."""

    value: Any  # thread `i` has that of column `i`
    is_inclusive: bool  # whether nothing before the tile adds to it
    needs_prefix: bool  # whether anything before the tile may add to any of its results


class TileCode(NamedTuple):
    """Device functions, which all threads of a block call together, and their sizes."""

    # (arrays, tile number) -> Tile
    locate: Compiled
    # (arrays, tile, items) -> (Aggregate, partial results). Loads the tile into `items` and scans
    # it on its own. There is a barrier after the last load.
    scan: Compiled
    # (arrays, tile, items, partial results, prefixes). Adds each column's prefix, and stores.
    finish: Compiled
    items: int  # the elements that each thread holds
    columns: int  # the most that a tile has
    reads: int  # the most descriptors that a thread of the look-back reads at once
    dynamic_shared_bytes: int = 0


@device
def element(operand: Operand, outer: int64, along: int64, inner: int64) -> Any:
    """The addresses of one element of each array."""
    addresses = advance(operand.addresses, operand.strides.outer, outer)
    addresses = advance(addresses, operand.strides.along, along)
    return advance(addresses, operand.strides.inner, inner)


@device
def load_flags(heads: int64, position: int64) -> uint32:
    """The 32 head flags from `position` on."""
    address = heads + 4 * (position >> 5)
    both = uint64(load(address, uint32)) | uint64(load(address + 4, uint32)) << uint64(32)
    return uint32(both >> uint64(position & 31))


def initial_reader(algebra: Algebra, start: Start) -> Compiled:
    """Make the function that gives the initial state of the row or segment at an element."""
    Initial, seed = algebra.Initial, algebra.seed

    def from_array(arrays: Arrays, outer: int64, along: int64, inner: int64) -> Any:
        return seed(load_each(element(arrays.initial, outer, along, inner), Initial))

    def from_scalar(arrays: Arrays, outer: int64, along: int64, inner: int64) -> Any:
        return seed(reinterpret(arrays.initial.addresses, Initial))

    return device(from_array if start.initial == "array" else from_scalar)


def run_appender(algebra: Algebra, count: int) -> Compiled:
    """Make `append(state, element, index)` for a run of `count`, of which only the end is used."""
    append, append_hastily = algebra.append, algebra.append_hastily

    @device
    def append_in_run(state: Any, element: Any, index: int64) -> Any:
        if index % (HASTY_STEPS + 1) == HASTY_STEPS or index == count - 1:
            return append(state, element)
        return append_hastily(state, element)

    return append_in_run


def condition_remover(algebra: Algebra) -> Compiled:
    """Make the function that takes (left, joins), where `left` is to be combined only if `joins`.

    It returns a pair that has the same effect. If the operator has a neutral state, that takes
    the place of a `left` that does not join, which saves a test on each item.
    """
    NEUTRAL = algebra.neutral
    if NEUTRAL is None:
        return device(lambda left, joins: (left, joins))
    return device(lambda left, joins: (left if joins else NEUTRAL, True))
