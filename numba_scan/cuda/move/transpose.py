"""Copies between two layouts whose innermost axes differ, through a tile in shared memory."""

from typing import NamedTuple

from numba import cuda, int32, int64

from numba_scan.cuda.block.keys import RAW_TYPES
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx.memory import load_once, registers, shared, store
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.runtime.compiler import Kernel

THREADS, TILE_BITS = 256, 11
ITEMS = (1 << TILE_BITS) // THREADS


class Axis(NamedTuple):
    length: int = 0
    target_stride: int = 0
    source_stride: int = 0
    tile_bits: int = 0  # a tile spans 2 to this power
    tiles: int = 0


def build(size: int) -> Kernel:
    Element = RAW_TYPES[size]
    CELLS = 3 << TILE_BITS - 1  # with a spare one after each line of at least two

    @cuda.jit
    def transpose(target: int64, source: int64, read: Axis, written: Axis, outer: Axis) -> None:
        """Neighbouring threads read along the axis `read`, and write along `written`."""
        tile, elements = shared(Element, CELLS), registers(Element, ITEMS)
        rest, read_tile = divide(int64(cuda.blockIdx.x), read.tiles)
        plane, written_tile = divide(rest, written.tiles)
        x, y = read_tile << read.tile_bits, written_tile << written.tile_bits
        source += plane * outer.source_stride + x * read.source_stride + y * written.source_stride
        target += plane * outer.target_stride + x * read.target_stride + y * written.target_stride
        width, height = int32(1 << read.tile_bits), int32(1 << written.tile_bits)
        last_x = int32(min(read.length - x, width) - 1)
        last_y = int32(min(written.length - y, height) - 1)

        for item in unrolled(ITEMS):
            index = int32(item * THREADS + thread_index())
            across = min(int32(index & (width - 1)), last_x)
            down = min(int32(index >> read.tile_bits), last_y)
            address = source + across * read.source_stride + down * written.source_stride
            elements[item] = load_once(address, Element)
        for item in unrolled(ITEMS):
            index = int32(item * THREADS + thread_index())
            tile[int32(index + (index >> read.tile_bits))] = elements[item]
        cuda.syncthreads()
        for item in unrolled(ITEMS):
            index = int32(item * THREADS + thread_index())
            across, down = int32(index >> written.tile_bits), int32(index & (height - 1))
            if across <= last_x and down <= last_y:
                address = target + across * read.target_stride + down * written.target_stride
                store(address, tile[int32(down * (width + 1) + across)])

    return Kernel(transpose, (0, 0, Axis(), Axis(), Axis()), THREADS)
