"""Plans the launches of compactions and reductions."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from numba_scan.core import dtypes
from numba_scan.core.array import Array
from numba_scan.core.dtypes import DType
from numba_scan.core.layout import Layout, dense, memory_order, merge_axes, widest_access
from numba_scan.core.plan import as_arguments
from numba_scan.core.problems import Compaction, KeyedReduction, Method, Reduction
from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.groups import by_key, compaction, kernels, merge_path, reduction, tails, tuning
from numba_scan.cuda.groups.by_key import ByKeySpec
from numba_scan.cuda.groups.compaction import CompactionSpec
from numba_scan.cuda.groups.merge_path import PathSpec, Segments
from numba_scan.cuda.groups.reduction import ReductionSpec
from numba_scan.cuda.ptx.words import register_count, word_count
from numba_scan.cuda.runtime.compiler import flatten
from numba_scan.cuda.runtime.driver import MOST_BLOCKS
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.scan import tuning as scan_tunings
from numba_scan.cuda.scan import two_pass
from numba_scan.cuda.scan.head_flags import Report, Vector
from numba_scan.cuda.scan.tile_state import tile_state_bytes
from numba_scan.cuda.scan.tiling import fit_state
from numba_scan.cuda.scan.tuning import ScanTuning
from numba_scan.cuda.tuning import hardware
from numba_scan.operations.initial import as_kernel_arguments
from numba_scan.operations.lines import flattened
from numba_scan.operations.reduction import by_offsets_of_runs
from numba_scan.operators.algebra import Operator, algebra

_INT64 = np.dtype(np.int64)


def compact(plan: Recorder, job: Compaction) -> None:
    if not job.flags.layout.size:
        plan.fill(job.length)
        return
    architecture = plan.gpu.architecture
    tuned = tuning.groups_tuning(architecture)
    flags, *sources = [_readable(plan, array) for array in (job.flags, *job.sources)]
    spec = CompactionSpec(
        _as_flags(flags.layout.dtype),
        job.runs,
        job.equal_nan and dtypes.kind(flags.layout.dtype) in "fcmM",
        tuple([_as_bits(source.layout.dtype.itemsize) for source in sources]),
        job.length.layout.dtype,
        flags.layout.size >= 2**31,
        tuned.prefetches and flags.layout.dtype.itemsize > 1,  # a few bytes arrive sooner unasked
        _lookback(scan_tunings.scan_tuning(architecture), tuned, tuned.compaction_blocks),
        architecture,
    )
    count, window = flags.layout.size, spec.tuning.window
    if sources and not job.runs:
        window = min(window, tuned.window // 2)
    tiles = -(-count // (32 * tuned.threads))
    setup = compaction.Setup(
        _strides(sources) or (0,),
        flags.layout.strides[0],
        count,
        job.size,
        job.length.address,
        _address(job.indices),
        _address(job.counts),
        _address(job.offsets),
        tiles,
        window,
    )
    addresses = *(_addresses(sources) or [0]), *(_addresses(job.targets) or [0]), 0, flags.address
    _launch(plan, spec, job.method, tiles, compaction.carry_words(spec), addresses, setup)


def reduce(plan: Recorder, job: Reduction) -> None:
    """The kernel takes rows that lie end to end. Any other arrays are copied to be so."""
    lead, axis, initial = job.sources[0].layout, job.axis, job.initial
    order = (*[other for other in memory_order(lead) if other != axis], axis)

    def by_rows(array: Array) -> Array:
        dtype, shape, strides = array.layout
        if not array.layout.size:
            return array.view(dense(dtype, (0,)))
        shape, strides = (tuple([values[each] for each in order]) for values in (shape, strides))
        return flattened(plan, array.view(Layout(dtype, shape, strides)))

    offsets = job.offsets and plan.readable(job.offsets)
    read = [*job.sources, *initial, *([offsets] if offsets else [])]
    written = [
        plan.temporary(dense(target.layout.dtype, target.layout.shape, order))
        if len(merge_axes([target.layout], order)) > 1 or any(map(target.overlaps, read))
        else target
        for target in job.targets
    ]
    scalars: Sequence[int] = ()
    if not initial[0].layout.shape:
        scalars, initial = as_kernel_arguments(plan, initial, job.operator.initials), ()
    sources, targets, initial = (
        list(map(by_rows, each)) for each in (job.sources, written, initial)
    )
    flat = job._replace(sources=sources, targets=targets, initial=initial, offsets=offsets)
    rows = written[0].layout.size // written[0].layout.shape[axis]
    _reduce_rows(plan, flat, rows, lead.shape[axis], scalars)
    for target, temporary in zip(job.targets, written, strict=True):
        if temporary is not target:
            plan.copy(target, temporary)


def _reduce_rows(
    plan: Recorder, job: Reduction, rows: int, length: int, scalars: Sequence[int]
) -> None:
    """The arrays have one axis. `scalars` has the initial values, if they are not arrays."""
    architecture, offsets = plan.gpu.architecture, job.offsets
    tuned, offset = tuning.groups_tuning(architecture), offsets.layout.dtype if offsets else _INT64
    strip, lookback, carry_words = _strips(
        job.operator, tuned, scan_tunings.scan_tuning(architecture), architecture
    )
    spec = ReductionSpec(
        job.operator, offset, bool(scalars), strip, tuned.prefetches, lookback, architecture
    )
    room, steps = job.targets[0].layout.size // rows, spec.tuning.threads * spec.strip
    tiles = -(-rows * (length + room) // steps)
    segments, report = Segments(rows, length, room), Report(0, 0)
    if offsets:
        segments = segments._replace(
            offsets=offsets.address,
            stride=offsets.layout.strides[0],
            used=_address(job.used),
            splits=plan.scratch(8 * (tiles - 1)) if tiles > 1 else 0,
        )
        report = report if job.used else Report(*plan.offsets_report())
        if tiles > 1:
            path = PathSpec(offset, architecture)
            blocks = -(-merge_path.PROBES * tiles // merge_path.THREADS)
            plan.launch(merge_path.build_partition, path, blocks, *segments, tiles, steps)

    setup = reduction.Setup(
        _strides(job.sources),
        _strides(job.targets),
        (0,) * len(job.targets) if scalars else _strides(job.initial),
        segments,
        report,
        int(job.seeded),
        tiles,
        spec.tuning.window,
    )
    initial = scalars or _addresses(job.initial)
    addresses = *_addresses(job.sources), *_addresses(job.targets), *initial, 0
    _launch(plan, spec, job.method, tiles, carry_words, addresses, setup)


def reduce_by_key(plan: Recorder, job: KeyedReduction) -> None:
    if len(job.sources[0].layout.shape) > 1 or not job.keys.layout.size:
        by_offsets_of_runs(plan, job)
        return
    job = job._replace(sources=[plan.readable(source) for source in job.sources])
    architecture, keys = plan.gpu.architecture, _readable(plan, job.keys)
    tuned, count = tuning.groups_tuning(architecture), keys.layout.size
    strip, lookback, words = _strips(
        job.operator, tuned, scan_tunings.scan_tuning(architecture), architecture
    )
    key, number, is_long = _as_flags(keys.layout.dtype), job.length.layout.dtype, count >= 2**31
    spec = ByKeySpec(
        job.operator, key, number, is_long, strip, tuned.prefetches, lookback, architecture
    )
    tiles = -(-count // (lookback.threads * strip))
    setup = by_key.Setup(
        _strides(job.sources),
        Vector(keys.address, keys.layout.strides[0], count),
        job.firsts.address,
        job.length.address,
        job.firsts.layout.size,
        tiles,
        min(lookback.window, tuned.window // 2),
    )
    addresses = *_addresses(job.sources), *_addresses(job.totals), 0, 0
    _launch(plan, spec, job.method, tiles, words + 1 + is_long, addresses, setup)


def pad(plan: Recorder, target: Array, axis: int, length: Array, fill: np.ndarray) -> None:
    if not target.layout.size:
        return
    spec = tails.TailSpec(_as_bits(fill.itemsize), length.layout.dtype, plan.gpu.architecture)
    tail, bits = _tail_target(target, axis, length), as_arguments([fill.tobytes()])
    plan.launch(tails.build_pad, spec, _tail_blocks(plan, target), *tail, *bits)


def take(plan: Recorder, target: Array, source: Array, axis: int, at: Array, length: Array) -> None:
    if not (target.layout.size and source.layout.size):
        return
    source, ndim = _readable(plan, source), len(source.layout.shape)
    sides = range(axis), range(axis + 1, ndim)
    if any(len(merge_axes([source.layout], axes)) > 1 for axes in sides):
        source = plan.duplicate(source, dense(source.layout.dtype, source.layout.shape))
    outer, inner = ((merge_axes([source.layout], axes) or [(1, (0,))])[0][1][0] for axes in sides)
    strides, size = (outer, source.layout.strides[axis], inner), target.layout.dtype.itemsize
    tail = _tail_target(target, axis, length)
    if inner == size:  # neighbours move together, in the widest pieces that fit
        piece = widest_access(target.address, source.address, tail.inner * size, *strides[:2])
        tail, strides, size = (
            tail._replace(inner=tail.inner * size // piece),
            (*strides[:2], piece),
            piece,
        )
    spec = tails.TailSpec(_as_bits(size), length.layout.dtype, plan.gpu.architecture)
    arguments = *tail, source.address, *strides, at.address
    plan.launch(tails.build_take, spec, _tail_blocks(plan, target), *arguments)


def _launch(
    plan: Recorder,
    spec: kernels.Spec,
    method: Method,
    tiles: int,
    carry_words: int,
    addresses: Sequence[int],
    setup: by_key.Setup | compaction.Setup | reduction.Setup,
) -> None:
    if tiles > MOST_BLOCKS:
        raise ValueError("the array is too large for one launch")
    states = plan.tile_states(tile_state_bytes(carry_words, tiles, 1)) if tiles > 1 else (0, 0)
    arguments = *addresses, *states, *flatten(setup)
    if tiles == 1 or method != "two_pass":
        plan.launch(kernels.build_single_pass, spec, tiles, *arguments)
        return
    plan.launch(kernels.build_first_pass, spec, tiles, *arguments)
    if tiles > two_pass.SPACING:
        plan.launch(kernels.build_checkpoints, spec, 1, *states, tiles, 1)
    plan.launch(kernels.build_second_pass, spec, tiles, *arguments)


@functools.lru_cache(256)
def _lookback(scans: ScanTuning, tuned: tuning.GroupsTuning, blocks_per_sm: int) -> ScanTuning:
    window = min(scans.window, tuned.window)
    return scans._replace(
        threads=tuned.threads, blocks_per_sm=blocks_per_sm, window=window, prefetch_bytes=0
    )


@functools.lru_cache(256)
def _strips(
    operator: Operator, tuned: tuning.GroupsTuning, scans: ScanTuning, architecture: int
) -> tuple[int, ScanTuning, int]:
    """A reduction's elements for each thread, its tuning, and the words that a state packs into."""
    rules = algebra(operator, dialect(architecture))
    words = register_count(rules.State)
    blocks = tuned.reduction_blocks if words == 1 else max(tuned.reduction_blocks // 2, 1)
    lookback = fit_state(_lookback(scans, tuned, blocks), words)
    # A state of several parts may be padded, to at most twice its size.
    strip = max(tuned.state_words // (words if words <= 2 else 2 * words) - 1, 1) | 1
    return strip, lookback, word_count(rules.State)


def _readable(plan: Recorder, array: Array) -> Array:
    if not dtypes.is_supported(dtypes.native(array.layout.dtype)):
        raise TypeError(f"the GPU cannot take arrays of dtype {dtypes.name(array.layout.dtype)}")
    return plan.readable(array)


def _as_bits(size: int) -> DType:
    """One dtype for all elements of a size that are only moved, so that they share a kernel."""
    return np.dtype("c16" if size == 16 else f"u{size}")


def _as_flags(dtype: DType) -> DType:
    return _as_bits(dtype.itemsize) if dtype.kind in "iu" else dtype


def _address(array: Array | None) -> int:
    return array.address if array else 0


def _addresses(arrays: Sequence[Array]) -> list[int]:
    return [array.address for array in arrays]


def _strides(arrays: Sequence[Array]) -> tuple[int, ...]:
    return tuple([array.layout.strides[0] for array in arrays])


def _tail_target(array: Array, axis: int, length: Array) -> tails.Target:
    shape = array.layout.shape
    outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    return tails.Target(array.address, outer, shape[axis], inner, length.address)


def _tail_blocks(plan: Recorder, array: Array) -> int:
    resident = plan.gpu.multiprocessors * hardware(plan.gpu.architecture).threads
    return -(-min(array.layout.size, resident) // tails.THREADS)
