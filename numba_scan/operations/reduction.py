"""Plans a reduction of rows or segments, for arrays of any layout."""

import numpy as np

from numba_scan.core.array import HOST, Array
from numba_scan.core.layout import dense
from numba_scan.core.planner import Planner
from numba_scan.core.problems import Compaction, Reduction
from numba_scan.operations import initial as initials


def plan_reduction(plan: Planner, job: Reduction) -> None:
    """With no offsets, the targets have no `axis`. `initial` may be left out."""
    operator, shape = job.operator, job.targets[0].shape
    if 0 in shape:
        for value, dtype in zip(job.initial, operator.initials, strict=False):
            initials.checked_cast(plan, value, dtype)
        return
    starts = job.initial
    if not starts and operator.function:  # which has no empty segments, so these are never used
        starts = [plan.constant(np.zeros((), dtype)) for dtype in operator.initials]
    starts = starts or list(map(plan.constant, initials.identities(operator)))

    def with_axis(array: Array) -> Array:
        return array if job.offsets else array.with_axis(job.axis)

    targets = [with_axis(plan.writable(target)) for target in job.targets]
    if plan.device == HOST or not all(map(initials.is_host_scalar, starts)):
        starts = [
            with_axis(_readable_as(plan, value, dtype).broadcast_to(shape))
            for value, dtype in zip(starts, operator.initials, strict=True)
        ]
    sources, seeded = [plan.readable(source) for source in job.sources], bool(job.initial)
    plan.reduce(job._replace(sources=sources, targets=targets, initial=starts, seeded=seeded))


def by_offsets_of_runs(plan: Planner, job: Reduction) -> None:
    """A reduction by keys in two steps. The runs are found once, and serve all the columns.

    Only `length` of the offsets are then in use, and they may end before the row does.
    """
    assert job.keys and job.firsts and job.length
    keys, size = plan.readable(job.keys), job.firsts.size
    offsets = plan.empty(job.length.dtype, min(size, keys.size) + 1)
    runs = Compaction(keys, job.length, size, job.method, True, [keys], [job.firsts])
    plan.compact(runs._replace(offsets=offsets))
    if keys.size:
        plan_reduction(plan, job._replace(offsets=offsets, keys=keys, ends_early=True))


def in_order(plan: Planner, job: Reduction) -> Reduction:
    """The same reduction, of copies of the sources that are in its `order`."""
    assert job.order
    copies = [plan.empty(source.dtype, *source.shape) for source in job.sources]
    for copy, source in zip(copies, job.sources, strict=True):
        plan.take(copy, source, 0, job.order)
    return job._replace(sources=copies, order=None)


def _readable_as(plan: Planner, value: Array, dtype: np.dtype) -> Array:
    value = plan.readable(initials.checked_cast(plan, value, dtype))
    return value if value.dtype == dtype else plan.duplicate(value, dense(dtype, value.shape))
