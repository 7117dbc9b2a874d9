"""A checked sort with all of its arrays, and the plain way to do it: as dense rows, all at once."""

import functools
import importlib
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from numba_scan.api.call import Call
from numba_scan.api.options import Device
from numba_scan.api.sort import rows
from numba_scan.api.sort.rules import Request
from numba_scan.core.dtypes import native
from numba_scan.core.layout import dense
from numba_scan.core.sort_problem import Offsets, SortAddresses
from numba_scan.interop import HOST, Array


class Job(NamedTuple):
    """The outs of "sort" are the keys and the values, and those of "topk" the keys and indices."""

    kind: Literal["sort", "argsort", "topk"]
    request: Request
    sources: Sequence[Array]  # the keys, and then each array of values as bytes
    outs: Sequence[Array]
    are_new: bool  # whether the outs may be written at any time, and overlap nothing
    offsets: Array | None = None

    @property
    def axis(self) -> int:
        return self.request.axes[-1]

    @property
    def data_bytes(self) -> int:
        """Of the keys, and the values or indices. Scratch is measured against this."""
        indices = 0 if self.kind == "sort" else self.outs[-1].layout.nbytes
        return indices + sum([source.layout.nbytes for source in self.sources])

    @property
    def keys(self) -> Array:
        keys = self.sources[0]
        return keys if keys.layout.shape == self.request.rows.shape else rows.flattened(keys)


@functools.cache
def back_end(module: str) -> Any:
    """Each is imported on first use. The GPU's needs numba-cuda, which may be missing."""
    return importlib.import_module(f"numba_scan.{module}")


def do_whole(call: Any, job: Job, device: Device) -> None:
    problem, axis = job.request.problem, job.axis
    sources, targets = _IN_ROWS[job.kind](call, job)
    # Temporary arrays live only as long as these names do.
    table = None if job.offsets is None else rows.offset_rows(call, job.offsets, targets)
    at = _addresses(job, sources, targets, table)
    if job.kind == "topk":
        k = job.outs[0].layout.shape[axis]
        if call.device == HOST:
            back_end("cpu.topk").topk(problem, k, at, device is None)
        else:
            back_end("cuda.select.plan").topk(call.queue, problem, k, at)
    elif call.device != HOST:
        back_end("cuda.sort.plan").sort(call.queue, problem, at)
    elif device == "cuda":  # too large for the GPU, so in pieces
        call.sort(problem, at)
    else:
        back_end("cpu.sort").sort(problem, at, device is None)


def offsets_at(table: Array | None) -> Offsets:
    return Offsets(table.address, table.layout.dtype.itemsize) if table else Offsets()


def _addresses(
    job: Job, sources: Sequence[Array], targets: Sequence[Array], table: Array | None
) -> SortAddresses:
    read, written = (tuple([array.address for array in arrays]) for arrays in (sources, targets))
    offsets = offsets_at(table)
    if job.kind == "sort":
        return SortAddresses(read[0], written[0], 0, read[1:], written[1:], offsets)
    target = written[0] if job.kind == "topk" else 0
    return SortAddresses(read[0], target, written[-1], (), (), offsets)


Rows = tuple[list[Array], list[Array]]  # the sources and the targets


def _sort_rows(call: Call, job: Job) -> Rows:
    axes, layouts = job.request.axes, [job.request.rows]
    for values in job.sources[1:]:
        dtype, shape, _ = values.layout
        layouts.append(dense(dtype, shape, (*axes, *range(len(axes), len(shape)))))
    return rows.paired_rows(call, [job.keys, *job.sources[1:]], job.outs, layouts, job.are_new)


def _argsort_rows(call: Call, job: Job) -> Rows:
    (out,), request = job.outs, job.request
    dtype, shape, _ = out.layout
    indices = dense(
        native(dtype) if dtype.itemsize >= 4 else np.dtype(np.int32), shape, request.axes
    )
    source, target = rows.index_rows(call, job.keys, out, (request.rows, indices), job.are_new)
    return [source], [target]


def _topk_rows(call: Call, job: Job) -> Rows:
    request = job.request
    source = rows.source_rows(call, job.keys, request.rows)
    return [source], [
        rows.target_rows(call, out, dense(dtype, out.layout.shape, request.axes))
        for out, dtype in zip(job.outs, (request.problem.dtype, np.dtype(np.int64)), strict=True)
    ]


_IN_ROWS = {"sort": _sort_rows, "argsort": _argsort_rows, "topk": _topk_rows}
