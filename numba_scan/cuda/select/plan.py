"""Plans selection on the GPU: chooses the algorithm, and shares the rows out among blocks."""

import math

from numba_scan.core.array import Array
from numba_scan.core.dtypes import INDEX, narrowest_index
from numba_scan.core.keys import KeyFormat, KeyOrder
from numba_scan.core.problems import Key, Quantiles, Sort
from numba_scan.cuda.arguments import address_of
from numba_scan.cuda.block.keys import order_arguments
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.select import compact, interpolate, rank, short_rows, tournament
from numba_scan.cuda.select import tuning as tunings
from numba_scan.cuda.select.strips import Rows, TopK, long_strip_length, strip_length
from numba_scan.cuda.select.tuning import SelectTuning, Shape


def topk(plan: Recorder, job: Sort) -> None:
    assert job.key_target and job.indices
    tuning = tunings.select_tuning(plan.gpu.architecture)
    (order, *others), rows, k = job.orders, _rows(job), job.indices.shape[1]
    top, length = TopK(k, job.key_target.address, job.indices.address), rows.length
    items = next((items for items, lanes in tuning.short_shapes if length <= items * lanes), 0)
    shortest = max(tuning.shortest_selected, tuning.tournament_ratio * k)
    fits = k <= tuning.tournament_shapes[-1].capacity and length <= tournament.LONGEST_ROW

    with plan.phase():
        if others:  # complex128 has two radix keys
            _sort_and_cut(plan, job, job.key_target, job.indices)
        elif items and k <= tuning.short_most_k:
            _short_rows(plan, short_rows.ShortSpec(order.format, items), rows, top)
        elif fits and length >= shortest:
            _tournament(plan, tuning, order.format, rows, top)
        elif length > max(tuning.block_length, tuning.compaction_ratio * k):
            _compact(plan, tuning, order, rows, top)
            chosen = Key(job.key_target, job.descending).sort(job.method, job.indices, True)
            plan.sort(chosen._replace(nan_is_greatest=job.nan_is_greatest))
        else:
            _sort_and_cut(plan, job, job.key_target, job.indices)


def quantiles(plan: Recorder, job: Quantiles) -> None:
    tuning = tunings.select_tuning(plan.gpu.architecture)
    whole, ranks, dtype = Sort(job.keys, job.method), job.lower_ranks, job.keys.dtype
    rows = _rows(whole)
    most_ranks = tuning.most_ranks if rows.length > tuning.block_length else 1
    selects = len(ranks) <= most_ranks and rows.length >= tuning.shortest_selected
    selects &= dtype.kind != "c"  # whose NaNs have many radix keys
    width = rank.PICKS * len(ranks) if selects else rows.length

    with plan.phase():
        picks = plan.empty(dtype, rows.total, width)
        indices = plan.empty(INDEX, rows.total, width) if selects or job.indices else None
        if selects:
            columns = {wanted: rank.PICKS * number for number, wanted in enumerate(ranks)}
            for wanted, column in columns.items():
                at = picks.address + column * dtype.itemsize, address_of(indices) + column * 8
                _find_rank(plan, tuning, whole.orders[0], rows, rank.Search(wanted, *at, width))
        else:
            columns = {wanted: wanted for wanted in ranks}
            plan.sort(whole._replace(key_target=picks, indices=indices))
        table = interpolate.Table(picks.address, address_of(indices), rows.total, width)
        _interpolate(plan, job, table, columns)


