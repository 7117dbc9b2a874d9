"""Column tiles of 16-bit elements, which are *resident* in shared memory from load to store.

A thread that reads its own column from global memory moves only two bytes at a time, and needs a
whole register for them. A resident tile is copied in and out in 16-byte vectors instead, and
threads walk down their columns in the copy, a *chunk* of rows at a time. Each result replaces an
element. All arrays must be contiguous along a row.

The tile is made of *bands*, which are contiguous in global memory: its rows, or the whole tile if
it is as wide as the array. A band may start at any address. Its copy starts at the same offset
modulo 16, so that aligned vectors in global memory are aligned in shared memory too.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, types, uint8, uint16, uint32

from numba_scan.cuda.arguments import Lines, element
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import wait_for_copies
from numba_scan.cuda.ptx.memory import copy_to_shared, load, registers, shared, shared_view, store
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import from_words
from numba_scan.cuda.scan.column_layout import ColumnGrid, ColumnShape, Moves, Share
from numba_scan.cuda.scan.elements import Arrays
from numba_scan.cuda.scan.tuning import ScanTuning
from numba_scan.cuda.tuning import SECTOR_BYTES
from numba_scan.operators.algebra import Algebra

SIZE = 2  # the bytes of an element
_VECTOR, _EDGE = 16 // SIZE, SECTOR_BYTES // SIZE
_PERIOD = SECTOR_BYTES // SIZE  # bands this far apart are aligned alike, whatever their stride
_Vector = types.UniTuple(uint32, 4)


class Bands(NamedTuple):
    """One array's share of a tile, from the lowest address up. Sizes are in bytes."""

    address: int  # of the first band
    stride: int
    number: int  # of bands
    size: int


class Copy(NamedTuple):
    """Where in shared memory the bands of a source lie."""

    origin: int  # the offset of the tile's first element, in the scan's order
    start: int  # the offset of the first band
    pitch: int  # from one band, or row, to the next


class Walk(NamedTuple):
    """The addresses at which a thread copies something, in global and in shared memory."""

    address: int
    offset: int
    steps: int
    address_step: int
    offset_step: int


def resident_width(sources: int, tuning: ScanTuning) -> int:
    """The most columns in a tile. With several arrays it is narrower, so that it stays tall."""
    return tuning.resident_columns >> (sources > 1)


@device
def at(offset: int32) -> Any:
    return shared_view(shared(uint8, 0), offset, uint16)


@device
def corner(lines: Lines, share: Share, outer: int64, inner: int64) -> Lines:
    """`lines`, moved to the first element of the tile, whose first column is (outer, inner)."""
    return Lines(
        element(lines, outer, share.first_row, inner), lines.outer, lines.along, lines.inner
    )


@device
def copy_elements(offset: int32, address: int64, bands: Bands) -> None:
    """Copy in a vector that crosses an end of the tile. The element at that end fills the rest."""
    highest = bands.address + (bands.number - 1) * bands.stride + bands.size - SIZE
    values = registers(uint16, _VECTOR)
    for index in unrolled(_VECTOR):
        values[index] = load(min(max(address + index * SIZE, bands.address), highest), uint16)
    for index in unrolled(_VECTOR):
        at(offset)[index] = values[index]


@device
def whole_sectors(bands: Bands, band: int32) -> Any:
    """The offsets in a band between which it fills whole sectors."""
    begin = min(int32(-(bands.address + band * bands.stride) & (SECTOR_BYTES - 1)), bands.size)
    return begin, int32(begin + ((bands.size - begin) & -SECTOR_BYTES))


@device
def read_vector(offset: int32) -> Any:
    if offset & 15 == 0:
        return shared_view(shared(uint8, 0), offset & -16, _Vector)[0]
    words = registers(uint32, 4)  # the target is not aligned as the source is
    for index in unrolled(_VECTOR):
        shared_view(words, 0, uint16)[index] = at(offset)[index]
    return from_words(words, _Vector)


