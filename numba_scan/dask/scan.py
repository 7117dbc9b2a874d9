"""The task graph of a scan: reduce each chunk, fold the totals into carries, and apply them.

No chunk waits for another chunk's results, only for totals. Nothing here needs the chunks' sizes.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import TaskRef

from numba_scan.core import dtypes
from numba_scan.dask import arrays as chunked
from numba_scan.dask.arrays import ChunkedCall, Input
from numba_scan.dask.chunks import Chunks
from numba_scan.dask.graph import Graph, Index, chunks_at, item
from numba_scan.dask.products import Product, Recurrence
from numba_scan.dask.rows import map_rows
from numba_scan.dask.scan_steps import FloatSum, Steps
from numba_scan.functions.scan import ScanOptions
from numba_scan.operators import associativity
from numba_scan.operators.snapshot import Snapshot

# One task folds at most this much. So it stays small however wide the totals are, and Dask can
# finish and free the first chunks of a long array before it has loaded the last.
FOLD_CHUNKS = 128
FOLD_BYTES = 16 << 20


def scan(call: ChunkedCall) -> list[da.Array]:
    count, options = len(call.results), call.options
    chunked.refuse_segments(*call.inputs[-2:])
    if options.transform:
        raise TypeError("transform= is not supported for Dask arrays; use map_blocks first")
    if options.indices:
        if isinstance(call.inputs[1], da.Array):
            raise TypeError(
                "with return_indices, the initial value of a Dask array must be a scalar"
            )
        return map_rows(call)
    sources, initial = call.inputs[:count], call.inputs[count:-2]
    shapes = [getattr(source, "shape", ()) for source in sources]
    if len({tuple(np.nan_to_num(shape, nan=-1)) for shape in shapes}) > 1:
        if any(np.isnan(shape).any() for shape in shapes):
            raise ValueError(f"cannot broadcast arrays of unknown size: {chunked.UNKNOWN_SIZES}")
        sources = da.broadcast_arrays(*sources)
    if options.axis is None:
        sources = [chunked.flatten(source) for source in sources]
    own = tuple(result.dtype for result in call.results)
    options = options._replace(axis=(options.axis or 0) % len(call.results[0].shape), dtypes=own)
    for_floats = {"add": FloatSum, "multiply": Product}.get(options.op, Steps)
    steps = for_floats if dtypes.kind(own[0]) in "fc" else Steps
    return _scan(call, steps(options, call.run), sources, initial)


def recurrence(call: ChunkedCall) -> list[da.Array]:
    a, b, initial, *segments = call.inputs
    chunked.refuse_segments(*segments)
    (result,), given = call.results, call.options
    axis = given.axis % len(result.shape)
    options = ScanOptions("multiply", axis, (result.dtype,), given.method, reverse=given.reverse)
    pairs = zip(*[getattr(each, "shape", ())[::-1] for each in (a, b)], strict=False)
    unknown = tuple(-axis for axis, pair in enumerate(pairs, 1) if np.isnan(pair).all())
    return _scan(call, Recurrence(options, call.run, given, unknown), [a, b], [initial])


def _scan(
    call: ChunkedCall, steps: Steps, sources: Sequence[Input], initial: Sequence[Input]
) -> list[da.Array]:
    axis, options = steps.axis, steps.options
    arrays = [source for source in sources if isinstance(source, da.Array)]
    sizes = chunked.common_sizes(arrays)
    across = sizes[:axis] + sizes[axis + 1 :]
    sources = [chunked.rechunk_to_broadcast(source, sizes) for source in sources]
    initial = [chunked.rechunk_to_broadcast(value, across) for value in initial]

    graph = Graph(call.primitive.name, [*sources, *initial], steps)
    rows_per_chunk = np.nanprod([np.max(lengths) for lengths in across])
    total_bytes = int(rows_per_chunk) * sum(dtype.itemsize for dtype in steps.working)
    group = min(max(FOLD_BYTES // max(total_bytes, 1), 1), FOLD_CHUNKS)
    order = range(len(sizes[axis]))[:: -1 if options.reverse else 1]
    blocks: dict[Index, TaskRef] = {}
    for rows in np.ndindex(*map(len, across)):
        line = _Line(graph, [(*rows[:axis], at, *rows[axis:]) for at in order], group)
        inputs = [chunks_at(sources, index) for index in line.indices]
        results = _scan_line(line, steps, inputs, chunks_at(initial, rows), sizes[axis])
        blocks.update(zip(line.indices, results, strict=True))

    lengths = list(sizes[axis])
    lengths[order[0]] += options.include_initial
    sizes = (*sizes[:axis], tuple(lengths), *sizes[axis + 1 :])
    like = max(arrays, key=lambda array: array.ndim)
    return graph.arrays(blocks, [sizes] * len(call.results), call.metas(like))


class _Line:
    """Adds tasks for chunks that follow each other along the axis, in the order of the scan."""

    def __init__(self, graph: Graph, indices: Sequence[Index], group: int) -> None:
        self.graph, self.indices, self._group = graph, indices, group

    def map(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[TaskRef]:
        """Add a task for each chunk in turn, until the shortest of `arguments` ends."""
        calls = zip(self.indices, *arguments, strict=False)
        return [self.graph.add(function.__name__, at, function, *args) for at, *args in calls]

    def fold(self, advance: Callable[..., Any], totals: list[TaskRef], first: Any) -> list[Any]:
        """What comes before each chunk: `first`, and then that advanced by each total in turn."""
        carries = [first]
        for start in range(0, len(totals), self._group):
            some = totals[start : start + self._group]
            arguments = _fold, advance, carries[-1], some
            folded = self.graph.add(advance.__name__, self.indices[start], *arguments)
            carries += [item(folded, position) for position in range(len(some))]
        return carries


def _scan_line(
    line: _Line, steps: Steps, inputs: list[Any], initial: list[Any], lengths: Sequence[int]
) -> list[TaskRef]:
    options, is_seeded = steps.options, initial[0] is not None
    opening = None
    if is_seeded or options.exclusive or options.include_initial:
        (opening,) = line.map(steps.opening, inputs, [initial])
    first = opening if is_seeded else None
    if isinstance(options.op, Snapshot) and len(inputs) > 1:
        # A chunk of known size has at least one element, but one of unknown size may have none.
        enough = None if math.isnan(sum(lengths)) else associativity.ELEMENTS
        heads = line.map(steps.head, inputs[:enough])
        (first,) = line.map(steps.check_operator, [heads], [first])

    if steps.scans_first:
        inputs = line.map(steps.alone, inputs)
    carries = line.fold(steps.advance, line.map(steps.total, inputs[:-1]), first)
    results = line.map(steps.apply, inputs, carries)

    if options.exclusive:
        # A carry may be rounded differently from the result before it, so pass that result on.
        edges = line.fold(_latest, line.map(steps.last, results[:-1]), opening)
        return line.map(steps.prepend, edges, results)
    if options.include_initial:
        results[:1] = line.map(steps.prepend, [opening], results)
    return results


def _fold(
    advance: Callable[..., Chunks], carry: Chunks | None, totals: Sequence[Chunks | None]
) -> tuple[Chunks | None, ...]:
    """The carry after each total. An empty chunk has None for a total, and changes nothing."""
    carries = []
    for total in totals:
        if total is not None:
            carry = advance(carry, total)
        carries.append(carry)
    return tuple(carries)


def _latest(earlier: Chunks, later: Chunks) -> Chunks:
    return later
