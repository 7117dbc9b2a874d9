"""Plans the launches of compactions and reductions."""

import functools

import numpy as np

from numba_scan.core import dtypes
from numba_scan.core.array import Array
from numba_scan.core.dtypes import DType
from numba_scan.core.layout import dense, memory_order, merge_axes
from numba_scan.core.problems import BAD_OFFSETS, Compaction, Reduction
from numba_scan.cuda.arguments import Report, address_of, addresses_and_strides, vector
from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.groups import merge_path, tuning
from numba_scan.cuda.groups.by_key import ByKeyArrays, ByKeySpec
from numba_scan.cuda.groups.compaction import CompactionArrays, CompactionSpec
from numba_scan.cuda.groups.merge_path import PathSpec, Segments
from numba_scan.cuda.groups.reduction import ReductionArrays, ReductionSpec
from numba_scan.cuda.ptx.words import register_count
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.scan import tuning as scan_tunings
from numba_scan.cuda.scan.elements import initial_argument
from numba_scan.cuda.scan.launch import Grid, launch_tiles
from numba_scan.cuda.scan.tiling import fit_state
from numba_scan.cuda.scan.tuning import ScanTuning
from numba_scan.operations.reduction import by_offsets_of_runs
from numba_scan.operations.scans import flattened
from numba_scan.operators.algebra import Operator, algebra

_INT64 = np.dtype(np.int64)


def compact(plan: Recorder, job: Compaction) -> None:
    if not job.flags.size:
        plan.fill(job.length)
        return
    architecture = plan.gpu.architecture
    tuned = tuning.groups_tuning(architecture)
    flags, *sources = [_readable(plan, array) for array in (job.flags, *job.sources)]
    spec = CompactionSpec(
        _as_flags(flags.dtype),
        job.runs,
        job.equal_nan and dtypes.kind(flags.dtype) in "fcmM",
        tuple([_as_bits(source.dtype.itemsize) for source in sources]),
        job.length.dtype,
        flags.size >= 2**31,
        tuned.prefetches and flags.dtype.itemsize > 1,  # a few bytes arrive sooner unasked
        _lookback(scan_tunings.scan_tuning(architecture), tuned, tuned.compaction_blocks),
        architecture,
    )
    window = min(spec.tuning.window, tuned.window // (2 if sources and not job.runs else 1))
    arrays = CompactionArrays(
        *addresses_and_strides(sources),
        addresses_and_strides(job.targets)[0],
        vector(flags),
        job.size,
        *map(address_of, (job.length, job.indices, job.counts, job.offsets)),
    )
    tiles = -(-flags.size // (32 * tuned.threads))
    launch_tiles(plan, spec, job.method, arrays, Grid(tiles, window))


def reduce(plan: Recorder, job: Reduction) -> None:
    """The kernel takes rows that lie end to end. Any other arrays are copied to be so."""
    lead, axis = job.sources[0].layout, job.axis
    if job.keys and not job.offsets:
        (_reduce_by_key if len(lead.shape) == 1 and lead.size else by_offsets_of_runs)(plan, job)
        return
    order = (*[other for other in memory_order(lead) if other != axis], axis)

    def by_rows(array: Array) -> Array:
        return flattened(plan, array.transposed(order)) if array.shape else array

    offsets = job.offsets and plan.readable(job.offsets)
    read = [*job.sources, *job.initial, *filter(None, [offsets])]
    written = [
        plan.temporary(dense(target.dtype, target.shape, order))
        if len(merge_axes([target.layout], order)) > 1 or any(map(target.overlaps, read))
        else target
        for target in job.targets
    ]
    sources, targets, initial = (list(map(by_rows, x)) for x in (job.sources, written, job.initial))
    flat = job._replace(sources=sources, targets=targets, initial=initial, offsets=offsets)
    _reduce_rows(plan, flat, written[0].size // written[0].shape[axis], lead.shape[axis])
    for target, temporary in zip(job.targets, written, strict=True):
        if temporary is not target:
            plan.copy(target, temporary)


def _reduce_rows(plan: Recorder, job: Reduction, rows: int, length: int) -> None:
    """The arrays have one axis."""
    architecture, offsets, operator = plan.gpu.architecture, job.offsets, job.operator
    tuned, offset = tuning.groups_tuning(architecture), offsets.dtype if offsets else _INT64
    strip, lookback = _strips(operator, tuned, scan_tunings.scan_tuning(architecture), architecture)
    spec = ReductionSpec(operator, offset, strip, tuned.prefetches, lookback, architecture)
    room, steps = job.targets[0].size // rows, lookback.threads * strip
    tiles = -(-rows * (length + room) // steps)
    segments, report = Segments(rows, length, room), Report()
    if offsets:
        segments = segments._replace(
            offsets=offsets.address,
            stride=offsets.strides[0],
            used=address_of(job.length),
            splits=plan.scratch(8 * (tiles - 1)) if tiles > 1 else 0,
        )
        report = report if job.length else plan.report(BAD_OFFSETS)
        if tiles > 1:
            path = PathSpec(offset, architecture)
            blocks = -(-merge_path.PROBES * tiles // merge_path.THREADS)
            plan.launch(merge_path.build_partition, path, blocks, segments, tiles, steps)
    values = [x.with_axis(0).with_axis(2) if x.shape else x for x in job.initial]
    initial = initial_argument(plan, operator, values, job.seeded)
    sources, targets = addresses_and_strides(job.sources), addresses_and_strides(job.targets)
    arrays = ReductionArrays(*sources, *targets, initial, segments, report)
    launch_tiles(plan, spec, job.method, arrays, Grid(tiles, lookback.window))


def _reduce_by_key(plan: Recorder, job: Reduction) -> None:
    assert job.keys and job.firsts and job.length
    architecture, operator, keys = plan.gpu.architecture, job.operator, _readable(plan, job.keys)
    tuned, key = tuning.groups_tuning(architecture), _as_flags(keys.dtype)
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
def _lookback(scans: ScanTuning, tuned: tuning.GroupsTuning, blocks_per_sm: int) -> ScanTuning:
    window = min(scans.window, tuned.window)
    return scans._replace(
        threads=tuned.threads, blocks_per_sm=blocks_per_sm, window=window, prefetch_bytes=0
    )


@functools.lru_cache(256)
def _strips(
    operator: Operator, tuned: tuning.GroupsTuning, scans: ScanTuning, architecture: int
) -> tuple[int, ScanTuning]:
    """A reduction's elements for each thread, and its tuning."""
    words = register_count(algebra(operator, dialect(architecture)).State)
    blocks = tuned.reduction_blocks if words == 1 else max(tuned.reduction_blocks // 2, 1)
    lookback = fit_state(_lookback(scans, tuned, blocks), words)
    # A state of several parts may be padded, to at most twice its size.
    strip = max(tuned.state_words // (words if words <= 2 else 2 * words) - 1, 1) | 1
    return strip, lookback


def _readable(plan: Recorder, array: Array) -> Array:
    if not dtypes.is_supported(dtypes.native(array.dtype)):
        raise TypeError(f"the GPU cannot take arrays of dtype {dtypes.name(array.dtype)}")
    return plan.readable(array)


def _as_bits(size: int) -> DType:
    """One dtype for all elements of a size that are only moved, so that they share a kernel."""
    return np.dtype("c16" if size == 16 else f"u{size}")


def _as_flags(dtype: DType) -> DType:
    return _as_bits(dtype.itemsize) if dtype.kind in "iu" else dtype