def resident_moves(algebra: Algebra, shape: ColumnShape, threads: int) -> Moves:
    SOURCES, TARGETS = len(algebra.Source), len(algebra.Target)
    THREADS, ROWS, CHUNK, DIRECTION = threads, shape.rows, shape.chunk, shape.direction

    @device
    def bands_of(grid: ColumnGrid, share: Share, tile: Lines, array: int64) -> Bands:
        stride, size = DIRECTION * tile.along[array], int32(share.columns * SIZE)
        lowest = tile.addresses[array]
        if DIRECTION < 0:
            lowest -= (share.tile_rows - 1) * stride + size - SIZE
        if grid.pitch == 0:
            return Bands(lowest, stride, int32(1), int32(size * share.tile_rows))
        return Bands(lowest, stride, share.tile_rows, size)

    @device
    def copy_of(grid: ColumnGrid, share: Share, tile: Lines, array: int64) -> Copy:
        stride = DIRECTION * tile.along[array]
        pitch = int32(grid.pitch + (stride & 15) if grid.pitch else stride)
        origin = array * grid.array_bytes + (tile.addresses[array] & 15)
        if DIRECTION > 0:
            return Copy(int32(origin), int32(origin), pitch)
        origin += grid.array_bytes - 16  # a reversed scan fills the copy from its end
        start = origin - (share.tile_rows - 1) * pitch - (share.columns - 1) * SIZE
        return Copy(int32(origin), int32(start), pitch)

    @device
    def walks(bands: Bands, per_band: int64) -> int32:
        """How many walks there are, if each band has `per_band` pieces to copy."""
        return int32(min(per_band, THREADS) * min(bands.number, _PERIOD))

    @device
    def split(number: int32, per_band: int64) -> Any:
        """The band on which walk `number` starts, and which piece of that band it is."""
        band = int32(uint32(number) // uint32(per_band))
        return band, int32(number - band * per_band)

    @device
    def walk_from(bands: Bands, copy: Copy, band: int32, byte: int32, end: int32) -> Walk:
        """Along a single band up to `end`, or else down through every `_PERIOD`th band."""
        address = bands.address + band * bands.stride + byte
        offset, step = int32(copy.start + band * copy.pitch + byte), int32(16 * THREADS)
        if bands.number == 1:
            count = int32(int32(end - byte + step - 1) // (16 * THREADS))
            return Walk(address, offset, count, int64(step), step)
        count = int32((bands.number - band + _PERIOD - 1) // _PERIOD if byte < end else 0)
        return Walk(address, offset, count, _PERIOD * bands.stride, int32(_PERIOD * copy.pitch))

    @device
    def copy_in(bands: Bands, copy: Copy) -> None:
        """Vectors at a band's ends bring some neighbours along, but none from beyond the tile."""
        per_band, number = (bands.size + 31 - SIZE) >> 4, thread_index()
        end = bands.address + (bands.number - 1) * bands.stride + bands.size
        while number < walks(bands, per_band):
            band, piece = split(number, per_band)
            byte = int32(16 * piece - ((copy.start + band * copy.pitch) & 15))
            walk = walk_from(bands, copy, band, byte, bands.size)
            address, offset, count, address_step, offset_step = walk
            if count > 0 and address + (count - 1) * address_step + 16 > end:
                count = int32(count - 1)
                last = int32(offset + count * offset_step)
                copy_elements(last, address + count * address_step, bands)
            if count > 0 and address < bands.address:
                copy_elements(offset, address, bands)
                address, offset = address + address_step, int32(offset + offset_step)
                count = int32(count - 1)
            while count > 0:
                copy_to_shared(at(offset), address)
                address, offset = address + address_step, int32(offset + offset_step)
                count = int32(count - 1)
            number = int32(number + THREADS)

    @device
    def copy_sectors_out(bands: Bands, copy: Copy) -> None:
        per_band, number = bands.size >> 4, thread_index()
        while number < walks(bands, per_band):
            band, piece = split(number, per_band)
            begin, end = whole_sectors(bands, band)
            walk = walk_from(bands, copy, band, int32(begin + 16 * piece), end)
            address, offset, count, address_step, offset_step = walk
            while count > 0:
                store(address, read_vector(offset))
                address, offset = address + address_step, int32(offset + offset_step)
                count = int32(count - 1)
            number = int32(number + THREADS)

    @device
    def copy_edges_out(bands: Bands, copy: Copy) -> None:
        """The partial sectors at each band's ends. L2 is slow at those, so each takes one store."""
        number = thread_index()
        while number < walks(bands, 2 * _EDGE):
            band, piece = split(number, 2 * _EDGE)
            begin, end = whole_sectors(bands, band)
            byte, stop = int32(piece * SIZE), begin
            if piece >= _EDGE:
                byte, stop = int32(end + (piece - _EDGE) * SIZE), bands.size
            address, offset, count, address_step, offset_step = walk_from(
                bands, copy, band, byte, stop
            )
            while count > 0:
                store(address, at(offset)[0])
                address, offset = address + address_step, int32(offset + offset_step)
                count = int32(count - 1)
            number = int32(number + THREADS)

    @device
    def load_tile(arrays: Arrays, share: Share, elements: Any) -> None:
        outer, inner = divide(share.first_column, arrays.grid.inner)
        sources = corner(arrays.source, share, outer, inner)
        for array in unrolled(SOURCES):
            bands = bands_of(arrays.grid, share, sources, array)
            copy_in(bands, copy_of(arrays.grid, share, sources, array))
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
        fields = shared_view(elements, 0, uint16)
        for array in unrolled(SOURCES):
            top, step = own_rows(arrays, share, column, first, array)
            for row in unrolled(CHUNK):
                fields[row * SOURCES + array] = at(int32(top + row * step))[0]

    @device
    def store_chunk(arrays: Arrays, share: Share, column: Any, first: int32, results: Any) -> None:
        fields = shared_view(results, 0, uint16)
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
            bands = bands_of(arrays.grid, share, targets, array)
            copy = copy_of(arrays.grid, share, sources, array)
            copy_sectors_out(bands, copy)
            if (bands.address | bands.stride | bands.size) & (SECTOR_BYTES - 1):
                copy_edges_out(bands, copy)

    return Moves(load_tile, load_chunk, store_chunk, store_tile, shared_bytes=0)  # the launch says
