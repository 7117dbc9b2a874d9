"""Does a `SortProblem` on the GPU, as one task and, for awkward values, some gathers."""

import operator
from typing import Any

from numba_scan.core.layout import widest_access
from numba_scan.core.sort_problem import SortAddresses, SortProblem
from numba_scan.cuda.kernels import gather
from numba_scan.cuda.runtime.driver import Gpu
from numba_scan.cuda.runtime.queue import Queue
from numba_scan.cuda.sort import rounds
from numba_scan.cuda.sort.frugal import frugal_plan_for
from numba_scan.cuda.sort.plans import plan_for
from numba_scan.cuda.sort.task import Pointers, Task
from numba_scan.cuda.sort.workspace import Bases, Workspace


def sort(queue: Queue, problem: SortProblem, at: SortAddresses) -> None:
    make: type = _Carried
    facts: tuple[Any, ...] = (at.source in (at.target, at.indices),)
    if problem.values:
        arrays = list(zip(problem.values, at.value_sources, at.value_targets, strict=True))
        units = tuple([widest_access(*array) for array in arrays])
        in_place = tuple([source == target for _, source, target in arrays])
        if units == problem.values[:1]:
            facts += in_place
        else:
            make, facts = _Gathered, (*facts, in_place, units)
    rounds.run(queue, rounds.Recipe(make, facts, problem.length, problem.index_size), problem, at)


def index_size_for(length: int) -> int:
    return 4 if length <= 2**32 else 8


class Sorter:
    """The plan that sorts by each of a problem's orders in turn. `facts` complete a `Task`."""

    def __init__(self, gpu: Gpu, problem: SortProblem, space: Workspace, **facts: Any) -> None:
        shape = problem.rows, problem.length, problem.segments, problem.method != "two_pass"
        task = Task(problem.orders[0], *shape, problem.keys)._replace(**facts)
        self._own_keys = self._second = None
        with space.phase():
            if len(problem.orders) > 1:
                if not task.keeps_keys:
                    (self._own_keys,) = space.arrays(task.size, problem.dtype.itemsize)
                    task = task._replace(keeps_keys=True)
                self._second = plan_for(gpu, task.again_in_place(problem.orders[1]), space)
            self._first = (frugal_plan_for if space.is_tight else plan_for)(gpu, task, space)

    def run(self, stream: int, at: Pointers, bases: Bases) -> None:
        if self._own_keys:
            at = at._replace(key_target=self._own_keys.address(bases))
        self._first.run(stream, at, bases)
        if self._second:
            self._second.run(stream, at._replace(keys=at.key_target, cargo=at.cargo_target), bases)


class _Carried:
    """The indices or the one array of values, if any, move with the keys in every pass."""

    def __init__(
        self,
        gpu: Gpu,
        problem: SortProblem,
        space: Workspace,
        keys_in_place: bool,
        values_in_place: bool = False,
    ) -> None:
        self._sorter = Sorter(
            gpu,
            problem,
            space,
            cargo_size=problem.index_size or sum(problem.values),
            makes_indices=problem.index_size > 0,
            keys_in_place=keys_in_place,
            cargo_in_place=values_in_place,
        )

    def run(self, queue: Queue, at: SortAddresses, bases: Bases) -> None:
        cargo = (at.value_sources[0], at.value_targets[0]) if at.value_sources else (0, at.indices)
        pointers = Pointers(at.source, at.target, *cargo, at.offsets)
        self._sorter.run(queue.stream, pointers, bases)


class _Gathered:
    """Values that are wide or many are moved once, by the keys' indices, not in every pass."""

    def __init__(
        self,
        gpu: Gpu,
        problem: SortProblem,
        space: Workspace,
        keys_in_place: bool,
        values_in_place: tuple[bool, ...],
        units: tuple[int, ...],
    ) -> None:
        count, index_size = problem.rows * problem.length, index_size_for(problem.length)
        self._count, self._length = count, problem.length
        widest = max(map(operator.mul, problem.values, values_in_place))
        with space.phase():  # the indices must not crowd the copy of the widest out of idle memory
            are_idle = space.arrays(count, index_size, widest)[0].region > 0
        size = count * index_size
        self._indices = space.arrays(count, index_size)[0] if are_idle else space.take(size)
        self._sorter = Sorter(
            gpu,
            problem,
            space,
            cargo_size=index_size,
            makes_indices=True,
            keys_in_place=keys_in_place,
        )
        self._gathers = []
        for size, unit, in_place in zip(problem.values, units, values_in_place, strict=True):
            with space.phase():
                (spare,) = space.arrays(count * in_place, size)
            launch = gpu.kernel(gather.build, gather.GatherSpec(unit, index_size))
            self._gathers.append((launch, size, size // unit, spare))

    def run(self, queue: Queue, at: SortAddresses, bases: Bases) -> None:
        count, length, indices = self._count, self._length, self._indices.address(bases)
        pointers = Pointers(at.source, at.target, 0, indices, at.offsets)
        self._sorter.run(queue.stream, pointers, bases)
        arrays = zip(self._gathers, at.value_sources, at.value_targets, strict=True)
        for (launch, size, units, spare), source, target in arrays:
            if source == target:
                source = spare.address(bases)
                queue.gpu.copy(source, target, count * size, queue.stream)
            work = gather.Gather(target, source, indices, count * units, units, length, length)
            launch(gather.blocks_for(work), queue.stream, *work)
