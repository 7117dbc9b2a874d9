"""The single-pass scan, for every operator and axis.

A block owns one tile. It scans the tile in registers, publishes the aggregate, looks back for its
prefix, and stores the results. That is the *decoupled look-back* of Merrill and Garland
("Single-pass Parallel Prefix Scan with Decoupled Look-back", 2016).

CUDA promises no order among blocks, so a predecessor may not even have started. A block that has
waited long enough therefore scans that tile too, and publishes the aggregate in the owner's place.
That is the *decoupled fallback* of Smith, Levien and Owens ("Decoupled Fallback: A Portable
Single-Pass GPU Scan", 2025). With it, no order of blocks can hang the scan. docs/protocol.md has
the full argument.
"""

from typing import Any

from numba import cuda, int64

from numba_scan.cuda.dialect import stream_waiter
from numba_scan.cuda.ptx.memory import registers, shared
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.scan.faults import with_faults
from numba_scan.cuda.scan.protocol import protocol, set_aside
from numba_scan.cuda.scan.tile import Control, Items, Tile, TileSpec, states_of, tile_kernel


def build(spec: TileSpec) -> Kernel:
    algebra, code, tuning = spec.algebra(), spec.tile_code(), spec.tuning
    steps = with_faults(
        protocol(algebra, tuning, code.columns, code.reads), algebra, tuning.injection
    )
    tile_number, prepare, publish_aggregate, look_back = steps
    locate, load_and_scan, add_prefix_and_store = code.locate, code.scan, code.finish
    prefetch_later_tile, wait_for_stream = code.prefetch, stream_waiter(spec.architecture)
    Source, State, ITEMS, COLUMNS = algebra.Source, algebra.State, code.items, code.columns

    @cuda.jit
    def lookback_scan(arrays: Any, control: Control) -> None:
        items = Items(registers(Source, ITEMS), registers(State, ITEMS))
        aggregates, prefixes = shared(State, COLUMNS), shared(State, COLUMNS)
        number, states = tile_number(), states_of(control, COLUMNS)
        own = locate(arrays, number)
        wait_for_stream()
        prepare(states, own)

        # This loop almost always runs once. A fallback adds a turn for the predecessor that is
        # `stalled` tiles back. That overwrites `items`, so a last turn loads the own tile again.
        # As a loop, it needs registers for only one tile, and only one copy of the tile's code.
        stalled, has_prefix = int64(0), states.tiles == 1
        while True:
            tile, is_fallback = Tile(own.column, own.idx - stalled, own.width), stalled > 0
            aggregate, partial = load_and_scan(arrays, tile, items)
            if has_prefix:
                break
            if not is_fallback:
                prefetch_later_tile(arrays, number)
                own_aggregate = set_aside(own, aggregate, aggregates)
            publish_aggregate(states, tile, aggregate, is_fallback, control.in_place != 0)
            stalled = look_back(states, own, own_aggregate, control.window, stalled, prefixes)
            has_prefix = stalled == 0
            if has_prefix and not is_fallback:
                break
        add_prefix_and_store(arrays, own, items, partial, prefixes)

    return tile_kernel(lookback_scan, spec, code)
