"""Plans selection on the GPU: chooses the algorithm, and shares the rows out among blocks."""

import dataclasses
import math

import numpy as np

from numba_scan.core.array import Array
from numba_scan.core.dtypes import DType
from numba_scan.core.keys import KeyFormat, KeyOrder
from numba_scan.core.layout import Layout, dense
from numba_scan.core.problems import QuantileProblem, SortAddresses, SortProblem
from numba_scan.cuda.block.digits import order_arguments
from numba_scan.cuda.runtime.compiler import flatten
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.select import compact, interpolate, rank, short_rows, tournament
from numba_scan.cuda.select import tuning as tunings
from numba_scan.cuda.select.runs import Rows, TopK, long_run_length, run_length
from numba_scan.cuda.select.tuning import SelectTuning, Shape
from numba_scan.cuda.sort.plan import index_size_for, sort

_INDEX = np.dtype(np.int64)


def topk(plan: Recorder, problem: SortProblem, k: int, at: SortAddresses) -> None:
    tuning = tunings.select_tuning(plan.gpu.architecture)
    keys, length = problem.orders[0].format, problem.length
    rows, top = _rows(problem, at.source), TopK(k, at.target, at.indices)
    items = next((items for items, lanes in tuning.short_shapes if length <= items * lanes), 0)
    has_one_key = len(problem.orders) == 1  # complex128 has two radix keys
    shortest = max(tuning.shortest_selected, tuning.tournament_ratio * k)
    fits = k <= tuning.tournament_shapes[-1].capacity and length <= tournament.LONGEST_ROW
    with plan.phase():
        if has_one_key and items and k <= tuning.short_most_k:
            _short_rows(plan, short_rows.ShortSpec(keys, items), rows, top)
        elif has_one_key and fits and length >= shortest:
            _tournament(plan, tuning, keys, rows, top)
        elif has_one_key and length > max(tuning.block_length, tuning.compaction_ratio * k):
            _compact_and_sort(plan, tuning, problem, rows, top)
        else:
            _sort_and_cut(plan, problem, rows, top)


def quantiles(
    plan: Recorder, problem: QuantileProblem, keys: Array, target: Array, indices: Array | None
) -> None:
    at = SortAddresses(keys.address, target.address, indices.address if indices else 0)
    _quantiles(plan, problem, at)


def _quantiles(plan: Recorder, problem: QuantileProblem, at: SortAddresses) -> None:
    tuning = tunings.select_tuning(plan.gpu.architecture)
    keys, ranks = problem.keys, problem.lower_ranks
    rows, size = _rows(keys, at.source), keys.dtype.itemsize
    most_ranks = tuning.most_ranks if rows.length > tuning.block_length else 1
    selects = len(ranks) <= most_ranks and rows.length >= tuning.shortest_selected
    selects &= keys.dtype.kind != "c"  # whose NaNs have many radix keys
    width = rank.PICKS * len(ranks) if selects else rows.length
    with plan.phase():
        picks = plan.scratch(rows.total * width * size)
        indices = plan.scratch(rows.total * width * 8) if selects or at.indices else 0
        if selects:
            columns = {wanted: rank.PICKS * number for number, wanted in enumerate(ranks)}
            for wanted, column in columns.items():
                search = rank.Search(wanted, picks + column * size, indices + column * 8, width)
                _find_rank(plan, tuning, keys.orders[0], rows, search)
        else:
            columns = {wanted: wanted for wanted in ranks}
            whole = dataclasses.replace(keys, keys=True, index_size=8 if indices else 0)
            sort(plan, whole, SortAddresses(at.source, picks, indices))
        table = interpolate.Table(picks, indices, rows.total, width)
        _interpolate(plan, problem, table, columns, at)


