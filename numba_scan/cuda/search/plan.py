"""Plans the launches of this folder's kernels. All arrays are dense, on the GPU, and not empty."""

from collections.abc import Sequence

from numba_scan.core.array import Array
from numba_scan.core.keys import KeyFormat, KeyOrder, key_orders
from numba_scan.core.problems import Method
from numba_scan.core.sort_problem import SortAddresses, SortProblem
from numba_scan.cuda.block.digits import order_arguments
from numba_scan.cuda.runtime.compiler import flatten
from numba_scan.cuda.runtime.planner import GpuPlanner
from numba_scan.cuda.search import binary, inverse, packing, tree, tuning
from numba_scan.cuda.tuning import SECTOR_BYTES

_LEAST_SHARE = 1 << 14  # of the keys whose range one block finds


def search(
    plan: GpuPlanner, results: Array, keys: Array, queries: Array, right: bool, sorter: Array | None
) -> None:
    """The keys have the shape (rows, length), and the queries (rows, any number)."""
    architecture, count = plan.gpu.architecture, queries.layout.size
    tuned, (dtype, (rows, length), _) = tuning.search_tuning(architecture), keys.layout
    job = binary.Search(keys.address, length, queries.address, count, int(right), results.address)
    has_many_queries = count >= max(tuned.tree_from, length // tuned.keys_per_query)
    if rows > 1 or sorter or dtype.itemsize > 8 or not has_many_queries:
        types, blocks = binary.SearchSpec(dtype, results.layout.dtype), -(-count // binary.THREADS)
        plan.launch(binary.build, types, blocks, *job, count // rows, _address(sorter))
        return

    spec = tree.TreeSpec(dtype, results.layout.dtype, tuned.leaf_bits, tuned.near, architecture)
    shifts = range(spec.leaf_bits, max(length.bit_length(), spec.leaf_bits + 1), spec.node_bits)
    nodes = sum((length >> shift + spec.node_bits) + 1 for shift in shifts)
    levels = tree.Tree(plan.scratch(nodes * SECTOR_BYTES), shifts[-1])
    blocks = -(-(nodes << spec.node_bits) // tree.THREADS)
    plan.launch(tree.build_levels, spec, blocks, keys.address, length, *levels)
    plan.launch(tree.build_search, spec, -(-count // (tree.THREADS * tree.ITEMS)), *job, *levels)


def find_ranges(plan: GpuPlanner, keys: Sequence[tuple[Array, KeyOrder]]) -> list[packing.Field]:
    ranges, fields = plan.zeroed(packing.RANGE_BYTES * len(keys)), []
    for number, (array, order) in enumerate(keys):
        own_range, count = ranges + packing.RANGE_BYTES * number, array.layout.size
        field = packing.Field(array.address, own_range, order_arguments(order))
        share = -(-count // (8 * plan.gpu.multiprocessors * _LEAST_SHARE)) * _LEAST_SHARE
        blocks = -(-count // share)
        plan.launch(packing.build_range, order.format, blocks, *flatten(field), count, share)
        fields.append(field)
    return fields


def pack(
    plan: GpuPlanner,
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


def flag_changes(
    plan: GpuPlanner, flags: Array, items: Array, order: Array | None, equal_nan: bool
) -> None:
    dtype, (count, width), _ = items.layout
    job = inverse.Items(items.address, count, width, _address(order), int(equal_nan))
    spec, blocks = inverse.ChangeSpec(dtype, _size(order)), _inverse_blocks(flags)
    plan.launch(inverse.build_changes, spec, blocks, *job, flags.address)


def scatter(plan: GpuPlanner, target: Array, order: Array, source: Array, method: Method) -> None:
    """`target[order] = source`, where `order` is a permutation.

    Random stores are slow even within L2. So a large permutation is first sorted by its upper bits.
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
