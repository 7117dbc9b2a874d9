"""Cuts a scan problem into tiles.

The cut depends on the shape, the strides and the operator, but never on addresses or the method.
That is why floats come out the same whatever the alignment, and with either method.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from numba import uint16

from numba_scan.core.array import Array
from numba_scan.core.layout import Layout
from numba_scan.core.problems import ScanProblem
from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.ptx.words import register_count
from numba_scan.cuda.scan.column_layout import ColumnGrid, ColumnShape, stage_bytes
from numba_scan.cuda.scan.column_resident import SIZE, resident_width
from numba_scan.cuda.scan.row_layout import RowGrid, RowShape
from numba_scan.cuda.scan.tuning import RECURRENCE_COLUMN_SHARES, ROOMY_ROW_SHARE, ScanTuning
from numba_scan.cuda.tuning import SECTOR_BYTES, hardware
from numba_scan.operators.algebra import Operator, algebra

_MOST_ITEMS = 64  # where a thread keeps its items' head flags in one 64-bit mask
MOST_REGISTERS = 40  # of one state
_SMALL_STATE = 5  # registers. With more, a full block would spill its temporaries.
_SHORT_COLUMN_ITEMS = 16  # enough loads in flight, where there is no look-back to pay for
_MOST_PREFETCHED_ACROSS = 64  # column tiles side by side
_STATIC_SHARED_BYTES = 48 << 10  # the most that a kernel can have beside its stage


class Capacity(NamedTuple):
    """How much of an operator's data a thread can hold. It does not depend on the shape."""

    tuning: ScanTuning
    row_items: int
    vector: int
    column_items: int
    staged_items: int
    fits_resident: bool  # whether its column tiles can be resident in shared memory
    widest: int  # the bytes of the widest element that is read or written


class Tiling(NamedTuple):
    shape: RowShape | ColumnShape
    grid: RowGrid | ColumnGrid
    tuning: ScanTuning
    blocks: int
    tiles: int  # in each column
    window: int  # the deepest that the look-back has room for
    prefetch_bytes: int
    columns: int = 1  # each has its own tile descriptors. Rows laid end to end count as one.
    spacing: int = 1  # how far apart the tiles of one column are numbered
    resident_bytes: int = 0  # the shared memory that holds a resident tile


class _ColumnTile(NamedTuple):
    shape: ColumnShape
    width: int
    groups: int
    is_batched: bool  # if not, whole columns fit a tile, which may span several batches
    blocks_per_sm: int
    room: tuple[int, int] = (0, 0)  # the `pitch` and `array_bytes` of a resident tile's grid


def cut(problem: ScanProblem, tuning: ScanTuning, architecture: int) -> Tiling:
    outer, length, inner = problem.shape
    if inner > 1:
        return _down_columns(problem, _capacity(problem.operator, tuning, architecture))
    broadcast = 0
    for index, source in enumerate(problem.sources):
        broadcast |= (outer * length > 1 and not any(source.strides)) << index
    capacity = _capacity(problem.operator, tuning, architecture, broadcast)
    return _along_rows(problem, capacity, broadcast)


def cut_for_a_warp(problem: ScanProblem, tuning: ScanTuning, architecture: int) -> Tiling:
    """The tiles of one row, for a warp that owns it."""

    def first_row(array: Array) -> Array:
        return array.view(Layout(array.dtype, (1, *array.shape[1:]), (0, array.strides[1], 0)))

    sources, targets = [[*map(first_row, x)] for x in (problem.sources, problem.targets)]
    broadcast = constant_along_lines(sources)
    capacity = _capacity(
        problem.operator, _for_a_warp(tuning, targets[0].dtype.itemsize), architecture, broadcast
    )
    items = max(floor_power(min(capacity.row_items, tuning.walked_items)), capacity.vector)
    row = problem._replace(sources=sources, targets=targets)
    return _along_rows(row, capacity._replace(row_items=items), broadcast)