def _interpolate(
    plan: Recorder,
    problem: QuantileProblem,
    table: interpolate.Table,
    columns: dict[int, int],
    at: SortAddresses,
) -> None:
    """`columns` says where in the table each cut's lower key is. The upper one follows it."""
    architecture, size = plan.gpu.architecture, problem.dtype.itemsize
    spec = interpolate.InterpolateSpec(
        problem.keys.dtype, problem.dtype, problem.formula, architecture
    )
    for first in range(0, len(problem.cuts), interpolate.BATCH):
        batch = []
        for cut in problem.cuts[first : first + interpolate.BATCH]:
            shift, bits = columns[cut.lower] - cut.lower, interpolate.float_bits(cut.weight)
            batch.append(interpolate.Columns(cut.near + shift, cut.far + shift, bits))
        done, count = first * table.rows, len(batch) * table.rows
        results = interpolate.Results(
            at.target + done * size, at.indices and at.indices + 16 * done, count
        )
        batch += [interpolate.Columns()] * (interpolate.BATCH - len(batch))
        blocks = -(-count // interpolate.THREADS)
        plan.launch(interpolate.build, spec, blocks, *table, *results, *flatten(tuple(batch)))


def _rows(problem: SortProblem, source: int) -> Rows:
    order = order_arguments(problem.orders[0])
    return Rows(source, problem.rows, problem.length, order.flip, order.padding)


def _row_blocks(plan: Recorder, shape: Shape, rows: int, runs: int) -> int:
    """How many blocks share each row, so that they fill the GPU once."""
    filling = shape.blocks_per_sm * plan.gpu.multiprocessors // rows
    return max(min(filling, -(-runs // shape.threads)), 1)


def _short_rows(plan: Recorder, spec: short_rows.ShortSpec, rows: Rows, top: TopK) -> None:
    lane_bits = ((rows.length - 1) // spec.items).bit_length()
    blocks = -(-(rows.total << lane_bits) // short_rows.THREADS)
    plan.launch(short_rows.build, spec, blocks, *rows, *top, lane_bits)


def _tournament(
    plan: Recorder, tuning: SelectTuning, keys: KeyFormat, rows: Rows, top: TopK
) -> None:
    *smaller, largest = tuning.tournament_shapes
    shape = next((shape for shape in smaller if 2 * top.k <= shape.capacity), largest)
    spec, run = tournament.TournamentSpec(keys, shape, plan.gpu.architecture), long_run_length(keys)
    most_read = tuning.descent_rounds * shape.threads * run_length(keys)
    height, group_bits = _tree_shape(rows.length, top.k, run, most_read)
    size = tournament.level_start(rows.length, group_bits, height + 1)
    address = plan.scratch(rows.total * size * keys.size) if height else 0
    tree = tournament.Tree(address, size, height, group_bits)
    for level in range(min(height, 1), height + 1):
        runs = (rows.length >> (level - 1) * group_bits) // run if level else 1
        row_blocks = _row_blocks(plan, shape, rows.total, runs)
        counters = plan.counters(4 * rows.total) if level == height and row_blocks > 1 else 0
        this = tournament.Round(level, row_blocks, counters)
        plan.launch(tournament.build, spec, rows.total * row_blocks, *rows, *top, *tree, *this)


def _tree_shape(length: int, k: int, run: int, most_read: int) -> tuple[int, int]:
    """The height of a tournament's tree, and the logarithm of the size of a group.

    Going down reads the whole top level and k groups of each other level, so those are made about
    equal. The tree grows until that is at most `most_read` keys, while the top level can keep 2k.
    """
    run_bits, ratio_bits = run.bit_length() - 1, math.log2(length / k)
    height, group_bits = 0, run_bits
    if length > most_read // 4:
        for height in range(1, int(ratio_bits - 1) // run_bits + 1):
            balanced = min(round(ratio_bits / (height + 1) + 0.25), int(ratio_bits - 1) // height)
            group_bits = min(max(balanced, run_bits), run_bits + 5)
            if max(length >> height * group_bits, k << group_bits) <= max(most_read, k * run):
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
        runs = rows.length // run_length(order.format)
        row_blocks = min(_row_blocks(plan, shape, rows.total, runs), shape.capacity - tuning.few)
        row_blocks = max(row_blocks, (rows.length >> 31) + 1)
    with plan.phase():
        if row_blocks > 1:
            position_bits = (rows.length - 1).bit_length() - (tuning.few.bit_length() - 1)
            steps += sum(-(-bits // shape.digit_bits) for bits in (order.width, position_bits))
            records = plan.zeroed(rows.total * rank.record_bytes(shape))
        search = search._replace(few=tuning.few, row_blocks=row_blocks, records=records)
        spec = rank.RankSpec(order.format, shape)
        for step in range(steps):
            plan.launch(rank.build, spec, rows.total * row_blocks, *rows, *search, step)


def _compact_and_sort(
    plan: Recorder, tuning: SelectTuning, problem: SortProblem, rows: Rows, top: TopK
) -> None:
    """Find the k-th key, copy out those up to it in their order, and sort them."""
    keys, shape = problem.orders[0].format, tuning.rank_shape
    picks, bounds = (plan.scratch(rows.total * rank.PICKS * size) for size in (keys.size, 8))
    search = rank.Search(top.k - 1, picks, bounds, rank.PICKS)
    _find_rank(plan, tuning, problem.orders[0], rows, search)

    row_blocks = _row_blocks(plan, shape, rows.total, rows.length // run_length(keys))
    counts, spec = plan.scratch(8 * rows.total * row_blocks), rank.RankSpec(keys, shape)
    for only_counts in (1, 0) if row_blocks > 1 else (0,):
        this = compact.Compaction(bounds, row_blocks, counts, only_counts)
        plan.launch(compact.build, spec, rows.total * row_blocks, *rows, *top, *this)

    chosen = dataclasses.replace(problem, length=top.k, keys=True, index_size=0, values=(8,))
    sort(plan, chosen, SortAddresses(top.values, top.values, 0, (top.indices,), (top.indices,)))


def _sort_and_cut(plan: Recorder, problem: SortProblem, rows: Rows, top: TopK) -> None:
    if top.k == rows.length:
        whole = dataclasses.replace(problem, keys=True, index_size=8)
        sort(plan, whole, SortAddresses(rows.address, top.values, top.indices))
        return
    size, dtype = index_size_for(rows.length), problem.dtype
    keys, indices = (plan.scratch(rows.total * rows.length * n) for n in (dtype.itemsize, size))
    whole = dataclasses.replace(problem, keys=True, index_size=size)
    sort(plan, whole, SortAddresses(rows.address, keys, indices))
    _copy_first(plan, rows, top.k, top.values, dtype, keys, dtype)
    _copy_first(plan, rows, top.k, top.indices, _INDEX, indices, np.dtype(f"u{size}"))


def _copy_first(
    plan: Recorder, rows: Rows, k: int, target: int, dtype: DType, source: int, held: DType
) -> None:
    """Copy the first k elements of each row of `source`, whose type is `held`."""
    shape, device = (rows.total, k), plan.gpu.ordinal
    longer = Layout(held, shape, (rows.length * held.itemsize, held.itemsize))
    plan.copy(Array(target, dense(dtype, shape), device), Array(source, longer, device))