def _interpolate(
    plan: Recorder, job: Quantiles, table: interpolate.Table, columns: dict[int, int]
) -> None:
    """`columns` says where in the table each pair's lower key is. The upper one follows it."""
    types = job.keys.dtype, job.target.dtype
    spec = interpolate.InterpolateSpec(*types, job.formula, plan.gpu.architecture)
    for first in range(0, len(job.pairs), interpolate.BATCH):
        batch = []
        for pair in job.pairs[first : first + interpolate.BATCH]:
            shift, bits = columns[pair.lower] - pair.lower, interpolate.float_bits(pair.weight)
            batch.append(interpolate.Columns(pair.near + shift, pair.far + shift, bits))
        values, indices = (x and x.sliced(0, first, len(batch)) for x in (job.target, job.indices))
        results = interpolate.Results(
            address_of(values), address_of(indices), len(batch) * table.rows
        )
        batch += [interpolate.Columns()] * (interpolate.BATCH - len(batch))
        blocks = -(-results.total // interpolate.THREADS)
        plan.launch(interpolate.build, spec, blocks, table, results, *batch)


def _rows(job: Sort) -> Rows:
    order, (count, length) = order_arguments(job.orders[0]), job.keys.shape
    return Rows(job.keys.address, count, length, order.flip, order.padding)


def _row_blocks(plan: Recorder, shape: Shape, rows: int, strips: int) -> int:
    """How many blocks share each row, so that they fill the GPU once."""
    filling = shape.blocks_per_sm * plan.gpu.multiprocessors // rows
    return max(min(filling, -(-strips // shape.threads)), 1)


def _short_rows(plan: Recorder, spec: short_rows.ShortSpec, rows: Rows, top: TopK) -> None:
    lane_bits = ((rows.length - 1) // spec.items).bit_length()
    blocks = -(-(rows.total << lane_bits) // short_rows.THREADS)
    plan.launch(short_rows.build, spec, blocks, rows, top, lane_bits)


def _tournament(
    plan: Recorder, tuning: SelectTuning, keys: KeyFormat, rows: Rows, top: TopK
) -> None:
    *smaller, largest = tuning.tournament_shapes
    shape = next((shape for shape in smaller if 2 * top.k <= shape.capacity), largest)
    spec = tournament.TournamentSpec(keys, shape, plan.gpu.architecture)
    strip = long_strip_length(keys)
    most_read = tuning.descent_rounds * shape.threads * strip_length(keys)
    height, group_bits = _tree_shape(rows.length, top.k, strip, most_read)
    size = tournament.level_start(rows.length, group_bits, height + 1)
    address = plan.scratch(rows.total * size * keys.size) if height else 0
    tree = tournament.Tree(address, size, height, group_bits)
    for level in range(min(height, 1), height + 1):
        strips = (rows.length >> (level - 1) * group_bits) // strip if level else 1
        row_blocks = _row_blocks(plan, shape, rows.total, strips)
        counters = plan.counters(8 * rows.total) if level == height and row_blocks > 1 else 0
        this = tournament.Round(level, row_blocks, counters)
        plan.launch(tournament.build, spec, rows.total * row_blocks, rows, top, tree, this)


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


def _find_rank(
    plan: Recorder, tuning: SelectTuning, order: KeyOrder, rows: Rows, search: rank.Search
) -> None:
    """`search` has the rank and the results, and this fills in the rest."""
    shape = tuning.rank_shape
    row_blocks, steps, records = 1, 1, 0
    if rows.length > tuning.block_length:
        # Each block may add one candidate, and counts its keys in 32 bits.
        strips = rows.length // strip_length(order.format)
        row_blocks = min(_row_blocks(plan, shape, rows.total, strips), shape.capacity - tuning.few)
        row_blocks = max(row_blocks, (rows.length >> 31) + 1)
    with plan.phase():
        if row_blocks > 1:
            position_bits = (rows.length - 1).bit_length() - (tuning.few.bit_length() - 1)
            steps += sum(-(-bits // shape.digit_bits) for bits in (order.width, position_bits))
            records = plan.zeroed(rows.total * rank.record_bytes(shape))
        search = search._replace(few=tuning.few, row_blocks=row_blocks, records=records)
        spec = rank.RankSpec(order.format, shape)
        for step in range(steps):
            plan.launch(rank.build, spec, rows.total * row_blocks, rows, search, step)


def _compact(plan: Recorder, tuning: SelectTuning, order: KeyOrder, rows: Rows, top: TopK) -> None:
    """Find the k-th key, and copy out those up to it, in the order in which they lie."""
    keys, shape = order.format, tuning.rank_shape
    picks, bounds = (plan.scratch(rows.total * rank.PICKS * size) for size in (keys.size, 8))
    search = rank.Search(top.k - 1, picks, bounds, rank.PICKS)
    _find_rank(plan, tuning, order, rows, search)

    row_blocks = _row_blocks(plan, shape, rows.total, rows.length // strip_length(keys))
    counts, spec = plan.scratch(8 * rows.total * row_blocks), rank.RankSpec(keys, shape)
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
