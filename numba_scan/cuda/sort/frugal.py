"""Plans for the indices of one long row, which add a pass to need less scratch."""

import numpy as np

from numba_scan.cuda.kernels import copy
from numba_scan.cuda.kernels.sort_merge import Side
from numba_scan.cuda.runtime.driver import Gpu
from numba_scan.cuda.sort import tuning as tunings
from numba_scan.cuda.sort.merge import Merge, Outlet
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

    The left side goes first, so its spare keys and indices can use the room that the right will
    fill. Until the merge, the result's memory is idle too:

    - With 32-bit keys, the right side is as long as can have its spares there.
    - With 64-bit keys, that would leave the left side too long. So the indices are *parked* there,
      and copied out over the spares before the merge. Of n keys, the left side's l then need
      20 l bytes, and the right's r need 8 n + 12 r. The two are equal when r is 3/8 of n.
    """

    def __init__(self, gpu: Gpu, task: Task, space: Workspace) -> None:
        self._gpu, self._length = gpu, task.length
        self._key_size = task.order.format.size
        self._parks = parks = self._key_size == 8
        idle = 0 if parks else 4 * task.length - ALIGNMENT
        right = 3 * task.length // 8 if parks else idle // (self._key_size + 4)
        self._sides = []
        for length in (task.length - right, right):
            keys, indices = space.arrays(length, self._key_size, 0 if parks else 4)
            with space.phase(borrowed=idle):
                plan = plan_for(gpu, task._replace(length=length, keeps_keys=True), space)
            self._sides.append((plan, keys, indices, length))
        (self._unparked,) = space.arrays(task.length if parks else 0, 4)

        self._merge = Merge(gpu, task.order, task.length, [Outlet(step=4, unit=4, index_size=4)])
        self._cuts = space.take(self._merge.scratch_bytes)

    def run(self, stream: int, at: Pointers, bases: Bases) -> None:
        bases = *bases, at.cargo_target + -at.cargo_target % ALIGNMENT
        start, unparked = 0, self._unparked.address(bases)
        sides = []
        for plan, *spots, length in self._sides:
            keys, indices = (spot.address(bases) for spot in spots)
            target = indices
            if self._parks:
                target, indices = at.cargo_target + 4 * start, unparked + 4 * start
            plan.run(stream, Pointers(at.keys + start * self._key_size, keys, 0, target), bases)
            sides.append(Side(keys, self._key_size, length, start, indices))
            start += length
        if self._parks:
            self._gpu.copy(unparked, at.cargo_target, 4 * self._length, stream)
        indices_at = sides[0].cargo, sides[1].cargo, at.cargo_target
        self._merge.run(stream, self._cuts.address(bases), sides, [indices_at])
