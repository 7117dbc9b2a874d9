"""The default for a primitive on Dask arrays: rechunk so that rows are whole, and map over them."""

import math
from collections.abc import Sequence

import dask
import dask.array as da
import numpy as np

from numba_scan.dask.arrays import UNKNOWN_SIZES, ChunkedCall, rechunk, without_zeros
from numba_scan.dask.graph import Graph, leading_chunks_at


def map_rows(call: ChunkedCall) -> list[da.Array]:
    name, axis = call.primitive.name, call.primitive.row_axis(call.options)
    if axis is None:
        raise TypeError(f"{name} does not take Dask arrays; call it on chunks, with map_blocks")
    arrays = [value for value in call.inputs if isinstance(value, da.Array)]
    axis %= arrays[0].ndim

    arrays = with_long_rows(arrays, axis, longest_row(arrays[0]))
    lead = arrays[0]
    if lead.numblocks[axis] > 1:
        raise ValueError(
            f"{name} needs each row in one chunk, but axis {axis} has {lead.shape[axis]:,} "
            f"elements; if they fit in memory, call rechunk({{{axis}: -1}}) first"
        )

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
