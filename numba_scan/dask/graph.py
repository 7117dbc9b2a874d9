"""Collects tasks, and makes Dask arrays of them."""

from collections.abc import Callable, Mapping, Sequence
from operator import getitem
from typing import Any

import dask.array as da
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import List, Task, TaskRef

from numba_scan.core import threads

Index = tuple[int, ...]


class Graph:
    """The tasks of one call. `facts` are all that its result depends on, beside `inputs`."""

    def __init__(self, label: str, inputs: Sequence[da.Array], *facts: Any) -> None:
        self._label, self._inputs = label, inputs
        self._token = tokenize(*inputs, *facts)
        self._tasks: dict[Any, Task] = {}

    def add(self, step: str, index: Index, function: Callable[..., Any], *args: Any) -> TaskRef:
        """Add a task, and return what stands for its result. A list may hold such results."""
        key = (self._name(step), *index)
        self._tasks[key] = Task(key, _run, function, *map(_nest, args))
        return TaskRef(key)

    def arrays(
        self, blocks: Mapping[Index, TaskRef], likes: Sequence[tuple[Any, Any]]
    ) -> list[da.Array]:
        """Each of `blocks` is a tuple, with a chunk for each (chunk sizes, meta) of `likes`.

        No task may depend on any of `blocks`.
        """
        # For a single array, one task both makes a block and unpacks it.
        sources = {
            at: self._tasks.pop(ref.key) if len(likes) == 1 else ref for at, ref in blocks.items()
        }
        shared, arrays = self._name("steps"), []
        steps = HighLevelGraph.from_collections(shared, self._tasks, self._inputs)
        needs = {shared, *steps.dependencies[shared]}
        for number, (chunks, meta) in enumerate(likes):
            name = self._name(f"result-{number}")
            keys = {(name, *at, *[0] * (len(chunks) - len(at))): at for at in blocks}
            layer = {key: Task(key, getitem, sources[at], number) for key, at in keys.items()}
            graph = HighLevelGraph(
                {**steps.layers, name: layer}, {**steps.dependencies, name: needs}
            )
            arrays.append(da.Array(graph, name, chunks, meta=meta))
        return arrays

    def _name(self, step: str) -> str:
        return f"{self._label}-{step}-{self._token}"


def _nest(arg: Any) -> Any:
    return List(*map(_nest, arg)) if type(arg) is list else arg


def _run(function: Callable[..., Any], *args: Any) -> Any:
    with threads.sharing_cores():
        return function(*args)


def chunks_at(arrays: Sequence[da.Array], index: Index) -> list[TaskRef]:
    """The chunk of each array at `index`. Any further axes have only one."""
    return [TaskRef((a.name, *index, *[0] * (a.ndim - len(index)))) for a in arrays]
