"""Plans the sorts of rows and segments that fit one block."""

import functools

from numba_scan.core.keys import KeyFormat
from numba_scan.core.problems import BAD_OFFSETS
from numba_scan.cuda.block import sort
from numba_scan.cuda.block.keys import order_arguments
from numba_scan.cuda.runtime.compiler import Resized
from numba_scan.cuda.runtime.driver import MOST_BLOCKS
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.sort.onesweep.parts import LIST_COUNTS, Parts
from numba_scan.cuda.sort.short import block_sort, thread_sort
from numba_scan.cuda.sort.short.block_sort import BlockSortSpec, slot_bytes
from numba_scan.cuda.sort.short.lists import CLASSES, ENTRY_BYTES, Lists, list_bytes, longest_in
from numba_scan.cuda.sort.short.segments import CHECKED_BY_A_BLOCK, Moves, Segments, build_check
from numba_scan.cuda.sort.short.thread_sort import TINY
from numba_scan.cuda.sort.short.tile import Work
from numba_scan.cuda.sort.task import Task
from numba_scan.cuda.sort.tuning import SortTuning


def capacity(tuning: SortTuning, task: Task) -> int:
    """The most keys that one block sorts. Longer rows and segments need passes."""
    threads = _most_threads(tuning, slot_bytes(task.order.format, _value_size(task)))
    return min(sort.ITEMS * threads, tuning.longest_in_block)


