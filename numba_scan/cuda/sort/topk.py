"""The first k keys of each row in sorted order, and their indices, on the GPU."""

import dataclasses
import functools

import numpy as np

from numba_scan.core.dtypes import DType
from numba_scan.core.keys import key_orders
from numba_scan.core.layout import Layout, dense
from numba_scan.core.sort_problem import SortAddresses, SortProblem
from numba_scan.cuda import copy
from numba_scan.cuda.block.digits import order_arguments
from numba_scan.cuda.kernels import gather, select
from numba_scan.cuda.runtime.driver import Gpu
from numba_scan.cuda.runtime.queue import Queue
from numba_scan.cuda.sort import rounds
from numba_scan.cuda.sort import tuning as tunings
from numba_scan.cuda.sort.run import Sorter, index_size_for
from numba_scan.cuda.sort.task import Pointers
from numba_scan.cuda.sort.workspace import Bases, Workspace
from numba_scan.interop import NUMPY, Array

_INDEX = np.dtype(np.int64)
_KEYS_PER_BLOCK = 1 << 13  # at least, so that adding up the histograms stays cheap


def topk(queue: Queue, problem: SortProblem, k: int, at: SortAddresses) -> None:
    """Fill `at.target` and `at.indices`, of shape (rows, k), with what a sort would put first."""
    tuning = tunings.sort_tuning(queue.gpu.architecture)
    room = k + k // 8 + tuning.select_slack
    if problem.length >= max(tuning.select_from, 4 * room) and len(problem.orders) == 1:
        recipe = rounds.Recipe(_Selected, (k, room), k, _INDEX.itemsize)
    elif k < problem.length:
        recipe = rounds.Recipe(_Truncated, (k,), k, _INDEX.itemsize)
    else:
        recipe = rounds.Recipe(_Whole, (), k, _INDEX.itemsize)
    rounds.run(queue, recipe, problem, at)


class _Whole:
    """Every key is wanted, so the rows are sorted straight into the results."""

    def __init__(self, gpu: Gpu, problem: SortProblem, space: Workspace) -> None:
        self._sorter = Sorter(gpu, problem, space, cargo_size=8, makes_indices=True)

    def run(self, queue: Queue, at: SortAddresses, bases: Bases) -> None:
        self._sorter.run(queue.stream, Pointers(at.source, at.target, 0, at.indices), bases)


class _Truncated:
    """The rows are sorted in scratch memory."""

    def __init__(self, gpu: Gpu, problem: SortProblem, space: Workspace, k: int) -> None:
        size = index_size_for(problem.length)
        self._problem, self._k, self._index = problem, k, np.dtype(f"u{size}")
        self._spots = space.arrays(problem.rows * problem.length, problem.dtype.itemsize, size)
        self._sorter = Sorter(gpu, problem, space, cargo_size=size, makes_indices=True)

    def run(self, queue: Queue, at: SortAddresses, bases: Bases) -> None:
        problem, (keys, indices) = self._problem, (spot.address(bases) for spot in self._spots)
        self._sorter.run(queue.stream, Pointers(at.source, keys, 0, indices), bases)
        shape = problem.rows, self._k, problem.length
        _copy_first(queue, at.target, problem.dtype, keys, problem.dtype, *shape)
        _copy_first(queue, at.indices, _INDEX, indices, self._index, *shape)


class _Selected:
    """Up to `room` keys of each row are chosen. Sorting them by index and then by key is stable."""

    def __init__(self, gpu: Gpu, problem: SortProblem, space: Workspace, k: int, room: int) -> None:
        self._problem, self._k, self._room = problem, k, room
        self._spots = space.arrays(problem.rows * room, problem.dtype.itemsize, 8)
        with space.phase():
            self._records = space.take(problem.rows * select.RECORD_BYTES)
        chosen, bits = dataclasses.replace(problem, length=room), (0, problem.length.bit_length())
        indices = dataclasses.replace(
            chosen,
            dtype=_INDEX,
            descending=False,
            bits=bits,
            orders=key_orders(_INDEX, False, bits),
        )
        self._by_index = Sorter(gpu, indices, space, keys_in_place=True)
        self._by_key = Sorter(
            gpu, chosen, space, cargo_size=8, keys_in_place=True, cargo_in_place=True
        )

    def run(self, queue: Queue, at: SortAddresses, bases: Bases) -> None:
        problem, room, dtype = self._problem, self._room, self._problem.dtype
        keys, indices = (spot.address(bases) for spot in self._spots)
        self._select(queue, at.source, self._records.address(bases), indices)
        self._by_index.run(queue.stream, Pointers(indices, indices), bases)
        padding, count = order_arguments(problem.orders[0]).padding, problem.rows * room
        work = gather.Gather(keys, at.source, indices, count, 1, room, problem.length, padding)
        spec = gather.GatherSpec(dtype.itemsize, 8)
        queue.launch(gather.build, spec, gather.blocks_for(work), *work)
        self._by_key.run(queue.stream, Pointers(keys, keys, indices, indices), bases)
        _copy_first(queue, at.target, dtype, keys, dtype, problem.rows, self._k, room)
        _copy_first(queue, at.indices, _INDEX, indices, _INDEX, problem.rows, self._k, room)

    def _select(self, queue: Queue, source: int, records: int, chosen: int) -> None:
        (order,), rows, length = self._problem.orders, self._problem.rows, self._problem.length
        filling = max(8 * queue.gpu.multiprocessors // rows, length >> 31)
        row_blocks = max(min(filling, length // _KEYS_PER_BLOCK), 1)
        queue.gpu.zero(records, rows * select.RECORD_BYTES, queue.stream)
        work = select.Selection(source, records, chosen, length, self._k, self._room, row_blocks)
        arguments, blocks = (*work, *order_arguments(order)), rows * row_blocks
        for step in _steps(order.width, (length - 1).bit_length(), self._room - self._k):
            queue.launch(select.build_step, order.format, blocks, *arguments, *step)
        queue.launch(select.build_collect, order.format, blocks, *arguments)


@functools.lru_cache(maxsize=256)
def _steps(ordinal_bits: int, index_bits: int, slack: int) -> list[select.Step]:
    """The digits from the top down, until a bin is sure to have at most `slack` keys too many."""
    steps: list[select.Step] = []
    for of_index, high in enumerate((ordinal_bits, index_bits)):
        while high and not (of_index and 1 << high <= slack):
            low = max(high - select.DIGIT_BITS, 0)
            steps.append(select.Step(len(steps), of_index, low, high))
            high = low
    return steps


def _copy_first(
    queue: Queue, target: int, dtype: DType, source: int, held: DType, *shape: int
) -> None:
    """`shape` is the number of rows, and their lengths in the target and in the source."""
    (rows, k, length), device = shape, queue.gpu.ordinal
    longer = Layout(held, (rows, k), (length * held.itemsize, held.itemsize))
    copy.copy(
        queue,
        Array(None, NUMPY, target, dense(dtype, (rows, k)), device),
        Array(None, NUMPY, source, longer, device),
    )
