"""Cuts a scan problem into tiles.

The cut of floats depends on shape, strides and operator, but never on addresses or the method. That
is why they come out the same whatever the alignment, and with either method.
"""

import math
from typing import NamedTuple

from numba_scan.core.dtypes import DType
from numba_scan.core.problems import ScanProblem, Strides
from numba_scan.cuda.block.column_layout import ColumnGrid, ColumnShape
from numba_scan.cuda.block.column_tile import stage_bytes
from numba_scan.cuda.block.row_layout import RowGrid, RowShape
from numba_scan.cuda.ptx.words import register_count
from numba_scan.cuda.scan.pieces import Piece
from numba_scan.cuda.tuning import SECTOR_BYTES, ScanTuning, hardware
from numba_scan.operators.algebra import Algebra

_MOST_ITEMS = 64  # a thread keeps its items' heads in one 64-bit mask
_MOST_REGISTERS = 32  # of one state
_SHORT_COLUMN_ITEMS = 16  # enough loads in flight, where there is no look-back to amortise
_MOST_PREFETCHED_STRIPS = 64
_STATIC_SHARED_BYTES = 32 << 10  # the most that a kernel needs beside its stage


class Tiling(NamedTuple):
    shape: RowShape | ColumnShape
    grid: RowGrid | ColumnGrid
    tuning: ScanTuning
    tiles: int
    chains: int
    bands: int
    abreast: int  # how far apart the tiles of a chain are numbered
    window: int  # the deepest that the look-back has room for
    prefetch_bytes: int


