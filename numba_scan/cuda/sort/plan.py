"""Plans a sort on the GPU: turns a problem into tasks, and chooses the algorithm for each."""

from numba_scan.core.layout import widest_access
from numba_scan.core.problems import SortAddresses, SortProblem
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.sort import across_blocks, counting, gather, hybrid, in_block, merge, shapes
from numba_scan.cuda.sort import tuning as tunings
from numba_scan.cuda.sort.parts import CONTROL_BYTES, Parts
from numba_scan.cuda.sort.task import Task
from numba_scan.cuda.sort.tuning import SortTuning


def sort(plan: Recorder, problem: SortProblem, at: SortAddresses) -> None:
    """Plan the whole of `problem`. The scratch that it takes is free again afterwards."""
    arrays = list(zip(problem.values, at.value_sources, at.value_targets, strict=True))
    with plan.phase():
        if not arrays:
            _sort_keys(plan, problem, at, 0, at.indices, problem.index_size)
        elif len(arrays) == 1 and _access_size(*arrays[0]) == problem.values[0]:
            size, source, target = arrays[0]
            _sort_keys(plan, problem, at, source, target, size)
        else:
            # Values that are wide or many are moved once, by the keys' indices, not in every pass.
            index_size = index_size_for(problem.length)
            indices = plan.scratch(problem.rows * problem.length * index_size)
            _sort_keys(plan, problem, at, 0, indices, index_size)
            for array in arrays:
                _gather(plan, problem, indices, index_size, *array)


def index_size_for(length: int) -> int:
    return 4 if length <= 2**32 else 8


def _access_size(size: int, source: int, target: int) -> int:
    """The widest pieces in which elements of `size` bytes can be moved between two arrays."""
    return widest_access(size, source % 16, target % 16)


def _gather(
    plan: Recorder,
    problem: SortProblem,
    indices: int,
    index_size: int,
    size: int,
    source: int,
    target: int,
) -> None:
    count, length = problem.rows * problem.length, problem.length
    with plan.phase():
        if source == target:
            source = plan.scratch(count * size)
            plan.copy_bytes(source, target, count * size)
        unit = _access_size(size, source, target)
        units = size // unit
        work = gather.Gather(target, source, indices, count * units, units, length)
        spec = gather.GatherSpec(unit, index_size)
        plan.launch(gather.build, spec, gather.blocks_for(work), *work)


def _sort_keys(
    plan: Recorder,
    problem: SortProblem,
    at: SortAddresses,
    values: int,
    value_target: int,
    value_size: int,
) -> None:
    """Sort by each of the problem's orders in turn, with at most one array beside the keys."""
    first, *others = problem.orders
    task = Task(
        first,
        problem.rows,
        problem.length,
        keys=at.source,
        key_target=at.target if problem.keys else 0,
        values=values,
        value_target=value_target,
        value_size=value_size,
        segments=problem.segments,
        offsets=at.offsets,
        looks_back=problem.method != "two_pass",
    )
    with plan.phase():
        if others:
            task = _keeping_keys(plan, task)
        sort_task(plan, task)
        for order in others:
            sort_task(plan, task.again_in_place(order))


def _keeping_keys(plan: Recorder, task: Task) -> Task:
    """`task`, with scratch for the sorted keys if the caller does not want them."""
    if task.key_target:
        return task
    return task._replace(key_target=plan.scratch(task.size * task.order.format.size))


def sort_task(plan: Recorder, task: Task) -> None:
    tuning = tunings.sort_tuning(plan.gpu.architecture)
    with plan.phase():
        if task.segments:
            _sort_segments(plan, tuning, task)
        elif task.length <= in_block.capacity(tuning, task):
            in_block.sort_rows(plan, tuning, task)
        elif _can_be_counted(tuning, task):
            _counting_sort(plan, tuning, task)
        elif levels := merge.levels_for(plan, tuning, task):
            merge.sort_rows(plan, tuning, task, levels)
        elif hybrid.may_pay(tuning, task):
            hybrid.sort(plan, tuning, _keeping_keys(plan, task))
        else:
            passes = across_blocks.prepare(plan, tuning, task)
            buffers = across_blocks.allocate_buffers(plan, task, passes)
            across_blocks.launch(plan, tuning, task, passes, buffers)


def _sort_segments(plan: Recorder, tuning: SortTuning, task: Task) -> None:
    capacity = in_block.capacity(tuning, task)
    if task.length <= capacity:
        in_block.sort_segments(plan, tuning, task, Parts(plan.zeroed(CONTROL_BYTES)))
        return
    passes = across_blocks.prepare(plan, tuning, task, capacity + 1)
    buffers = across_blocks.allocate_buffers(plan, task, passes)
    in_block.sort_segments(plan, tuning, task, passes.parts)
    across_blocks.launch(plan, tuning, task, passes, buffers)


def _can_be_counted(tuning: SortTuning, task: Task) -> bool:
    """Whether equal keys are alike in every bit, and have few enough values to count each."""
    family, size = task.order.format
    if task.rows > 1 or task.value_size or family != "integer" or size > 2:
        return False
    return task.order.width == 8 * size and task.length >= tuning.counting_from[size - 1]


def _counting_sort(plan: Recorder, tuning: SortTuning, task: Task) -> None:
    size = task.order.format.size
    spec = shapes.count_spec(tuning, size)
    arguments = task.length, task.order.flip, plan.zeroed(8 * (256**size + 1))
    readers = min(-(-task.length >> 14), max(plan.gpu.multiprocessors // spec.slices, 1))
    plan.launch(counting.build_count, spec, readers * spec.slices, task.keys, *arguments)
    vectors = task.length * size // 16 + 2
    blocks = -(-vectors // (counting.FILL_THREADS * counting.FILL_VECTORS))
    plan.launch(counting.build_fill, size, blocks, task.key_target, *arguments)
