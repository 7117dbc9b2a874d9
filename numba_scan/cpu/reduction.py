"""Reductions on the CPU: NumPy's, or else a scan of which each segment's last result is kept."""

from functools import partial

import numpy as np

from numba_scan.core import dtypes
from numba_scan.core.layout import dense_like
from numba_scan.core.planner import Planner
from numba_scan.core.problems import Reduction
from numba_scan.operations.scans import Scan, plan_scan
from numba_scan.operators.algebra import Operator
from numba_scan.operators.builtin import UFUNCS


def reduce(plan: Planner, job: Reduction, numpy_allowed: bool) -> None:
    axis, lead = job.axis, job.sources[0].layout
    offsets = job.offsets or plan.constant(np.array([0, lead.shape[axis]]))
    used = job.length or plan.constant(np.array(offsets.size - 1))
    if numpy_allowed and _suits_numpy(job.operator):
        arrays = offsets, used, job.targets[0], job.sources[0], job.initial[0]
        plan.on_host(partial(_in_numpy, job), *arrays)
        return
    scans = [plan.temporary(dense_like(lead, target.dtype)) for target in job.targets]
    scan = Scan(job.operator, axis, job.method, initial=job.initial if job.seeded else ())
    if job.keys:
        scan = scan._replace(keys=job.keys)
    elif job.offsets and job.ends_early:  # the scan goes on to the end, within the last segment
        whole = plan.duplicate(job.offsets)
        plan.fill(whole.sliced(0, whole.size - 1, 1), lead.shape[axis])
        scan = scan._replace(offsets=whole)
    elif job.offsets:
        scan = scan._replace(offsets=job.offsets)
    else:  # the initial value of a whole row has no axis
        others = [other for other in range(len(lead.shape)) if other != axis]
        scan = scan._replace(initial=[value.transposed(others) for value in scan.initial])
    plan_scan(plan, scan, job.sources, scans)
    # One result may lie on what the next is made from, so all are made before any is written.
    totals = [plan.temporary(dense_like(target.layout)) for target in job.targets]
    for total, scanned, start in zip(totals, scans, job.initial, strict=True):
        plan.on_host(partial(_last_of_each, axis), offsets, used, total, scanned, start)
    for target, source in zip(job.targets, totals, strict=True):
        plan.copy(target, source)


def _suits_numpy(operator: Operator) -> bool:
    """Whether NumPy has the operator, and casts and rounds no worse than the kernels."""
    if operator.function or operator.transform or operator.ties:
        return False
    (source,), (dtype,) = operator.sources, operator.dtypes
    is_plain = all(each.kind in "biufc" and each != dtypes.FLOAT16 for each in (source, dtype))
    return is_plain and np.can_cast(source, dtype) and operator.targets == operator.dtypes


def _segments(offsets: np.ndarray, used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The offsets that are in use, and which of their segments have elements."""
    bounds = offsets[: int(used) + 1].astype(np.intp, copy=False)
    return bounds, bounds[:-1] < bounds[1:]


def _in_numpy(job: Reduction, offsets: np.ndarray, used: np.ndarray, *arrays: np.ndarray) -> None:
    target, source, initial = (np.moveaxis(array, job.axis, 0) for array in arrays)
    ufunc, dtype = UFUNCS[job.operator.name], target.dtype
    if job.operator.is_float_sum:
        dtype = np.promote_types(dtype, np.float64)
    bounds, is_filled = _segments(offsets, used)
    totals = initial[: len(is_filled)].astype(dtype)
    filled, source = slice(None) if is_filled.all() else is_filled, source[: bounds[-1]]
    with np.errstate(all="ignore"):
        if len(source):
            starts = bounds[:-1][filled]
            if len(starts) == 1:  # which casts a piece at a time
                found = ufunc.reduce(source, 0, dtype, keepdims=True, initial=None)
            else:
                found = ufunc.reduceat(source, starts, 0, dtype)
            totals[filled] = ufunc(totals[filled], found) if job.seeded else found
        target[: len(totals)] = totals


def _last_of_each(axis: int, offsets: np.ndarray, used: np.ndarray, *arrays: np.ndarray) -> None:
    bounds, is_filled = _segments(offsets, used)
    target, scanned, initial = (np.moveaxis(a, axis, 0) for a in arrays)
    totals = target[: len(is_filled)]
    with np.errstate(all="ignore"):
        dtypes.assign(totals, initial[: len(totals)])
    totals[is_filled] = scanned[bounds[1:][is_filled] - 1]
