"""Plans a sort on the GPU: turns a job into tasks, and chooses the algorithm for each."""

from numba_scan.core.array import Array
from numba_scan.core.dtypes import narrowest_index
from numba_scan.core.layout import widest_access
from numba_scan.core.problems import Sort
from numba_scan.cuda.arguments import address_of
from numba_scan.cuda.move.plan import gather
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.sort import counting, merge
from numba_scan.cuda.sort import tuning as tunings
from numba_scan.cuda.sort.hybrid import plan as hybrid
from numba_scan.cuda.sort.onesweep import plan as onesweep
from numba_scan.cuda.sort.onesweep.parts import CONTROL_BYTES, Parts
from numba_scan.cuda.sort.short import plan as short
from numba_scan.cuda.sort.task import Task
from numba_scan.cuda.sort.tuning import SortTuning


def sort(plan: Recorder, job: Sort) -> None:
    """The scratch that it takes is free again afterwards."""
    pairs = list(zip(job.values, job.value_targets, strict=True))
    with plan.phase():
        if not pairs:
            _sort_keys(plan, job, None, job.indices)
        elif len(pairs) == 1 and _can_travel(*pairs[0]):
            _sort_keys(plan, job, *pairs[0])
        else:
            # Values that are wide or many are moved once, by the keys' indices, not in every pass.
            indices = plan.empty(narrowest_index(job.keys.shape[1]), *job.keys.shape)
            _sort_keys(plan, job, None, indices)
            for source, target in pairs:
                with plan.phase():
                    is_in_place = source.address == target.address
                    gather(plan, target, plan.duplicate(source) if is_in_place else source, indices)


def _can_travel(source: Array, target: Array) -> bool:
    """Whether each value is one aligned access, so that it can go along with its key."""
    size = source.dtype.itemsize
    return widest_access(size, source.address, target.address) == size


def _sort_keys(plan: Recorder, job: Sort, values: Array | None, target: Array | None) -> None:
    """Sort by each of the job's orders in turn. `target` gets the values, or else the indices."""
    (first, *others), offsets = job.orders, job.offsets
    task = Task(
        first,
        rows=job.keys.shape[0],
        length=job.keys.shape[1],
        keys=job.keys.address,
        key_target=address_of(job.key_target),
        values=address_of(values),
        value_target=address_of(target),
        value_size=target.dtype.itemsize if target else 0,
        offsets=offsets,
        looks_back=job.method != "two_pass",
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
        elif task.length <= short.capacity(tuning, task):
            short.sort_rows(plan, tuning, task)
        elif counting.may_pay(tuning, task):
            counting.sort(plan, tuning, task)
        elif levels := merge.levels_for(plan, tuning, task):
            merge.sort_rows(plan, tuning, task, levels)
        elif hybrid.may_pay(tuning, task):
            hybrid.sort(plan, tuning, _keeping_keys(plan, task))
        else:
            passes = onesweep.prepare(plan, tuning, task)
            buffers = onesweep.allocate_buffers(plan, task, passes)
            onesweep.launch(plan, tuning, task, passes, buffers)


def _sort_segments(plan: Recorder, tuning: SortTuning, task: Task) -> None:
    capacity = short.capacity(tuning, task)
    if task.length <= capacity:
        short.sort_segments(plan, tuning, task, Parts(plan.zeroed(CONTROL_BYTES)))
        return
    passes = onesweep.prepare(plan, tuning, task, capacity + 1)
    buffers = onesweep.allocate_buffers(plan, task, passes)
    short.sort_segments(plan, tuning, task, passes.parts)
    onesweep.launch(plan, tuning, task, passes, buffers)
