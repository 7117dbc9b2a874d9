"""Where the elements of a row tile are, and how they get into registers and back.

The rows of an array are laid end to end and cut into tiles, so one tile may hold many short rows
or a piece of a long one. Within a tile, each warp has a stretch of its own, and takes it in
*rounds*. In a round, each lane holds one *vector* of neighbouring elements, most often 16 bytes:

    round 0   | lane 0: a b c d | lane 1: e f g h | ... | lane 31 |
    round 1   | lane 0          | lane 1          | ... | lane 31 |
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint32, uint64

from numba_scan.cuda.arguments import Lines, element
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import multiply_high
from numba_scan.cuda.ptx.memory import (
    advance,
    load,
    load_each,
    load_vectors,
    offset,
    registers,
    shared,
    store_each,
    store_vectors,
)
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import blend, opaque, reinterpret, shuffle
from numba_scan.cuda.scan.elements import Arrays, load_flags
from numba_scan.cuda.scan.prefetch import load_policy
from numba_scan.operators.algebra import Algebra
from numba_scan.operators.dialect import Compiled


class RowShape(NamedTuple):
    """What a row tile is compiled for."""

    vector: int
    rounds: int
    has_heads: bool  # whether there are several rows, or segments
    source_direction: int  # 1 or -1 if the arrays are contiguous that way, else 0
    target_direction: int
    broadcast: int  # a bit for each source that is one value throughout


class RowGrid(NamedTuple):
    """The array's size, and what finds the starts of rows within a tile without dividing."""

    size: int = 0
    length: int = 0  # of a row
    period: int = 0  # `length`, but at most one more than a tile
    reciprocal: int = 0  # ceil(2**31 / period)
    pattern: int = 0  # a bit at each multiple of `period` below 32


class Span(NamedTuple):
    """One tile's elements."""

    first: int  # the number of the first, counting through all rows
    size: int
    row: int  # where the first lies
    column: int
    phase: int  # the tile's element `p` starts a row if `p + phase` is a multiple of the period


class RowLayout(NamedTuple):
    span_of: Compiled  # (grid, tile number) -> Span
    first_position: Compiled  # () -> the position in the tile of this thread's first element
    rows_crossed: Compiled  # (grid, span, position) -> how many rows start after position 0
    load_heads: Compiled  # (arrays, span) -> the head flags that this lane needs
    find_heads: Compiled  # (grid, span, those) -> a bit for each item that starts a segment
    load_tile: Compiled  # (arrays, span, elements)
    store_round: Compiled  # (arrays, span, first position, round, results)


