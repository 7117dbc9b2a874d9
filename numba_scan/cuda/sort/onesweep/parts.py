"""The bookkeeping of a sort that spans many blocks.

A *part* is a row or a segment that is too long for one block. It is cut into *tiles*, which are
numbered through all the parts. Each part has a *record*, with its histograms and its *schedule*,
which lists the digits to sort by. The *control block* holds what concerns all the parts.
"""

from typing import NamedTuple

from numba import cuda, int32, int64, uint32, uint64

from numba_scan.cuda.indexing import divide
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import atomic_reference, load, store

# The control block: 64-bit words, by their byte offset. All start as 0.
TICKETS = 0  # for each of up to 8 passes, how many tiles of segments have been handed out
MOST_PASSES = 64  # in any part's schedule
REGISTERED = 72  # the number of segments that became parts << 32 | the number of their tiles
BAD_OFFSETS = 80
ARE_DENSE = 96  # whether neighbouring buckets may share a block: see hybrid/sample.py
DROPPED = 104  # how many low digits the schedule leaves out
REPEATS = 112  # what the sample found at each of 8 levels
LIST_COUNTS = 208  # see short/lists.py
CONTROL_BYTES = 256

# A record, likewise. The first three words are used only for segments.
START, LENGTH, FIRST_TILE = 0, 8, 16
TILES_COUNTED = 24
INVERTED_LEAST, GREATEST = 32, 40  # of the radix keys
SCHEDULE = 48  # 4 bits for the number of passes, and then 4 for each one's digit index
HISTOGRAMS = 64  # 256 counts for each digit index, which scheduling turns into starting positions


class Parts(NamedTuple):
    control: int = 0
    records: int = 0
    record_bytes: int = 0
    states: int = 0  # the tile states: 256 descriptors for each tile
    tile_size: int = 0
    # Segments have a table that says which part owns each tile. Rows have none, and use the rest.
    owners: int = 0
    rows: int = 0
    length: int = 0
    row_tiles: int = 0


class Part(NamedTuple):
    """A part, as found from one of its tiles."""

    record: int
    start: int
    length: int
    tile: int  # counting from the part's first


@device
def tile_count(parts: Parts) -> int64:
    if parts.owners:
        return load(parts.control + REGISTERED, int64) & 0xFFFFFFFF
    return parts.rows * parts.row_tiles


@device
def is_spare_pass(parts: Parts, pass_index: int64) -> bool:
    """Whether no part's schedule has this pass."""
    return pass_index >= load(parts.control + MOST_PASSES, int64)


@device
def locate(parts: Parts, tile: int64) -> Part:
    if parts.owners:
        record = parts.records + load(parts.owners + 4 * tile, int32) * parts.record_bytes
        start, length = load(record + START, int64), load(record + LENGTH, int64)
        return Part(record, start, length, tile - load(record + FIRST_TILE, int64))
    row, within = divide(tile, parts.row_tiles)
    return Part(parts.records + row * parts.record_bytes, row * parts.length, parts.length, within)


@device
def tiles_in(parts: Parts, length: int64) -> int64:
    return divide(length + parts.tile_size - 1, parts.tile_size)[0]


@device
def clear(address: int64, size: int64, thread: int64, threads: int64) -> None:
    """Do one thread's share of zeroing bytes. The address and the size are multiples of 16."""
    for byte in range(16 * thread, size, 16 * threads):
        store(address + byte, (uint64(0), uint64(0)))


@device
def register(parts: Parts, start: int64, length: int64) -> None:
    """Make a segment a part, for the kernels that follow. One thread calls this."""
    tiles = tiles_in(parts, length)
    before = int64(
        cuda.atomic.add(atomic_reference(parts.control + REGISTERED, uint64), 0, 1 << 32 | tiles)
    )
    part, first_tile = before >> 32, before & 0xFFFFFFFF
    record = parts.records + part * parts.record_bytes
    clear(record, parts.record_bytes, 0, 1)
    store(record + START, start)
    store(record + LENGTH, length)
    store(record + FIRST_TILE, first_tile)
    for tile in range(first_tile, first_tile + tiles):
        store(parts.owners + 4 * tile, uint32(part))


@device
def scheduled_passes(schedule: int64) -> int64:
    return schedule & 15


@device
def scheduled_digit(schedule: int64, pass_index: int64) -> int64:
    return schedule >> 4 * (pass_index + 1) & 15
