"""A reduction by unsorted indices: a stable sort of those, and then a reduction by offsets."""

from typing import Any

from numba_scan.core.array import HOST, Array
from numba_scan.core.dtypes import INDEX, narrowest_index, native
from numba_scan.core.planner import Planner
from numba_scan.core.problems import Reduction, Search, Sort
from numba_scan.core.requirement import Requirement
from numba_scan.operations.reduction import plan_reduction
from numba_scan.operations.sorts import plan_sort


def indices_below(length: int) -> Requirement:
    return Requirement(_is_outside, "an index that is not from -1 to length - 1", (length,))


def _is_outside(index: Any, length: Any) -> Any:
    return (index < -1) | (index >= length)


def plan_by_index(plan: Planner, job: Reduction, indices: Array, checks: bool = False) -> None:
    """Along axis 0, which the targets have too.

    An index that has no target is left out. If it `checks`, any such but -1 is bad input.
    """
    length, count = job.targets[0].shape[0], indices.size
    is_checked_first = checks and (indices.device == HOST or not job.targets[0].size)
    if is_checked_first:
        plan.require(indices_below(length), indices)
    if not job.targets[0].size:
        plan_reduction(plan, job)
        return
    job = job._replace(offsets=(offsets := plan.empty(INDEX, length + 1)), ends_early=True)
    if not count:
        plan.fill(offsets)
        plan_reduction(plan, job)
        return

    unsorted, keys = (plan.empty(narrowest_index(length + 2), count) for _ in range(2))
    plan.map(_sort_key, unsorted, plan.readable(indices), plan.number(length))
    sorting = Sort(unsorted, job.method, bits=(0, (length + 1).bit_length()), key_target=keys)
    if job.sources[0].size == count:  # single elements are moved as cheaply as their positions
        moved = [plan.empty(native(source.dtype), *source.shape) for source in job.sources]
        values = [plan.readable(source) for source in job.sources]
        plan_sort(plan, sorting._replace(values=values, value_targets=moved), 0)
        job = job._replace(sources=moved)
    else:
        job = job._replace(order=plan.empty(narrowest_index(count), count))
        plan_sort(plan, sorting._replace(indices=job.order), 0)

    if checks and not is_checked_first:
        plan.require(indices_below(length + 1), keys.sliced(0, count - 1, 1))

    numbers = plan.empty(keys.dtype, 1, length + 1)
    plan.copy(numbers.reshaped(length + 1), plan.positions(length + 1, INDEX))
    table, starts = keys.reshaped(1, count), offsets.reshaped(1, length + 1)
    plan.search(Search(table, numbers, keys.dtype, right=False, sorter=None, results=starts))
    plan_reduction(plan, job)


def _sort_key(index: Any, length: Any) -> Any:
    """An index of -1 becomes `length`, and a bad one the next number, so that those come last."""
    is_inside = (index >= 0) & (index < length)
    return length + is_inside * (index - length) + ((index < -1) | (index >= length))
