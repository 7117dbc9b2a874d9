"""Work on Dask arrays that needs whole rows: rechunk so that they are, and map over them."""

import math
from collections.abc import Sequence

import dask
import dask.array as da
import numpy as np

from numba_scan.core.primitive import three
from numba_scan.dask.arrays import (
    UNKNOWN_SIZES,
    ChunkedCall,
    rechunk,
    rechunk_to_broadcast,
    refuse_segments,
    without_zeros,
)
from numba_scan.dask.graph import Graph, chunks_at, leading_chunks_at
from numba_scan.functions.quantile_primitive import reduced_axes


def map_rows(call: ChunkedCall) -> list[da.Array]:
    """The default for any primitive."""
    name, axis = call.primitive.name, call.primitive.row_axis(call.options)
    if axis is None:
        raise TypeError(f"{name} does not take Dask arrays; call it on chunks, with map_blocks")
    arrays = [value for value in call.inputs if isinstance(value, da.Array)]
    axis %= arrays[0].ndim

    arrays = _in_whole_rows(call, arrays, axis)
    lead = arrays[0]
    graph, blocks = Graph(name, arrays, *call.inputs, call.options, call.run), {}
    for index in np.ndindex(lead.numblocks):
        chunks = iter(leading_chunks_at(arrays, index))
        inputs = [next(chunks) if isinstance(value, da.Array) else value for value in call.inputs]
        blocks[index] = graph.add("rows", index, call.run, call.primitive, inputs, call.options)

    sizes = []
    for _, shape, _ in call.results:
        lengths = [*lead.chunks, *[(length,) for length in shape[lead.ndim :]]]
        if shape[axis] or not math.isnan(lead.shape[axis]):  # or else its length stays unknown
            lengths[axis] = (shape[axis],)
        sizes.append(tuple(lengths))
    return graph.arrays(blocks, sizes, call.metas(lead))


def topk(call: ChunkedCall) -> list[da.Array]:
    _, offsets, lengths = three(call.inputs)
    refuse_segments(offsets)
    return map_rows(call) if lengths is None else _with_values_per_row(call, call.options.axis)


def sample(call: ChunkedCall) -> list[da.Array]:
    return _with_values_per_row(call, -1)


def _with_values_per_row(call: ChunkedCall, axis: int) -> list[da.Array]:
    """Each array after the first has one value for each of its rows, or broadcasts to that."""
    keys, *others = call.inputs
    assert isinstance(keys, da.Array)
    axis %= keys.ndim
    (keys,) = _in_whole_rows(call, [keys], axis)
    rows = *keys.chunks[:axis], *keys.chunks[axis + 1 :]
    others = [rechunk_to_broadcast(value, rows) for value in others]
    graph, blocks = Graph(call.primitive.name, [keys, *others], call.options, call.run), {}
    has_axis = len(call.results[0].shape) == keys.ndim
    for index in np.ndindex(keys.numblocks):
        row = *index[:axis], *index[axis + 1 :]
        inputs = [*chunks_at([keys], index), *chunks_at(others, row)]
        task = graph.add("rows", index, call.run, call.primitive, inputs, call.options)
        blocks[index if has_axis else row] = task
    sizes = (*rows[:axis], (call.results[0].shape[axis],), *rows[axis:]) if has_axis else rows
    metas = [np.empty_like(meta, shape=(0,) * len(sizes)) for meta in call.metas(keys)]
    return graph.arrays(blocks, [sizes] * len(metas), metas)


def _in_whole_rows(call: ChunkedCall, arrays: Sequence[da.Array], axis: int) -> list[da.Array]:
    arrays = with_long_rows(arrays, axis, longest_row(arrays[0]))
    if arrays[0].numblocks[axis] > 1:
        raise ValueError(
            f"{call.primitive.name} needs each row in one chunk, but axis {axis} has "
            f"{arrays[0].shape[axis]:,} elements; if they fit in memory, call "
            f"rechunk({{{axis}: -1}}) first"
        )
    return arrays


def quantile(call: ChunkedCall) -> list[da.Array]:
    (array, _, offsets), options = three(call.inputs), call.options
    refuse_segments(offsets)
    assert isinstance(array, da.Array)
    reduced = reduced_axes(options, array.ndim)
    if len(reduced) == 1:
        (array,) = with_long_rows([array], reduced[0], longest_row(array))
    if any(array.numblocks[axis] > 1 for axis in reduced):
        raise ValueError(
            "a median or a quantile needs each row in one chunk; if a row fits in memory, call "
            f"rechunk({dict.fromkeys(reduced, -1)}) first"
        )

    kept = [axis for axis in range(array.ndim) if options.keepdims or axis not in reduced]
    graph, blocks = Graph("quantile", [array], options, call.run), {}
    for index in np.ndindex(array.numblocks):
        chunks = leading_chunks_at([array], index)
        position = *[0] * len(options.q_shape), *[index[axis] for axis in kept]
        blocks[position] = graph.add("rows", index, call.run, call.primitive, chunks, options)
    sizes = [(count,) for count in options.q_shape]
    sizes += [(1,) if axis in reduced else array.chunks[axis] for axis in kept]
    meta = np.empty_like(call.metas(array)[0], shape=(0,) * len(sizes))
    return graph.arrays(blocks, [tuple(sizes)], [meta])


def longest_row(array: da.Array) -> int:
    """A row may be longer than the chunks were, but not by more than Dask itself would choose."""
    return dask.utils.parse_bytes(str(dask.config.get("array.chunk-size"))) // array.itemsize


def with_long_rows(arrays: Sequence[da.Array], axis: int, longest: int = 0) -> list[da.Array]:
    """Give all arrays the same chunks along the first one's axes, and one along any further axis.

    A chunk becomes as long along `axis` as it can without holding more elements than before. But
    a row of up to `longest` elements is always made whole.
    """
    ndim = arrays[0].ndim
    if any(math.isnan(sum(array.shape[ndim:])) for array in arrays):
        raise ValueError(f"further axes must be whole, but {UNKNOWN_SIZES}")
    finest = max(arrays, key=lambda array: math.prod(array.numblocks[:ndim]))
    sizes: list[int | tuple[int, ...]] = [without_zeros(each) for each in finest.chunks[:ndim]]
    if math.isnan(finest.size) or not finest.size:
        sizes[axis] = -1
    elif finest.numblocks[axis] > 1 and (ndim > 1 or finest.shape[axis] <= longest):
        room, length = math.prod(finest.chunksize[:ndim]), finest.shape[axis]
        along = length if length <= longest else min(length, room)
        wanted = tuple(along if each == axis else "auto" for each in range(ndim))
        sizes = [*da.core.normalize_chunks(wanted, finest.shape[:ndim], room, np.dtype("u1"))]
    return [rechunk(array, (*sizes, *[-1] * (array.ndim - ndim))) for array in arrays]
