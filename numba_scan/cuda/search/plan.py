"""Plans the launches of this folder's kernels. All arrays are dense, on the GPU, and not empty."""

from collections.abc import Sequence

import numpy as np

from numba_scan.core.array import Array
from numba_scan.core.dtypes import DType, is_rounded_in
from numba_scan.core.keys import KeyFormat, KeyOrder, key_orders
from numba_scan.core.layout import dense
from numba_scan.core.problems import Key, Method, Search, SortAddresses, SortProblem, sort_of_table
from numba_scan.cuda.block.digits import order_arguments
from numba_scan.cuda.runtime.compiler import flatten
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.search import binary, inverse, packing, tree, tuning, wide_rows
from numba_scan.cuda.tuning import SECTOR_BYTES
from numba_scan.operations.lexsort import bits_of, comparable
from numba_scan.operations.lines import Scan, plan_scan
from numba_scan.operations.rows import INDEX, source_rows
from numba_scan.operators.algebra import Operator

_LEAST_SHARE = 1 << 14  # of the keys whose range one block finds
_FLAG = np.dtype(np.uint8)


def search(plan: Recorder, job: Search) -> None:
    """Only this operation takes keys, and a sorter, with any strides."""
    tuned, (rows, length) = tuning.search_tuning(plan.gpu.architecture), job.keys.layout.shape
    has_many_queries = job.queries.layout.size >= max(
        tuned.tree_from, length // tuned.keys_per_query
    )
    is_rounded = any(is_rounded_in(x.layout.dtype, job.common) for x in (job.keys, job.queries))
    if rows > 1 or job.sorter or job.common.itemsize > 8 or is_rounded or not has_many_queries:
        _search_in_place(plan, job)
    else:
        keys, queries = (_converted(plan, x, job.common) for x in (job.keys, job.queries))
        _search_by_tree(plan, job._replace(keys=keys, queries=queries), tuned)


def _converted(plan: Recorder, array: Array, dtype: DType) -> Array:
    return comparable(
        plan, source_rows(plan, plan.readable(array), dense(dtype, array.layout.shape))
    )


def _search_arguments(job: Search) -> binary.Search:
    keys, queries = job.keys, job.queries
    counts = keys.layout.shape[1], queries.address, queries.layout.size
    return binary.Search(keys.address, *counts, int(job.right), job.results.address)


