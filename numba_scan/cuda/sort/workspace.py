"""Lays out a call's scratch: in memory that lies idle where it fits, or else in one allocation."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

ALIGNMENT = 16  # of the widest element, and so of each region's base

Bases = tuple[int, ...]  # the address of each region. The first is the allocation.


class Spot(NamedTuple):
    region: int = 0
    offset: int = 0

    def address(self, bases: Bases) -> int:
        return bases[self.region] + self.offset


class Workspace:
    """`idle` has the free offsets of each region but the first, and `size` is what that needs.

    If it `is_tight`, plans take longer where that saves memory.
    """

    def __init__(self, idle: Sequence[range] = (), is_tight: bool = False) -> None:
        self.size, self.is_tight = 0, is_tight
        self._used, self._idle = 0, list(idle)

    def take(self, size: int) -> Spot:
        """`size` bytes of the allocation, aligned to 256."""
        start = self._used
        self._used += -(-size // 256) * 256
        self.size = max(self.size, self._used)
        return Spot(0, start)

    def arrays(self, count: int, *widths: int) -> list[Spot]:
        """Room for `count` elements of each width. The widest, being hardest to fit, go first."""
        order = sorted(range(len(widths)), key=lambda index: -widths[index])
        spots = {index: self._array(count * widths[index], widths[index]) for index in order}
        return [spots[index] for index in range(len(widths))]

    def _array(self, size: int, width: int) -> Spot:
        if size:
            alignment = min(width & -width, ALIGNMENT)
            for index, free in sorted(enumerate(self._idle), key=lambda pair: len(pair[1])):
                start = free.start + -free.start % alignment
                if start + size <= free.stop:
                    self._idle[index] = range(start + size, free.stop)
                    return Spot(index + 1, start)
        return self.take(size)

    @contextlib.contextmanager
    def phase(self, borrowed: int = 0) -> Iterator[None]:
        """What is taken inside is free again after it. So is a last region of `borrowed` bytes."""
        before = self._used, self._idle
        self._idle = [*self._idle, *([range(borrowed)] if borrowed else [])]
        yield
        self._used, self._idle = before
