"""Reading a row in *strips*: a few neighbouring keys, which one thread loads as aligned vectors.

A key's *position* counts from the aligned address at or before the start of its row. A *mask* has
one bit for each key of a strip.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba import boolean, int32, int64, types, uint32

from numba_scan.core.keys import KeyFormat
from numba_scan.cuda.arguments import Report, send
from numba_scan.cuda.block.keys import radix_key_function
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import load, load_if, registers, store
from numba_scan.cuda.ptx.unroll import unrolled

LONGEST_STRIP = 32


class Rows(NamedTuple):
    """Dense rows of keys, as the arguments of a kernel."""

    address: int = 0
    total: int = 0
    length: int = 0
    flip: int = 0  # of the `KeyOrder`
    padding: int = 0  # the bits of a key that sorts last


class Lengths(NamedTuple):
    """How many keys of each row count."""

    address: int = 0  # or 0 if all do
    size: int = 0  # of each: they are int32 or int64
    report: Report = Report()


class Row(NamedTuple):
    address: int  # of position 0
    first: int  # the position of its first key
    end: int
    flip: int
    padding: int
    is_encoded: bool  # whether memory holds radix keys already, and not the keys' own bits


class TopK(NamedTuple):
    """The results of `topk`: k keys and k int64 indices for each row."""

    k: int = 0
    values: int = 0
    indices: int = 0
    lengths: Lengths = Lengths()


class Reader(NamedTuple):
    """The device functions that `reader` makes."""

    row_at: Callable[..., Row]
    key_at: Callable[..., Any]
    load_strip: Callable[..., int]
    within: Callable[..., int]
    up_to: Callable[..., int]


def long_strip_length(keys: KeyFormat) -> int:
    """A thread needs 64 bytes in flight to keep memory busy. Rows are aligned to such a strip."""
    return min(64 // keys.size, LONGEST_STRIP)


def strip_length(keys: KeyFormat) -> int:
    """For work that keeps each radix key of the strip in a register."""
    return min(long_strip_length(keys), 16)


@device
def before(position: int64, start: int64) -> uint32:
    """The mask of the keys before `position`, in the strip that begins at `start`."""
    return uint32((1 << min(max(position - start, 0), LONGEST_STRIP)) - 1)


@device
def length_of(rows: Rows, lengths: Lengths, row: int64) -> int64:
    if not lengths.address:
        return rows.length
    address = lengths.address + row * lengths.size
    length = int64(load(address, int32)) if lengths.size == 4 else load(address, int64)
    if not 0 <= length <= rows.length:
        send(lengths.report)
    return min(max(length, 0), rows.length)


@device
def cut_to(row: Row, length: int64) -> Row:
    return Row(row.address, row.first, row.first + length, row.flip, row.padding, row.is_encoded)


@device
def share_of(count: int64, share: int64, shares: int64) -> tuple[int64, int64]:
    """The first and the end of one share, if `count` things are cut into so many `shares`."""
    size = divide(count + shares - 1, shares)[0]
    return min(share * size, count), min((share + 1) * size, count)


def padding_writer(keys: KeyFormat) -> Callable[..., None]:
    """Make `store_padding(top, first, end, threads)`, for the results that have no key."""
    Raw, SIZE = keys.raw_type, keys.size

    @device
    def store_padding(top: TopK, first: int64, end: int64, threads: int64) -> None:
        for slot in range(first + thread_index(), end, threads):
            store(top.values + slot * SIZE, Raw(0))
            store(top.indices + slot * 8, int64(-1))

    return store_padding


def strip_loader(keys: KeyFormat, length: int) -> Callable[..., int]:
    """Make `load_raw(row, start, strip)`, for strips of `length` keys."""
    Raw, SIZE, WIDTH = keys.raw_type, keys.size, 16 // keys.size
    Vector, VECTORS, WHOLE = types.UniTuple(Raw, WIDTH), length // WIDTH, (1 << length) - 1

    @device
    def load_raw(row: Row, start: int64, strip: Any) -> uint32:
        """Fill `strip` with the keys from `start` on, or with padding beyond the ends of the row.

        Returns the mask of the real keys.
        """
        address = row.address + start * SIZE
        if row.first <= start and start + length <= row.end:
            vectors = registers(Vector, VECTORS)
            for index in unrolled(VECTORS):
                vectors[index] = load(address + 16 * index, Vector)
            for index in unrolled(VECTORS):
                for item in unrolled(WIDTH):
                    strip[index * WIDTH + item] = vectors[index][item]
            return uint32(WHOLE)
        present = uint32(WHOLE & before(row.end, start) & ~before(row.first, start))
        for item in unrolled(length):
            strip[item] = load_if(present & 1 << item != 0, address + item * SIZE, Raw(row.padding))
        return present

    return load_raw


def reader(keys: KeyFormat) -> Reader:
    Raw, Key, SIZE, STRIP = keys.raw_type, keys.radix_type, keys.size, strip_length(keys)
    ALIGNMENT = long_strip_length(keys) * SIZE
    load_raw, radix_key_of = strip_loader(keys, STRIP), radix_key_function(keys)

    @device
    def row_at(rows: Rows, number: int64) -> Row:
        address = rows.address + number * rows.length * SIZE
        first = (address & (ALIGNMENT - 1)) // SIZE
        end = first + rows.length
        return Row(address - first * SIZE, first, end, rows.flip, rows.padding, boolean(False))

    @device
    def key_at(row: Row, position: int64) -> Any:
        raw = load(row.address + position * SIZE, Raw)
        return Key(raw) if row.is_encoded else radix_key_of(raw, row.flip)

    @device
    def load_strip(row: Row, start: int64, strip: Any) -> uint32:
        """Fill `strip` with the radix keys from `start` on. Returns the mask of the real ones."""
        present = load_raw(row, start, strip)
        if not row.is_encoded:
            for item in unrolled(STRIP):
                strip[item] = radix_key_of(Raw(strip[item]), row.flip)
        return present

    @device
    def within(strip: Any, low: Any, span: Any) -> uint32:
        """The mask of the keys from `low` to `low + span`."""
        mask = uint32(0)
        for item in unrolled(STRIP):
            if Key(strip[item] - low) <= span:
                mask = uint32(mask | 1 << item)
        return mask

    @device
    def up_to(strip: Any, start: int64, key: Any, position: int64) -> uint32:
        """The mask of the keys that a stable sort puts no later than `key` at `position`."""
        mask = within(strip, Key(0), key)
        if mask and position < start + STRIP - 1:
            mask = uint32(mask & (before(position + 1, start) | ~within(strip, key, Key(0))))
        return mask

    return Reader(row_at, key_at, load_strip, within, up_to)
