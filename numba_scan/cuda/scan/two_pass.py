"""The two-pass method, reduce-then-scan, in which no block ever waits for another.

1. `reduce_tiles` publishes the aggregate of every tile.
2. `fold_checkpoints` folds the aggregates from left to right. This is the one serial step, so it
   publishes an inclusive prefix only for every `SPACING`th tile.
3. `scan_tiles` reads the input again. Every descriptor is valid by then, so it does not poll: it
   folds the aggregates from the last checkpoint on.

The tiles and the order of the fold are those of the single pass, so the bits are the same too.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint32

from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import ballot
from numba_scan.cuda.ptx.memory import offset, registers, shared
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.scan.lookback import window_steps
from numba_scan.cuda.scan.protocol import protocol
from numba_scan.cuda.scan.spec import (
    KernelParts,
    ScanSpec,
    Setup,
    kernel_parts,
    scan_kernel,
    stream_waiter,
)
from numba_scan.cuda.scan.tile import Items, Tile
from numba_scan.cuda.scan.tile_state import TileStates, descriptors
from numba_scan.operators.algebra import Algebra, Operator, algebra
from numba_scan.operators.dialect import Compiled

SPACING = 32


class CheckpointSpec(NamedTuple):
    operator: Operator
    batch: int
    architecture: int


def build_reduce(spec: ScanSpec) -> Kernel:
    return first_pass(kernel_parts(spec))


def build_fold(spec: CheckpointSpec) -> Kernel:
    return checkpoints(algebra(spec.operator, dialect(spec.architecture)), spec.batch)


def build_scan(spec: ScanSpec) -> Kernel:
    return second_pass(kernel_parts(spec))


def first_pass(parts: KernelParts) -> Kernel:
    rules, code, tuning, architecture, _, unpack, _ = parts
    publish_aggregate = protocol(rules, tuning, code).publish_aggregate
    wait_for_stream = stream_waiter(architecture)
    locate, load_and_scan = code.locate, code.scan
    Source, State, ITEMS = rules.Source, rules.State, code.items

    @cuda.jit
    def reduce_tiles(
        sources: Any, targets: Any, initial: Any, heads: int64, memory: Any, setup: Setup
    ) -> None:
        arrays, states = unpack(sources, targets, initial, heads, memory, setup)
        items = Items(registers(Source, ITEMS), registers(State, ITEMS))
        tile = locate(arrays, int64(cuda.blockIdx.x))
        wait_for_stream()
        aggregate, _ = load_and_scan(arrays, tile, items)
        publish_aggregate(states, tile, aggregate, False, False)

    return scan_kernel(reduce_tiles, parts)


def _prefix_folder(parts: KernelParts) -> Compiled:
    read_window, fold = window_steps(parts.algebra, parts.tuning, parts.code)
    Carry, restore = parts.algebra.carrying.Carry, parts.algebra.carrying.restore
    COLUMNS, CAPACITY = parts.code.columns, parts.tuning.threads * parts.code.reads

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


def second_pass(parts: KernelParts) -> Kernel:
    rules, code, _, architecture, _, unpack, store_initial = parts
    fold_prefix, wait_for_stream = _prefix_folder(parts), stream_waiter(architecture)
    locate, load_and_scan, add_prefix_and_store = code.locate, code.scan, code.finish
    Source, State, ITEMS, COLUMNS = rules.Source, rules.State, code.items, code.columns

    @cuda.jit
    def scan_tiles(
        sources: Any, targets: Any, initial: Any, heads: int64, memory: Any, setup: Setup
    ) -> None:
        arrays, states = unpack(sources, targets, initial, heads, memory, setup)
        items = Items(registers(Source, ITEMS), registers(State, ITEMS))
        prefixes = shared(State, COLUMNS)
        tile = locate(arrays, int64(cuda.blockIdx.x))
        wait_for_stream()
        aggregate, partial = load_and_scan(arrays, tile, items)
        if aggregate.needs_prefix:
            fold_prefix(states, tile, int32(setup.window), prefixes)
        cuda.syncthreads()
        add_prefix_and_store(arrays, tile, items, partial, prefixes)
        store_initial(arrays, setup)

    return scan_kernel(scan_tiles, parts)


def checkpoints(rules: Algebra, batch: int) -> Kernel:
    combine, (Carry, shorten, restore, settle, spare_words) = rules.combine, rules.carrying
    access = descriptors(Carry, spare_words)
    address_of, publish_inclusive, read = access.address_of, access.publish_inclusive, access.read
    BATCH, STRETCHES = batch, batch // SPACING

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
        return settle(running)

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

    return Kernel(fold_checkpoints, (TileStates(0, 0, 0, 0),), BATCH + 32)
