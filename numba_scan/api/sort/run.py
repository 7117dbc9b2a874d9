"""Runs a checked sort: chooses where, makes its results, and has the job done."""

from collections.abc import Sequence
from typing import Any

from numba_scan.api import placement
from numba_scan.api.call import Call
from numba_scan.api.options import Device, resolve_method, stream_handle
from numba_scan.api.placement import begin
from numba_scan.api.sort import rows
from numba_scan.api.sort.job import Job, back_end, do_whole
from numba_scan.api.sort.rules import Request, direct_problem
from numba_scan.core.layout import Layout, dense, dense_like
from numba_scan.core.sort_problem import SortAddresses
from numba_scan.interop import ADAPTERS, HOST, NUMPY, Array

_WORTH_THE_GPU = 1 << 20  # host keys; fewer are sorted sooner than they are sent


def _begin(arrays: list[Array], offsets: Array | None, device: Device, stream: Any) -> Call:
    if offsets is not None and offsets.device != HOST:  # host offsets may go with keys on a GPU
        arrays.append(offsets)
    keys = arrays[0]
    return begin(arrays, device, stream, keys.device == HOST and keys.layout.size >= _WORTH_THE_GPU)


def _do(call: Call, job: Job, device: Device) -> None:
    if not job.outs[0].layout.size:
        return
    do_whole(call, job, device)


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
        back_end("cuda.sort.plan").sort(call.queue, problem, at)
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
    keys = sources[0]
    with _begin([*sources, *(outs or ())], offsets, device, stream) as call:
        results = outs or [
            call.result(keys, request.result),
            *[call.result(values, dense_like(values.layout)) for values in sources[1:]],
        ]
        read, written = (
            [arrays[0], *[rows.as_bytes(values) for values in arrays[1:] if values.layout.nbytes]]
            for arrays in (sources, results)
        )
        _do(call, Job("sort", request, read, written, not outs, offsets), device)
    for out in outs or ():
        out.adapter.mark_written(out)
    return results


def run_argsort(
    request: Request,
    keys: Array,
    result: Layout,
    out: Array | None,
    offsets: Array | None,
    device: Device,
    stream: Any,
) -> Array:
    with _begin([keys] if out is None else [keys, out], offsets, device, stream) as call:
        indices = out or call.result(keys, result)
        _do(call, Job("argsort", request, [keys], [indices], not out, offsets), device)
    if out:
        out.adapter.mark_written(out)
    return indices


def run_topk(
    request: Request, keys: Array, k: int, index_dtype: Any, device: Device, stream: Any
) -> list[Array]:
    axis = request.axes[-1]
    shape = *keys.layout.shape[:axis], k, *keys.layout.shape[axis + 1 :]
    with begin([keys], device, stream) as call:  # one read of host keys is faster than sending them
        results = [call.result(keys, dense(d, shape)) for d in (keys.layout.dtype, index_dtype)]
        _do(call, Job("topk", request, [keys], results, True), device)
    return results