def row_layout(algebra: Algebra, shape: RowShape, threads: int, has_policy: bool) -> RowLayout:
    Source, Target = algebra.Source, algebra.Target
    VECTOR, ROUNDS, BROADCAST = shape.vector, shape.rounds, shape.broadcast
    ROUND, STAGE = 32 * VECTOR, threads * VECTOR
    TILE, VECTOR_BITS = STAGE * ROUNDS, (1 << VECTOR) - 1
    HAS_HEADS = shape.has_heads
    SOURCE_SIZES = tuple(0 if BROADCAST >> i & 1 else t.bitwidth // 8 for i, t in enumerate(Source))
    TARGET_SIZES = tuple(kind.bitwidth // 8 for kind in Target)

    @device
    def span_of(grid: RowGrid, tile: int64) -> Span:
        first = tile * TILE
        row, column = divide(first, grid.length) if HAS_HEADS else (int64(0), first)
        # Of a long row, only the distance to its end matters.
        phase = max(grid.period - (grid.length - column), min(column, 1))
        return Span(first, int32(min(grid.size - first, TILE)), row, column, int32(phase))

    @device
    def first_position() -> int32:
        thread = opaque(thread_index())
        return int32((thread >> 5) * (ROUND * ROUNDS) + (thread & 31) * VECTOR)

    @device
    def rows_crossed(grid: RowGrid, span: Span, position: int32) -> uint32:
        if HAS_HEADS:
            return multiply_high(2 * (position + span.phase), grid.reciprocal)
        return uint32(0)

    @device
    def first_word() -> int32:
        """The flags of a warp's stretch fill at most two words for each lane, 32 words apart."""
        return int32((thread_index() >> 5) * VECTOR * ROUNDS + (thread_index() & 31))

    @device
    def column_of_word(grid: RowGrid, span: Span, word: int64) -> int64:
        position = min(int32(32 * (first_word() + 32 * word)), int32(span.size - 1))
        return span.column + position - rows_crossed(grid, span, position) * grid.length

    @device
    def load_heads(arrays: Arrays, span: Span) -> Any:
        """Those at the start of a row, and at this lane's two words. All rows have the same."""
        if HAS_HEADS and arrays.grid.length == arrays.grid.size:  # one row, whose words line up
            own = arrays.heads + (span.first >> 3) + 4 * first_word()
            is_start = span.first == 0 and thread_index() == 0
            return uint32(0), uint32(load(own, uint32) | is_start), load(own + 128, uint32)
        if HAS_HEADS and arrays.heads:
            first = load_flags(arrays.heads, column_of_word(arrays.grid, span, 0))
            second = load_flags(arrays.heads, column_of_word(arrays.grid, span, 1))
            return load(arrays.heads, uint32), first, second
        return uint32(0), uint32(0), uint32(0)

    @device
    def heads_in_rows(grid: RowGrid, span: Span, flags: Any, word: int64) -> uint32:
        """Each row starts with a head, and any that follow in this word start from flag 0."""
        column = column_of_word(grid, span, word)
        in_this_row = min(grid.length - column, 32)
        own = (flags[1 + word] | (column == 0)) & ((1 << in_this_row) - 1)
        row = (flags[0] | 1) & ((1 << min(grid.length, 32)) - 1)
        return uint32(own | (row * grid.pattern) << in_this_row)  # multiplying repeats a short row

    @device
    def find_heads(grid: RowGrid, span: Span, flags: Any) -> uint64:
        if not HAS_HEADS:
            return uint64(span.first == 0 and first_position() == 0)
        words = flags[1:]
        if grid.length < grid.size:
            words = heads_in_rows(grid, span, flags, 0), heads_in_rows(grid, span, flags, 1)
        heads, bit = uint64(0), int32((thread_index() & 31) * VECTOR)
        for turn in unrolled(ROUNDS):
            first = turn * VECTOR
            word = shuffle(words[1] if first >= 32 else words[0], first + (bit >> 5))
            heads |= uint64(uint32(word >> (bit & 31)) & VECTOR_BITS) << uint64(first)
        return heads

    def addressing(sizes: tuple[int, ...], direction: int, piece: int) -> tuple[Compiled, ...]:
        """How to find elements of these sizes, and whether `piece` of them move at once."""
        STEPS = tuple(size * direction for size in sizes)
        MASKS = tuple(max(size * piece - 1, 0) for size in sizes)
        LOWEST = 0 if direction > 0 else piece - 1

        @device
        def locate(lines: Lines, grid: RowGrid, span: Span, start: int32, more: int64) -> Any:
            """The addresses at position `start + more`, where `more` is known when compiling."""
            if direction:
                base = advance(advance(lines.addresses, STEPS, span.first), STEPS, uint32(start))
                return advance(base, STEPS, more)
            along, position = lines.along, int32(start + more)
            addresses = advance(element(lines, span.row, span.column, 0), along, uint32(position))
            gaps = advance(lines.outer, along, -grid.length)
            return advance(addresses, gaps, rows_crossed(grid, span, position))

        @device
        def takes_vectors(lines: Lines, span: Span) -> bool:
            addresses, misaligned = advance(lines.addresses, STEPS, LOWEST), 0
            for array in range(len(MASKS)):
                misaligned |= addresses[array] & MASKS[array]
            return direction != 0 and misaligned == 0 and span.size == TILE

        return locate, takes_vectors

    # A vector of more than 16 bytes is loaded in pieces, and stored as single elements.
    PIECE = min(VECTOR, 16 // max(*SOURCE_SIZES, 1))
    IN_PIECES, FITS_ONE_STORE = int(PIECE < VECTOR), VECTOR * max(TARGET_SIZES) <= 16
    STORED = VECTOR if FITS_ONE_STORE else 1
    source_at, loads_vectors = addressing(SOURCE_SIZES, shape.source_direction, PIECE)
    target_at, stores_vectors = addressing(TARGET_SIZES, shape.target_direction, VECTOR)
    # A reversed scan's vectors lie backwards in memory, so item `i` is element `i ^ FLIP` there.
    SOURCE_FLIP = 0 if shape.source_direction > 0 else PIECE - 1
    TARGET_FLIP = 0 if shape.target_direction > 0 else VECTOR - 1

    policy_of = device(
        (lambda arrays: load_policy(arrays.prefetch)) if has_policy else (lambda arrays: None)
    )

    @device
    def load_tile(arrays: Arrays, span: Span, elements: Any) -> None:
        source, grid = arrays.source, arrays.grid
        start, policy = first_position(), policy_of(arrays)
        if loads_vectors(source, span):
            piece = registers(Source, PIECE)
            for number in unrolled(VECTOR * ROUNDS // PIECE):
                item = number * PIECE
                more = item // VECTOR * ROUND + item % VECTOR + SOURCE_FLIP
                addresses = source_at(source, grid, span, start, more)
                load_vectors(addresses, piece, PIECE, BROADCAST, IN_PIECES, policy)
                for index in unrolled(PIECE):
                    elements[item + index] = piece[index ^ SOURCE_FLIP]
        else:  # L1 merges these small loads. Past the end, the last element is read again.
            for item in unrolled(VECTOR * ROUNDS):
                position = int32(start + item // VECTOR * ROUND + item % VECTOR)
                addresses = source_at(source, grid, span, min(position, int32(span.size - 1)), 0)
                load_vectors(addresses, offset(elements, item), 1, BROADCAST, 1, policy)
        if BROADCAST:  # one register serves all items, and what is computed from it is shared too
            constants = reinterpret(arrays.scalars.bits, Source)
            if not arrays.scalars.are_given:
                constants = load_each(source.addresses, Source)
            for item in unrolled(VECTOR * ROUNDS):
                elements[item] = blend(elements[item], constants, BROADCAST)

    @device
    def store_round(arrays: Arrays, span: Span, start: int32, turn: int64, results: Any) -> None:
        target, grid = arrays.target, arrays.grid
        if FITS_ONE_STORE and stores_vectors(target, span):
            vector = registers(Target, VECTOR)
            for index in range(VECTOR):
                vector[index] = results[index ^ TARGET_FLIP]
            addresses = target_at(target, grid, span, start, turn * ROUND + TARGET_FLIP)
            store_vectors(addresses, vector, STORED)
            return
        # No cache merges small stores. So the warp transposes its results through shared memory,
        # after which neighbouring lanes store neighbouring elements.
        thread = thread_index()
        lane, stage = int32(thread & 31), offset(shared(Target, STAGE), (thread >> 5) * ROUND)
        for index in range(VECTOR):
            stage[lane * VECTOR + index] = results[index]
        cuda.syncwarp()
        start = int32(start - lane * (VECTOR - 1))
        for index in range(VECTOR):
            result, more = stage[index * 32 + lane], turn * ROUND + index * 32
            if more < int32(span.size - start):
                store_each(target_at(target, grid, span, start, more), result)
        cuda.syncwarp()

    return RowLayout(
        span_of, first_position, rows_crossed, load_heads, find_heads, load_tile, store_round
    )
