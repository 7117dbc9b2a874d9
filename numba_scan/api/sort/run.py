"""Runs a checked sort: gets its arrays into rows, and calls a back end."""

import functools
import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from numba_scan.api import placement
from numba_scan.api.call import Call
from numba_scan.api.options import Device, resolve_method, stream_handle
from numba_scan.api.placement import begin
from numba_scan.api.sort import rows
from numba_scan.api.sort.rules import Request, direct_problem
from numba_scan.arrays import ADAPTERS, HOST, NUMPY, Array
from numba_scan.dtypes import native
from numba_scan.layout import Layout, dense, dense_like
from numba_scan.sort_problem import SortAddresses, SortProblem

_WORTH_THE_GPU = 1 << 20  # host keys; fewer are sorted sooner than they are sent


@functools.cache
def _back_end(module: str) -> Any:
    """Each is imported on first use. The GPU's needs numba-cuda, which may be missing."""
    return importlib.import_module(f"numba_scan.{module}")


def _begin(arrays: list[Array], offsets: Array | None, device: Device, stream: Any) -> Call:
    if offsets is not None and offsets.device != HOST:  # host offsets may go with keys on a GPU
        arrays.append(offsets)
    keys = arrays[0]
    return begin(arrays, device, stream, keys.device == HOST and keys.layout.size >= _WORTH_THE_GPU)


def _sort(
    call: Any,
    problem: SortProblem,
    sources: Sequence[Array],
    targets: Sequence[Array],
    outs: Sequence[Array],
    offsets: Array | None,
    device: Device,
) -> None:
    """Takes arrays and not addresses, so that temporary ones live until the back end returns."""
    offsets = None if offsets is None else rows.offset_rows(call, offsets, targets)
    first = targets[0].address
    at = SortAddresses(
        sources[0].address,
        *((first, 0) if problem.keys else (0, first)),
        tuple([values.address for values in sources[1:]]),
        tuple([values.address for values in targets[1:]]),
        *(() if offsets is None else (offsets.address, offsets.layout.dtype.itemsize)),
    )
    if call.device == HOST and device == "cuda":  # too large for the GPU, so in pieces
        call.sort(problem, at)
    elif call.device == HOST:
        _back_end("cpu.sort").sort(problem, at, device is None)
    else:
        used = [*sources, *targets, *(() if offsets is None else [offsets])]
        _back_end("cuda.sort.run").sort(call.queue, problem, _with_room(at, outs, used))


def _with_room(at: SortAddresses, outs: Sequence[Array], used: Sequence[Array]) -> SortAddresses:
    """`at`, with what the GPU's back end must know to keep its scratch down."""
    if outs[0].device == HOST:  # the copies on the GPU are then the arrays, and not scratch
        return at
    copied = rows.copied_bytes(used)
    return at._replace(idle=rows.idle_memory(outs, used), copied=copied) if copied else at


def sort_directly(a: Any, axis: Any, descending: bool, stream: Any, method: Any) -> Any:
    """Sort dense rows on a GPU, or return None if `a` needs the general path.

    A small sort takes less time than that path's checks, so the commonest call skips them.
    """
    adapter = ADAPTERS.get(type(a))
    if adapter is None or adapter is NUMPY or type(axis) is not int:
        return None
    keys = adapter.wrap(a)
    layout = keys.layout
    problem = direct_problem(layout, axis, descending, resolve_method(method))
    if problem is None or keys.device == HOST or keys.address % layout.dtype.itemsize:
        return None
    call = placement.GpuCall([keys], keys.device, None if stream is None else stream_handle(stream))
    try:
        result = call.result(keys, layout)
        at = SortAddresses(keys.address, result.address)
        _back_end("cuda.sort.run").sort(call.queue, problem, at)
    finally:
        call.close()
    return result.owner


def run_sort(
    request: Request,
    sources: list[Array],
    outs: Sequence[Array] | None,
    offsets: Array | None,
    device: Device,
    stream: Any,
) -> Sequence[Array]:
    """Sort the keys `sources[0]`, and move the rest with them. Returns `outs`, or new arrays."""
    problem, keys = request.problem, sources[0]
    with _begin([*sources, *(outs or ())], offsets, device, stream) as call:
        results = outs or [
            call.result(keys, request.result),
            *[call.result(values, dense_like(values.layout)) for values in sources[1:]],
        ]
        if problem.rows and problem.length:
            in_rows = _as_rows(call, request, sources, results, are_new=not outs)
            _sort(call, problem, *in_rows, results, offsets, device)
    for out in outs or ():
        out.adapter.mark_written(out)
    return results


def _as_rows(
    call: Call, request: Request, arrays: list[Array], outs: Sequence[Array], are_new: bool
) -> tuple[list[Array], list[Array]]:
    sources, targets, layouts = [_keys(request, arrays[0])], [outs[0]], [request.rows]
    for values, out in zip(arrays[1:], outs[1:], strict=True):
        if values.layout.nbytes:
            sources.append(rows.as_bytes(values))
            targets.append(rows.as_bytes(out))
            dtype, shape, _ = sources[-1].layout
            axes = *request.axes, *range(len(request.axes), len(shape))
            layouts.append(dense(dtype, shape, axes))
    return rows.paired_rows(call, sources, targets, layouts, are_new)


def _keys(request: Request, keys: Array) -> Array:
    return keys if keys.layout.shape == request.rows.shape else rows.flattened(keys)


def run_argsort(
    request: Request,
    keys: Array,
    result: Layout,
    out: Array | None,
    offsets: Array | None,
    device: Device,
    stream: Any,
) -> Array:
    problem = request.problem
    with _begin([keys] if out is None else [keys, out], offsets, device, stream) as call:
        indices = out or call.result(keys, result)
        if problem.rows and problem.length:
            dtype = native(result.dtype) if result.dtype.itemsize >= 4 else np.dtype(np.int32)
            layouts = request.rows, dense(dtype, result.shape, request.axes)
            source, target = rows.index_rows(call, _keys(request, keys), indices, layouts, not out)
            _sort(call, problem, [source], [target], [indices], offsets, device)
    if out:
        out.adapter.mark_written(out)
    return indices


def run_topk(
    request: Request, keys: Array, k: int, index_dtype: Any, device: Device, stream: Any
) -> list[Array]:
    problem, axis = request.problem, request.axes[-1]
    shape = *keys.layout.shape[:axis], k, *keys.layout.shape[axis + 1 :]
    call: Any
    with begin([keys], device, stream) as call:  # one read of host keys is faster than sending them
        results = [call.result(keys, dense(d, shape)) for d in (keys.layout.dtype, index_dtype)]
        if problem.rows and k:
            source = rows.source_rows(call, keys, request.rows)
            values, indices = (
                rows.target_rows(call, result, dense(dtype, shape, request.axes))
                for result, dtype in zip(results, (problem.dtype, np.dtype(np.int64)), strict=True)
            )
            at = SortAddresses(source.address, values.address, indices.address)
            if call.device == HOST:
                _back_end("cpu.topk").topk(problem, k, at, device is None)
            else:
                at = _with_room(at, results, [source, values, indices])
                _back_end("cuda.sort.topk").topk(call.queue, problem, k, at)
    return results