def block_spec(architecture: int, tuning: SortTuning, task: Task, longest: int) -> Resized:
    """That of the block's sort, with just enough threads for `longest` keys."""
    _, spec = _specs(tuning, task.order.format, _value_size(task), architecture)
    threads = 32 * -(-longest // (32 * sort.ITEMS))
    return Resized(spec, threads, spec.shared_bytes(threads))


def sort_rows(plan: Recorder, tuning: SortTuning, task: Task) -> None:
    """Sort rows of at most `capacity` keys."""
    rows, length = task.rows, task.length
    if rows <= plan.gpu.multiprocessors or length > tuning.longest_in_warp:
        # Rows that cannot fill the GPU all come here, so that small calls compile one kernel.
        sort_pieces(plan, tuning, task, 0)
    elif length > TINY:
        rows_in_tile = 32 // -(-length // 32)
        _sort_in_warps(plan, tuning, task, Work(rows, length), Lists(), -(-rows // rows_in_tile))
    else:
        _sort_in_threads(plan, tuning, task, Segments(0, rows, length), Lists(), Parts())


def sort_pieces(plan: Recorder, tuning: SortTuning, task: Task, levels: int) -> None:
    """Cut each row into `2**levels` pieces, and sort each. Indices count from the row's start."""
    work, longest = Work(task.rows, task.length, levels), (task.length - 1 >> levels) + 1
    _sort_in_blocks(plan, tuning, task, work, Lists(), longest, task.rows << levels)


def sort_segments(plan: Recorder, tuning: SortTuning, task: Task, parts: Parts) -> None:
    """Check the offsets, sort the segments that fit a block, and register the others in `parts`."""
    assert task.offsets
    segments = Segments(
        task.offsets.address, task.segments, task.length, task.offsets.dtype.itemsize
    )
    blocks = -(-task.segments // CHECKED_BY_A_BLOCK)
    plan.launch(build_check, None, blocks, segments, parts.control, plan.report(BAD_OFFSETS))
    with plan.phase():
        lists = allocate_lists(plan, task, parts.control + LIST_COUNTS, task.segments, TINY + 1)
        _sort_in_threads(plan, tuning, task, segments, lists, parts)
        sort_listed(plan, tuning, task, lists)


def allocate_lists(
    plan: Recorder, task: Task, counts: int, most: int, shortest: int, usual: int = 2048
) -> Lists:
    """Make room to list up to `most` segments, of at least `shortest` keys each.

    `counts` is the address of `lists.COUNT_BYTES` zeroed bytes. A size class will end at `usual`.
    """
    while usual > 2048:
        usual = -(-usual // 2)
    lists = Lists(counts, 0, min(most, task.size // shortest), task.size, 2048)
    entries = plan.scratch(sum(list_bytes(lists, size_class) for size_class in range(CLASSES)))
    return lists._replace(entries=entries, base=usual if usual > 1024 else 2048)


def sort_listed(plan: Recorder, tuning: SortTuning, task: Task, lists: Lists) -> None:
    """Sort the segments that earlier kernels have listed. Only the GPU knows how many they are."""
    if not lists.most:
        return
    longest, multiprocessors = min(capacity(tuning, task), task.size), plan.gpu.multiprocessors
    limits = [longest_in(lists, size_class) for size_class in range(CLASSES)]
    last = next(size_class for size_class, limit in enumerate(limits) if limit >= longest)
    sizes = [list_bytes(lists, size_class) for size_class in range(last + 1)]

    first = 0
    if lists.most > multiprocessors:
        first = min(tuning.longest_in_warp // 32, 1 << last).bit_length()
        work = Work(last_class=first - 1, entries=lists.entries)
        _sort_in_warps(plan, tuning, task, work, lists, lists.most)
    # Each class has a launch of its own only if there may be enough segments to fill the GPU.
    for size_class in range(first, last + 1):
        most = sizes[first] // ENTRY_BYTES
        if most > multiprocessors or size_class == last:
            entries = lists.entries + sum(sizes[:first])
            work = Work(first_class=first, last_class=size_class, entries=entries)
            length = min(limits[size_class], longest)
            _sort_in_blocks(plan, tuning, task, work, lists, length, max(most, 1))
            first = size_class + 1


def _sort_in_threads(
    plan: Recorder, tuning: SortTuning, task: Task, segments: Segments, lists: Lists, parts: Parts
) -> None:
    keys = task.order.format
    spec = thread_sort.TinySpec(
        keys, _value_size(task), tuning.tiny_blocks if keys.size <= 4 else 4
    )
    blocks = -(-segments.number // thread_sort.THREADS)
    arguments = _moves(task), order_arguments(task.order), segments, lists, parts
    plan.launch(thread_sort.build, spec, blocks, *arguments, capacity(tuning, task))


def _sort_in_warps(
    plan: Recorder, tuning: SortTuning, task: Task, work: Work, lists: Lists, tiles: int
) -> None:
    spec, _ = _specs(tuning, task.order.format, _value_size(task), plan.gpu.architecture)
    # A list may be empty, so it gets few blocks, which take its tiles in turn.
    most = MOST_BLOCKS if work.rows else spec.blocks_per_sm * plan.gpu.multiprocessors
    arguments = _moves(task), order_arguments(task.order), work, lists
    plan.launch(block_sort.build, spec, min(tiles, most), *arguments)


def _sort_in_blocks(
    plan: Recorder,
    tuning: SortTuning,
    task: Task,
    work: Work,
    lists: Lists,
    longest: int,
    tiles: int,
) -> None:
    resized = block_spec(plan.gpu.architecture, tuning, task, longest)
    listed_blocks = max(tuning.listed_threads // resized.threads, 1) * plan.gpu.multiprocessors
    blocks = min(tiles, MOST_BLOCKS if work.rows else listed_blocks)
    arguments = _moves(task), order_arguments(task.order), work, lists
    plan.launch(block_sort.build, resized, blocks, *arguments)


def _value_size(task: Task) -> int:
    return 0 if task.makes_indices else task.value_size


def _moves(task: Task) -> Moves:
    moves = Moves(task.keys, task.key_target, whole_indices=int(task.segments > 0))
    if task.makes_indices:
        return moves._replace(indices=task.value_target, index_size=task.value_size)
    return moves._replace(values=task.values, value_target=task.value_target)


@functools.cache
def _specs(
    tuning: SortTuning, keys: KeyFormat, value_size: int, architecture: int
) -> tuple[BlockSortSpec, BlockSortSpec]:
    """The kernels for the warp's sort and the block's, cut down to fit shared memory."""
    warp = BlockSortSpec(keys, value_size, architecture, 32, tuning.warp_blocks)
    while warp.shared_bytes(32) > tuning.shared_budget(warp.blocks_per_sm):
        warp = warp._replace(blocks_per_sm=warp.blocks_per_sm - 1)
    threads = _most_threads(tuning, slot_bytes(keys, value_size))
    return warp, warp._replace(threads=threads, blocks_per_sm=1)


def _most_threads(tuning: SortTuning, size: int) -> int:
    return next(n for n in range(1024, 0, -32) if sort.shared_bytes(n, size) <= tuning.shared_bytes)
