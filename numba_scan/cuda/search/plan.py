"""Plans a search."""

from numba_scan.core.array import Array
from numba_scan.core.dtypes import INDEX, DType, is_rounded_in
from numba_scan.core.layout import dense
from numba_scan.core.problems import Search
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.search import binary, tree, tuning
from numba_scan.cuda.tuning import SECTOR_BYTES
from numba_scan.operations.lexsort import comparable
from numba_scan.operations.sorts import source_rows


def search(plan: Recorder, job: Search) -> None:
    tuned, (rows, length) = tuning.search_tuning(plan.gpu.architecture), job.keys.shape
    has_many_queries = job.queries.size >= max(tuned.tree_from, length // tuned.keys_per_query)
    is_rounded = any(is_rounded_in(x.dtype, job.common) for x in (job.keys, job.queries))
    if rows > 1 or job.sorter or job.common.itemsize > 8 or is_rounded or not has_many_queries:
        _search_in_position(plan, job)
    else:
        keys, queries = (_converted(plan, x, job.common) for x in (job.keys, job.queries))
        _search_by_tree(plan, job._replace(keys=keys, queries=queries), tuned)


def _converted(plan: Recorder, array: Array, dtype: DType) -> Array:
    return comparable(plan, source_rows(plan, plan.readable(array), dense(dtype, array.shape)))


def _search_arguments(job: Search) -> binary.Search:
    keys, queries = job.keys, job.queries
    counts = keys.shape[1], queries.address, queries.size
    return binary.Search(keys.address, *counts, int(job.right), job.results.address)


def _search_in_position(plan: Recorder, job: Search) -> None:
    keys, sorter, positions = plan.readable(job.keys), binary.Sorter(), INDEX
    if job.sorter:
        address, (positions, _, strides), _ = plan.readable(job.sorter)
        report = plan.report("a sorter with an index out of range")
        sorter = binary.Sorter(address, binary.Strides(*strides), report)
    spec = binary.SearchSpec(
        key=keys.dtype,
        query=job.queries.dtype,
        common=job.common,
        sorter=positions,
        result=job.results.dtype,
        architecture=plan.gpu.architecture,
    )
    arguments, per_row = _search_arguments(job._replace(keys=keys)), job.queries.shape[1]
    blocks = -(-arguments.size // binary.THREADS)
    plan.launch(binary.build, spec, blocks, arguments, per_row, keys.strides, sorter)


def _search_by_tree(plan: Recorder, problem: Search, tuned: tuning.SearchTuning) -> None:
    job, architecture = _search_arguments(problem), plan.gpu.architecture
    dtype, results, length, count = problem.common, problem.results, job.length, job.size
    spec = tree.TreeSpec(dtype, results.dtype, tuned.leaf_bits, tuned.near, architecture)
    shifts = range(spec.leaf_bits, max(length.bit_length(), spec.leaf_bits + 1), spec.node_bits)
    nodes = sum((length >> shift + spec.node_bits) + 1 for shift in shifts)
    levels = tree.Tree(plan.scratch(nodes * SECTOR_BYTES), shifts[-1])
    blocks = -(-(nodes << spec.node_bits) // tree.THREADS)
    plan.launch(tree.build_levels, spec, blocks, job.keys, length, levels)
    plan.launch(tree.build_search, spec, -(-count // (tree.THREADS * tree.ITEMS)), job, levels)
