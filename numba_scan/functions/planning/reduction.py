"""Plans a reduction of rows or segments, for arrays of any layout."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from numba_scan.core import dtypes
from numba_scan.core.array import HOST, Array
from numba_scan.core.group_problems import Compaction, KeyedReduction, Reduction
from numba_scan.core.layout import Layout, dense, dense_like, memory_order, merge_axes
from numba_scan.core.plan import Planner
from numba_scan.core.problems import Method
from numba_scan.functions.planning import initial as initials
from numba_scan.functions.planning.compaction import compact
from numba_scan.functions.planning.lines import Scan, flattened, plan_scan
from numba_scan.operators.algebra import Operator
from numba_scan.operators.builtin import UFUNCS

if TYPE_CHECKING:
    from numba_scan.cuda.runtime.planner import GpuPlanner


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
    operator, axis = job.operator, job.axis
    starts = job.initial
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
    sources = [plan.readable(source) for source in sources]
    if plan.device != HOST:
        _on_gpu(cast("GpuPlanner", plan), job, sources, starts, targets)
        return

    length = sources[0].layout.shape[axis]
    offsets = job.offsets or plan.constant(np.array([0, length]))
    used = job.used or plan.constant(np.array(offsets.layout.size - 1))
    if getattr(plan, "numpy_allowed", False) and _suits_numpy(operator):
        plan.on_host(partial(_in_numpy, job), targets[0], sources[0], starts[0], offsets, used)
        return
    scans = [
        plan.temporary(dense_like(sources[0].layout, target.layout.dtype)) for target in targets
    ]
    boundaries = {"keys": job.keys} if job.keys else {"offsets": job.offsets}
    scan = Scan(operator, axis, job.method, initial=job.initial, **boundaries)  # type: ignore[arg-type]
    plan_scan(plan, scan, sources, scans)
    # The results may overlap the offsets and the initial values, which are still to be read.
    for target, scanned, start in zip(targets, scans, starts, strict=True):
        totals = target if len(targets) == 1 else plan.stand_in(target, dense_like(target.layout))
        plan.on_host(partial(_last_of_each, axis), totals, scanned, start, offsets, used)


def plan_by_key(plan: Planner, job: KeyedReduction) -> None:
    """Here the sources and the totals may have further axes, after that of the keys."""
    keys, size = plan.readable(job.keys), job.firsts.layout.size
    if plan.device != HOST and keys.layout.size and len(job.sources[0].layout.shape) == 1:
        from numba_scan.cuda.groups import plan as on_gpu

        sources = [plan.readable(source) for source in job.sources]
        on_gpu.reduce_by_key(cast("GpuPlanner", plan), job._replace(keys=keys, sources=sources))
        return
    # The runs are found once, and their offsets serve all the columns.
    offsets = plan.temporary(dense(job.length.layout.dtype, (min(size, keys.layout.size) + 1,)))
    runs = Compaction(keys, job.length, size, job.method, True, [keys], [job.firsts])
    compact(plan, runs._replace(offsets=offsets))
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


def _on_gpu(
    plan: "GpuPlanner",
    job: Reduce,
    sources: Sequence[Array],
    starts: Sequence[Array],
    targets: Sequence[Array],
) -> None:
    """The kernel takes rows that lie end to end. Any other arrays are copied to be so."""
    from numba_scan.cuda.groups import plan as on_gpu

    lead, axis = sources[0].layout, job.axis
    order = (*[other for other in memory_order(lead) if other != axis], axis)

    def by_rows(array: Array) -> Array:
        dtype, shape, strides = array.layout
        if not array.layout.size:
            return array.view(dense(dtype, (0,)))
        shape, strides = (tuple([values[each] for each in order]) for values in (shape, strides))
        return flattened(plan, array.view(Layout(dtype, shape, strides)))

    offsets = job.offsets and plan.readable(job.offsets)
    read = [*sources, *starts, *([offsets] if offsets else [])]
    written = [
        plan.temporary(dense(target.layout.dtype, target.layout.shape, order))
        if len(merge_axes([target.layout], order)) > 1 or any(map(target.overlaps, read))
        else target
        for target in targets
    ]
    scalars: Sequence[int] = ()
    if not starts[0].layout.shape:
        scalars, starts = initials.as_kernel_arguments(plan, starts, job.operator.initials), ()
    rows = targets[0].layout.size // targets[0].layout.shape[axis]
    problem = Reduction(
        job.operator,
        job.method,
        rows,
        lead.shape[axis],
        list(map(by_rows, sources)),
        list(map(by_rows, written)),
        list(map(by_rows, starts)),
        bool(job.initial),
        offsets,
        job.used,
    )
    on_gpu.reduce(plan, problem, scalars)
    for target, temporary in zip(targets, written, strict=True):
        if temporary is not target:
            plan.copy(target, temporary)


def _suits_numpy(operator: Operator) -> bool:
    """Whether NumPy has the operator, and casts and rounds no worse than the kernels."""
    if operator.function or operator.transform:
        return False
    (source,), (dtype,) = operator.sources, operator.dtypes
    is_plain = all(each.kind in "biufc" and each != dtypes.FLOAT16 for each in (source, dtype))
    return is_plain and np.can_cast(source, dtype) and operator.targets == operator.dtypes


def _segments(offsets: np.ndarray, used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The offsets that are in use, and which of their segments have elements."""
    bounds = offsets[: int(used) + 1].astype(np.intp, copy=False)
    return bounds, bounds[:-1] < bounds[1:]


def _in_numpy(
    job: Reduce,
    target: np.ndarray,
    source: np.ndarray,
    initial: np.ndarray,
    offsets: np.ndarray,
    used: np.ndarray,
) -> None:
    ufunc, dtype = UFUNCS[job.operator.name], target.dtype
    if job.operator.is_float_sum:
        dtype = np.promote_types(dtype, np.float64)
    bounds, is_filled = _segments(offsets, used)
    target, source, initial = (np.moveaxis(a, job.axis, 0) for a in (target, source, initial))
    totals = initial[: len(is_filled)].astype(dtype)
    filled, source = slice(None) if is_filled.all() else is_filled, source[: bounds[-1]]
    with np.errstate(all="ignore"):
        if len(source):
            starts = bounds[:-1][filled]
            if len(starts) == 1:  # which casts a piece at a time
                found = ufunc.reduce(source, 0, dtype, keepdims=True, initial=None)
            else:
                found = ufunc.reduceat(source, starts, 0, dtype)
            totals[filled] = ufunc(totals[filled], found) if job.initial else found
        target[: len(totals)] = totals


def _last_of_each(
    axis: int,
    target: np.ndarray,
    scanned: np.ndarray,
    initial: np.ndarray,
    offsets: np.ndarray,
    used: np.ndarray,
) -> None:
    bounds, is_filled = _segments(offsets, used)
    target, scanned, initial = (np.moveaxis(a, axis, 0) for a in (target, scanned, initial))
    totals = np.empty_like(target[: len(is_filled)])
    with np.errstate(all="ignore"):
        dtypes.assign(totals, initial[: len(totals)])
    totals[is_filled] = scanned[bounds[1:][is_filled] - 1]
    target[: len(totals)] = totals
