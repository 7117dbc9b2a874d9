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
from numba_scan.cuda.kernels import select
from numba_scan.cuda.runtime.queue import Queue
from numba_scan.cuda.sort import gather
from numba_scan.cuda.sort import tuning as tunings
from numba_scan.cuda.sort.plan import index_size_for, sort, sort_task
from numba_scan.cuda.sort.task import Task
from numba_scan.interop import NUMPY, Array

_INDEX = np.dtype(np.int64)
_KEYS_PER_BLOCK = 1 << 13  # at least, so that adding up the histograms stays cheap


def topk(queue: Queue, problem: SortProblem, k: int, at: SortAddresses) -> None:
    """Fill `at.target` and `at.indices`, of shape (rows, k), with what a sort would put first."""
    tuning = tunings.sort_tuning(queue.gpu.architecture)
    rows, length, dtype = problem.rows, problem.length, problem.dtype
    room = k + k // 8 + tuning.select_slack
    if length >= max(tuning.select_from, 4 * room) and len(problem.orders) == 1:
        # Up to `room` keys of each row are chosen. Sorting by index and then by key is stable.
        keys, indices = queue.scratch(rows * room * dtype.itemsize), queue.scratch(rows * room * 8)
        _select(queue, problem, k, room, at.source, indices)
        (by_index,) = key_orders(_INDEX, False, (0, length.bit_length()))
        sort_task(queue, Task(by_index, rows, room, indices, indices))
        padding = order_arguments(problem.orders[0]).padding
        work = gather.Gather(keys, at.source, indices, rows * room, 1, room, length, padding)
        spec = gather.GatherSpec(dtype.itemsize, 8)
        queue.launch(gather.build, spec, gather.blocks_for(work), *work)
        sort_task(queue, Task(problem.orders[0], rows, room, keys, keys, indices, indices, 8))
        _copy_first(queue, at.target, dtype, keys, dtype, rows, k, room)
        _copy_first(queue, at.indices, _INDEX, indices, _INDEX, rows, k, room)
    elif k < length:
        size = index_size_for(length)
        keys, indices = (queue.scratch(rows * length * n) for n in (dtype.itemsize, size))
        whole = dataclasses.replace(problem, keys=True, index_size=size)
        sort(queue, whole, SortAddresses(at.source, keys, indices))
        _copy_first(queue, at.target, dtype, keys, dtype, rows, k, length)
        _copy_first(queue, at.indices, _INDEX, indices, np.dtype(f"u{size}"), rows, k, length)
    else:
        sort(queue, dataclasses.replace(problem, keys=True, index_size=8), at)


def _select(
    queue: Queue, problem: SortProblem, k: int, room: int, source: int, chosen: int
) -> None:
    (order,), rows, length = problem.orders, problem.rows, problem.length
    filling = max(8 * queue.gpu.multiprocessors // rows, length >> 31)
    row_blocks = max(min(filling, length // _KEYS_PER_BLOCK), 1)
    records = queue.zeroed(rows * select.RECORD_BYTES)
    work = select.Selection(source, records, chosen, length, k, room, row_blocks)
    arguments, blocks = (*work, *order_arguments(order)), rows * row_blocks
    for step in _steps(order.width, (length - 1).bit_length(), room - k):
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
