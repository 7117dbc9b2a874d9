"""Plans a reduction of rows or segments, for arrays of any layout."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from numba_scan.core.array import HOST, Array
from numba_scan.core.layout import Layout, dense
from numba_scan.core.planner import Planner
from numba_scan.core.problems import Compaction, KeyedReduction, Method, Reduction
from numba_scan.operations import initial as initials
from numba_scan.operators.algebra import Operator


class Reduce(NamedTuple):
    """A checked reduction. With no offsets, the results have no `axis`."""

    operator: Operator
    axis: int  # not negative
    method: Method
    initial: Sequence[Array] = ()
    offsets: Array | None = None
    # If the offsets are those of runs: the keys, and the 0-d number of runs.
    keys: Array | None = None
    used: Array | None = None


def plan_reduction(
    plan: Planner, job: Reduce, sources: Sequence[Array], results: Sequence[Array]
) -> None:
    operator, starts = job.operator, job.initial
    if not starts and operator.function:  # which has no empty segments, so these are never used
        starts = [plan.constant(np.zeros((), dtype)) for dtype in operator.initials]
    starts = starts or [plan.constant(initials.identity(operator))]
    if not results[0].layout.size:
        for value, dtype in zip(job.initial, operator.initials, strict=False):
            initials.checked_cast(plan, value, dtype)
        return

    targets = [plan.writable(result) for result in results]
    if plan.device == HOST or not all(map(initials.is_host_scalar, starts)):
        starts = [
            _with_axis(_readable_as(plan, value, dtype).broadcast_to(results[0].layout.shape), job)
            for value, dtype in zip(starts, operator.initials, strict=True)
        ]
    targets = [_with_axis(target, job) for target in targets]
    problem = Reduction(
        operator,
        job.method,
        job.axis,
        sources=[plan.readable(source) for source in sources],
        targets=targets,
        initial=starts,
        seeded=bool(job.initial),
        offsets=job.offsets,
        keys=job.keys,
        used=job.used,
    )
    plan.reduce(problem)


def by_offsets_of_runs(plan: Planner, job: KeyedReduction) -> None:
    """`reduce_by_key` in two steps. The runs are found once, and serve all the columns."""
    keys, size = plan.readable(job.keys), job.firsts.layout.size
    offsets = plan.temporary(dense(job.length.layout.dtype, (min(size, keys.layout.size) + 1,)))
    runs = Compaction(keys, job.length, size, job.method, True, [keys], [job.firsts])
    plan.compact(runs._replace(offsets=offsets))
    if keys.layout.size:
        reduction = Reduce(job.operator, 0, job.method, (), offsets, keys, job.length)
        plan_reduction(plan, reduction, job.sources, job.totals)


def _readable_as(plan: Planner, value: Array, dtype: np.dtype) -> Array:
    value = plan.readable(initials.checked_cast(plan, value, dtype))
    if value.layout.dtype == dtype:
        return value
    return plan.duplicate(value, dense(dtype, value.layout.shape))


def _with_axis(array: Array, job: Reduce) -> Array:
    """An array in the results' shape, with an axis for the segments even if each row is one."""
    if job.offsets:
        return array
    (dtype, shape, strides), axis = array.layout, job.axis
    shape, strides = (*shape[:axis], 1, *shape[axis:]), (*strides[:axis], 0, *strides[axis:])
    return array.view(Layout(dtype, shape, strides))
