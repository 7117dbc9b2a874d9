"""Packs several keys into words that sort as the keys do together.

Each key becomes a *field*: its radix key's distance from the least one, in just enough bits. The
fields lie end to end, the least significant first, and that string of bits is cut into words. The
widths are known only on the GPU, so the host plans as many words as could be needed. A word that
no field reaches is all zeros, and the sort skips digits that never vary.
"""

from typing import Any, NamedTuple

from numba import cuda, int64, uint64

from numba_scan.core.keys import KeyFormat
from numba_scan.cuda.block.keys import RAW_TYPES, Order, key_reader
from numba_scan.cuda.block.reductions import greatest_of_lanes
from numba_scan.cuda.block.sweep import sweeper
from numba_scan.cuda.indexing import bit_length, divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import atomic_reference, load, registers, store
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.runtime.compiler import Kernel

THREADS, ITEMS = 256, 8

# A key's range: two words, by their byte offset. Both start as 0.
INVERTED_LEAST, GREATEST, RANGE_BYTES = 0, 8, 16


class Field(NamedTuple):
    keys: int = 0
    range: int = 0
    order: Order = Order()


class PackSpec(NamedTuple):
    formats: tuple[KeyFormat, ...]
    word_size: int
    index_size: int  # of the order so far, or 0 if there is none


class Words(NamedTuple):
    address: int = 0
    size: int = 0
    first_bit: int = 0  # of the string
    order: int = 0  # each word is made of the keys at this index in its row
    length: int = 0  # of a row


def build_range(keys: KeyFormat) -> Kernel:
    radix_key_of, RadixKey, SIZE = key_reader(keys).radix_key_of, keys.radix_type, keys.size

    @device
    def widen(order: Order, extremes: Any, raw: Any, _: int64) -> Any:
        key = radix_key_of(raw, order)
        return min(extremes[0], key), max(extremes[1], key)

    sweep = sweeper(keys, THREADS, widen)

    @cuda.jit
    def find_range(field: Field, count: int64, share: int64) -> None:
        first = cuda.blockIdx.x * share
        address, extremes = field.keys + first * SIZE, (RadixKey(-1), RadixKey(0))
        least, greatest = sweep(address, min(share, count - first), field.order, extremes)
        inverted_least = greatest_of_lanes(~uint64(least))
        highest = greatest_of_lanes(uint64(greatest))
        if thread_index() & 31 == 0:
            cuda.atomic.max(
                atomic_reference(field.range + INVERTED_LEAST, uint64), 0, inverted_least
            )
            cuda.atomic.max(atomic_reference(field.range + GREATEST, uint64), 0, highest)

    return Kernel(find_range, (Field(), 0, 0), THREADS)


def _field_adder(formats: tuple[KeyFormat, ...]) -> Any:
    """Make `add_fields(fields, start, positions, words)`, which returns where the last field ends.

    Positions count from the words' lowest bit. Each field has its own type, so the loop over them
    is a recursion that ends when the kernel is built.
    """
    if not formats:
        return device(lambda fields, start, positions, words: start)
    add_earlier, LAST = _field_adder(formats[:-1]), len(formats) - 1
    keys = formats[LAST]
    radix_key_of, Raw, SIZE = key_reader(keys).radix_key_of, keys.raw_type, keys.size

    @device
    def add_fields(fields: Any, start: int64, positions: Any, words: Any) -> int64:
        start, field = add_earlier(fields, start, positions, words), fields[LAST]
        least = ~load(field.range + INVERTED_LEAST, uint64)
        end = start + bit_length(load(field.range + GREATEST, uint64) - least)
        if max(start, 0) < min(end, 64):
            up, down = uint64(max(start, 0)), uint64(max(-start, 0))
            for item in unrolled(ITEMS):
                key = radix_key_of(load(field.keys + positions[item] * SIZE, Raw), field.order)
                words[item] |= (uint64(key) - least) >> down << up
        return end

    return add_fields


def build_pack(spec: PackSpec) -> Kernel:
    add_fields, WORD, INDEX = _field_adder(spec.formats), spec.word_size, spec.index_size
    Word, Index = RAW_TYPES[WORD], RAW_TYPES[INDEX or 4]

    @cuda.jit
    def pack(target: Words, fields: Any) -> None:
        first = int64(cuda.blockIdx.x) * (THREADS * ITEMS) + thread_index()
        positions, words = registers(int64, ITEMS), registers(uint64, ITEMS)
        for item in unrolled(ITEMS):
            position = min(first + item * THREADS, target.size - 1)
            if INDEX:
                row = divide(position, target.length)[0]
                position = row * target.length + int64(load(target.order + position * INDEX, Index))
            positions[item], words[item] = position, 0
        add_fields(fields, -target.first_bit, positions, words)
        for item in unrolled(ITEMS):
            if first + item * THREADS < target.size:
                store(target.address + (first + item * THREADS) * WORD, Word(words[item]))

    return Kernel(pack, (Words(), (Field(),) * len(spec.formats)), THREADS, blocks_per_sm=4)
