"""Sorts in pieces.

A row that does not fit is sorted in three steps:

1. Sort each piece of it into a sorted *list* on the host.
2. From samples of the lists, cut them all into *buckets* of neighbouring keys, each of which fits.
3. Send each bucket's share of every list, in the lists' order, and sort it into position.

Both sorts are stable, and equal keys are cut by list and position, so the whole is stable too, and
the buckets stay small even if all keys are equal.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from numba_scan.core.array import Array
from numba_scan.core.layout import dense
from numba_scan.core.problems import Sort
from numba_scan.cpu.numpy_sort import comparable
from numba_scan.cuda.planner import GpuPlanner
from numba_scan.out_of_core.trip import Capacity, GpuFullError, download, trip

_PIECE_BYTES = 16 << 30
_SAMPLES_PER_LIST_AND_BUCKET = 8  # which makes buckets about 7/8 full

# The keys and then what moves with them, each with one element for each key. A source may be
# `_Positions`, and a target None.
Table = Sequence[Any]


class _Positions:
    """The index of each key in its row. Only a piece's worth ever exists."""

    def __init__(self, keys: range, length: int, dtype: np.dtype) -> None:
        self._keys, self._length, self.dtype = keys, length, dtype

    def __getitem__(self, where: slice) -> "_Positions":
        return _Positions(self._keys[where], self._length, self.dtype)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        first = self._keys.start % self._length
        row = np.arange(first, min(first + len(self._keys), self._length), dtype=self.dtype)
        return row if len(row) == len(self._keys) else np.tile(row, len(self._keys) // len(row))


def _sliced(table: Table, start: int, stop: int) -> Table:
    return [None if column is None else column[start:stop] for column in table]


class PiecewiseSort:
    """A `Sort` on the host. `scratch(size)` gives bytes for the sorted pieces."""

    def __init__(self, job: Sort, stream: int, scratch: Callable[[int], np.ndarray]) -> None:
        self.job, self.stream, self.scratch = job, stream, scratch
        sizes = [array.dtype.itemsize for array in ([job.indices] if job.indices else job.values)]
        # The sort needs a second copy of everything, and awkward values need an index and its copy.
        is_gathered = len(sizes) > 1 or not {1, 2, 4, 8, 16}.issuperset(sizes)
        each = 2 * (job.keys.dtype.itemsize + sum(sizes)) + 8 * is_gathered
        self.capacity = Capacity(_PIECE_BYTES, each)

    def run(self, *arrays: Any) -> None:
        """These are NumPy's views, in the order of `arrays_of`."""
        keys, target, indices, offsets, values, value_targets = arrays
        sources = [array.ravel() for array in (keys, *values)]
        targets = [x if x is None else x.ravel() for x in (target, *value_targets)]
        if indices is not None:
            sources.append(_Positions(range(keys.size), keys.shape[1], indices.dtype))
            targets.append(indices.ravel())
        if offsets is None:
            self._sort_rows(sources, targets, *keys.shape)
        else:
            self._sort_segments(sources, targets, offsets)

    def _sort_rows(self, sources: Table, targets: Table, count: int, length: int) -> None:
        row = 0
        while row < count:
            rows = min(self.capacity.elements // length, count - row)
            span = row * length, (row + max(rows, 1)) * length
            if not rows:
                self._partition(_sliced(sources, *span), _sliced(targets, *span))
                row += 1
            elif self._try([_sliced(sources, *span)], _sliced(targets, *span), rows):
                row += rows

    def _sort_segments(self, sources: Table, targets: Table, offsets: np.ndarray) -> None:
        start = 0
        while start < offsets[-1]:
            first = int(offsets.searchsorted(start, "right")) - 1  # which skips empty segments
            bounds = offsets[first : first + self.capacity.elements + 1]
            bounds = bounds[: max(bounds.searchsorted(start + self.capacity.elements, "right"), 2)]
            stop = int(bounds[-1])
            source, target = _sliced(sources, start, stop), _sliced(targets, start, stop)
            if stop - start > self.capacity.elements:
                self._partition(source, target)
            elif not self._try([source], target, offsets=bounds - start):
                continue
            start = stop

    def _partition(self, sources: Table, targets: Table) -> None:
        """Sort one row that does not fit."""
        count = len(sources[0])
        lists = [self.scratch(count * share.dtype.itemsize).view(share.dtype) for share in sources]
        bounds = [0]
        while bounds[-1] < count:
            span = bounds[-1], min(bounds[-1] + self.capacity.elements, count)
            if self._try([_sliced(sources, *span)], _sliced(lists, *span)):
                bounds.append(span[1])

        try:
            self._sort_buckets(lists, bounds, targets)
        except MemoryError:  # the targets may be the input, which must not lose any key
            for target, column in zip(targets, lists, strict=True):
                if target is not None:
                    target[:] = column
            raise

    def _sort_buckets(self, lists: Table, bounds: list[int], targets: Table) -> None:
        cuts = self._cut([lists[0][start:stop] for start, stop in pairwise(bounds)])
        for before, after in pairwise(cuts):
            spans = zip(bounds[:-1] + before, bounds[:-1] + after, strict=True)
            shares = [_sliced(lists, start, stop) for start, stop in spans if start < stop]
            target = _sliced(targets, before.sum(), after.sum())
            fits = after.sum() - before.sum() <= self.capacity.elements
            if not (fits and self._try(shares, target)):  # there is less room than there was
                self._partition([np.concatenate(c) for c in zip(*shares, strict=True)], target)

    def _cut(self, lists: list[np.ndarray]) -> list[np.ndarray]:
        """For each boundary between buckets, how many keys of each list come before it."""

        def ordered(keys: np.ndarray) -> np.ndarray:
            return comparable(keys, self.job)

        # A bucket has under `step` keys for each of its samples, and as many more for each list.
        most = self.capacity.elements
        step = max(most // (_SAMPLES_PER_LIST_AND_BUCKET * len(lists)), 1)
        per_bucket = most // step - len(lists) if step > 1 else most
        samples = [ordered(np.array(column[::step])) for column in lists]
        firsts = np.cumsum([0, *map(len, samples)])
        pooled = np.concatenate(samples)

        cuts = [np.zeros(len(lists), np.int64)]
        for splitter in pooled.argsort(kind="stable")[per_bucket::per_bucket]:
            key, home = pooled[splitter], firsts.searchsorted(splitter, "right") - 1
            cut = np.empty(len(lists), np.int64)
            for index, column in enumerate(lists):
                side: Any = "right" if index < home else "left"
                stop = samples[index].searchsorted(key, side) * step
                start = max(stop - step, 0)
                cut[index] = start + ordered(column[start:stop]).searchsorted(key, side)
            cut[home] = (splitter - firsts[home]) * step
            cuts.append(cut)
        return [*cuts, np.array([len(column) for column in lists])]

    def _try(
        self, shares: list[Table], targets: Table, rows: int = 1, offsets: np.ndarray | None = None
    ) -> bool:
        """Sort `shares`, end to end, on the GPU. If they do not fit, lower the capacity instead."""
        count = sum(len(share[0]) for share in shares)
        try:
            with trip(self.stream) as plan:
                columns = [_upload(plan, column, count) for column in zip(*shares, strict=True)]
                keys, *values = (column.reshaped(rows, count // rows) for column in columns)
                piece = self.job._replace(
                    keys=keys,
                    key_target=keys,
                    indices=None,  # they go as values
                    values=values,
                    value_targets=values,
                    offsets=None if offsets is None else _upload(plan, [offsets], len(offsets)),
                )
                plan.sort(piece)
                for target, column in zip(targets, columns, strict=True):
                    if target is not None:
                        download(plan, target, column)
        except GpuFullError:
            self.capacity.shrink(count)
            return False
        return True


def _upload(plan: GpuPlanner, shares: Sequence[Any], count: int) -> Array:
    joined, start = plan.temporary(dense(shares[0].dtype, (count,))), 0
    for share in shares:
        source = plan.constant(np.asarray(share))
        plan.copy(joined.view(source.layout, start), source)
        start += source.nbytes
    return joined
