"""The stages that sorts are built from: in one thread, in one block, and across many."""

from numba_scan.core.sort_problem import Offsets
from numba_scan.cuda.block import batch
from numba_scan.cuda.block import parts as at
from numba_scan.cuda.block.digits import BINS, order_arguments
from numba_scan.cuda.block.passes import Load
from numba_scan.cuda.kernels import (
    sort_batch,
    sort_histogram,
    sort_offsets,
    sort_onesweep,
    sort_tiny,
)
from numba_scan.cuda.kernels.sort_histogram import Rules
from numba_scan.cuda.runtime.driver import MOST_BLOCKS, Gpu
from numba_scan.cuda.sort import shapes
from numba_scan.cuda.sort.task import Pointers, Task
from numba_scan.cuda.sort.tuning import SortTuning
from numba_scan.cuda.sort.workspace import Workspace

Arguments = tuple[int, ...]  # the fields of one of the kernels' named tuples, which is faster

_WAVES = 4  # of blocks that share out segments, so that uneven shares even out


class Check:
    """Notes in a cleared control block whether the offsets are bad, and all segments tiny."""

    def __init__(self, gpu: Gpu, segments: int) -> None:
        self._launch, self._segments = gpu.kernel(sort_tiny.build_check, None), segments
        self._blocks = -(-segments // (sort_tiny.CHECK_THREADS * sort_tiny.CHECK_ITEMS))

    def run(self, stream: int, offsets: Offsets, length: int, control: int) -> None:
        table, entry_size, before, after = offsets
        whole = batch.OFFSETS, table, self._segments, before + length + after, entry_size, 0
        self._launch(self._blocks, stream, *whole, control)


class Batches:
    """Sorts the rows or segments of up to `capacity` keys, and registers longer segments."""

    def __init__(self, gpu: Gpu, tuning: SortTuning, task: Task, kind: int) -> None:
        values = 0 if task.makes_indices else task.cargo_size
        spec = shapes.batch_spec(tuning, task.order.format, values, task.length)
        self.capacity = spec.capacity
        if kind == batch.ROWS:
            rows_in_batch = min(spec.threads, spec.capacity // task.length)
            rows_in_batch = min(rows_in_batch, -(-task.rows // gpu.multiprocessors))
            self._blocks = min(-(-task.rows // rows_in_batch), MOST_BLOCKS)
        else:
            work = task.length + batch.SEGMENT_COST * task.segments
            most = _WAVES * spec.blocks_per_sm * gpu.multiprocessors
            self._blocks = min(-(-2 * work // spec.capacity), most)
        self._launch = gpu.kernel(sort_batch.build, spec)
        self._task, self._kind, self._order = task, kind, order_arguments(task.order)
        self._units = values and values // spec.cargo_unit

    def run(self, stream: int, pointers: Pointers, parts: Arguments) -> None:
        arguments = _in_block_arguments(self._task, pointers, self._kind, self._units, self._order)
        self._launch(self._blocks, stream, *arguments, *parts)


class Tiny:
    """Sorts the rows or segments of up to `batch.TINY` keys."""

    def __init__(self, gpu: Gpu, tuning: SortTuning, task: Task, kind: int) -> None:
        keys, values = task.order.format, 0 if task.makes_indices else task.cargo_size
        spec = sort_tiny.TinySpec(keys, values, tuning.tiny_blocks if keys.size <= 4 else 4)
        self._launch = gpu.kernel(sort_tiny.build, spec)
        self._blocks = -(-(task.segments or task.rows) // sort_tiny.THREADS)
        self._task, self._kind, self._order = task, kind, order_arguments(task.order)

    def run(self, stream: int, pointers: Pointers, control: int) -> None:
        arguments = _in_block_arguments(self._task, pointers, self._kind, 1, self._order)
        self._launch(self._blocks, stream, *arguments, control)


def _in_block_arguments(
    task: Task, pointers: Pointers, kind: int, units: int, order: Arguments
) -> Arguments:
    """`Moves`, `Order` and `Segments`."""
    indices = pointers.cargo_target if task.makes_indices else 0
    moves = *pointers[:4], units, indices, task.cargo_size, task.segments > 0
    number = task.segments or task.rows
    table, entry_size, before, _ = pointers.offsets
    return *moves, *order, kind, table, number, task.length, entry_size, before


class Passes:
    """Sorts parts: a histogram, and then as many passes as the longest plan could have.

    The parts are the task's rows or, given `shortest`, registered segments at least that long.
    Its bookkeeping takes `size` bytes, of which the first `zeroed` must be cleared.
    """

    def __init__(
        self, gpu: Gpu, tuning: SortTuning, task: Task, moved: Load, shortest: int = 0
    ) -> None:
        processors = gpu.multiprocessors
        spec = shapes.pass_spec(tuning, moved, task, processors)
        shape = spec.shape
        self._order = order_arguments(task.order)
        self._tile_size, self._is_ragged = shape.tile_size, shortest > 0
        row_tiles = -(-task.length // shape.tile_size)
        self._rows = task.rows, task.length, row_tiles
        parts, tiles = task.rows, task.rows * row_tiles
        if shortest:
            parts = min(task.length // shortest, task.segments or task.length)
            tiles = task.length // shape.tile_size + parts

        any_in_place = task.keys_in_place or task.cargo_in_place
        all_in_place = task.keys_in_place and (task.cargo_in_place or not task.cargo_size)
        self.rules = Rules(int(not all_in_place), int(any_in_place))
        self.steps = self._order.places + (self._order.places & self.rules.even)

        counts = BINS * (8 if moved.wide else 4)
        self._record_bytes = at.HISTOGRAMS + self._order.places * counts
        books = Workspace()
        books.take(parts * self._record_bytes)
        self._states = books.take(tiles * counts).offset
        self.zeroed = books.size
        self._owners = books.take(4 * tiles if shortest else 0).offset
        self._chunks = 0 if task.looks_back else min(tiles, 4 * processors)
        self._chunk_tiles = -(-tiles // max(self._chunks, 1))
        self._totals = books.take(self._chunks * sort_offsets.CHUNK_BYTES).offset
        self.size = books.size

        counting = shapes.histogram_spec(
            tuning, moved, task.length >= tuning.long_part and not task.segments
        )
        self._histogram = gpu.kernel(sort_histogram.build, counting)
        self._histogram_blocks = min(tiles, 1024 // counting.threads * processors)
        self._pass = gpu.kernel(sort_onesweep.build, spec)
        self._pass_blocks = min(tiles, shape.blocks_per_sm * processors) if shortest else tiles
        if self._chunks:
            self._count = gpu.kernel(sort_offsets.build_count, moved)
            self._carry = gpu.kernel(sort_offsets.build_carry, None)

    def parts(self, control: int, memory: int) -> Arguments:
        """The `Parts` whose bookkeeping is at `memory`."""
        owners = memory + self._owners if self._is_ragged else 0
        states = memory + self._states
        return control, memory, self._record_bytes, states, self._tile_size, owners, *self._rows

    def run(self, stream: int, parts: Arguments, route: Arguments, rules: Rules) -> None:
        control, totals, chunks = parts[0], parts[1] + self._totals, self._chunks
        self._histogram(self._histogram_blocks, stream, route[0], *self._order, *parts, *rules)
        arguments = *self._order, *parts, *route, totals, self._chunk_tiles
        for step in range(self.steps):
            if chunks:
                self._count(chunks, stream, step, *arguments)
                self._carry(1, stream, step, control, totals, chunks)
            self._pass(self._pass_blocks, stream, step, *arguments)
