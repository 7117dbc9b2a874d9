"""One pass of the radix sort, which reads each key once and writes it where its digit says.

This is Onesweep (Adinets and Merrill, 2022). A block ranks a tile in shared memory, learns from
the earlier tiles where each digit's keys go, and writes them out together.
"""

from typing import NamedTuple

from numba import cuda, int64

from numba_scan.cuda.block.keys import RAW_TYPES, Order
from numba_scan.cuda.ptx.instructions import follow_earlier_kernels
from numba_scan.cuda.ptx.memory import registers
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.sort.onesweep import tile as tiling
from numba_scan.cuda.sort.onesweep.lookback import LookBackPolicy, look_back_functions
from numba_scan.cuda.sort.onesweep.parts import Parts, is_spare_pass
from numba_scan.cuda.sort.onesweep.passes import Buffers, PassTypes
from numba_scan.cuda.sort.onesweep.tile import Items, TileShape


class PassSpec(NamedTuple):
    moved: PassTypes
    shape: TileShape
    policy: LookBackPolicy
    starts_early: bool  # whether it is set up while the kernel before it is ending


def build(spec: PassSpec) -> Kernel:
    moved, shape, policy, STARTS_EARLY = spec
    Raw, Value, ITEMS = moved.keys.raw_type, RAW_TYPES[moved.value_size or 1], shape.items
    publish_aggregate, look_back, faults = look_back_functions(moved, shape, policy)
    shared_tile = tiling.tile_allocator(moved, shape)
    take_tile = tiling.tile_taker(moved, faults.tile_for)
    load_keys, count_digits, rank_keys, scatter = tiling.tile_steps(moved, shape)

    @cuda.jit
    def onesweep(pass_index: int64, order: Order, parts: Parts, buffers: Buffers) -> None:
        tile, items = shared_tile(), Items(registers(Raw, ITEMS), registers(Value, ITEMS))
        if STARTS_EARLY:
            follow_earlier_kernels()
        if is_spare_pass(parts, pass_index):
            return
        while True:
            if not take_tile(tile, parts, buffers, pass_index):
                return
            start = load_keys(tile, items, order, parts)
            count = count_digits(tile, items, order)
            publish_aggregate(tile, parts.states, count)  # before ranking, so that few must wait
            rank_keys(tile, items, order, start, count)
            look_back(tile, parts.states, count, order)
            scatter(tile, order)
            if not parts.owners:  # rows have a block for each tile
                return
            cuda.syncthreads()

    parameters = 0, Order(), Parts(), Buffers()
    resources = shape.threads, shape.blocks_per_sm, tiling.shared_bytes(moved, shape)
    return Kernel(onesweep, parameters, *resources, starts_early=STARTS_EARLY)
