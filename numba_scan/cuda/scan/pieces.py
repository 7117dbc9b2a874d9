"""Keeps a scan's look-back state small, by splitting it into pieces that take turns with it.

A row tile has one slot, but a column tile has one for each column. For small elements or wide
states, that comes to a few percent of the result. Columns are independent, though, so they can be
scanned some at a time. Too few to split get narrower tiles, which are taller and so post less.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from numba_scan.core.problems import ScanProblem

_WARP = 32
_WIDEST_TILE = 128


class Piece(NamedTuple):
    """The part of a problem that starts at element (outer, 0, inner)."""

    problem: ScanProblem
    outer: int = 0
    inner: int = 0
    widest_tile: int = _WIDEST_TILE  # in columns


def split(piece: Piece, fits: Callable[[Piece], bool]) -> Iterator[Piece]:
    """Halve `piece`, or else its tiles, until each part fits."""
    outer, length, inner = piece.problem.shape

    def part(sheets: int, columns: int, **start: Any) -> Piece:
        problem = dataclasses.replace(piece.problem, shape=(sheets, length, columns))
        return piece._replace(problem=problem, **start)

    if inner == 1 or piece.widest_tile == 1 or fits(piece):
        yield piece
    elif outer > 1:
        half = outer // 2
        yield from split(part(half, inner), fits)
        yield from split(part(outer - half, inner, outer=piece.outer + half), fits)
    elif inner > _WIDEST_TILE:
        half = -(-inner // (2 * _WARP)) * _WARP
        yield from split(part(1, half), fits)
        yield from split(part(1, inner - half, inner=piece.inner + half), fits)
    else:
        yield from split(piece._replace(widest_tile=piece.widest_tile // 2), fits)
