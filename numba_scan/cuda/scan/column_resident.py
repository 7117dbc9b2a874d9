"""Column tiles that are *resident* in shared memory from their load to their store.

A thread that reads its own column from global memory moves only one element at a time, and a
register holds only one however small it is. A resident tile is copied in and out in 16-byte
vectors instead, and threads walk down their columns in the copy, a *chunk* of rows at a time.
Each result replaces an element, so all arrays must have one type, and be contiguous along a row.

The tile is made of *lines*, which are contiguous in global memory: its rows, or the whole tile if
it is as wide as the array. A line may start at any address. Its copy starts at the same offset
modulo 16, so that aligned vectors in global memory are aligned in shared memory too.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, types, uint8, uint32

from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import multiply_high, wait_for_copies
from numba_scan.cuda.ptx.memory import (
    copy_to_shared,
    load,
    registers,
    shared,
    shared_view,
    store,
)
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import from_words
from numba_scan.cuda.scan.column_layout import ColumnGrid, ColumnShape, Moves, Share
from numba_scan.cuda.scan.tile import Arrays, Operand, element
from numba_scan.cuda.tuning import SECTOR_BYTES
from numba_scan.operators.algebra import Algebra

_Vector = types.UniTuple(uint32, 4)


class Lines(NamedTuple):
    """One array's part of a tile, from the lowest address up. Sizes are in bytes."""

    address: int  # of the first line
    stride: int
    count: int
    size: int


class Copy(NamedTuple):
    """Where in shared memory the lines of a source lie."""

    origin: int  # the offset of the tile's first element, in the scan's order
    start: int  # the offset of the first line
    pitch: int  # from one line, or row, to the next


def resident_bytes(rows: int, threads: int, size: int, groups: int, pitch: int) -> int:
    """The shared memory for one array's tile. A `pitch` may grow by up to 15, to match a stride."""
    return rows * (groups * (pitch + 15) if pitch else threads * size) + 63 & -16


@device
def corner(operand: Operand, share: Share, outer: int64, inner: int64) -> Operand:
    """`operand`, moved to the first element of the tile, whose first column is (outer, inner)."""
    return Operand(element(operand, outer, share.first_row, inner), operand.strides)


