"""Plans `topk` on the GPU: chooses the algorithm, and shares the rows out among blocks."""

import math
from collections.abc import Sequence

from numba_scan.core.array import Array
from numba_scan.core.dtypes import narrowest_index
from numba_scan.core.keys import KeyFormat, KeyOrder
from numba_scan.core.problems import BAD_OFFSETS, Key, Sort
from numba_scan.cuda.block.keys import order_arguments
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.select import compact, rank, segments, short_rows, sorted_rows, tournament
from numba_scan.cuda.select import tuning as tunings
from numba_scan.cuda.select.strips import Lengths, Rows, TopK, long_strip_length, strip_length
from numba_scan.cuda.select.tournament import TournamentSpec
from numba_scan.cuda.select.tuning import SelectTuning, Shape
from numba_scan.cuda.sort import tuning as sort_tunings
from numba_scan.cuda.sort.short import plan as short
from numba_scan.cuda.sort.short.segments import Segments
from numba_scan.cuda.sort.task import Task
from numba_scan.operations import ragged

_LONGEST_SEGMENTED = 1 << 31  # keys: see `segments.py`


def topk(plan: Recorder, job: Sort) -> None:
    assert job.key_target and job.indices
    tuning = tunings.select_tuning(plan.gpu.architecture)
    (order, *others), rows, k = job.orders, rows_of(job), job.indices.shape[1]
    top, length = TopK(k, job.key_target.address, job.indices.address), rows.length
    if job.lengths:
        report = plan.report(ragged.lengths_up_to(length).fault)
        top = top._replace(lengths=Lengths(job.lengths.address, job.lengths.dtype.itemsize, report))
    items = next((items for items, lanes in tuning.short_shapes if length <= items * lanes), 0)
    shortest = max(tuning.shortest_selected, tuning.tournament_ratio * k)
    fits = k <= tuning.tournament_shapes[-1].capacity and length <= tournament.LONGEST_ROW
    has_one_key = not others  # complex128 has two radix keys
    sorting = sort_tunings.sort_tuning(plan.gpu.architecture)
    task = Task(order, rows.total, length, rows.address)
    is_for_a_block = has_one_key and length <= short.capacity(sorting, task)
    ratio = tuning.compaction_ratio // (2 if job.lengths else 1)  # since padding is dear
    with plan.phase():
        if job.offsets and has_one_key and fits and job.keys.size <= _LONGEST_SEGMENTED:
            _segments(plan, tuning, job, top)
        elif job.offsets:
            ragged.topk_by_sorting(plan, job)
        elif has_one_key and items and k <= tuning.short_most_k:
            _short_rows(plan, short_rows.ShortSpec(order.format, items), rows, top)
        elif has_one_key and fits and length >= shortest:
            _tournament(plan, tuning, order.format, rows, top)
        elif is_for_a_block and (job.lengths or length > sorting.longest_in_warp):
            spec = short.block_spec(plan.gpu.architecture, sorting, task, length)
            plan.launch(sorted_rows.build, spec, rows.total, rows, top, order_arguments(order))
        elif has_one_key and not is_for_a_block and length >= ratio * k:
            _compact(plan, tuning, order, rows, top)
            chosen = Key(job.key_target, job.descending).sort(job.method, job.indices, True)
            plan.sort(chosen._replace(nan_is_greatest=job.nan_is_greatest))
            if job.lengths:
                ragged.clear_padding(plan, job.key_target, job.indices)
        elif job.lengths:
            ragged.topk_by_padding(plan, job)
        else:
            _sort_and_cut(plan, job, job.key_target, job.indices)


def rows_of(job: Sort) -> Rows:
    order, (count, length) = order_arguments(job.orders[0]), job.keys.shape
    return Rows(job.keys.address, count, length, order.flip, order.padding)


