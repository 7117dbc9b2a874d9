"""Whether a scan has so many lines that each can have one owner, and needs no look-back.

As with tiles, the choice never depends on addresses, on the method or on the GPU's size.
"""

import functools
from collections.abc import Sequence

from numba_scan.core.array import Array
from numba_scan.core.problems import ScanProblem
from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.ptx.words import register_count
from numba_scan.cuda.scan.row_layout import RowShape
from numba_scan.cuda.scan.serial import WARP
from numba_scan.cuda.scan.serial_tile import SerialGrid, SerialShape
from numba_scan.cuda.scan.tiling import (
    MOST_REGISTERS,
    Tiling,
    constant_along_lines,
    cut_for_a_warp,
    floor_power,
)
from numba_scan.cuda.scan.tuning import ScanTuning
from numba_scan.cuda.tuning import SECTOR_BYTES
from numba_scan.operators.algebra import Operator, algebra

_LEAST_FILLED = 0.75  # the share of a warp's tiles that its row must fill
_LONGEST_BATCH = 16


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
    if not _is_too_wide(operator, architecture):
        if not _fills_the_gpu(problem, tuning, architecture):
            return None
        # Blocks drift apart, so no two may share a sector of a column tile.
        row_bytes = inner * min(dtype.itemsize for dtype in operator.targets)
        fills_sectors = row_bytes > SECTOR_BYTES and row_bytes % SECTOR_BYTES == 0
        if not (fills_sectors if inner > 1 else _has_wide_state(operator, architecture)):
            return None
    shape, lines = _serial_shape(problem, tuning), outer * inner
    piece = tuning.piece if problem.heads and inner > 1 else length
    return shape, SerialGrid(lines, length, inner, -(-lines // shape.lines), piece)


def with_rising_columns(problem: ScanProblem) -> ScanProblem:
    """A reversed scan has its columns flipped too. A vector needs them in memory's order."""

    def flipped(arrays: Sequence[Array]) -> list[Array]:
        return [array.flipped(2) if array.shape else array for array in arrays]

    if problem.targets[0].strides[2] >= 0:
        return problem
    sources, targets, initial = map(flipped, (problem.sources, problem.targets, problem.initial))
    return problem._replace(sources=sources, targets=targets, initial=initial)


def _serial_shape(problem: ScanProblem, tuning: ScanTuning) -> SerialShape:
    (outer, _, inner), broadcast = problem.shape, constant_along_lines(problem.sources)
    read = [source for index, source in enumerate(problem.sources) if not broadcast >> index & 1]
    sizes = [array.dtype.itemsize for array in (*read, *problem.targets)]
    room = max(tuning.serial_bytes // sum(sizes), WARP)  # the elements of each array in a tile
    if inner == 1:
        # A gap of one bank after each row puts the owners' elements on different banks.
        lines, gap = WARP, max(4 // min(sizes), 1)
        chunk = min(floor_power(room // lines - gap), tuning.longest_row_chunk)
        vector, pitch = 1, chunk + gap * (chunk > 1)
    else:  # the wider a tile is, the better for DRAM, as long as there are enough blocks
        lines = floor_power(outer * inner // tuning.enough_serial_blocks)
        lines = max(lines, tuning.column_bytes // max(sizes), WARP)
        lines = min(lines, tuning.movers, floor_power(room))
        chunk = min(floor_power(room // lines), tuning.longest_column_chunk)
        vector, pitch = min(16 // max(sizes), chunk), 0
        if not all(_has_vectors(array, vector) for array in (*read, *problem.targets)):
            vector = 1
    words = sum(-(-source.dtype.itemsize // 4) for source in read)
    movers = min(tuning.movers, lines * chunk // vector)
    needs_few_registers = _is_light(problem.operator) and vector > 2
    return SerialShape(
        lines,
        movers,
        chunk,
        batch=min(floor_power(tuning.batch_words // max(words, 1)), chunk, _LONGEST_BATCH),
        vector=vector,
        pitch=pitch,
        segmented=problem.heads != 0,
        broadcast=broadcast,
        blocks_per_sm=tuning.serial_threads_per_sm // (lines + movers)
        if needs_few_registers
        else 1,
    )


def _has_vectors(array: Array, vector: int) -> bool:
    """Whether so many columns can be moved together. That changes no bit of any result."""
    size, (outer, along, inner) = array.dtype.itemsize, array.strides
    edges = array.address | outer | along | array.shape[2] * size
    return inner == size and edges % (vector * size) == 0


def _is_light(operator: Operator) -> bool:
    """Whether an owner takes only a few instructions for each element."""
    is_ours = not (operator.function or operator.transform)
    return is_ours and not operator.maps_vectors and operator.name != "logaddexp"


def _fills_the_gpu(problem: ScanProblem, tuning: ScanTuning, architecture: int) -> bool:
    """Whether it does so with one thread for each line, or for each piece of a column."""
    operator, (outer, length, inner) = problem.operator, problem.shape
    # Segments differ in length, so it takes twice as many of them to keep the GPU busy.
    pieces = min(problem.segments // 2, length // tuning.piece, tuning.counted_pieces)
    pieces = max(pieces, 1) if inner > 1 else 1
    # The more work an owner saves over a tile, the fewer lines it takes to win.
    gains_much = _is_light(operator) and _has_wide_state(operator, architecture)
    fewest = tuning.fewest_serial_lines[0 if operator.maps_vectors else 1 if gains_much else 2]
    has_enough = outer * inner * pieces >= fewest
    return has_enough and length >= tuning.shortest_serial_line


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
