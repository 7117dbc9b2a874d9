"""Plans the sorts of rows and segments that fit one block."""

import functools

from numba_scan.core.keys import KeyFormat
from numba_scan.cuda.block.digits import order_arguments
from numba_scan.cuda.runtime.driver import MOST_BLOCKS
from numba_scan.cuda.runtime.planner import GpuPlanner
from numba_scan.cuda.sort import batch, block_sort, offsets, thread_sort
from numba_scan.cuda.sort.batch import Moves, Segments
from numba_scan.cuda.sort.block_sort import BatchSpec
from numba_scan.cuda.sort.parts import Parts
from numba_scan.cuda.sort.shapes import shared_budget
from numba_scan.cuda.sort.task import Task
from numba_scan.cuda.sort.tuning import SortTuning

_WAVES = 4  # of blocks that share out segments, so that uneven shares even out


def capacity(tuning: SortTuning, task: Task) -> int:
    """The most keys that one block sorts. Longer rows and segments need passes."""
    return _batch_spec(tuning, task).capacity


def sort_rows(plan: GpuPlanner, tuning: SortTuning, task: Task) -> None:
    """Sort rows of at most `capacity` keys."""
    rows = Segments(batch.ROWS, 0, task.rows, task.length)
    if task.length <= batch.TINY and task.rows > 1:
        _sort_in_threads(plan, tuning, task, rows, 0)
    else:
        _sort_in_blocks(plan, tuning, task, rows, Parts())


def sort_segments(plan: GpuPlanner, tuning: SortTuning, task: Task, parts: Parts) -> None:
    """Check the offsets, sort the segments that fit a block, and register the others in `parts`."""
    table = task.offsets
    segments = Segments(batch.OFFSETS, table.address, task.segments, task.length, table.size)
    blocks = -(-task.segments // (offsets.THREADS * offsets.ITEMS))
    plan.launch(offsets.build, None, blocks, *segments, parts.control, *plan.offsets_report())
    _sort_in_threads(plan, tuning, task, segments, parts.control)
    _sort_in_blocks(plan, tuning, task, segments, parts)


def sort_listed(plan: GpuPlanner, tuning: SortTuning, task: Task, table: int, parts: Parts) -> None:
    """The same for the runs whose starts and ends a kernel has listed at `table`."""
    _sort_in_blocks(plan, tuning, task, Segments(batch.LISTED_RUNS, table, 1, task.length), parts)


def _sort_in_threads(
    plan: GpuPlanner, tuning: SortTuning, task: Task, segments: Segments, control: int
) -> None:
    keys = task.order.format
    spec = thread_sort.TinySpec(
        keys, _moved_bytes(task), tuning.tiny_blocks if keys.size <= 4 else 4
    )
    blocks = -(-segments.number // thread_sort.THREADS)
    arguments = *_moves(task, 1), *order_arguments(task.order), *segments, control
    plan.launch(thread_sort.build, spec, blocks, *arguments)


def _sort_in_blocks(
    plan: GpuPlanner, tuning: SortTuning, task: Task, segments: Segments, parts: Parts
) -> None:
    spec, multiprocessors = _batch_spec(tuning, task), plan.gpu.multiprocessors
    if segments.kind == batch.ROWS:
        rows_in_batch = min(spec.threads, spec.capacity // task.length)
        rows_in_batch = min(rows_in_batch, -(-task.rows // multiprocessors))
        blocks = min(-(-task.rows // rows_in_batch), MOST_BLOCKS)
    else:
        work = task.length + batch.SEGMENT_COST * task.segments
        blocks = min(-(-2 * work // spec.capacity), _WAVES * spec.blocks_per_sm * multiprocessors)
    moves = _moves(task, _moved_bytes(task) // max(spec.value_unit, 1))
    arguments = *moves, *order_arguments(task.order), *segments, *parts
    plan.launch(block_sort.build, spec, blocks, *arguments)


def _moved_bytes(task: Task) -> int:
    return 0 if task.makes_indices else task.value_size


def _moves(task: Task, value_units: int) -> Moves:
    arrays = task.keys, task.key_target, task.values, task.value_target
    indices = task.value_target if task.makes_indices else 0
    return Moves(*arrays, value_units, indices, task.value_size, int(task.segments > 0))


def _batch_spec(tuning: SortTuning, task: Task) -> BatchSpec:
    """The first shape that holds a whole row, or else the largest."""
    specs = _batch_specs(tuning, task.order.format, _moved_bytes(task))
    return next((spec for spec in specs if task.length <= spec.capacity), specs[-1])


@functools.cache
def _batch_specs(tuning: SortTuning, keys: KeyFormat, value_size: int) -> list[BatchSpec]:
    unit, specs = min(value_size, keys.radix_type.bitwidth // 8), []
    for threads, items, blocks, *_ in tuning.batch_shapes:
        room = shared_budget(tuning, blocks) - block_sort.fixed_bytes(threads)
        slots = threads * min(items, room // (threads * block_sort.slot_bytes(keys)))
        specs.append(BatchSpec(keys, unit, threads, slots, blocks, tuning.longest_short))
    return specs
