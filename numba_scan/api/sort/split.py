"""Keeps a sort of GPU arrays within its share of scratch, by doing it in *steps* that share theirs.

A step takes some of the rows, or else a *piece* of one row. Each later piece is sorted into
scratch, and merged with a copy of the results so far. Those two are never larger than the results,
so with enough steps any call fits. How many it takes is found by rehearsing the call.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from numba_scan.api.call import Call
from numba_scan.api.gpu_call import GpuCall
from numba_scan.api.sort import rows, rules
from numba_scan.api.sort.job import Job, do_whole, offsets_at
from numba_scan.arrays import NUMPY, Array
from numba_scan.cuda.kernels.sort_merge import Side
from numba_scan.cuda.runtime.arena import Arena, Understudy
from numba_scan.cuda.runtime.driver import Gpu
from numba_scan.cuda.sort import tuning as tunings
from numba_scan.cuda.sort.merge import Merge, outlet
from numba_scan.layout import Layout, dense
from numba_scan.threads import shares

_WORST_SHARE = 8  # more than any call takes in one step
_APART, _NOWHERE = 1 << 48, 1 << 62  # how far apart a rehearsal's arrays lie, and where its scratch


class _Step(GpuCall):
    """A call within a call, whose scratch is free again when it ends."""

    __slots__ = ("_before",)
    queue: Arena

    def __init__(self, arena: Arena) -> None:
        Call.__init__(self, arena.gpu.ordinal)
        self.queue, self._before = arena, arena.used

    def close(self) -> None:
        self.queue.used = self._before


class _Place(NamedTuple):
    """An array without its owner, so that a cache does not keep it alive."""

    address: int
    layout: Layout


def do_within_share(call: GpuCall, job: Job) -> None:
    """There is one allocation for all steps, and nothing is written if it fails."""
    queue, size = call.queue, job.data_bytes
    tuning = tunings.sort_tuning(queue.gpu.architecture)
    allowed, steps = tuning.allowance(size), 1
    if _WORST_SHARE * size > allowed:
        if job.offsets:
            job = job._replace(offsets=rows.offset_rows(call, job.offsets, job.outs))
        steps, scratch_bytes = _plan(queue.gpu, _placed(job), allowed)
    if steps == 1:
        do_whole(call, job, "cuda", allowed)
    else:
        arena = Arena(queue.gpu, queue.stream, queue.scratch(scratch_bytes))
        _Schedule(arena, allowed).run(job, steps)


def _placed(job: Job) -> Job:
    """`job` moved to standard addresses. Only its alignments and overlaps matter to a plan."""
    arrays = [*job.sources, *job.outs, *([job.offsets] if job.offsets else [])]
    spans = {array: [array.address + end for end in array.layout.extent()] for array in arrays}
    places, reach, shift = {}, 0, 0
    for number, array in enumerate(sorted(spans, key=spans.__getitem__), 1):
        low, high = spans[array]
        if low >= reach:
            shift = number * _APART - (low & -256)
        reach, places[array] = max(reach, high), _Place(array.address + shift, array.layout)
    return _with_arrays(job, places.__getitem__)


def _with_arrays(job: Job, change: Any) -> Job:
    return job._replace(
        sources=tuple(map(change, job.sources)),
        outs=tuple(map(change, job.outs)),
        offsets=job.offsets and change(job.offsets),
    )


@functools.lru_cache(maxsize=1024)
def _plan(gpu: Gpu, placed: Job, allowed: int) -> tuple[int, int]:
    """The fewest steps that fit, and their scratch. Their kernels are loaded before any runs."""
    job = _with_arrays(placed, lambda at: Array(None, NUMPY, at.address, at.layout, gpu.ordinal))

    def rehearse(steps: int, loads: bool = False) -> int:
        arena = Arena(Understudy(gpu, gpu.kernel if loads else None), 0, _NOWHERE)
        _Schedule(arena, allowed).run(job, steps)
        return arena.peak

    choices = tunings.sort_tuning(gpu.architecture).step_counts
    steps = next((steps for steps in choices if rehearse(steps) <= allowed), choices[0])
    return steps, rehearse(steps, loads=True) if steps > 1 else 0


class _Schedule(NamedTuple):
    arena: Arena
    allowed: int

    def run(self, job: Job, steps: int) -> None:
        self._split(self._untangled(job) if steps > 1 else job, steps)

    def _untangled(self, job: Job) -> Job:
        """An equal job, none of whose steps writes what a later one reads."""
        sources, shape = [job.keys, *job.sources[1:]], job.request.rows.shape
        is_tangled = [
            any(map(source.overlaps, job.outs))
            and not (job.kind == "sort" and source.coincides(job.outs[index]))
            for index, source in enumerate(sources)
        ]
        is_tangled[0] |= sources[0].layout.shape != shape  # still to be flattened
        if job.kind != "sort":
            if is_tangled[0] or not sources[0].is_aligned():  # a merge may look keys up
                lasting = _Step(self.arena)  # never ended, so all steps can read its copy
                sources = [rows.dense_copy(lasting, sources[0], job.request.rows)]
            return job._replace(sources=sources)
        with _Step(self.arena) as step:
            for index, out in enumerate(job.outs):
                if is_tangled[index]:
                    copy = step.stand_in(out, dense(sources[index].layout.dtype, out.layout.shape))
                    rows.copy_in(step, copy, sources[index])
                    sources[index] = out
        return job._replace(sources=sources, are_new=job.are_new and not any(is_tangled))

    def _split(self, job: Job, steps: int) -> None:
        shape = job.request.rows.shape
        across = max(job.request.axes[:-1], key=shape.__getitem__, default=None)
        if steps == 1:
            with _Step(self.arena) as step:
                do_whole(step, job, "cuda", self.allowed - self.arena.used)
        elif across is not None and shape[across] > 1:
            groups = shares(shape[across], steps)
            for group in groups:
                outs = [_slice(out, across, *group) for out in job.outs]
                self._split(_part(job, across, *group, outs), -(-steps // len(groups)))
        else:
            for start, stop in shares(shape[job.axis], steps):
                self._add_piece(job, start, stop)

    def _add_piece(self, job: Job, start: int, stop: int) -> None:
        """Make the outs the results for the keys up to `stop`, from those up to `start`."""
        axis = job.axis

        def results(count: int) -> list[Array]:
            return [_slice(out, axis, 0, count) for out in job.outs]

        if not start:
            self._split(_part(job, axis, 0, stop, results(stop)), 1)
            return
        with _Step(self.arena) as step:
            right = [step.temporary(dense(*out.layout[:2])) for out in results(stop - start)]
            self._split(_part(job, axis, start, stop, right)._replace(are_new=True), 1)
            left = [step.duplicate(out, dense(*out.layout[:2])) for out in results(start)]
            _merge(self.arena, job, range(start, stop), left, right, results(stop))


def _slice(array: Array, axis: int, start: int, stop: int) -> Array:
    dtype, shape, strides = array.layout
    shape = (*shape[:axis], min(stop, shape[axis]) - start, *shape[axis + 1 :])
    return array.view(Layout(dtype, shape, strides), start * strides[axis])


def _part(job: Job, axis: int, start: int, stop: int, outs: Sequence[Array]) -> Job:
    sources, whole = (
        [_slice(array, axis, start, stop) for array in job.sources],
        job.request.problem,
    )
    options = whole.descending, whole.bits, whole.method, whole.segments
    index_dtype = outs[0].layout.dtype if job.kind == "argsort" else None
    request = rules.request(sources[0].layout, job.axis, *options, index_dtype, whole.values)
    margins = (start, whole.length - stop) if job.offsets else job.margins
    return job._replace(request=request, sources=sources, outs=outs, margins=margins)


def _merge(
    arena: Arena, job: Job, piece: range, left: list[Array], right: list[Array], outs: list[Array]
) -> None:
    problem, axis, looks_up = job.request.problem, job.axis, job.kind == "argsort"
    sides = []
    for first, (keys, *_) in ((0, left), (piece.start, right)):
        length = keys.layout.shape[axis]
        if looks_up:
            keys = _slice(job.sources[0], axis, first, first + length)
        sides.append(Side(keys.address, keys.layout.strides[axis], length, first))
    outlets = [
        outlet(out.address, out.layout, axis, job.kind != "sort" and out is outs[-1])
        for out in outs
    ]
    results = outs[0].layout.shape[axis]
    merge = Merge(arena.gpu, problem.orders[-1], results, outlets, looks_up, problem.segments)
    arrays = [(a.address, b.address, c.address) for a, b, c in zip(left, right, outs, strict=True)]
    offsets = offsets_at(job.offsets, (0, problem.length - piece.stop))
    merge.run(arena.stream, arena.scratch(merge.scratch_bytes), sides, arrays, offsets)