def _row_blocks(plan: Recorder, shape: Shape, rows: int, strips: int) -> int:
    return shape.row_blocks(plan.gpu.multiprocessors, rows, -(-strips // shape.threads))


def _short_rows(plan: Recorder, spec: short_rows.ShortSpec, rows: Rows, top: TopK) -> None:
    lane_bits = ((rows.length - 1) // spec.items).bit_length()
    blocks = -(-(rows.total << lane_bits) // short_rows.THREADS)
    plan.launch(short_rows.build, spec, blocks, rows, top, lane_bits)


def _tournament(
    plan: Recorder, tuning: SelectTuning, keys: KeyFormat, rows: Rows, top: TopK
) -> None:
    spec = TournamentSpec(keys, _shape_for(top.k, tuning.tournament_shapes), plan.gpu.architecture)
    most_read = tuning.descent_rounds * spec.shape.threads * strip_length(keys)
    height, group_bits = _tree_shape(rows.length, top.k, long_strip_length(keys), most_read)
    _build_tree(plan, spec, rows, top, height, group_bits, descends=True)


def _segments(plan: Recorder, tuning: SelectTuning, job: Sort, top: TopK) -> None:
    """The rows are laid end to end."""
    keys, offsets = job.orders[0].format, ragged.end_to_end(plan, job.keys, job.offsets)
    rows, count = rows_of(job._replace(keys=job.keys.reshaped(1, job.keys.size))), offsets.size - 1
    spec = TournamentSpec(keys, tuning.tournament_shapes[0], plan.gpu.architecture)
    group_bits = long_strip_length(keys).bit_length() - 1
    height = max((job.keys.shape[1] // (2 * top.k + 2)).bit_length() - 1, 0) // group_bits
    tree = _build_tree(plan, spec, rows, top, height, group_bits, descends=False)

    spec = spec._replace(shape=_shape_for(top.k, (tuning.segment_shape, *tuning.tournament_shapes)))
    each = min(max(count // tuning.enough_segment_blocks, 1), segments.WARP)
    cuts = Segments(offsets.address, count, rows.length, offsets.dtype.itemsize)
    report = plan.report(BAD_OFFSETS)
    plan.launch(segments.build, spec, -(-count // each), rows, top, tree, cuts, each, report)


def _shape_for(k: int, shapes: Sequence[Shape]) -> Shape:
    return next((shape for shape in shapes if 2 * k <= shape.capacity), shapes[-1])


def _build_tree(
    plan: Recorder,
    spec: TournamentSpec,
    rows: Rows,
    top: TopK,
    height: int,
    group_bits: int,
    descends: bool,
) -> tournament.Tree:
    size = tournament.level_start(rows.length, group_bits, height + 1)
    address = plan.scratch(rows.total * size * spec.keys.size) if height else 0
    tree, strip = tournament.Tree(address, size, height, group_bits), long_strip_length(spec.keys)
    for level in range(0 if descends and not height else 1, height + 1):
        strips = (rows.length >> (level - 1) * group_bits) // strip if level else 1
        row_blocks = _row_blocks(plan, spec.shape, rows.total, strips)
        is_last = descends and level == height
        counters = plan.counters(8 * rows.total) if is_last and row_blocks > 1 else 0
        this = tournament.Round(level, row_blocks, counters, int(is_last))
        plan.launch(tournament.build, spec, rows.total * row_blocks, rows, top, tree, this)
    return tree


def _tree_shape(length: int, k: int, strip: int, most_read: int) -> tuple[int, int]:
    """The height of a tournament's tree, and the logarithm of the size of a group.

    Going down reads the whole top level and k groups of each other level, so those are made about
    equal. The tree grows until that is at most `most_read` keys, while the top level can keep 2k.
    """
    strip_bits, ratio_bits = strip.bit_length() - 1, math.log2(length / k)
    height, group_bits = 0, strip_bits
    if length > most_read // 4:
        for height in range(1, int(ratio_bits - 1) // strip_bits + 1):
            balanced = min(round(ratio_bits / (height + 1) + 0.25), int(ratio_bits - 1) // height)
            group_bits = min(max(balanced, strip_bits), strip_bits + 5)
            if max(length >> height * group_bits, k << group_bits) <= max(most_read, k * strip):
                break
    return height, group_bits


def find_rank(
    plan: Recorder, tuning: SelectTuning, spec: rank.RankSpec, rows: Rows, search: rank.Search
) -> None:
    """`search` has the rank and the results, and this fills in the rest."""
    keys, shape, skips_nan, _ = spec
    row_blocks, steps, records = 1, 1, 0
    if rows.length > tuning.block_length:
        # Each block may add one candidate, and counts its keys in 32 bits.
        strips = rows.length // strip_length(keys)
        row_blocks = min(_row_blocks(plan, shape, rows.total, strips), shape.capacity - tuning.few)
        row_blocks = max(row_blocks, (rows.length >> 31) + 1)
    with plan.phase():
        if row_blocks > 1:
            position_bits = (rows.length - 1).bit_length() - (tuning.few.bit_length() - 1)
            steps += sum(-(-bits // shape.digit_bits) for bits in (8 * keys.size, position_bits))
            records = plan.zeroed(rows.total * rank.record_bytes(shape))
        search = search._replace(few=tuning.few, row_blocks=row_blocks, records=records)
        first = rank.COUNTING_STEP if skips_nan and row_blocks > 1 else 0
        for step in range(first, steps):
            plan.launch(rank.build, spec, rows.total * row_blocks, rows, search, step)


def _compact(plan: Recorder, tuning: SelectTuning, order: KeyOrder, rows: Rows, top: TopK) -> None:
    """Find the k-th key, and copy out those up to it, in the order in which they lie."""
    keys, shape = order.format, tuning.rank_shape
    picks, bounds = (plan.scratch(rows.total * rank.PICKS * size) for size in (keys.size, 8))
    spec = rank.RankSpec(keys, shape, has_lengths=bool(top.lengths.address))
    search = rank.Search(top.k - 1, picks, bounds, rank.PICKS, lengths=top.lengths)
    find_rank(plan, tuning, spec, rows, search)
    row_blocks = _row_blocks(plan, shape, rows.total, rows.length // strip_length(keys))
    counts = plan.scratch(8 * rows.total * row_blocks)
    for only_counts in (1, 0) if row_blocks > 1 else (0,):
        this = compact.Compaction(bounds, row_blocks, counts, only_counts)
        plan.launch(compact.build, spec, rows.total * row_blocks, rows, top, this)


def _sort_and_cut(plan: Recorder, job: Sort, values: Array, indices: Array) -> None:
    shape, k = job.keys.shape, values.shape[1]
    if k == shape[1]:
        plan.sort(job)
        return
    keys, order = plan.empty(values.dtype, *shape), plan.empty(narrowest_index(shape[1]), *shape)
    plan.sort(job._replace(key_target=keys, indices=order))
    plan.copy(values, keys.sliced(1, 0, k))
    plan.copy(indices, order.sliced(1, 0, k))
