"""The task graph of a scan. No chunk waits for another chunk's results, only for totals."""

import math
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import TaskRef

from numba_scan.dask.graph import Graph, Index, chunks_at
from numba_scan.dask.scan_steps import Steps

# One task folds at most this much. So it stays small however wide the totals are, and Dask can
# finish and free the first chunks of a long array before it has loaded the last.
FOLD_CHUNKS = 128
FOLD_BYTES = 16 << 20


def scan_arrays(
    steps: Steps,
    arrays: Sequence[da.Array],
    initial: Sequence[Any] | None,
    exclusive: bool,
    include_initial: bool,
) -> list[da.Array]:
    """`arrays` have the same chunks. Each `initial` is a scalar, or is chunked like their rows."""
    axis, sizes = steps.axis, list(arrays[0].chunks)
    lazy = [value for value in initial or () if isinstance(value, da.Array)]
    graph = Graph("scan", [*arrays, *lazy], steps, initial, exclusive, include_initial)
    across = sizes[:axis] + sizes[axis + 1 :]
    total_bytes = math.prod(map(max, across)) * sum(dtype.itemsize for dtype in steps.working)
    group = min(max(FOLD_BYTES // max(total_bytes, 1), 1), FOLD_CHUNKS)

    blocks: dict[Index, TaskRef] = {}
    for rows in np.ndindex(*map(len, across)):
        line = [(*rows[:axis], at, *rows[axis:]) for at in range(len(sizes[axis]))]
        inputs = [chunks_at(arrays, index) for index in line]
        opening = None
        if initial is not None or exclusive or include_initial:
            values = initial and [
                chunks_at([value], rows)[0] if isinstance(value, da.Array) else value
                for value in initial
            ]
            opening = graph.add("opening", line[0], steps.opening, inputs[0], values)
        results = _inclusive(graph, steps, line, inputs, opening if initial else None, group)
        if exclusive:
            results = _move_up(graph, steps, line, results, opening)
        elif include_initial:
            results[0] = graph.add("prepend", line[0], steps.prepend, opening, results[0], False)
        blocks.update(zip(line, results, strict=True))

    sizes[axis] = (sizes[axis][0] + include_initial, *sizes[axis][1:])
    metas = [np.empty_like(arrays[0]._meta, dtype=dtype) for dtype in steps.results]
    return graph.arrays(blocks, [(tuple(sizes), meta) for meta in metas])


def _inclusive(
    graph: Graph,
    steps: Steps,
    line: list[Index],
    inputs: list[Any],
    opening: TaskRef | None,
    group: int,
) -> list[TaskRef]:
    if steps.scans_first:
        inputs = [
            graph.add("alone", at, steps.alone, x) for at, x in zip(line, inputs, strict=True)
        ]
    totals = [
        graph.add("reduce", at, steps.reduce, x) for at, x in zip(line[:-1], inputs, strict=False)
    ]
    folded, carries = opening, [(opening, 0)]
    for first in range(0, len(totals), group):
        some = totals[first : first + group]
        folded = graph.add("fold", line[first], steps.fold, some, folded)
        carries += [(folded, position) for position in range(len(some))]
    return [
        graph.add("apply", at, steps.apply, x, *carry)
        for at, x, carry in zip(line, inputs, carries, strict=True)
    ]


def _move_up(
    graph: Graph, steps: Steps, line: list[Index], results: list[TaskRef], opening: TaskRef | None
) -> list[TaskRef]:
    """A carry need not be rounded as the result before it is, so that result itself is moved."""
    edges = [
        graph.add("edge", at, steps.last, x) for at, x in zip(line[:-1], results, strict=False)
    ]
    return [
        graph.add("prepend", at, steps.prepend, edge, x, True)
        for at, edge, x in zip(line, [opening, *edges], results, strict=True)
    ]
