"""Shares a stable radix sort among threads."""

from array import array
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_scan.core import threads
from numba_scan.core.dtypes import DType
from numba_scan.core.host_compiler import Builder, compile_kernel
from numba_scan.core.keys import KeyOrder
from numba_scan.cpu import sort_kernels as kernels
from numba_scan.cpu.sort_kernels import DIGIT_BITS, Spec

KEYS_PER_THREAD = 1 << 17  # with fewer, waking a thread takes longer than it saves
_TASKS_PER_THREAD = 4


class Records(NamedTuple):
    """Flat arrays of keys and of what moves with them.

    If the target has values and the source has none, they are indices from `first_index`. A target
    with no keys does not want them.
    """

    keys: NDArray[Any] | None
    values: NDArray[Any] | None = None
    first_index: int = 0

    def sliced(self, start: int, stop: int) -> "Records":
        keys, values = (None if a is None else a[start:stop] for a in (self.keys, self.values))
        return Records(keys, values, self.first_index + start)

    def flattened(self) -> "Records":
        keys, values = (None if a is None else a.ravel() for a in (self.keys, self.values))
        return Records(keys, values)

    def addresses(self) -> list[int]:
        return [0 if a is None else a.ctypes.data for a in (self.keys, self.values)]


def sort(order: KeyOrder, source: Records, target: Records, parts: int | NDArray[np.int64]) -> None:
    """Sort rows of `parts` keys, or the segments between the offsets `parts`.

    Each array of `target` is either that of `source`, or overlaps nothing.
    """
    assert source.keys is not None
    size = len(source.keys)
    sorter = _Sorter(order, source.keys.dtype, target, size)
    source = _all_or_none_in_place(source, target, sorter.threads)
    if isinstance(parts, int):
        sorter.sort_rows(source, target, size // parts, parts)
    else:
        sorter.sort_segments(source, target, parts)


def pack_job(order: KeyOrder, source: Records, target: Records) -> "array[int]":
    """The words of a `sort_kernels.Job`."""
    words = [order.flip, order.low, (1 << order.width) - 1]
    return array("Q", [*words, *source.addresses(), source.first_index, *target.addresses(), 0])


def _all_or_none_in_place(source: Records, target: Records, count: int) -> Records:
    """The kernels tell from the keys alone whether they work in place."""
    (keys, values), (target_keys, target_values) = source.addresses(), target.addresses()
    if target.values is None or (keys == target_keys) == (values == target_values):
        return source
    if keys == target_keys:
        return source._replace(keys=_duplicate(source.keys, count))
    return source._replace(values=_duplicate(source.values, count))


def _duplicate(original: NDArray[Any] | None, count: int) -> NDArray[Any] | None:
    if original is None:
        return None
    copy = np.empty_like(original)
    threads.for_shares(lambda part: np.copyto(copy[part], original[part]), len(copy), count)
    return copy


class _Sorter:
    """Deals rows or segments out to threads, and lets all threads share those that are long."""

    def __init__(self, order: KeyOrder, key_dtype: DType, target: Records, size: int) -> None:
        self.order = order
        self.key_dtype = key_dtype
        self.spec = Spec(order.format, 0 if target.values is None else target.values.itemsize)
        self.kernel = compile_kernel(kernels.build_sort, self.spec)
        self.threads = threads.worthwhile(size, KEYS_PER_THREAD)
        most_tasks = 1 if self.threads == 1 else _TASKS_PER_THREAD * self.threads
        self.tasks = min(most_tasks, 2 * size // KEYS_PER_THREAD + 1)
        # Left to one thread, more keys than this would keep the others waiting.
        fair = max(size // self.threads, 4 * KEYS_PER_THREAD)
        self.most_alone = size if self.threads == 1 else fair

    def sort_rows(self, source: Records, target: Records, rows: int, length: int) -> None:
        if length > self.most_alone and rows % self.threads:
            for start in range(0, rows * length, length):
                row = source.sliced(start, start + length)._replace(first_index=0)
                self._split(row, target.sliced(start, start + length), length)
            return
        job = pack_job(self.order, source, target)
        shares = threads.shares(rows, self.tasks)
        threads.run([partial(self._sort, job, 0, *share, length) for share in shares], self.threads)

    def sort_segments(self, source: Records, target: Records, offsets: NDArray[np.int64]) -> None:
        """Each task gets neighbouring segments with about as many keys as any other task."""
        lengths = np.diff(offsets)
        long = np.flatnonzero(lengths > self.most_alone).tolist()
        even = [start for start, _ in threads.shares(int(offsets[-1]), self.tasks)]
        starts = np.searchsorted(offsets, even).tolist()
        cuts = {*starts, *long, *(index + 1 for index in long), len(lengths)}
        job, address = pack_job(self.order, source, target), offsets.ctypes.data
        tasks = [
            partial(self._sort, job, address, first, end, int(lengths[first:end].max()))
            for first, end in pairwise(sorted(cuts))
            if first not in long
        ]
        threads.run(tasks, self.threads)
        for segment in long:
            start, stop = offsets[segment : segment + 2].tolist()
            self._split(source.sliced(start, stop), target.sliced(start, stop), stop - start)

    def _split(self, source: Records, target: Records, length: int) -> None:
        """Let all threads order one stretch by its leading digit, and then sort each bucket."""
        count = threads.worthwhile(length, KEYS_PER_THREAD)
        shares = threads.shares(length, count)
        (keys, _), (target_keys, _) = source.addresses(), target.addresses()
        in_place = keys == target_keys

        def on_shares(
            build: Builder, parts: list[tuple[int, int]], *arguments: int, table: NDArray[Any]
        ) -> None:
            kernel, job = compile_kernel(build, self.spec), pack_job(self.order, source, target)
            tasks = [
                partial(kernel, job.buffer_info()[0], *part, *arguments, row.ctypes.data)
                for part, row in zip(parts, table, strict=True)
            ]
            threads.run(tasks, count)

        # Each share also looks at the key before it, so that no pair of neighbours is missed.
        found = np.empty((len(shares), 3), np.uint64)
        on_shares(kernels.build_survey, [(max(a - 1, 0), b) for a, b in shares], table=found)
        lows, highs, disordered = found.T
        if not disordered.any():  # in order already, so any cut will do
            if not in_place:
                self.sort_segments(source, target, np.r_[0:length:KEYS_PER_THREAD, length])
            return
        least = lows.min()
        shift = max(int(highs.max() - least).bit_length() - DIGIT_BITS, 0)
        digit = int(least.view(np.int64)), shift

        counts = np.empty((len(shares), 1 << DIGIT_BITS), np.int64)
        on_shares(kernels.build_count, shares, *digit, table=counts)
        ends = counts.T.cumsum().reshape(-1, len(shares)).T  # by digit, and then by share
        if in_place:
            source = Records(_duplicate(source.keys, count), _duplicate(source.values, count))
        if target.keys is None:
            target = target._replace(keys=np.empty(length, self.key_dtype))
        on_shares(kernels.build_scatter, shares, *digit, table=np.ascontiguousarray(ends - counts))
        if shift:  # there are lower bits
            source = target  # which frees the duplicate
            self.sort_segments(target, target, np.append(0, ends[-1]))

    def _sort(self, job: "array[int]", offsets: int, first: int, end: int, longest: int) -> None:
        workspace = np.empty(kernels.workspace_bytes(self.spec, longest), np.uint8)
        self.kernel(job.buffer_info()[0], offsets, first, end, longest, workspace.ctypes.data)
