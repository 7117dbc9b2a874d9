"""Whether a scan has so many lines that each can have one owner, and needs no look-back.

As with tiles, the choice never depends on addresses, on the method or on the GPU's size.
"""

import functools

from numba_scan.core.problems import ScanProblem
from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.ptx.words import register_count
from numba_scan.cuda.scan.row_layout import RowShape
from numba_scan.cuda.scan.serial import WARP, SerialGrid, SerialShape
from numba_scan.cuda.scan.tiling import MOST_REGISTERS, Tiling, constant_along_lines, cut_for_a_warp
from numba_scan.cuda.scan.tuning import ScanTuning
from numba_scan.cuda.tuning import SECTOR_BYTES
from numba_scan.operators.algebra import Operator, algebra

_LEAST_FILLED = 0.75  # the share of a warp's tiles that its row must fill
_LONGEST_CHUNK = 64


def for_warps(problem: ScanProblem, tuning: ScanTuning, architecture: int) -> Tiling | None:
    """The tiles of a row, if `row_walk.py` suits the scan."""
    operator, (rows, length, inner) = problem.operator, problem.shape
    if inner > 1 or rows < tuning.fewest_walked_rows or length < WARP:
        return None
    if not _has_wide_state(operator, architecture) or _is_too_wide(operator, architecture):
        return None
    tiling = cut_for_a_warp(problem, tuning, architecture)
    assert isinstance(tiling.shape, RowShape)
    tile = WARP * tiling.shape.vector * tiling.shape.rounds
    return tiling if length >= _LEAST_FILLED * tiling.tiles * tile else None


def for_threads(
    problem: ScanProblem, tuning: ScanTuning, architecture: int
) -> tuple[SerialShape, SerialGrid] | None:
    """The shape and the grid, if `serial.py` suits the scan."""
    operator, (outer, length, inner) = problem.operator, problem.shape
    words = _element_words(operator, architecture)
    chunk, transposed = min(max(tuning.chunk_words // words, 1), _LONGEST_CHUNK), False
    if not _is_too_wide(operator, architecture):
        if not _fills_the_gpu(problem, tuning):
            return None
        if inner == 1:
            suits = _has_wide_state(operator, architecture) and chunk >= WARP
            chunk, transposed = WARP, True
        else:  # owners drift apart, so no two may share a sector
            row_bytes = inner * min(dtype.itemsize for dtype in operator.targets)
            suits = row_bytes > SECTOR_BYTES and row_bytes % SECTOR_BYTES == 0
        if not suits:
            return None
    broadcast, lines = constant_along_lines(problem.sources), outer * inner
    piece = tuning.piece if problem.heads and not transposed else length
    grid = SerialGrid(lines, length, inner, -(-lines // WARP), piece)
    return SerialShape(chunk, problem.heads != 0, transposed, broadcast), grid


def _fills_the_gpu(problem: ScanProblem, tuning: ScanTuning) -> bool:
    """Whether it does so with one thread for each line, or for each piece of a column."""
    operator, (outer, length, inner) = problem.operator, problem.shape
    # Segments differ in length, so it takes twice as many of them to keep the GPU busy.
    pieces = min(problem.segments // 2, length // tuning.piece, tuning.counted_pieces)
    pieces = max(pieces, 1) if inner > 1 else 1
    is_heavy = bool(operator.function or operator.transform) or operator.name == "logaddexp"
    has_enough = outer * inner * pieces >= tuning.fewest_serial_lines[is_heavy]
    return has_enough and length >= tuning.shortest_serial_line


@functools.lru_cache(256)
def _element_words(operator: Operator, architecture: int) -> int:
    """The registers that an element or its result takes."""
    rules = algebra(operator, dialect(architecture))
    return max(register_count(rules.Source), register_count(rules.Target))


@functools.lru_cache(256)
def _has_wide_state(operator: Operator, architecture: int) -> bool:
    """Whether it is wider than a result. If not, the look-back takes rows at a copy's speed."""
    rules = algebra(operator, dialect(architecture))
    return register_count(rules.State) > register_count(rules.Target)


@functools.lru_cache(256)
def _is_too_wide(operator: Operator, architecture: int) -> bool:
    """Whether it has matrices that no tile could hold. A thread that owns a line needs none."""
    state = algebra(operator, dialect(architecture)).State
    return operator.maps_vectors and register_count(state) > MOST_REGISTERS
