"""Many searches in one long row, through a static B+ tree that is built for the call.

A binary search for a random query misses the cache at each of its last steps. Here the row is cut
into *leaves*. The lowest level of the tree has the last key of each leaf, and each level above has
the last key of each *node* below. A node fills one sector of the cache, and the whole tree is a
small part of the row, so only the leaf is far away.

A level is named by its `shift`: each of its entries stands for `2**shift` keys of the row. The
levels lie end to end from the root down, and each is padded with the greatest radix key.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, types

from numba_scan.core.dtypes import DType
from numba_scan.core.keys import key_orders
from numba_scan.cuda.block.reductions import warp_range_finder
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import leading_zeros, multiply_add_wide
from numba_scan.cuda.ptx.memory import load, registers, store
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import shuffle
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.search.binary import Search
from numba_scan.cuda.search.keys import key_loader
from numba_scan.cuda.tuning import SECTOR_BYTES
from numba_scan.operators.casts import stored_types

THREADS, ITEMS = 128, 8


class TreeSpec(NamedTuple):
    key: DType
    result: DType
    leaf_bits: int
    near: int
    architecture: int

    @property
    def entry_bytes(self) -> int:
        return max(self.key.itemsize, 4)

    @property
    def node_bits(self) -> int:
        """A node has `2**node_bits` entries."""
        return (SECTOR_BYTES // self.entry_bytes).bit_length() - 1


class Tree(NamedTuple):
    address: int = 0
    root_shift: int = 0


def build_levels(spec: TreeSpec) -> Kernel:
    (order,) = key_orders(spec.key)
    key_at, RadixKey = key_loader(order), order.format.radix_type
    LEAF_BITS, NODE_BITS, ENTRY = spec.leaf_bits, spec.node_bits, spec.entry_bytes

    @cuda.jit
    def fill_tree(keys: int64, length: int64, tree: Tree) -> None:
        entry = number = int64(cuda.blockIdx.x) * THREADS + thread_index()
        for shift in range(tree.root_shift, LEAF_BITS - 1, -NODE_BITS):
            entries = ((length >> shift + NODE_BITS) + 1) << NODE_BITS
            if entry < entries:
                last = ((entry + 1) << shift) - 1
                key = key_at(keys, last) if last < length else RadixKey(-1)
                store(tree.address + number * ENTRY, key)
                return
            entry -= entries

    return Kernel(fill_tree, (0, 0, Tree()), THREADS)


def _tree_searcher(spec: TreeSpec) -> Any:
    """Make `count_below(search, tree, limit)`, which is in bounds even if the row is not sorted."""
    (order,) = key_orders(spec.key)
    key_at, LEAF_BITS, NODE_BITS = key_loader(order), spec.leaf_bits, spec.node_bits
    HALF = 16 // spec.entry_bytes
    HalfNode = types.UniTuple(order.format.radix_type, HALF)

    @device
    def count_below(search: Search, tree: Tree, limit: Any) -> int64:
        level, position, shift = tree.address, int64(0), tree.root_shift
        while shift >= LEAF_BITS:
            node = level + position * SECTOR_BYTES
            first, second, below = load(node, HalfNode), load(node + 16, HalfNode), int32(0)
            for entry in unrolled(HALF):
                below = int32(below + (first[entry] < limit) + (second[entry] < limit))
            position = (position << NODE_BITS) + below
            level += ((search.length >> shift + NODE_BITS) + 1) * SECTOR_BYTES
            shift -= NODE_BITS
        position <<= LEAF_BITS
        for step in unrolled(LEAF_BITS):
            probe = min(position + (1 << LEAF_BITS - 1 - step), search.length)
            if key_at(search.keys, probe - 1) < limit:
                position = probe
        return position

    return count_below


def build_search(spec: TreeSpec) -> Kernel:
    (order,), (Index,) = key_orders(spec.key), stored_types((spec.result,))
    key_at, RadixKey, count_below = key_loader(order), order.format.radix_type, _tree_searcher(spec)
    warp_range = warp_range_finder(RadixKey, ITEMS, spec.architecture)
    KEY, INDEX, NEAR = spec.key.itemsize, spec.result.itemsize, spec.near

    @device
    def limit_of(search: Search, number: int64) -> Any:
        """The least radix key that does not come before this query. It wraps to 0 if all do."""
        query = key_at(search.queries, min(number, search.size - 1))
        return RadixKey(query + RadixKey(search.right))

    @device
    def answer(search: Search, number: int64, limit: Any, below: int64) -> None:
        if number < search.size:
            has_wrapped = limit < RadixKey(search.right)
            store(search.results + number * INDEX, Index(search.length if has_wrapped else below))

    @device
    def bounds_of_warp(search: Search, tree: Tree, limits: Any) -> Any:
        """The answers for the least and the greatest of a warp's limits."""
        least, greatest = warp_range(limits)
        bound = count_below(search, tree, greatest if thread_index() & 1 else least)
        return shuffle(bound, 0), shuffle(bound, 1)

    @device
    def search_near(keys: int64, length: int32, limits: Any, below: Any) -> None:
        """Binary searches that go in step, so that their loads overlap."""
        for item in unrolled(ITEMS):
            below[item] = 0
        step = int32((1 << 31) >> leading_zeros(length))
        while step:
            for item in unrolled(ITEMS):
                probe = min(int32(below[item] + step), length)
                key = key_at(multiply_add_wide(probe, KEY, keys), -1)
                below[item] = probe if key < limits[item] else below[item]
            step = int32(step >> 1)

    @cuda.jit
    def tree_search(search: Search, tree: Tree) -> None:
        lane = thread_index() & 31
        first = (int64(cuda.blockIdx.x) * THREADS + thread_index() - lane) * ITEMS + lane
        limits, below = registers(RadixKey, ITEMS), registers(int32, ITEMS)
        for item in unrolled(ITEMS):
            limits[item] = limit_of(search, first + 32 * item)
        low, high = bounds_of_warp(search, tree, limits)
        if 0 <= high - low <= NEAR:  # as when the queries are sorted too
            search_near(search.keys + low * KEY, int32(high - low), limits, below)
            for item in unrolled(ITEMS):
                answer(search, first + 32 * item, limits[item], low + below[item])
        else:
            for number in range(first, first + 32 * ITEMS, 32):
                limit = limit_of(search, number)
                answer(search, number, limit, count_below(search, tree, limit))

    return Kernel(tree_search, (Search(), Tree()), THREADS, blocks_per_sm=8)
