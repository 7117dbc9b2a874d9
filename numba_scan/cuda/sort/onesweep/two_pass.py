"""The two-pass method: for each digit, count every tile, scan the counts, and then scatter.

No block waits for another, at the price of reading the keys twice. The tiles are grouped into
*chunks*. One block counts its way through each, and a last block carries the totals across them.
"""

from typing import NamedTuple

from numba import cuda, int32, int64, uint64

from numba_scan.cuda.block.keys import BINS, RAW_TYPES, Order, key_reader
from numba_scan.cuda.block.rank import counter_bytes
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import load, registers, shared, store
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.sort.onesweep import parts as at
from numba_scan.cuda.sort.onesweep import tile as tiling
from numba_scan.cuda.sort.onesweep.parts import Parts, is_spare_pass, tile_count
from numba_scan.cuda.sort.onesweep.passes import Buffers, PassTypes, count_type, work_finder
from numba_scan.cuda.sort.onesweep.tile import Items, SharedTile, TileShape

CHUNK_BYTES = 8 * BINS
_IN_FLIGHT = 16  # loads of each thread


class Chunks(NamedTuple):
    # For each chunk and digit, an int64. At first it is twice the count in the chunk's last part,
    # plus 1 if that part began earlier. It becomes the count that is carried into the chunk.
    totals: int = 0
    tiles: int = 1  # in each chunk


_PARAMETERS = 0, Order(), Parts(), Buffers(), Chunks()


def build_count(moved: PassTypes) -> Kernel:
    (Count, COUNT_BYTES), KEY = count_type(moved.wide), moved.keys.size
    work_of, count_tile = work_finder(moved), tiling.tile_counter(moved.keys, BINS)
    digit_at = key_reader(moved.keys).digit_at

    @cuda.jit
    def count_chunk(
        pass_index: int64, order: Order, parts: Parts, buffers: Buffers, chunks: Chunks
    ) -> None:
        """Give each tile the counts of the tiles before it in both its chunk and its part."""
        if is_spare_pass(parts, pass_index):
            return
        counters, thread = shared(int32, 0), thread_index()
        first = cuda.blockIdx.x * chunks.tiles
        running, continues = 0, 1
        for tile in range(first, min(first + chunks.tiles, tile_count(parts))):
            work = work_of(parts, buffers, pass_index, tile)
            if work.tile == 0:
                running = continues = 0
            store(parts.states + (tile * BINS + thread) * COUNT_BYTES, Count(running))
            address = work.keys + work.tile * parts.tile_size * KEY
            running += count_tile(address, work.size, digit_at(order, work.digit_index), counters)
            cuda.syncthreads()
        store(chunks.totals + cuda.blockIdx.x * CHUNK_BYTES + 8 * thread, 2 * running + continues)

    return Kernel(count_chunk, _PARAMETERS, BINS, 4, counter_bytes(BINS))


def build_carry(_: None) -> Kernel:
    @cuda.jit
    def carry(pass_index: int64, control: int64, totals: int64, chunks: int64) -> None:
        if pass_index >= load(control + at.MOST_PASSES, int64):
            return
        column, words, carried = totals + 8 * thread_index(), registers(int64, _IN_FLIGHT), 0
        for first in range(0, chunks, _IN_FLIGHT):
            for item in unrolled(_IN_FLIGHT):
                words[item] = load(column + min(first + item, chunks - 1) * CHUNK_BYTES, int64)
            for item in unrolled(_IN_FLIGHT):
                if first + item < chunks:
                    store(column + (first + item) * CHUNK_BYTES, carried)
                    carried = (words[item] >> 1) + (words[item] & 1) * carried

    return Kernel(carry, (0, 0, 0, 0), BINS)


def build_scatter(spec: tuple[PassTypes, TileShape]) -> Kernel:
    moved, shape = spec
    Raw, Value, ITEMS = moved.keys.raw_type, RAW_TYPES[moved.value_size or 1], shape.items
    Count, COUNT_BYTES = count_type(moved.wide)
    take_tile = tiling.tile_taker(moved, device(lambda ticket, tiles: ticket))
    shared_tile = tiling.tile_allocator(moved, shape)
    load_keys, count_digits, rank_keys, scatter = tiling.tile_steps(moved, shape)

    @device
    def add_earlier_counts(tile: SharedTile, states: int64, chunks: Chunks) -> None:
        work, thread = tile.work[0], thread_index()
        if thread < BINS:
            prefix = load(states + (work.number * BINS + thread) * COUNT_BYTES, Count)
            chunk, within = divide(work.number, chunks.tiles)
            if work.tile > within:  # the part began in an earlier chunk
                carried = load(chunks.totals + chunk * CHUNK_BYTES + 8 * thread, uint64)
                prefix = Count(prefix + carried)
            tile.offsets[thread] += prefix
        cuda.syncthreads()

    @cuda.jit
    def scatter_tiles(
        pass_index: int64, order: Order, parts: Parts, buffers: Buffers, chunks: Chunks
    ) -> None:
        tile, items = shared_tile(), Items(registers(Raw, ITEMS), registers(Value, ITEMS))
        if is_spare_pass(parts, pass_index):
            return
        while True:
            if not take_tile(tile, parts, buffers, pass_index):
                return
            start = load_keys(tile, items, order, parts)
            rank_keys(tile, items, order, start, count_digits(tile, items, order))
            add_earlier_counts(tile, parts.states, chunks)
            scatter(tile, order)
            if not parts.owners:  # rows have a block for each tile
                return
            cuda.syncthreads()

    resources = shape.threads, shape.blocks_per_sm, tiling.shared_bytes(moved, shape)
    return Kernel(scatter_tiles, _PARAMETERS, *resources)
