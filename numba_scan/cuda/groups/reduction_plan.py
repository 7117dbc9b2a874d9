"""Plans the launches of reductions."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from numba_scan.core import dtypes
from numba_scan.core.array import Array
from numba_scan.core.dtypes import DType
from numba_scan.core.layout import Layout, dense, memory_order, merge_axes
from numba_scan.core.problems import BAD_OFFSETS, Reduction
from numba_scan.cuda.arguments import Report, address_of, addresses_and_strides, lines, vector
from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.groups import merge_path, tuning
from numba_scan.cuda.groups.by_key import ByKeyArrays, ByKeySpec
from numba_scan.cuda.groups.columns import ColumnsArrays, ColumnsGrid, ColumnsSpec
from numba_scan.cuda.groups.compaction_plan import as_flags, readable
from numba_scan.cuda.groups.merge_path import PathSpec, Segments
from numba_scan.cuda.groups.reduction import ReductionArrays, ReductionSpec
from numba_scan.cuda.ptx.words import register_count
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.scan import tuning as scan_tunings
from numba_scan.cuda.scan.elements import initial_argument
from numba_scan.cuda.scan.launch import Grid, launch_tiles
from numba_scan.cuda.scan.tiling import even_width, fit_state
from numba_scan.cuda.scan.tuning import ScanTuning
from numba_scan.cuda.tuning import SECTOR_BYTES
from numba_scan.operations.reduction import by_offsets_of_runs, in_order
from numba_scan.operations.scans import flattened
from numba_scan.operators.algebra import Operator, algebra


def reduce(plan: Recorder, job: Reduction) -> None:
    lead = job.sources[0].layout
    if job.keys and not job.offsets:
        (_reduce_by_key if len(lead.shape) == 1 and lead.size else by_offsets_of_runs)(plan, job)
        return
    order = [axis for axis in memory_order(lead) if lead.shape[axis] > 1 or axis == job.axis]
    job = job._replace(offsets=job.offsets and plan.readable(job.offsets))
    is_rows = order[-1] == job.axis or not lead.size
    if job.order and (is_rows or job.order.dtype != np.int32):
        reduce(plan, in_order(plan, job))
    else:
        (_reduce_rows if is_rows else _reduce_columns)(plan, job)


@contextlib.contextmanager
def _targets(
    plan: Recorder, job: Reduction, order: Sequence[int], suits: Callable[[Array], bool]
) -> Iterator[list[Array]]:
    """The targets, with a temporary for each that does not suit the kernel or overlaps input."""
    read = [*job.sources, *job.initial, *filter(None, [job.offsets])]
    written = [
        target
        if suits(target) and not any(map(target.overlaps, read))
        else plan.temporary(dense(target.dtype, target.shape, order))
        for target in job.targets
    ]
    yield written
    for target, temporary in zip(job.targets, written, strict=True):
        if temporary is not target:
            plan.copy(target, temporary)


def _reduce_rows(plan: Recorder, job: Reduction) -> None:
    """The kernel takes rows that lie end to end. Any other arrays are copied to be so."""
    lead, axis = job.sources[0].layout, job.axis
    order = (*[other for other in memory_order(lead) if other != axis], axis)
    rows, length = job.targets[0].size // job.targets[0].shape[axis], lead.shape[axis]

    def by_rows(array: Array) -> Array:
        if array.dtype in dtypes.POSITIONS:  # they go on counting from row to row
            return array.reshaped(array.size)
        return flattened(plan, array.transposed(order)) if array.shape else array

    with _targets(plan, job, order, lambda x: len(merge_axes([x.layout], order)) <= 1) as written:
        sources, targets, initial = [
            [*map(by_rows, x)] for x in (job.sources, written, job.initial)
        ]
        flat = job._replace(sources=sources, targets=targets, initial=initial)
        launch = _launch_indexed_rows if job.operator.ties and rows > 1 else _launch_rows
        launch(plan, flat, rows, length)


def _launch_indexed_rows(plan: Recorder, job: Reduction, rows: int, length: int) -> None:
    """The kernel's indices count through all the rows, so the result's type may be too narrow."""
    (values, indices), operator = job.targets, job.operator
    counted = plan.empty(operator.dtypes[1], indices.size)
    operator = operator._replace(targets=(operator.targets[0], counted.dtype))
    _launch_rows(plan, job._replace(operator=operator, targets=[values, counted]), rows, length)
    plan.map(_within_row, indices, counted, plan.duplicate(plan.constant(np.array(length or 1))))


def _within_row(index: Any, length: Any) -> Any:
    return index % length if index >= 0 else index


def _launch_rows(plan: Recorder, job: Reduction, rows: int, length: int) -> None:
    """The arrays have one axis."""
    architecture, operator = plan.gpu.architecture, job.operator
    tuned, offset = tuning.groups_tuning(architecture), _offset_dtype(job)
    strip, lookback = _strips(operator, tuned, scan_tunings.scan_tuning(architecture), architecture)
    spec = ReductionSpec(operator, offset, strip, tuned.prefetches, lookback, architecture)
    whole = Segments(rows, length, job.targets[0].size // rows)
    tiles, segments, report = _cut_path(plan, job, whole, lookback.threads * strip)
    values = [x.with_axis(0).with_axis(2) if x.shape else x for x in job.initial]
    initial = initial_argument(plan, operator, values, job.seeded)
    sources, targets = addresses_and_strides(job.sources), addresses_and_strides(job.targets)
    arrays = ReductionArrays(*sources, *targets, initial, segments, report)
    launch_tiles(plan, spec, job.method, arrays, Grid(tiles, lookback.window))


def _reduce_columns(plan: Recorder, job: Reduction) -> None:
    """The kernel takes arrays of shape (outer, length, inner). Those that are not are copied."""
    order = memory_order(job.sources[0].layout)
    place = order.index(job.axis)
    sides = order[:place], order[place + 1 :]

    def collapses(array: Array) -> bool:
        return all(len(merge_axes([array.layout], axes)) <= 1 for axes in sides)

    def by_columns(array: Array) -> Array:
        if not array.shape:
            return array
        if not collapses(array):
            array = plan.duplicate(array, dense(array.dtype, array.shape, order))
        (outer, (down,)), (inner, (across,)) = [
            (merge_axes([array.layout], axes) or [(1, (0,))])[0] for axes in sides
        ]
        length, along = array.shape[job.axis], array.strides[job.axis]
        return array.view(Layout(array.dtype, (outer, length, inner), (down, along, across)))

    with _targets(plan, job, order, collapses) as written:
        sources, targets, initial = [
            [*map(by_columns, x)] for x in (job.sources, written, job.initial)
        ]
        _launch_columns(plan, job._replace(sources=sources, targets=targets, initial=initial))


def _launch_columns(plan: Recorder, job: Reduction) -> None:
    architecture, operator = plan.gpu.architecture, job.operator
    (outer, length, inner), room = job.sources[0].shape, job.targets[0].shape[1]
    tuned, scans = tuning.groups_tuning(architecture), scan_tunings.scan_tuning(architecture)
    batch, lookback = _batches(operator, tuned, scans, architecture)
    spec = ColumnsSpec(operator, _offset_dtype(job), batch, bool(job.order), lookback, architecture)

    columns, threads, (shortest, longest) = outer * inner, lookback.threads, tuned.strips
    strip = min(max((length + room) * columns // tuned.enough_threads, shortest), longest)
    # A tile is as wide as a warp's load, or wider if its groups would not all have a strip.
    size, groups = job.sources[0].dtype.itemsize, -(-(length + room) // strip)
    widest = min(max(tuned.column_bytes // size, 32, threads // groups // 32 * 32), threads)
    width = even_width(columns, widest, max(SECTOR_BYTES // size, 1))
    grid = ColumnsGrid(columns, inner, width, threads // width, strip, -(-columns // width))

    tiles, segments, report = _cut_path(plan, job, Segments(1, length, room), grid.groups * strip)
    initial = initial_argument(plan, operator, job.initial, job.seeded)
    arrays = ColumnsArrays(
        lines(*job.sources),
        lines(*job.targets),
        initial,
        grid,
        segments,
        report,
        address_of(job.order),
    )
    window = min(lookback.window, grid.groups * lookback.column_reads)
    launch_tiles(
        plan, spec, job.method, arrays, Grid(tiles, window, columns, tiles * grid.tiles_across)
    )


def _cut_path(
    plan: Recorder, job: Reduction, segments: Segments, steps: int
) -> tuple[int, Segments, Report]:
    """Cut the merge path into tiles of so many `steps`. Returns how many, and their arguments."""
    tiles = -(-segments.rows * (segments.length + segments.room) // steps)
    if not job.offsets:
        return tiles, segments, Report()
    segments = segments._replace(
        offsets=job.offsets.address,
        stride=job.offsets.strides[0],
        used=address_of(job.length),
        splits=plan.scratch(8 * (tiles - 1)) if tiles > 1 else 0,
    )
    report = Report() if job.ends_early else plan.report(BAD_OFFSETS)
    if tiles > 1:
        path = PathSpec(job.offsets.dtype, plan.gpu.architecture)
        blocks = -(-merge_path.PROBES * tiles // merge_path.THREADS)
        plan.launch(merge_path.build_partition, path, blocks, segments, tiles, steps)
    return tiles, segments, report


def _offset_dtype(job: Reduction) -> DType:
    return job.offsets.dtype if job.offsets else dtypes.INDEX


def _reduce_by_key(plan: Recorder, job: Reduction) -> None:
    assert job.keys and job.firsts and job.length
    architecture, operator, keys = plan.gpu.architecture, job.operator, readable(plan, job.keys)
    tuned, key = tuning.groups_tuning(architecture), as_flags(keys.dtype)
    is_long = keys.size >= 2**31
    strip, lookback = _strips(operator, tuned, scan_tunings.scan_tuning(architecture), architecture)
    spec = ByKeySpec(
        operator, key, job.length.dtype, is_long, strip, tuned.prefetches, lookback, architecture
    )
    arrays = ByKeyArrays(
        *addresses_and_strides([plan.readable(source) for source in job.sources]),
        addresses_and_strides(job.targets)[0],
        vector(keys),
        job.firsts.address,
        job.length.address,
        job.firsts.size,
    )
    grid = Grid(
        -(-keys.size // (lookback.threads * strip)), min(lookback.window, tuned.window // 2)
    )
    launch_tiles(plan, spec, job.method, arrays, grid)


@functools.lru_cache(256)
def _strips(
    operator: Operator, tuned: tuning.GroupsTuning, scans: ScanTuning, architecture: int
) -> tuple[int, ScanTuning]:
    """A reduction's elements for each thread, and its tuning."""
    words = register_count(algebra(operator, dialect(architecture)).State)
    blocks = tuned.reduction_blocks if words == 1 else max(tuned.reduction_blocks // 2, 1)
    lookback = fit_state(tuning.for_lookback(scans, tuned, blocks), words)
    # A state of several parts may be padded, to at most twice its size.
    strip = max(tuned.state_words // (words if words <= 2 else 2 * words) - 1, 1) | 1
    return strip, lookback


@functools.lru_cache(256)
def _batches(
    operator: Operator, tuned: tuning.GroupsTuning, scans: ScanTuning, architecture: int
) -> tuple[int, ScanTuning]:
    """The rows that a thread of a reduction down columns loads together, and its tuning."""
    rules = algebra(operator, dialect(architecture))
    words = register_count(rules.State)
    blocks = tuned.column_blocks if words <= 2 else max(tuned.column_blocks // 2, 1)
    lookback = fit_state(tuning.for_lookback(scans, tuned, blocks), words)
    patient = lookback._replace(
        spin_limit=scans.spin_limit * tuned.patience,
        short_spin_limit=scans.short_spin_limit * tuned.patience,
    )
    return max(tuned.loaded_words // register_count(rules.Source), 1), patient
