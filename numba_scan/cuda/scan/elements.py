"""What the tiles along rows and down columns share: their arrays, and steps on single elements."""

from typing import Any, NamedTuple

from numba import int64, uint32, uint64

from numba_scan.cuda.arguments import Lines
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import load
from numba_scan.cuda.scan.initial import Initial
from numba_scan.cuda.scan.prefetch import Prefetch
from numba_scan.operators.algebra import LAZY_STEPS, Algebra
from numba_scan.operators.dialect import Compiled


class Arrays(NamedTuple):
    """The arrays of a scan, and how they are cut into tiles."""

    source: Lines
    target: Lines
    initial: Initial
    heads: int  # the address of the head flags, or 0 if there are no segments
    grid: Any  # a `RowGrid` or a `ColumnGrid`
    prefetch: Prefetch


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
