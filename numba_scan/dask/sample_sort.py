"""A stable sample sort of one Dask array along its first axis, into chunks of the same sizes.

1. Sort each chunk, or each *group* of small neighbours, into a sorted *list*.
2. Take the last key of every *stretch* of `stride` keys, and sort these samples. That sort is
   stable, so equal keys are told apart by their list and their position in it, and split like
   others.
3. The samples say which *piece* of each list can hold keys of each group of the result.
4. Sort each group's pieces together, in the order of their lists.

Neighbouring pieces overlap by a few stretches, because samples place a key only roughly. But the
number of keys before a group's pieces is known exactly, so the surplus is trimmed off and the sizes
are known before anything runs. Keys are compared only by the sorts themselves.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import TaskRef

from numba_scan.dask.arrays import Runner
from numba_scan.dask.chunks import Chunks, cut, join, library, to_host, view
from numba_scan.dask.graph import Graph, Index, leading_chunks_at
from numba_scan.functions.scan import SCAN, ScanOptions
from numba_scan.functions.sort_primitive import SORT, SortOptions

# Tasks grow faster than lists, so small chunks share a list. But a list must be a small part of
# both a worker's memory and the array.
GROUP_BYTES = 16 << 20
FEWEST_GROUPS = 8

# With more lists, a task for every pair of them costs more than sending the keys twice.
MOST_DIRECT = 64
BYTES_PER_TASK = 1 << 20  # sending this much takes about as long as scheduling a task

Parcel = Sequence[Chunks]  # pieces that travel together


@dataclass(frozen=True)
class Sorter:
    """The sorts within one task. Their chunks are the keys, and then any values."""

    options: SortOptions  # with an `index_dtype` if indices are wanted
    run: Runner

    def sort_group(self, members: Sequence[Chunks], start: int, stop: int) -> Chunks:
        """Sort neighbouring chunks together, which hold the keys from `start` to `stop`."""
        is_copy = len(members) > 1
        chunks = join(members) if is_copy else members[0]
        if len(chunks[0]) != stop - start:  # keys would be lost in the exchange
            raise ValueError("the Dask array's chunk sizes are wrong; call compute_chunk_sizes()")
        if self.options.indices:  # they travel as values
            chunks = (*chunks, self._count_from(start, like=chunks[0]))
        return self.sort(chunks, in_place=is_copy)

    def sort(self, chunks: Chunks, in_place: bool) -> Chunks:
        options = self.options._replace(axis=0, keys=True, indices=False, index_dtype=None)
        return self.run(SORT, (chunks[0], None, *chunks[1:]), options, chunks if in_place else ())

    def host_order(self, keys: Any) -> np.ndarray:
        options = self.options._replace(axis=0, keys=False, indices=True, index_dtype=None)
        return to_host(self.run(SORT, (keys, None), options)[0])

    def _count_from(self, start: int, like: Any) -> Any:
        xp, dtype = library(like), self.options.index_dtype
        ones = xp.broadcast_to(xp.asarray(np.ones((), dtype)), like.shape)
        options = ScanOptions("add", 0, (dtype,), self.options.method, exclusive=True)
        return self.run(SCAN, (ones, start, None, None), options)[0]


@dataclass(frozen=True)
class Pieces:
    """Where the lists are cut. Both tables have a row for each list, and a column for each boundary
    between groups of the result."""

    stride: int
    before: np.ndarray  # how many of the list's stretches surely lie wholly before the boundary
    reach: np.ndarray  # the last of its stretches that may have a key from before the boundary
    lengths: Sequence[int]

    def of(self, source: int, target: int) -> slice:
        """The part of a list that this group of the result needs."""
        start, last = int(self.before[source, target]), int(self.reach[source, target + 1])
        return slice(start * self.stride, min((last + 1) * self.stride - 1, self.lengths[source]))

    def __sizeof__(self) -> int:
        return self.before.nbytes + self.reach.nbytes


def sample_sort(sorter: Sorter, arrays: Sequence[da.Array]) -> list[da.Array]:
    """The results of the sort primitive for one-dimensional keys, and any values after them.

    The arrays have the same chunks along their first axis, none empty, and one along any other.
    """
    graph, keys = Graph("sort", arrays, sorter), arrays[0]
    moved = list(arrays)
    if sorter.options.indices:
        moved.append(da.empty_like(keys, dtype=sorter.options.index_dtype))
    sizes, total_bytes = keys.chunks[0], sum(array.nbytes for array in moved)
    starts, groups = tuple(accumulate(sizes, initial=0)), choose_groups(sizes, total_bytes)
    spans = [(starts[group.start], starts[group.stop]) for group in groups]
    count, lengths = len(groups), tuple(stop - start for start, stop in spans)
    stride = choose_stride(max(lengths), count)

    lists = []
    for i, group in enumerate(groups):
        members = [leading_chunks_at(arrays, (k,)) for k in group]
        lists.append(graph.add("list", (i,), sorter.sort_group, members, *spans[i]))
    samples = [graph.add("sample", (i,), _sample, lists[i], stride) for i in range(count)]
    pieces = graph.add("split", (0,), _split, sorter, samples, stride, lengths)
    width = choose_width(count, total_bytes // count)
    parcels = _exchange(graph, lists, pieces) if width == 1 else _relay(graph, lists, pieces, width)

    blocks: dict[Index, TaskRef] = {}
    for j, (group, (start, stop)) in enumerate(zip(groups, spans, strict=True)):
        merged = graph.add("merge", (j,), _merge, sorter, parcels[j], pieces, j, start, stop)
        for k in group:
            part = slice(starts[k] - start, starts[k + 1] - start)
            blocks[k,] = merged if len(group) == 1 else graph.add("cut", (k,), cut, merged, part)
    results = moved if sorter.options.keys else moved[1:]
    return graph.arrays(blocks, [a.chunks for a in results], [a._meta for a in results])


def choose_groups(sizes: Sequence[int], total_bytes: int) -> list[range]:
    """The numbers of the chunks in each list. The result is merged in the same groups."""
    room = sum(sizes) * min(GROUP_BYTES, total_bytes // FEWEST_GROUPS) // total_bytes
    firsts, filled = [], room
    for number, size in enumerate(sizes):
        if filled + size > room:
            firsts.append(number)
            filled = 0
        filled += size
    return [range(*ends) for ends in pairwise([*firsts, len(sizes)])]


def choose_stride(length: int, count: int) -> int:
    """A group's surplus is up to `2 * count * stride` keys, and there are `n / stride` samples.

    Aim at a surplus of 3%, but not by making the samples outnumber it.
    """
    return max(length // (64 * count), math.isqrt(length))


def choose_width(count: int, list_bytes: int) -> int:
    """How many groups of the result share a relay, or 1 for none."""
    width = math.isqrt(count - 1) + 1
    tasks_saved = count - 2 * width - 1  # for each list
    return width if count > MOST_DIRECT or tasks_saved * BYTES_PER_TASK > list_bytes else 1


def _exchange(graph: Graph, lists: list[TaskRef], pieces: TaskRef) -> list[list[TaskRef]]:
    """A parcel of one piece from each list for each group of the result."""

    def piece(i: int, j: int) -> TaskRef:
        return graph.add("piece", (i, j), _cut_pieces, lists[i], pieces, i, range(j, j + 1))

    return [[piece(i, j) for i in range(len(lists))] for j in range(len(lists))]


def _relay(graph: Graph, lists: list[TaskRef], pieces: TaskRef, width: int) -> list[list[TaskRef]]:
    """As `_exchange`, in two hops: each parcel has the pieces of every `width`-th list.

    Lists that are far apart share a relay, so that input which is already in order fills all alike.
    """
    count = len(lists)
    parcels: list[list[TaskRef]] = [[] for _ in lists]
    for band, (start, stop) in enumerate(pairwise([*range(0, count, width), count])):
        targets = range(start, stop)
        for lane in range(width):
            sent = [
                graph.add("piece", (i, band), _cut_pieces, lists[i], pieces, i, targets)
                for i in range(lane, count, width)
            ]
            relay = graph.add("relay", (lane, band), tuple, sent)
            for j in targets:
                parcels[j].append(graph.add("parcel", (lane, j), _parcel, relay, j - start))
    return parcels


def _sample(ordered: Chunks, stride: int) -> Chunks:
    return cut(ordered[:1], slice(stride - 1, None, stride))


def _split(
    sorter: Sorter, samples: Sequence[Chunks], stride: int, lengths: Sequence[int]
) -> Pieces:
    """Sort the samples, and work out from them where each list must be cut.

    Each sample ends a stretch. So the keys up to the k-th least sample are those of k stretches,
    and fewer than `stride` more from each list.
    """
    count = len(lengths)
    owners = np.repeat(np.arange(count), [length // stride for length in lengths])
    if len(owners):
        owners = owners[sorter.host_order(join(samples)[0])]
    smallest = np.min_scalar_type(max(lengths) // stride)

    def among_least(numbers: np.ndarray) -> np.ndarray:
        """How many of the least samples each list has, for each of these rising numbers."""
        counts = [np.bincount(owners[a:b], minlength=count) for a, b in pairwise([0, *numbers])]
        return np.cumsum(counts, axis=0, dtype=smallest).T.copy()

    boundaries = np.cumsum([0, *lengths])
    before = among_least(np.maximum(boundaries - count * (stride - 1), 0) // stride)
    return Pieces(stride, before, among_least(-(-boundaries // stride)), lengths)


def _cut_pieces(ordered: Chunks, pieces: Pieces, source: int, targets: range) -> Parcel:
    """Each is an array of its own, so that a relay passes it on without copying it."""
    return tuple(cut(ordered, pieces.of(source, target)) for target in targets)


def _parcel(relay: Sequence[Parcel], position: int) -> Parcel:
    return tuple(sent[position] for sent in relay)


def _merge(
    sorter: Sorter, parcels: Sequence[Parcel], pieces: Pieces, target: int, start: int, stop: int
) -> Chunks:
    sources, lanes = range(len(pieces.lengths)), len(parcels)
    # In the order of the lists, for stability.
    joined = join([parcels[source % lanes][source // lanes] for source in sources])
    merged = sorter.sort(joined, in_place=True)[0 if sorter.options.keys else 1 :]
    skipped = sum(pieces.of(source, target).start for source in sources)
    is_mostly_kept = 8 * (stop - start) > 7 * len(merged[0])
    return (view if is_mostly_kept else cut)(merged, slice(start - skipped, stop - skipped))
