"""Plans for the indices of one long row, which add a pass to need less scratch."""

import numpy as np

from numba_scan.cuda.block.digits import order_arguments
from numba_scan.cuda.kernels import copy, sort_merge
from numba_scan.cuda.runtime.driver import Gpu
from numba_scan.cuda.sort import tuning as tunings
from numba_scan.cuda.sort.plans import LongRows, TopDigitsFirst, method_for, plan_for
from numba_scan.cuda.sort.task import Plan, Pointers, Task
from numba_scan.cuda.sort.workspace import ALIGNMENT, Bases, Workspace


def frugal_plan_for(gpu: Gpu, task: Task, space: Workspace) -> Plan:
    if task.rows == 1 and not task.keeps_keys and task.length <= 2**32:
        method = method_for(tunings.sort_tuning(gpu.architecture), task)
        with space.phase():
            if task.cargo_size == 8 and method is TopDigitsFirst:
                return Widened(gpu, task, space)
            # Two passes write the keys only once, and so need only one copy of them anyway.
            copies_keys_twice = method in (LongRows, TopDigitsFirst) and task.order.width > 16
            if task.cargo_size == 4 and copies_keys_twice:
                return Merged(gpu, task, space)
    return plan_for(gpu, task, space)


class Widened:
    """64-bit keys are sorted in the result's memory, and then their 32-bit indices replace them."""

    def __init__(self, gpu: Gpu, task: Task, space: Workspace) -> None:
        self._length = task.length
        (self._narrow,) = space.arrays(task.length, 4)
        self._plan = plan_for(gpu, task._replace(keeps_keys=True, cargo_size=4), space)
        spec = copy.CopySpec(np.dtype(np.uint32), np.dtype(np.int64), 1, False, gpu.architecture)
        self._widen = gpu.kernel(copy.build, spec)

    def run(self, stream: int, at: Pointers, bases: Bases) -> None:
        length, narrow = self._length, self._narrow.address(bases)
        self._plan.run(stream, Pointers(at.keys, at.cargo_target, 0, narrow), bases)
        blocks = -(-length // (copy.THREADS * copy.ITEMS))
        self._widen(blocks, stream, at.cargo_target, narrow, 0, length, *copy.Axis(length, 8, 4))


class Merged:
    """The row is sorted as two sides, whose 32-bit indices are merged into the result.

    Until then the result's memory is idle. The right side is as long as can have its spare keys and
    indices there. The left goes first, and so can also use the room that the right will fill.
    """

    def __init__(self, gpu: Gpu, task: Task, space: Workspace) -> None:
        self._key_size, self._order = task.order.format.size, order_arguments(task.order)
        idle = 4 * task.length - ALIGNMENT
        right = idle // (self._key_size + 4)
        self._sides = []
        for length in (task.length - right, right):
            keys, indices = space.arrays(length, self._key_size, 4)
            with space.phase(borrowed=idle):
                plan = plan_for(gpu, task._replace(length=length, keeps_keys=True), space)
            self._sides.append((plan, keys, indices, length))

        items = tunings.sort_tuning(gpu.architecture).merge_items
        spec = sort_merge.MergeSpec(task.order.format, items)
        self._tiles = -(-task.length // spec.tile_size)
        self._cuts = space.take(8 * (self._tiles + 1))
        self._cut = gpu.kernel(sort_merge.build_cut, spec)
        self._merge = gpu.kernel(sort_merge.build_merge, spec)

    def run(self, stream: int, at: Pointers, bases: Bases) -> None:
        bases = *bases, at.cargo_target + -at.cargo_target % ALIGNMENT
        source = at.keys
        sides: list[int] = []
        for plan, *spots, length in self._sides:
            keys, indices = (spot.address(bases) for spot in spots)
            plan.run(stream, Pointers(source, keys, 0, indices), bases)
            source += length * self._key_size
            sides += sort_merge.Side(keys, indices, length)
        arguments = *sides, *self._order, self._cuts.address(bases)
        self._cut(self._tiles // sort_merge.THREADS + 1, stream, *arguments)
        self._merge(self._tiles, stream, *arguments, at.cargo_target)