def _search_in_place(plan: Recorder, job: Search) -> None:
    keys, sorter, places = plan.readable(job.keys), flatten(binary.Sorter()), INDEX
    if job.sorter:
        address, (places, _, strides), _ = plan.readable(job.sorter)
        sorter = address, *strides, *plan.report("a sorter with an index out of range")
    spec = binary.SearchSpec(
        key=keys.layout.dtype,
        query=job.queries.layout.dtype,
        common=job.common,
        sorter=places,
        result=job.results.layout.dtype,
        architecture=plan.gpu.architecture,
    )
    arguments, per_row = _search_arguments(job._replace(keys=keys)), job.queries.layout.shape[1]
    blocks = -(-arguments.size // binary.THREADS)
    plan.launch(binary.build, spec, blocks, *arguments, per_row, *keys.layout.strides, *sorter)


def _search_by_tree(plan: Recorder, problem: Search, tuned: tuning.SearchTuning) -> None:
    job, architecture = _search_arguments(problem), plan.gpu.architecture
    dtype, results, length, count = problem.common, problem.results, job.length, job.size
    spec = tree.TreeSpec(dtype, results.layout.dtype, tuned.leaf_bits, tuned.near, architecture)
    shifts = range(spec.leaf_bits, max(length.bit_length(), spec.leaf_bits + 1), spec.node_bits)
    nodes = sum((length >> shift + spec.node_bits) + 1 for shift in shifts)
    levels = tree.Tree(plan.scratch(nodes * SECTOR_BYTES), shifts[-1])
    blocks = -(-(nodes << spec.node_bits) // tree.THREADS)
    plan.launch(tree.build_levels, spec, blocks, job.keys, length, *levels)
    plan.launch(tree.build_search, spec, -(-count // (tree.THREADS * tree.ITEMS)), *job, *levels)


def sort_by_several(
    plan: Recorder, keys: Sequence[Key], method: Method, order: Array, is_begun: bool
) -> None:
    """Packs the keys into just the bits that their ranges need, and sorts by each word of those."""
    parts = [
        (array, part)
        for array, descending in keys
        for part in key_orders(array.layout.dtype, descending)
    ]
    fields, formats = _find_ranges(plan, parts), tuple([part.format for _, part in parts])
    bits = bits_of(keys)
    words = plan.temporary(dense(np.dtype("u4" if bits <= 32 else "u8"), order.layout.shape))
    for first_bit in range(0, bits, 64):
        so_far = order if is_begun or first_bit else None
        _pack(plan, words, first_bit, formats, fields, so_far)
        plan.sort(*sort_of_table(Key(words), method, order, is_begun=so_far is not None))


def sort_wide_rows(plan: Recorder, table: Array, order: Array) -> None:
    dtype, (count, width), _ = table.layout
    rounds, blocks = max((count - 1).bit_length(), 1), -(-count // wide_rows.WARPS)
    with plan.phase():
        # The rounds write to these in turn, so that the last one writes to `order`.
        buffers, source = (plan.scratch(order.layout.nbytes), order.address), 0
        for number in range(rounds):
            merge = wide_rows.Round(source, buffers[(rounds - number) % 2], 1 << number)
            plan.launch(wide_rows.build, dtype, blocks, table.address, count, width, *merge)
            source = merge.target


def _find_ranges(plan: Recorder, keys: Sequence[tuple[Array, KeyOrder]]) -> list[packing.Field]:
    ranges, fields = plan.zeroed(packing.RANGE_BYTES * len(keys)), []
    for number, (array, order) in enumerate(keys):
        own_range, count = ranges + packing.RANGE_BYTES * number, array.layout.size
        field = packing.Field(array.address, own_range, order_arguments(order))
        share = -(-count // (8 * plan.gpu.multiprocessors * _LEAST_SHARE)) * _LEAST_SHARE
        blocks = -(-count // share)
        plan.launch(packing.build_range, order.format, blocks, *flatten(field), count, share)
        fields.append(field)
    return fields


def _pack(
    plan: Recorder,
    words: Array,
    first_bit: int,
    formats: tuple[KeyFormat, ...],
    fields: Sequence[packing.Field],
    order: Array | None,
) -> None:
    """Fill rows of words from the fields' bits, taking the keys in `order` if there is one."""
    count, length = words.layout.size, words.layout.shape[-1]
    spec = packing.PackSpec(formats, _size(words), _size(order))
    target = packing.Words(words.address, count, first_bit, _address(order), length)
    blocks = -(-count // (packing.THREADS * packing.ITEMS))
    plan.launch(packing.build_pack, spec, blocks, *target, *flatten(tuple(fields)))


def rank(
    plan: Recorder, ranks: Array, items: Array, order: Array | None, equal_nan: bool, method: Method
) -> None:
    dtype, (count, width), _ = items.layout
    job = inverse.Items(items.address, count, width, _address(order), int(equal_nan))
    with plan.phase():
        flags = plan.temporary(dense(_FLAG, (count,)))
        spec, blocks = inverse.ChangeSpec(dtype, _size(order)), _inverse_blocks(flags)
        plan.launch(inverse.build_changes, spec, blocks, *job, flags.address)
        add = Operator("add", (_FLAG,), (ranks.layout.dtype,), (ranks.layout.dtype,))
        plan_scan(plan, Scan(add, 0, method), [flags], [ranks])


def scatter(plan: Recorder, target: Array, order: Array, source: Array, method: Method) -> None:
    """Random stores are slow even within L2, so a large permutation is sorted by its upper bits.

    Each window of it then holds just that window's indices, and a block orders it in shared memory.
    """
    count, dtype = target.layout.size, order.layout.dtype
    tuned = tuning.search_tuning(plan.gpu.architecture)
    spec = inverse.ScatterSpec(_size(order), _size(source), _size(target))
    if count < tuned.partition_from:
        addresses = target.address, order.address, source.address
        plan.launch(inverse.build_scatter, spec, _inverse_blocks(target), *addresses, count)
        return

    bits, window = (tuned.window_bits, (count - 1).bit_length()), 1 << tuned.window_bits
    places, values = plan.scratch(order.layout.nbytes), plan.scratch(source.layout.nbytes)
    orders = key_orders(dtype, False, bits)
    problem = SortProblem(dtype, False, bits, orders, 1, count, method, values=(_size(source),))
    plan.sort(problem, SortAddresses(order.address, places, 0, (source.address,), (values,)))
    arguments = target.address, places, values, count
    plan.launch(inverse.build_window_scatter, (spec, window), -(-count // window), *arguments)


def _inverse_blocks(array: Array) -> int:
    return -(-array.layout.size // (inverse.THREADS * inverse.ITEMS))


def _size(array: Array | None) -> int:
    return array.layout.dtype.itemsize if array else 0


def _address(array: Array | None) -> int:
    return array.address if array else 0
