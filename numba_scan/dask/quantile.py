"""`median` and `quantile` of Dask arrays: each task gets whole rows."""

import dask.array as da
import numpy as np

from numba_scan.dask.arrays import ChunkedCall
from numba_scan.dask.graph import Graph, leading_chunks_at
from numba_scan.dask.rows import longest_row, with_long_rows
from numba_scan.functions.quantile import reduced_axes


def quantile(call: ChunkedCall) -> list[da.Array]:
    (array,), options = call.inputs, call.options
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
