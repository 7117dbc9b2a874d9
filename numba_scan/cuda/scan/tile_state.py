"""Tile states: what tiles tell each other through global memory.

Each tile has a *descriptor*, or one for each of its columns. It starts out *invalid*. The tile then
publishes its *aggregate* (its own elements, combined), and later its *inclusive prefix* (all the
elements up to its last). A value is cut into 32-bit words, and each word is published as

    | epoch: 30 bits | BY_OWNER | INCLUSIVE | value: 32 bits |

so a status is never seen without its value. A word from an earlier epoch is invalid, which is why
nothing has to be cleared between launches. Words are written with an atomic maximum. This launch
therefore outranks older ones, a tile's owner outranks a fallback, and an inclusive prefix is never
replaced by an aggregate.
"""

from typing import Any, NamedTuple

from numba import cuda, int64, uint32, uint64

from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import prefetch_line
from numba_scan.cuda.ptx.memory import atomic_reference, load_relaxed, registers
from numba_scan.cuda.ptx.words import from_words, to_words, word_count
from numba_scan.cuda.tuning import SECTOR_BYTES
from numba_scan.operators.dialect import Compiled

INCLUSIVE = 1  # nothing before this tile adds to the value
BY_FALLBACK, BY_OWNER = 0, 2  # which block published it
_LINE_BYTES = 128
_LINE_WORDS = _LINE_BYTES // 8


class TileStates(NamedTuple):
    """A launch's descriptors, ordered by tile index and then by column.

    The first cache line is apart: its first word says whether any block has fallen back. After
    that, a line holds the same word of 16 neighbouring descriptors, and the next line their next
    word. A warp that polls neighbouring descriptors then uses every byte that it asks L2 for.
    """

    address: int = 0
    epoch: int = 0
    tiles: int = 0  # in each column
    columns: int = 0  # 1 for a scan along rows, which are laid end to end


class Descriptors(NamedTuple):
    """Device functions on the descriptors of one type of value."""

    address_of: Compiled  # (tile states, column, tile index) -> address
    prefetch: Compiled  # (address)
    publish: Compiled  # (tile states, address, aggregate, status)
    publish_inclusive: Compiled  # (tile states, address, inclusive prefix)
    read: Compiled  # (tile states, address) -> (is it valid, is it inclusive, value)


def _descriptor_words(value_words: int, spare_words: int) -> int:
    """An aggregate of one word is replaced by the inclusive prefix. A wider one stays beside it.

    Otherwise an owner that stalled between two words would leave neither value readable.
    """
    return 1 if value_words == 1 else 2 * value_words - spare_words


def tile_state_bytes(value_words: int, tiles: int, columns: int, spare_words: int = 0) -> int:
    """A column's last tile has no descriptor, since no tile would read it."""
    lines = -(-(tiles - 1) * columns // _LINE_WORDS) * _descriptor_words(value_words, spare_words)
    return (1 + lines) * _LINE_BYTES if lines else 0


@device
def tagged(states: TileStates, status: uint32, value: uint32) -> uint64:
    return (uint64(states.epoch * 4 + status) << uint64(32)) | uint64(value)


@device
def is_valid(states: TileStates, word: uint64) -> bool:
    """Whether this launch wrote `word`. No word can have a later epoch."""
    return uint32(word >> uint64(32)) >= uint32(states.epoch * 4)


@device
def is_inclusive(word: uint64) -> bool:
    return uint32(word >> uint64(32)) & INCLUSIVE != 0


def descriptors(Value: Any, spare_words: int = 0) -> Descriptors:
    """An inclusive prefix is published without its first `spare_words`, which do not matter."""
    WORDS, SPARE = word_count(Value), spare_words
    ALL_WORDS = _descriptor_words(WORDS, SPARE)
    PREFIX = ALL_WORDS - WORDS  # how far a word of the inclusive prefix is behind the aggregate's

    @device
    def address_of(states: TileStates, column: int64, index: int64) -> int64:
        number = index * states.columns + column
        skipped = (number & -_LINE_WORDS) * (ALL_WORDS - 1)  # the later words of earlier lines
        return states.address + _LINE_BYTES + 8 * (number + skipped)

    @device
    def prefetch(address: int64) -> None:
        if address & (SECTOR_BYTES - 1) == 0:  # a sector's first descriptor does it for all
            for index in range(ALL_WORDS):
                prefetch_line(address + _LINE_BYTES * index)

    @device
    def write(states: TileStates, address: int64, value: Any, status: uint32, first: int64) -> None:
        words = to_words(value)
        for index in range(first, WORDS):
            word = tagged(states, status, words[index])
            cuda.atomic.max(atomic_reference(address + _LINE_BYTES * index, uint64), 0, word)

    @device
    def publish(states: TileStates, address: int64, value: Any, status: uint32) -> None:
        write(states, address, value, status, int64(0))

    @device
    def publish_inclusive(states: TileStates, address: int64, value: Any) -> None:
        status = uint32(BY_OWNER | INCLUSIVE)
        write(states, address + _LINE_BYTES * PREFIX, value, status, int64(SPARE))

    @device
    def read(states: TileStates, address: int64) -> Any:
        seen, words = registers(uint64, ALL_WORDS), registers(uint32, WORDS)
        for index in range(ALL_WORDS):
            seen[index] = load_relaxed(address + _LINE_BYTES * index, uint64)
        has_aggregate, has_prefix = True, PREFIX > 0
        for index in range(WORDS):
            has_aggregate &= is_valid(states, seen[index])
            has_prefix &= (index < SPARE) | is_valid(states, seen[PREFIX + index])
        for index in range(WORDS):
            of_prefix = has_prefix & (index >= SPARE)
            words[index] = uint32(seen[PREFIX + index] if of_prefix else seen[index])
        inclusive = has_prefix | (has_aggregate & is_inclusive(seen[0]))
        return has_aggregate | has_prefix, inclusive, from_words(words, Value)

    return Descriptors(address_of, prefetch, publish, publish_inclusive, read)