def resident_moves(algebra: Algebra, shape: ColumnShape, threads: int) -> Moves:
    Element, SOURCES, TARGETS = algebra.Source[0], len(algebra.Source), len(algebra.Target)
    SIZE, THREADS, ARRAY_BYTES = Element.bitwidth // 8, threads, shape.resident_bytes
    ROWS, CHUNK, DIRECTION = shape.rows, shape.chunk, shape.direction
    VECTOR, EDGE = 16 // SIZE, SECTOR_BYTES // SIZE

    @device
    def at(offset: int32) -> Any:
        return shared_view(shared(uint8, 0), offset, Element)

    @device
    def lines_of(grid: ColumnGrid, share: Share, tile: Operand, array: int64) -> Lines:
        stride, size = DIRECTION * tile.strides.along[array], int32(share.columns * SIZE)
        lowest = tile.addresses[array]
        if DIRECTION < 0:
            lowest -= (share.tile_rows - 1) * stride + size - SIZE
        if grid.pitch == 0:
            return Lines(lowest, stride, int32(1), int32(size * share.tile_rows))
        return Lines(lowest, stride, share.tile_rows, size)

    @device
    def copy_of(grid: ColumnGrid, share: Share, tile: Operand, array: int64) -> Copy:
        stride = DIRECTION * tile.strides.along[array]
        pitch = int32(grid.pitch + (stride & 15) if grid.pitch else stride)
        origin = array * ARRAY_BYTES + (tile.addresses[array] & 15)
        if DIRECTION > 0:
            return Copy(int32(origin), int32(origin), pitch)
        origin += ARRAY_BYTES - 16  # a reversed scan fills the copy from its end
        start = origin - (share.tile_rows - 1) * pitch - (share.columns - 1) * SIZE
        return Copy(int32(origin), int32(start), pitch)

    @device
    def split(number: int32, vectors: int32, reciprocal: uint32) -> Any:
        """The line of the tile's vector `number`, and its offset there. Lines have `vectors`."""
        line = int32(multiply_high(2 * number, reciprocal))
        return line, int32(16 * (number - line * vectors))

    @device
    def reciprocal_of(vectors: int32) -> uint32:
        return uint32(uint32(2**31 - 1) // uint32(vectors) + 1)

    @device
    def copy_elements(target: Any, address: int64, lowest: int64, highest: int64) -> None:
        """A vector that crosses an end of the tile. The element at that end fills the rest."""
        values = registers(Element, VECTOR)
        for index in unrolled(VECTOR):
            values[index] = load(min(max(address + index * SIZE, lowest), highest), Element)
        for index in unrolled(VECTOR):
            target[index] = values[index]

    @device
    def copy_in(lines: Lines, copy: Copy) -> None:
        """Vectors at a line's ends bring some neighbours along, but none from beyond the tile."""
        vectors = int32((lines.size + 31 - SIZE) >> 4)
        end = lines.address + (lines.count - 1) * lines.stride + lines.size
        reciprocal, number = reciprocal_of(vectors), thread_index()
        while number < int32(lines.count * vectors):
            line, byte = split(number, vectors, reciprocal)
            start = int32(copy.start + line * copy.pitch)
            byte = int32(byte - (start & 15))
            address, offset = (
                lines.address + uint32(line) * lines.stride + byte,
                int32(start + byte),
            )
            crosses_start = (number == 0) & (byte < 0)
            crosses_end = (line == int32(lines.count - 1)) & (byte > int32(lines.size - 16))
            if byte < lines.size:
                if crosses_start | crosses_end:
                    copy_elements(at(offset), address, lines.address, end - SIZE)
                else:
                    copy_to_shared(at(offset), address)
            number = int32(number + THREADS)

    @device
    def whole_sectors(lines: Lines, line: int32) -> Any:
        """A line's address, and the offsets in it between which it fills whole sectors."""
        address = lines.address + uint32(line) * lines.stride
        begin = min(int32(-address & (SECTOR_BYTES - 1)), lines.size)
        return address, begin, int32(begin + ((lines.size - begin) & -SECTOR_BYTES))

    @device
    def read_vector(offset: int32) -> Any:
        if offset & 15 == 0:
            return shared_view(shared(uint8, 0), offset & -16, _Vector)[0]
        words = registers(uint32, 4)  # the target is not aligned as the source is
        for index in unrolled(VECTOR):
            shared_view(words, 0, Element)[index] = at(offset)[index]
        return from_words(words, _Vector)

    @device
    def copy_edges_out(lines: Lines, copy: Copy) -> None:
        """The partial sectors at each line's ends. L2 is slow at those, so each takes one store."""
        number = thread_index()
        while number < int32(lines.count * 2 * EDGE):
            line, byte = int32(uint32(number) // (2 * EDGE)), int32((number & EDGE - 1) * SIZE)
            address, begin, end = whole_sectors(lines, line)
            byte, stop = (int32(end + byte), lines.size) if number & EDGE else (byte, begin)
            if byte < stop:
                store(address + byte, at(int32(copy.start + line * copy.pitch + byte))[0])
            number = int32(number + THREADS)

    @device
    def copy_out(lines: Lines, copy: Copy) -> None:
        vectors = int32(max(lines.size >> 4, 1))
        reciprocal, number = reciprocal_of(vectors), thread_index()
        while number < int32(lines.count * vectors):
            line, byte = split(number, vectors, reciprocal)
            address, begin, end = whole_sectors(lines, line)
            byte = int32(byte + begin)
            if byte < end:
                store(address + byte, read_vector(int32(copy.start + line * copy.pitch + byte)))
            number = int32(number + THREADS)
        if (lines.address | lines.stride | lines.size) & (SECTOR_BYTES - 1):
            copy_edges_out(lines, copy)

    @device
    def load_tile(arrays: Arrays, share: Share, elements: Any) -> None:
        outer, inner = divide(share.first_column, arrays.grid.inner)
        sources = corner(arrays.source, share, outer, inner)
        for array in unrolled(SOURCES):
            lines = lines_of(arrays.grid, share, sources, array)
            copy_in(lines, copy_of(arrays.grid, share, sources, array))
        wait_for_copies()
        cuda.syncthreads()

    @device
    def own_rows(arrays: Arrays, share: Share, column: Any, first_row: int32, array: int64) -> Any:
        """The offset of the thread's element in its `first_row`, and the step to the next row."""
        sources = corner(arrays.source, share, column[0], column[1] - share.lane)
        copy = copy_of(arrays.grid, share, sources, array)
        distance = (share.group * ROWS + first_row) * copy.pitch + share.lane * SIZE
        return int32(copy.origin + DIRECTION * distance), int32(DIRECTION * copy.pitch)

    @device
    def load_chunk(arrays: Arrays, share: Share, column: Any, first: int32, elements: Any) -> None:
        fields = shared_view(elements, 0, Element)
        for array in unrolled(SOURCES):
            top, step = own_rows(arrays, share, column, first, array)
            for row in unrolled(CHUNK):
                fields[row * SOURCES + array] = at(int32(top + row * step))[0]

    @device
    def store_chunk(arrays: Arrays, share: Share, column: Any, first: int32, results: Any) -> None:
        fields = shared_view(results, 0, Element)
        for array in unrolled(TARGETS):
            top, step = own_rows(arrays, share, column, first, array)
            for row in unrolled(CHUNK):
                at(int32(top + row * step))[0] = fields[row * TARGETS + array]

    @device
    def store_tile(arrays: Arrays, share: Share, results: Any) -> None:
        outer, inner = divide(share.first_column, arrays.grid.inner)
        sources = corner(arrays.source, share, outer, inner)
        targets = corner(arrays.target, share, outer, inner)
        cuda.syncthreads()
        for array in unrolled(TARGETS):
            lines = lines_of(arrays.grid, share, targets, array)
            copy_out(lines, copy_of(arrays.grid, share, sources, array))

    return Moves(load_tile, load_chunk, store_chunk, store_tile, SOURCES * ARRAY_BYTES)
