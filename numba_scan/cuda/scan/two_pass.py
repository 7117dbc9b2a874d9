"""The two-pass method, reduce-then-scan, in which no block ever waits for another.

1. `reduce_tiles` publishes the aggregate of every tile.
2. `fold_checkpoints` folds the aggregates from left to right. This is the one serial step, so it
   publishes an inclusive prefix only for every `SPACING`th tile.
3. `scan_tiles` reads the input again. Every descriptor is valid by then, so it does not poll: it
   folds the aggregates from the last checkpoint on.

The tiles and the order of the fold are those of the single pass, so the bits are the same too.
"""

from typing import Any

from numba import cuda, int32, int64, uint32

from numba_scan.cuda.dialect import stream_waiter
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import ballot
from numba_scan.cuda.ptx.memory import offset, registers, shared
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import word_count
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.scan import tile as tiling
from numba_scan.cuda.scan.lookback import window_steps
from numba_scan.cuda.scan.protocol import protocol
from numba_scan.cuda.scan.tile import Control, Items, Tile, TileCode, TileSpec, states_of
from numba_scan.cuda.scan.tile_state import TileStates, descriptors
from numba_scan.operators.dialect import Compiled

SPACING = 32


def build_reduce(spec: TileSpec) -> Kernel:
    algebra, code = spec.algebra(), spec.tile_code()
    publish_aggregate = protocol(algebra, spec.tuning, code.columns, code.reads).publish_aggregate
    locate, load_and_scan = code.locate, code.scan
    wait_for_stream = stream_waiter(spec.architecture)
    Source, State, ITEMS, COLUMNS = algebra.Source, algebra.State, code.items, code.columns

    @cuda.jit
    def reduce_tiles(arrays: Any, control: Control) -> None:
        items = Items(registers(Source, ITEMS), registers(State, ITEMS))
        tile = locate(arrays, int64(cuda.blockIdx.x))
        wait_for_stream()
        aggregate, _ = load_and_scan(arrays, tile, items)
        publish_aggregate(states_of(control, COLUMNS), tile, aggregate, False, False)

    return tiling.tile_kernel(reduce_tiles, spec, code)


def _prefix_folder(spec: TileSpec, code: TileCode) -> Compiled:
    read_window, fold = window_steps(spec.algebra(), spec.tuning, code.reads)
    Carry, restore = spec.algebra().carrying.Carry, spec.algebra().carrying.restore
    COLUMNS, CAPACITY = code.columns, spec.tuning.threads * code.reads

    @device
    def fold_prefix(states: TileStates, tile: Tile, window: int32, prefixes: Any) -> None:
        """Put each column's exclusive prefix into `prefixes`, where thread `i` has column `i`.

        The first window holds an inclusive prefix: the last checkpoint, or else the first tile.
        """
        values = shared(Carry, CAPACITY)
        nearest = cuda.shared.array(COLUMNS, int32), cuda.shared.array(COLUMNS, int32)
        thread, width = uint32(thread_index()), int32(tile.width)
        windows = int32(uint32(tile.idx % SPACING) // uint32(window))
        for skipped in range(windows * window, -1, -window):
            if thread < width:
                nearest[0][thread] = nearest[1][thread] = window
            cuda.syncthreads()
            read_window(states, tile, window, skipped, values, nearest)
            cuda.syncthreads()
            if thread < width:
                own, inclusive = offset(values, thread), nearest[1][thread]
                found = inclusive < window
                start = restore(own[int32(inclusive * width)]) if found else prefixes[thread]
                prefixes[thread] = fold(start, own, width, inclusive)

    return fold_prefix


def build_scan(spec: TileSpec) -> Kernel:
    algebra, code = spec.algebra(), spec.tile_code()
    fold_prefix, wait_for_stream = _prefix_folder(spec, code), stream_waiter(spec.architecture)
    locate, load_and_scan, add_prefix_and_store = code.locate, code.scan, code.finish
    Source, State, ITEMS, COLUMNS = algebra.Source, algebra.State, code.items, code.columns

    @cuda.jit
    def scan_tiles(arrays: Any, control: Control) -> None:
        items = Items(registers(Source, ITEMS), registers(State, ITEMS))
        tile, prefixes = locate(arrays, int64(cuda.blockIdx.x)), shared(State, COLUMNS)
        wait_for_stream()
        aggregate, partial = load_and_scan(arrays, tile, items)
        if aggregate.needs_prefix:
            fold_prefix(states_of(control, COLUMNS), tile, int32(control.window), prefixes)
        cuda.syncthreads()
        add_prefix_and_store(arrays, tile, items, partial, prefixes)

    return tiling.tile_kernel(scan_tiles, spec, code)


def build_fold(spec: TileSpec) -> Kernel:
    combine = spec.algebra().combine
    (Carry, shorten, restore, normalise, spare_words) = spec.algebra().carrying
    address_of, _, _, publish_inclusive, read = descriptors(Carry, spare_words)
    BATCH = spec.tuning.checkpoint_batch
    if word_count(Carry) > 2:  # shared memory has room for fewer
        BATCH = min(BATCH, spec.tuning.threads)
    STRETCHES = BATCH // SPACING

    @device
    def fold(running: Any, stretch: Any, restarts: uint32) -> Any:
        """Add `SPACING` values to `running`. `restarts` has a bit for each that is inclusive."""
        if restarts:
            last = int32(31 - cuda.clz(restarts))
            running = restore(stretch[last])
            for index in range(last + 1, SPACING):
                running = combine(running, restore(stretch[index]))
        else:  # the same, but with a fixed count, which lets the loads run ahead
            for index in unrolled(SPACING):
                running = combine(running, restore(stretch[index]))
        return normalise(running)

    @cuda.jit
    def fold_checkpoints(states: TileStates) -> None:
        """A block for each column. One thread folds a batch while other warps fetch the next."""
        values, restarts = shared(Carry, BATCH), shared(uint32, STRETCHES)
        sums = shared(Carry, STRETCHES)
        column, thread = int64(cuda.blockIdx.x), thread_index()
        end = (states.tiles - 1) & -SPACING  # no tile follows a checkpoint beyond this
        _, inclusive, value = read(states, address_of(states, column, min(thread, end - 1)))
        running = restore(value)
        for start in range(0, end, BATCH):
            if thread < BATCH:
                values[thread], lanes = value, ballot(inclusive)
                if thread & 31 == 0:
                    restarts[thread >> 5] = lanes
            cuda.syncthreads()
            stretches = int32(min(end - start, BATCH) // SPACING)
            if thread < BATCH:
                following = min(start + BATCH + thread, end - 1)
                _, inclusive, value = read(states, address_of(states, column, following))
            elif thread == BATCH:
                upcoming = restarts[0]
                for stretch in range(stretches):
                    lanes, upcoming = upcoming, restarts[min(stretch + 1, STRETCHES - 1)]
                    running = fold(running, offset(values, stretch * SPACING), lanes)
                    sums[stretch] = shorten(running)
            cuda.syncthreads()
            if thread < stretches:
                index = start + thread * SPACING + SPACING - 1
                publish_inclusive(states, address_of(states, column, index), sums[thread])

    return Kernel(fold_checkpoints, (TileStates(),), BATCH + 32)
