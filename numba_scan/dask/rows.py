"""The default for a primitive on Dask arrays: rechunk so that rows are whole, and map over them."""

import math
from collections.abc import Sequence

import dask
import dask.array as da
import numpy as np

from numba_scan.dask.arrays import ChunkedCall, rechunk, without_zeros
from numba_scan.dask.graph import Graph, leading_chunks_at
from numba_scan.dispatch import eager


def map_rows(call: ChunkedCall) -> list[da.Array]:
    name, axis = call.primitive.name, call.primitive.row_axis(call.options)
    if axis is None:
        raise TypeError(f"{name} does not take Dask arrays like this; compute them first")
    arrays = [value for value in call.inputs if isinstance(value, da.Array)]
    axis %= arrays[0].ndim

    # A row may be longer than the chunks were, but not by more than Dask itself would choose.
    allowed = dask.utils.parse_bytes(str(dask.config.get("array.chunk-size"))) // arrays[0].itemsize
    arrays = with_long_rows(arrays, axis, longest=allowed)
    lead = arrays[0]
    if lead.numblocks[axis] > 1:
        raise ValueError(
            f"{name} needs each row in one chunk, but axis {axis} has {lead.shape[axis]:,} "
            f"elements; if they fit in memory, call rechunk({{{axis}: -1}}) first"
        )

    graph, blocks = Graph(name, arrays, *call.inputs, call.options, call.device), {}
    for index in np.ndindex(lead.numblocks):
        chunks = iter(leading_chunks_at(arrays, index))
        inputs = [next(chunks) if isinstance(value, da.Array) else value for value in call.inputs]
        arguments = call.primitive, inputs, call.options, (), call.device
        blocks[index] = graph.add("rows", index, eager.apply, *arguments)

    sizes = []
    for _, shape, _ in call.results:
        lengths = [*lead.chunks, *[(length,) for length in shape[lead.ndim :]]]
        if shape[axis] or not math.isnan(lead.shape[axis]):
            lengths[axis] = (shape[axis],)
        sizes.append(tuple(lengths))
    return graph.arrays(blocks, sizes, call.metas(lead))


def with_long_rows(arrays: Sequence[da.Array], axis: int, longest: int = 0) -> list[da.Array]:
    """The arrays in the same chunks along the first one's axes, with any further axes whole.

    The chunks are as long along `axis` as they can be without growing. A row of up to `longest`
    elements is made whole in any case.
    """
    ndim = arrays[0].ndim
    finest = max(arrays, key=lambda array: math.prod(array.numblocks[:ndim]))
    sizes: list[int | tuple[int, ...]] = [without_zeros(each) for each in finest.chunks[:ndim]]
    if math.isnan(finest.size) or not finest.size:
        sizes[axis] = -1
    elif finest.numblocks[axis] > 1 and (ndim > 1 or finest.shape[axis] <= longest):
        sizes = [*_long_in(axis, finest.chunksize[:ndim], finest.shape[axis], longest)]
    return [rechunk(array, (*sizes, *[-1] * (array.ndim - ndim))) for array in arrays]


def _long_in(axis: int, chunk: Sequence[int], length: int, longest: int) -> list[int]:
    """A shape with about as many elements as `chunk`, but which is longest along `axis`."""
    shape, room = list(chunk), math.prod(chunk)
    shape[axis] = length if length <= longest else min(length, room)
    room = max(room // shape[axis], 1)
    for other in reversed(range(len(shape))):
        if other != axis:
            shape[other] = min(shape[other], room)
            room //= shape[other]
    return shape
