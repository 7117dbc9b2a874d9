"""Collects tasks, and makes Dask arrays of them."""

from collections.abc import Callable, Mapping, Sequence
from operator import getitem
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import List, Task, TaskRef

from numba_scan.core import threads
from numba_scan.dask.arrays import Input, Sizes
from numba_scan.dask.chunks import plain

Index = tuple[int, ...]


class Graph:
    """The tasks of one call. Its result depends on nothing but `inputs` and `facts`."""

    def __init__(self, label: str, inputs: Sequence[Input], *facts: Any) -> None:
        self._label, self._token = label, tokenize(*inputs, *facts)
        self._inputs = [value for value in inputs if isinstance(value, da.Array)]
        self._tasks: dict[Any, Task] = {}

    def add(self, step: str, index: Index, function: Callable[..., Any], *args: Any) -> TaskRef:
        """Add a task, and return what stands for its result. A list may hold such results."""
        key = (self._name(step), *index)
        self._tasks[key] = Task(key, _run, function, *map(_nest, args))
        return TaskRef(key)

    def arrays(
        self, blocks: Mapping[Index, TaskRef], sizes: Sequence[Sizes], metas: Sequence[Any]
    ) -> list[da.Array]:
        """Each of `blocks` is a tuple with a chunk of every result. No task may depend on it."""
        if len(metas) == 1:  # one task can both make a block and unpack it
            blocks = {index: self._tasks.pop(block.key) for index, block in blocks.items()}
            layer, dependencies = self._tasks, self._inputs
        else:
            shared = self._name("steps")
            steps = HighLevelGraph.from_collections(shared, self._tasks, self._inputs)
            layer, dependencies = {}, [Delayed(shared, steps)]
        arrays = []
        for number, (chunks, meta) in enumerate(zip(sizes, metas, strict=True)):
            name = self._name(f"result-{number}")
            keys = {(name, *_padded(index, len(chunks))): block for index, block in blocks.items()}
            tasks = {key: Task(key, getitem, block, number) for key, block in keys.items()}
            graph = HighLevelGraph.from_collections(name, layer | tasks, dependencies)
            arrays.append(da.Array(graph, name, chunks, meta=meta))
        return arrays

    def _name(self, step: str) -> str:
        return f"{self._label}-{step}-{self._token}"


def chunks_at(values: Sequence[Input], index: Index) -> list[Any]:
    """The chunk of each array that broadcasts to the block at `index`. Scalars stay as they are."""
    return [
        _chunk(value, index[len(index) - value.ndim :]) if isinstance(value, da.Array) else value
        for value in values
    ]


def leading_chunks_at(arrays: Sequence[da.Array], index: Index) -> list[Task]:
    """The chunk of each array at `index` of its first axes. Any further axes have only one."""
    return [_chunk(array, _padded(index, array.ndim)) for array in arrays]


def item(sequence: TaskRef, position: int) -> Task:
    """What stands for one item of a task's result."""
    return Task(None, getitem, sequence, position)


def _chunk(array: da.Array, index: Index) -> Task:
    """A Dask array's meta may be wrong about its chunks, so the task that reads one checks it."""
    index = tuple(at if count > 1 else 0 for at, count in zip(index, array.numblocks, strict=True))
    return Task(None, plain, TaskRef((array.name, *index)))


def _padded(index: Index, ndim: int) -> Index:
    return (*index, *[0] * (ndim - len(index)))


def _nest(arg: Any) -> Any:
    return List(*map(_nest, arg)) if type(arg) is list else arg


def _run(function: Callable[..., Any], *args: Any) -> Any:
    with threads.sharing_cores(), np.errstate(all="ignore"):
        return function(*args)
