"""The tile of `serial.py`, and its way from global memory to shared memory and back.

A tile has one *chunk* of each of a block's lines. In shared memory it lies as it does in global
memory: for columns one position after another, and for rows one line after another. The *movers*
take it there and back, side by side along the axis that is contiguous.
"""

from typing import Any, NamedTuple

from numba import int32, int64, uint8, uint32

from numba_scan.cuda.arguments import Lines, element
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import advance, offset, shared, shared_view, store_each
from numba_scan.cuda.ptx.planes import (
    load_for_planes,
    plane_sizes,
    planes_in,
    read_planes,
    vectors_of,
    write_planes,
)
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import opaque
from numba_scan.operators.algebra import Algebra
from numba_scan.operators.dialect import Compiled


class SerialShape(NamedTuple):
    """What the kernel is compiled for. The first five are powers of two."""

    lines: int  # of a block. Its first threads are their owners.
    movers: int  # the threads that follow those
    chunk: int
    batch: int  # the elements that an owner has in registers at a time: at most 32
    vector: int  # the neighbouring columns that a thread moves together
    pitch: int  # from one row of the tile to the next in shared memory, or 0 if it has columns
    segmented: bool
    broadcast: int  # a bit for each source that is one value along a whole line
    blocks_per_sm: int

    @property
    def size(self) -> int:
        """The elements of each plane."""
        return self.lines * (self.pitch or self.chunk)


class SerialGrid(NamedTuple):
    lines: int = 0  # numbered through (outer, inner)
    length: int = 0
    inner: int = 0
    blocks: int = 0  # for each piece
    piece: int = 0  # its length


class Stage(NamedTuple):
    """A tile in shared memory."""

    elements: Any  # planes
    results: Any  # likewise
    heads: Any  # a bit for each position, in words


class Mover(NamedTuple):
    """Where a thread's first item is in every tile. Its others follow at even steps."""

    outer: int
    inner: int
    position: int  # in the chunk
    lines: int  # of the tile, from the item's own on
    stage_index: int


class Moves(NamedTuple):
    """The loads of a tile stay in flight for as long as they are left in `arriving`."""

    Arriving: Any  # the type of an item
    items: int  # of each thread
    shared_bytes: int
    stage: Compiled  # () -> Stage
    find_mover: Compiled  # (grid, the block's first line) -> Mover
    load: Compiled  # (source, mover, the chunk's start, the lines' end, arriving)
    receive: Compiled  # (arriving, mover, stage)
    store: Compiled  # (target, mover, the chunk's start, the lines' end, stage)


def moves(rules: Algebra, shape: SerialShape) -> Moves:
    LINES, MOVERS, CHUNK, _, VECTOR, PITCH, _, BROADCAST, _ = shape
    Source, Target, SIZE = rules.Source, rules.Target, shape.size
    Arriving, Leaving = vectors_of(Source, VECTOR), vectors_of(Target, VECTOR)
    ACROSS = CHUNK if PITCH else LINES // VECTOR  # the threads that lie side by side
    DOWN, ITEMS = MOVERS // ACROSS, LINES * CHUNK // VECTOR // MOVERS
    STAGE_STEP = DOWN * (PITCH or LINES)
    RESULTS_AT = sum(plane_sizes(Source, SIZE, BROADCAST))
    HEADS_AT = RESULTS_AT + sum(plane_sizes(Target, SIZE))
    HINTS = ".global.L1::no_allocate" if VECTOR > 1 else ""  # interleaved arrays need L1

    @device
    def stage() -> Stage:
        memory = shared(uint8, 0)
        return Stage(
            planes_in(memory, Source, SIZE, BROADCAST),
            planes_in(offset(memory, RESULTS_AT), Target, SIZE, 0),
            shared_view(memory, HEADS_AT, uint32),
        )

    @device
    def find_mover(grid: SerialGrid, first_line: int64) -> Mover:
        number = (thread_index() - LINES) % MOVERS
        down, across = int32(number // ACROSS), int32(number % ACROSS * VECTOR)
        line, position = (down, across) if PITCH else (across, down)
        outer, inner = divide(first_line + line, grid.inner)
        lines = int32(min(grid.lines - first_line, LINES) - line)
        return Mover(outer, inner, position, lines, int32(down * (PITCH or LINES) + across))

    @device
    def walk(arrays: Lines, mover: Mover, start: int64, end: int64) -> Any:
        """A mover's first addresses, their strides, and how many strides the arrays have left."""
        positions = int32(min(end - start, CHUNK) - mover.position)
        first = element(arrays, mover.outer, start + mover.position, mover.inner)
        if PITCH:
            return first, arrays.outer, mover.lines if positions > 0 else int32(0)
        return first, arrays.along, positions if mover.lines > 0 else int32(0)

    @device
    def load(source: Lines, mover: Mover, start: int64, end: int64, arriving: Any) -> None:
        addresses, strides, count = walk(source, mover, start, end)
        for item in unrolled(ITEMS):
            if item * DOWN < count:
                arriving[item] = load_for_planes(addresses, Arriving, BROADCAST, HINTS)
            addresses = opaque(advance(addresses, strides, DOWN))

    @device
    def receive(arriving: Any, mover: Mover, stage: Stage) -> None:
        for item in unrolled(ITEMS):
            index = mover.stage_index + item * STAGE_STEP
            write_planes(stage.elements, index, arriving[item], BROADCAST)

    @device
    def store_some(addresses: Any, strides: Any, count: int32, mover: Mover, stage: Stage) -> None:
        for item in unrolled(ITEMS):
            if item * DOWN < count:
                index = mover.stage_index + item * STAGE_STEP
                store_each(addresses, read_planes(stage.results, index, Leaving, 0))
            addresses = opaque(advance(addresses, strides, DOWN))

    @device
    def store(target: Lines, mover: Mover, start: int64, end: int64, stage: Stage) -> None:
        addresses, strides, count = walk(target, mover, start, end)
        if count > (ITEMS - 1) * DOWN:  # the usual case gets its own code, with no tests
            store_some(addresses, strides, ITEMS * DOWN, mover, stage)
        elif count > 0:
            store_some(addresses, strides, count, mover, stage)

    shared_bytes = HEADS_AT + 4 * -(-CHUNK // 32)
    return Moves(Arriving, ITEMS, shared_bytes, stage, find_mover, load, receive, store)