def constant_along_lines(sources: Sequence[Array]) -> int:
    """A bit for each source that is."""
    return sum([(source.strides[1] == 0) << index for index, source in enumerate(sources)])


@functools.lru_cache(64)
def _for_a_warp(tuning: ScanTuning, result_bytes: int) -> ScanTuning:
    return tuning._replace(
        threads=32,
        blocks_per_sm=tuning.walking_warps,
        long_vector_bytes=min(tuning.walked_vector * result_bytes, 64),
        prefetch_bytes=0,
    )


@functools.lru_cache(256)
def _capacity(
    operator: Operator, tuning: ScanTuning, architecture: int, broadcast: int = 0
) -> Capacity:
    """`broadcast` has a bit for each source that a row tile holds only once."""
    rules = algebra(operator, dialect(architecture))
    registers, Carry = register_count(rules.State), rules.carrying.Carry
    tuning = fit_state(tuning, register_count(Carry))
    widest = max(dtype.itemsize for dtype in operator.sources + operator.targets)
    # A nested scan holds a state for each element. Any other holds the elements themselves.
    held = registers if rules.nested else register_count(rules.Source)
    held = max(held, register_count(rules.Source)) if operator.transform else held
    row_items = max(tuning.state_words // held, 1)
    column_words = tuning.state_words
    if operator.name == "recurrence":
        column_words = math.ceil(column_words * RECURRENCE_COLUMN_SHARES[min(registers, 8)])
    column_items = max(column_words // max(held, register_count(rules.Source)), 1)
    room = hardware(architecture).shared_bytes - _STATIC_SHARED_BYTES
    staged_items = min(column_items, room // stage_bytes(rules, 1, tuning.threads))

    if broadcast and not rules.nested:
        streamed = [kind for index, kind in enumerate(rules.Source) if not broadcast >> index & 1]
        row_items = tuning.state_words // max(sum(map(register_count, streamed)), 1) or 1
    elif widest == 2 or operator.name == "recurrence":
        row_items = int(row_items * ROOMY_ROW_SHARE)
    vector = 16 // widest
    if registers > held:  # a wide state is costly to pass between lanes, so do it less often
        results = sum(dtype.itemsize for dtype in operator.targets)
        vector = max(vector, min(floor_power(tuning.long_vector_bytes // results), 16))
        if registers > 2 * held:
            vector = max(vector, min(floor_power(2 * tuning.long_vector_bytes // results), 8))
    vector = min(vector, floor_power(row_items))
    fits_resident = tuning.resident_items > 0 and len(rules.Source) <= 4
    fits_resident &= {*rules.Source, *rules.Target} == {uint16}
    return Capacity(tuning, row_items, vector, column_items, staged_items, fits_resident, widest)


def fit_state(tuning: ScanTuning, registers: int) -> ScanTuning:
    """Shared memory holds a few states for each thread, so wide states get fewer of both."""
    if registers > MOST_REGISTERS:
        raise TypeError(
            f"a tuple that fills {registers} 32-bit registers is too wide for the GPU, "
            f"which takes {MOST_REGISTERS}; scan fewer arrays at once"
        )
    threads = min(tuning.threads, floor_power(256 * _SMALL_STATE // registers))
    return tuning._replace(
        threads=threads,
        window=min(tuning.window, threads),
        column_reads=max(2 * tuning.column_reads // (registers + 1), 1),
        blocks_per_sm=tuning.blocks_per_sm if registers <= _SMALL_STATE else 1,
    )


def flat_step(array: Array) -> int | None:
    """The one stride that walks all elements in C order, if there is one."""
    (outer, length, inner), (down, along, across) = array.shape, array.strides
    step = across if inner > 1 else along if length > 1 else down if outer > 1 else 0
    if (length > 1 and along != step * inner) or (outer > 1 and down != step * inner * length):
        return None
    return step


def _direction(arrays: Sequence[Array]) -> int:
    """1 or -1 if every array that is not broadcast is contiguous in that direction, or else 0."""
    forwards = backwards = True
    for array in arrays:
        forwards &= flat_step(array) in (0, array.dtype.itemsize)
        backwards &= flat_step(array) in (0, -array.dtype.itemsize)
    return 1 if forwards else -backwards


def _along_rows(problem: ScanProblem, capacity: Capacity, broadcast: int) -> Tiling:
    (outer, length, _), operator = problem.shape, problem.operator
    tuning, items, vector = capacity.tuning, capacity.row_items, capacity.vector
    has_heads = problem.heads != 0 or outer > 1
    if has_heads or operator.name == "custom":
        items = min(items, _MOST_ITEMS)
    rounds = items // vector
    tile_size = tuning.threads * vector * rounds
    directions = _direction(problem.sources), _direction(problem.targets)
    shape = RowShape(vector, rounds, has_heads, *directions, broadcast)
    period = min(length, tile_size + 1)
    pattern = sum(1 << bit for bit in range(0, 32, period)) if period < 32 else 1
    grid = RowGrid(outer * length, length, period, _ceil(2**31, period), pattern)
    tiles = _ceil(outer * length, tile_size)
    return Tiling(shape, grid, tuning, tiles, tiles, tuning.window, tuning.prefetch_bytes)


def _down_columns(problem: ScanProblem, capacity: Capacity) -> Tiling:
    (outer, length, inner), tuning = problem.shape, capacity.tuning
    is_ragged = any(array.strides[1] % SECTOR_BYTES for array in problem.arrays)
    tile = _resident_tile(problem, capacity) or _register_tile(problem, capacity, is_ragged)
    shape, width, groups = tile.shape, tile.width, tile.groups
    tiles = _ceil(length, groups * shape.rows)
    batches, batch_columns = (outer, inner) if tile.is_batched else (1, outer * inner)
    across = _ceil(batch_columns, width * shape.strips)
    interleaved = int(across == 1)
    cycle, spacing = (batches, batches) if interleaved else (tiles, across)

    grid = ColumnGrid(
        length, inner, width, groups, across, cycle, interleaved, batch_columns, *tile.room
    )

    readers, reads = tuning.threads // width, tuning.column_reads  # of each column's descriptors
    window = tuning.resident_window if shape.direction else tuning.column_window
    if tiles > 1 and spacing * readers * reads < window // 2:
        reads *= 2  # or the look-back would cover fewer tiles at a time than finish meanwhile
    # Prefetching goes through memory in order, which the tiles do only if few lie side by side.
    # Tiles that load ragged rows straight into registers are slower with it.
    is_in_order = tiles > 1 and spacing == across <= _MOST_PREFETCHED_ACROSS
    prefetches = is_in_order and (shape.staged or shape.direction or not is_ragged)
    return Tiling(
        shape,
        grid,
        _with_resources(tuning, tile.blocks_per_sm, reads, window),
        blocks=batches * tiles * across,
        columns=outer * inner,
        tiles=tiles,
        spacing=spacing,
        window=min(window, readers * reads),
        prefetch_bytes=tuning.column_prefetch_bytes if prefetches else 0,
        resident_bytes=grid.array_bytes * len(problem.sources),
    )


def _register_tile(problem: ScanProblem, capacity: Capacity, is_ragged: bool) -> _ColumnTile:
    (_, length, inner), tuning, widest = problem.shape, capacity.tuning, capacity.widest
    threads, row_bytes = tuning.threads, inner * widest
    most = threads // 4
    staged = inner <= most and capacity.staged_items > 0 and _suits_staging(problem, row_bytes)
    items = capacity.staged_items if staged else capacity.column_items
    rows = min(items, 1 << (length - 1).bit_length())
    groups = _ceil(length, rows)
    strips = max(min(_SHORT_COLUMN_ITEMS, items) // rows, 1) if groups == 1 else 1
    shape = ColumnShape(rows, strips, rows, problem.heads != 0, staged)
    # More blocks make up for fewer loads in flight in each.
    blocks_per_sm = tuning.blocks_per_sm * (2 if rows * strips * 2 <= items else 1)

    # A tile's width is a multiple of `unit`, and at least `least` unless the array is narrower.
    # Where rows start in mid-sector, a wider tile shares fewer sectors with its neighbours. It is
    # also shorter, and looks back more often, so it pays only if the array is many tiles wide.
    least = min(max(tuning.column_bytes // widest, 1), 32)
    ragged_tiles = row_bytes // tuning.column_bytes if is_ragged else 0
    least *= 2 if ragged_tiles >= tuning.widen_from[0] else 1
    least = inner if staged else min(least, most)
    unit = inner if staged else min(max(SECTOR_BYTES // widest, 1), least)
    if groups * least <= threads:  # whole columns fit one tile
        return _ColumnTile(shape, threads // groups // unit * unit, groups, False, blocks_per_sm)
    least *= 2 if ragged_tiles >= tuning.widen_from[1] else 1
    width = even_width(inner, least, unit)
    return _ColumnTile(shape, width, threads // width, True, blocks_per_sm)


def _resident_tile(problem: ScanProblem, capacity: Capacity) -> _ColumnTile | None:
    """None unless the arrays suit a tile in shared memory, and are long enough to fill some."""
    (outer, length, inner), tuning = problem.shape, capacity.tuning
    sources, step = len(problem.sources), problem.sources[0].strides[2]
    if not capacity.fits_resident or abs(step) != SIZE:
        return None
    most = resident_width(sources, tuning)
    if outer * inner < 4 * most and most > SECTOR_BYTES:
        most //= 2  # with few tiles side by side, the look-back keeps up only if they are taller
    is_one_band = inner <= most
    for _, along, across in [array.strides for array in problem.arrays]:
        if across != step or along // step < inner:
            return None
        is_one_band &= along == inner * step
    width = even_width(inner, most, min(SECTOR_BYTES // SIZE, most))
    # A larger tile looks back less often, but fewer fit a multiprocessor.
    is_large = is_one_band or sources > 2
    items = tuning.large_resident_items if is_large else tuning.resident_items
    chunk, groups = tuning.resident_chunk, tuning.threads // width
    rows = items // sources // chunk * chunk
    is_too_narrow = width < max(most, SECTOR_BYTES) // 2 and not is_one_band
    if is_too_narrow or length < 2 * groups * rows:
        return None
    if is_one_band:
        pitch, row_bytes = 0, width * SIZE
    else:  # a gap between rows takes the neighbours that come with the vectors at their ends
        pitch = _ceil(width * SIZE, 16) * 16 + 16
        row_bytes = pitch + max(abs(source.strides[1]) % 16 for source in problem.sources)
    array_bytes = _ceil(groups * rows * row_bytes + 48, 16) * 16
    shape = ColumnShape(rows, 1, chunk, problem.heads != 0, direction=step // SIZE)
    blocks_per_sm = tuning.resident_blocks_per_sm - is_large
    return _ColumnTile(shape, width, groups, True, blocks_per_sm, (pitch, array_bytes))


def even_width(inner: int, most: int, unit: int) -> int:
    """The multiple of `unit`, up to `most`, that cuts `inner` columns into tiles most evenly."""
    return min(inner, _ceil(_ceil(inner, _ceil(inner, most)), unit) * unit)


@functools.lru_cache(256)
def _with_resources(tuning: ScanTuning, blocks_per_sm: int, reads: int, window: int) -> ScanTuning:
    return tuning._replace(blocks_per_sm=blocks_per_sm, column_reads=reads, column_window=window)


def _suits_staging(problem: ScanProblem, row_bytes: int) -> bool:
    """Whether a tile is one range of memory, of which direct loads would take partial sectors."""
    sectors, rest = divmod(row_bytes, SECTOR_BYTES)
    if not (sectors < 2 or (sectors < 8 and rest > 0)):
        return False
    return all(flat_step(array) is not None for array in problem.arrays)


def _ceil(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def floor_power(number: int) -> int:
    return 1 << max(number, 1).bit_length() - 1
