"""The first k keys of rows that are short beside k. A block sorts a row, and stores only those."""

from numba import cuda, int32, int64, uint8

from numba_scan.core.keys import inverse_function
from numba_scan.cuda.block.keys import Order
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import load, registers, shared, store
from numba_scan.cuda.ptx.words import opaque
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.select.strips import Rows, TopK, length_of, padding_writer
from numba_scan.cuda.sort.short.block_sort import BlockSortSpec, key_loader
from numba_scan.cuda.sort.short.tile import Tile, by_block


def build(spec: BlockSortSpec) -> Kernel:
    Raw, Key, SIZE = spec.keys.raw_type, spec.keys.radix_type, spec.keys.size
    method = by_block(spec.keys, spec.architecture)
    ITEMS, _, lay_out, sort_tile, _, slot_of, index_of, index_of_item = method
    load_keys, raw_of = key_loader(method, spec.keys), inverse_function(spec.keys, device)
    store_padding = padding_writer(spec.keys)

    @device
    def store_first(rows: Rows, top: TopK, count: int32, can_invert: bool) -> None:
        memory, row = lay_out(shared(uint8, 0)), int64(opaque(cuda.blockIdx.x))
        for item in range(ITEMS):
            if slot_of(item) >= count:
                break
            origin = int32(memory.words[index_of_item(item)] & memory.origin_mask)
            if can_invert:
                raw = Raw(raw_of(Key(memory.keys[index_of(origin)] ^ Key(rows.flip))))
            else:
                raw = load(rows.address + (row * rows.length + origin) * SIZE, Raw)
            store(top.values + (row * top.k + slot_of(item)) * SIZE, raw)
            store(top.indices + (row * top.k + slot_of(item)) * 8, int64(origin))

    @cuda.jit
    def sort_and_cut(rows: Rows, top: TopK, order: Order) -> None:
        row = int64(cuda.blockIdx.x)
        length = int32(length_of(rows, top.lengths, row))
        store_padding(top, row * top.k + length, (row + 1) * top.k, cuda.blockDim.x)
        if length:
            tile = Tile(row * rows.length, int32(0), length, int32(1))
            keys, memory = registers(Key, ITEMS), lay_out(shared(uint8, 0))
            can_invert = load_keys(rows.address, order, tile, memory, keys)
            sort_tile(keys, tile, memory, False)
            store_first(rows, top, int32(min(length, top.k)), can_invert)

    parameters, shared_bytes = (Rows(), TopK(), Order()), spec.shared_bytes(spec.threads)
    return Kernel(sort_and_cut, parameters, spec.threads, spec.blocks_per_sm, shared_bytes)
