"""Selection in segments and in padded rows, made of sorts and of whole-row selection."""

from typing import Any

import numpy as np

from numba_scan.core.array import Array
from numba_scan.core.dtypes import INDEX, narrowest_index
from numba_scan.core.planner import Planner
from numba_scan.core.problems import Quantiles, Sort
from numba_scan.core.requirement import Requirement


def lengths_up_to(longest: int) -> Requirement:
    return Requirement(_is_bad_length, "lengths that are negative or pass a row's end", (longest,))


def _is_bad_length(length: Any, longest: Any) -> Any:
    return (length < 0) | (length > longest)


def end_to_end(plan: Planner, table: Array, offsets: Array | None) -> Array:
    """The offsets of a table as one row, from those that cut each of its rows."""
    assert offsets
    (rows, length), count = table.shape, offsets.size - 1
    if rows == 1:
        return offsets
    whole, numbers = plan.empty(INDEX, rows * count + 1), plan.positions(rows, INDEX)
    starts, last = whole.reshaped(rows, count), whole.sliced(0, rows * count, 1)
    plan.map(
        _in_row, starts, offsets.sliced(0, 0, count), numbers.with_axis(1), plan.number(length)
    )
    plan.map(_in_row, last, offsets.sliced(0, count, 1), plan.number(rows - 1), plan.number(length))
    return whole


def _in_row(offset: Any, row: Any, length: Any) -> Any:
    return row * length + offset


def sorted_rows(plan: Planner, job: Quantiles) -> tuple[Array, Array | None, Array | None]:
    """The sorted keys, their indices if wanted, and any offsets, which then cut a single row."""
    offsets = job.offsets and end_to_end(plan, job.keys, job.offsets)
    source = job.keys.reshaped(1, job.keys.size) if offsets else job.keys
    keys, indices = plan.temporary(source.layout), job.indices and plan.empty(INDEX, *source.shape)
    plan.sort(Sort(source, job.method, key_target=keys, indices=indices, offsets=offsets))
    return keys, indices, offsets


def topk_by_sorting(plan: Planner, job: Sort) -> None:
    """Of segments."""
    assert job.key_target and job.indices
    size, (count, k) = job.keys.size, job.indices.shape
    offsets = end_to_end(plan, job.keys, job.offsets)
    keys, order = plan.empty(job.keys.dtype, size), plan.empty(narrowest_index(size), size)
    source, target, indices = (x.reshaped(1, size) for x in (job.keys, keys, order))
    plan.sort(job._replace(keys=source, key_target=target, indices=indices, offsets=offsets))

    starts, ends = (offsets.sliced(0, first, count).with_axis(1) for first in (0, 1))
    ranks = plan.positions(k, INDEX)
    at = plan.empty(INDEX, count, k)
    found = plan.empty(order.dtype, count, k)
    plan.map(_sorted_position, at, starts, ends, ranks)
    plan.take(job.key_target.reshaped(at.size), keys, 0, at.reshaped(at.size))
    plan.take(found.reshaped(at.size), order, 0, at.reshaped(at.size))
    plan.map(_in_segment, job.indices, found, starts, ends, ranks)
    clear_padding(plan, job.key_target, job.indices)


def _sorted_position(start: Any, end: Any, rank: Any) -> Any:
    return (start + rank < end) * (start + rank)


def _in_segment(index: Any, start: Any, end: Any, rank: Any) -> Any:
    return (start + rank < end) * (index - start + 1) - 1


def topk_by_padding(plan: Planner, job: Sort) -> None:
    """Of rows with `lengths`. In a copy, the keys beyond those give way to ones that come last."""
    assert job.key_target and job.indices and job.lengths
    (rows, length), lengths = job.keys.shape, job.lengths.with_axis(1)
    plan.require(lengths_up_to(length), job.lengths)
    dtype = np.dtype(np.uint8) if job.keys.dtype.kind == "b" else job.keys.dtype
    padded = plan.empty(dtype, rows, width := max(length, job.indices.shape[1]))
    words, last = _as_words(padded), job.orders[0].last_raw.to_bytes(dtype.itemsize, "little")
    padding, positions = np.frombuffer(last, words.dtype)[0, ...], plan.positions(length, INDEX)
    sources = _as_words(job.keys), positions.with_axis(1), lengths.with_axis(2)
    plan.map(_padded, words.sliced(1, 0, length), *sources, plan.constant(padding))
    plan.fill(words.sliced(1, length, width - length), padding)
    target = job.key_target.view(job.key_target.layout._replace(dtype=dtype))
    plan.topk(job._replace(keys=padded, key_target=target, lengths=None))
    plan.map(_if_before, job.indices, job.indices, lengths)
    clear_padding(plan, job.key_target, job.indices)


def _padded(word: Any, position: Any, length: Any, padding: Any) -> Any:
    return (position < length) * word + (position >= length) * padding


def _if_before(index: Any, length: Any) -> Any:
    return (index < length) * (index + 1) - 1


def clear_padding(plan: Planner, values: Array, indices: Array) -> None:
    plan.map(_if_found, _as_words(values), _as_words(values), indices.with_axis(2))


def _if_found(word: Any, index: Any) -> Any:
    return (index >= 0) * word


def _as_words(table: Array) -> Array:
    """The bits of a dense table's keys, as integers along a third axis."""
    size = min(table.dtype.itemsize, 8)
    words = table.view(table.layout._replace(dtype=np.dtype(f"i{size}")))
    return words.reshaped(*table.shape, table.dtype.itemsize // size)
