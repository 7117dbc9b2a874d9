"""What the scan kernel needs of a tile, whether it runs along rows or down columns."""

from typing import Any, Literal, NamedTuple

from numba import int64

from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import advance, load_each
from numba_scan.cuda.ptx.words import reinterpret
from numba_scan.operators.algebra import Algebra
from numba_scan.operators.dialect import Compiled


class Strides(NamedTuple):
    """In bytes. Each field has an entry for each array."""

    outer: tuple[int, ...]
    along: tuple[int, ...]
    inner: tuple[int, ...]


class Operand(NamedTuple):
    """The arrays that are read, or those that are written."""

    addresses: tuple[int, ...]
    strides: Strides


class Job(NamedTuple):
    source: Operand
    target: Operand
    initial: Operand  # a scalar's own bits take the place of the addresses
    heads: int  # the address of the bitmap of segment heads
    grid: Any  # how the arrays are cut into tiles, which only the tile's own code reads
    policy: int  # L2's, for the loads of a row tile, in a kernel that prefetches


class Held(NamedTuple):
    """A thread's part of a tile, in registers. The compiler keeps only the entries in use."""

    elements: Any  # as they were loaded
    items: Any  # the states that the scan has made of them


class Ends(NamedTuple):
    """How each row or segment begins."""

    exclusive: bool
    seeded: bool
    initial: Literal["none", "scalar", "array"]


class Summary(NamedTuple):
    """What a tile knows once it has been scanned on its own."""

    aggregate: Any  # in thread `i`, that of chain `i`
    complete: bool  # whether nothing before the tile adds to it
    needs_prefix: bool  # false if the tile starts a row or segment


class Tile(NamedTuple):
    """Device functions, which all threads of a block call together."""

    # (job, tile number) -> Place
    locate: Compiled
    # (job, place, held) -> (Summary, notes). Loads the tile into `held` and scans it on its own,
    # with a barrier after the last load.
    scan: Compiled
    # (job, place, held, notes, prefixes). Adds each chain's prefix, and stores the results.
    finish: Compiled
    items: int  # the elements that each thread holds
    chains: int  # the most that one tile is part of
    reads: int  # the most slots that a thread of the look-back reads at once
    dynamic_shared_bytes: int = 0


@device
def element(operand: Operand, outer: int64, along: int64, inner: int64) -> Any:
    """The addresses of one element of each array."""
    addresses = advance(operand.addresses, operand.strides.outer, outer)
    addresses = advance(addresses, operand.strides.along, along)
    return advance(addresses, operand.strides.inner, inner)


def initial_reader(algebra: Algebra, ends: Ends) -> Compiled:
    """Make the function that gives the initial state of the row or segment at an element."""
    Initial, seed = algebra.Initial, algebra.seed

    def from_array(job: Job, outer: int64, along: int64, inner: int64) -> Any:
        return seed(load_each(element(job.initial, outer, along, inner), Initial))

    def from_scalar(job: Job, outer: int64, along: int64, inner: int64) -> Any:
        return seed(reinterpret(job.initial.addresses, Initial))

    return device(from_array if ends.initial == "array" else from_scalar)


def condition_remover(algebra: Algebra) -> Compiled:
    """Make the function that takes (left, joins), where `left` is to be combined only if `joins`.

    It returns an equivalent pair. With a neutral state, one selection saves a test on each item.
    """
    NEUTRAL = algebra.neutral
    if NEUTRAL is None:
        return device(lambda left, joins: (left, joins))
    return device(lambda left, joins: (left if joins else NEUTRAL, True))