def cut(piece: Piece, algebra: Algebra, tuning: ScanTuning, architecture: int) -> Tiling:
    problem = piece.problem
    registers, operator = register_count(algebra.State), problem.operator
    tuning = _fit_state(tuning, registers)
    if problem.shape[1] >= tuning.halved_from and _is_single_pass_int64_sum(problem):
        words, blocks = tuning.state_words // 2, tuning.blocks_per_sm + 1
        tuning = tuning._replace(state_words=words, blocks_per_sm=blocks)
    # A nested scan holds a state for each element. Any other holds the elements themselves.
    held = registers if algebra.nested else register_count(algebra.Source)
    items = max(tuning.state_words // held, 1)
    widest = max(dtype.itemsize for dtype in operator.sources + operator.targets)
    if problem.shape[2] > 1:
        room = hardware(architecture).shared_bytes - _STATIC_SHARED_BYTES
        stage_items = min(items, room // stage_bytes(algebra, 1, tuning.threads))
        return _down_columns(piece, tuning, items, stage_items, widest)

    broadcast = [not any(strides) and math.prod(problem.shape) > 1 for strides in problem.sources]
    if any(broadcast) and not algebra.nested:  # those take no registers
        streamed = [kind for kind, same in zip(algebra.Source, broadcast, strict=True) if not same]
        items = tuning.state_words // max(sum(map(register_count, streamed)), 1) or 1
    elif (algebra.nested and widest == 2) or operator.name == "recurrence":
        # With few bytes or much work for each element, a larger tile repays its tight registers.
        items += items // 4
    if problem.segmented or problem.shape[0] > 1 or algebra.foreign:
        items = min(items, _MOST_ITEMS)
    vector = 16 // widest
    if registers > held:  # a wide state is dear to pass between lanes, so do it less often
        results = sum(dtype.itemsize for dtype in operator.targets)
        vector = max(vector, min(_floor_power(tuning.long_vector_bytes // results), 16))
    return _along_rows(problem, tuning, items, min(vector, _floor_power(items)), broadcast)


def is_plain_sum(problem: ScanProblem) -> bool:
    """Whether it adds up one row, with no segments."""
    outer, _, inner = problem.shape
    return problem.operator.name == "add" and outer == inner == 1 and not problem.segmented


def _is_single_pass_int64_sum(problem: ScanProblem) -> bool:
    operator = problem.operator
    kinds = operator.sources + operator.dtypes + operator.targets
    is_int64 = all(dtype.kind in "iu" and dtype.itemsize == 8 for dtype in kinds)
    return is_plain_sum(problem) and is_int64 and problem.method != "two_pass"


def _fit_state(tuning: ScanTuning, registers: int) -> ScanTuning:
    """Shared memory holds a few states for each thread, so wide ones get fewer of both."""
    if registers > _MOST_REGISTERS:
        raise TypeError(
            f"a tuple that fills {registers} 32-bit registers is too wide for the GPU, "
            f"which takes {_MOST_REGISTERS}; scan fewer arrays at once"
        )
    threads = min(tuning.threads, _floor_power(1024 // registers))
    return tuning._replace(
        threads=threads,
        window=min(tuning.window, threads),
        column_reads=max(2 * tuning.column_reads // (registers + 1), 1),
        blocks_per_sm=tuning.blocks_per_sm if registers <= 4 else 1,  # room for the temporaries
    )


def flat_step(shape: tuple[int, int, int], strides: Strides) -> int | None:
    """The one stride that walks all elements in C order, if there is one."""
    step, covered = None, 1
    for count, stride in zip(shape[::-1], strides[::-1], strict=True):
        if count > 1:
            step = stride if step is None else step
            if stride != step * covered:
                return None
            covered *= count
    return step or 0


def _along_rows(
    problem: ScanProblem, tuning: ScanTuning, items: int, vector: int, broadcast: list[bool]
) -> Tiling:
    (outer, length, _), operator = problem.shape, problem.operator
    rounds = items // vector
    tile = tuning.threads * vector * rounds

    def direction(strides: tuple[Strides, ...], dtypes: tuple[DType, ...]) -> int:
        steps = [flat_step(problem.shape, each) for each in strides]
        for sign in (1, -1):
            if all(step in (0, sign * d.itemsize) for step, d in zip(steps, dtypes, strict=True)):
                return sign
        return 0

    shape = RowShape(
        vector,
        rounds,
        heads="bitmap" if problem.segmented else "rows" if outer > 1 else "none",
        source_direction=direction(problem.sources, operator.sources),
        target_direction=direction(problem.targets, operator.targets),
        broadcast=sum(same << index for index, same in enumerate(broadcast)),
    )
    period = min(length, tile + 1)
    pattern = sum(1 << bit for bit in range(0, 32, period))
    grid = RowGrid(outer * length, length, period, _ceil(2**31, period), pattern)
    tiles = _ceil(outer * length, tile)
    return Tiling(shape, grid, tuning, tiles, 1, tiles, 1, tuning.window, tuning.prefetch_bytes)


def _down_columns(
    piece: Piece, tuning: ScanTuning, items: int, stage_items: int, widest: int
) -> Tiling:
    problem, most = piece.problem, min(tuning.threads // 4, piece.widest_tile)
    (outer, length, inner), threads = problem.shape, tuning.threads
    row_bytes = inner * widest
    staged = inner <= most and stage_items > 0 and _suits_staging(problem, row_bytes)
    items = stage_items if staged else items
    rows = min(items, 1 << (length - 1).bit_length())
    groups = _ceil(length, rows)
    runs = max(min(_SHORT_COLUMN_ITEMS, items) // rows, 1) if groups == 1 else 1

    # A tile's width is a multiple of `unit`, and at least `least` unless the array is narrower.
    # Where rows start in mid-sector, a wider tile shares fewer sectors with its neighbours. It is
    # also shorter, and looks back more often, so it pays only where there are many strips.
    is_ragged = any(along % SECTOR_BYTES for _, along, _ in problem.sources + problem.targets)
    least = min(max(tuning.column_bytes // widest, 1), 32)
    least *= 2 if is_ragged and row_bytes >= 4 * tuning.column_bytes else 1
    least = inner if staged else min(least, most)
    unit = inner if staged else min(max(SECTOR_BYTES // widest, 1), least)
    if groups * least <= threads:  # whole columns fit one tile
        width = threads // groups // unit * unit
        sheets, sheet_columns, bands = 1, outer * inner, 1
    else:
        least *= 2 if is_ragged and row_bytes >= 48 * tuning.column_bytes else 1
        width = min(inner, _ceil(_ceil(inner, _ceil(inner, least)), unit) * unit)
        groups = threads // width
        sheets, sheet_columns, bands = outer, inner, _ceil(length, groups * rows)
    strips = _ceil(sheet_columns, width * runs)
    if rows * runs * 2 <= items:  # more blocks make up for less in flight in each
        tuning = tuning._replace(blocks_per_sm=2 * tuning.blocks_per_sm)
    interleaved = strips == 1
    cycle, abreast = (sheets, sheets * strips) if interleaved else (bands, strips)
    if bands > 1 and abreast * (threads // width) * tuning.column_reads < tuning.column_window // 2:
        # One wide strip would see too few tiles in a round trip to keep up with them.
        tuning = tuning._replace(column_reads=2 * tuning.column_reads)
    tiles = sheets * bands * strips
    # Prefetching goes through memory in order, as the tiles do only if a band is small.
    is_in_order = bands > 1 and abreast == strips <= _MOST_PREFETCHED_STRIPS
    prefetches = is_in_order and (staged or not is_ragged)  # ragged strips lose by it
    return Tiling(
        ColumnShape(rows, runs, staged),
        ColumnGrid(length, inner, width, groups, strips, cycle, int(interleaved), sheet_columns),
        tuning,
        tiles,
        chains=outer * inner,
        bands=bands,
        abreast=abreast,
        window=min(tuning.column_window, threads // width * tuning.column_reads),
        prefetch_bytes=tuning.column_prefetch_bytes if prefetches else 0,
    )


def _suits_staging(problem: ScanProblem, row_bytes: int) -> bool:
    """Whether a warp would get scraps of sectors, out of a tile that is one range of memory."""
    sectors, rest = divmod(row_bytes, SECTOR_BYTES)
    arrays = problem.sources + problem.targets
    is_flat = all(flat_step(problem.shape, strides) is not None for strides in arrays)
    return is_flat and (sectors < 2 or (sectors < 8 and rest > 0))


def _ceil(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def _floor_power(number: int) -> int:
    return 1 << max(number, 1).bit_length() - 1
