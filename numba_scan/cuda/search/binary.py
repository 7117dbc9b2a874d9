"""A binary search for each query, in rows of keys of any dtype."""

from typing import NamedTuple

from numba import cuda, int64

from numba_scan.core.dtypes import DType
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx.memory import load, store
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.search.keys import pair_loader
from numba_scan.operators.casts import stored_types

THREADS = 256


class SearchSpec(NamedTuple):
    key: DType
    result: DType


class Search(NamedTuple):
    """Count the keys that come before each query. All arrays are dense."""

    keys: int = 0
    length: int = 0  # of a row of keys
    queries: int = 0
    size: int = 0  # the number of queries in all rows
    right: int = 0  # 1 if a key comes before a query that it equals
    results: int = 0


def build(spec: SearchSpec) -> Kernel:
    pair_at, (Index,), INDEX = (
        pair_loader(spec.key),
        stored_types((spec.result,)),
        spec.result.itemsize,
    )

    @cuda.jit
    def binary_search(search: Search, per_row: int64, sorter: int64) -> None:
        number = int64(cuda.blockIdx.x) * THREADS + thread_index()
        if number >= search.size:
            return
        major, minor = pair_at(search.queries, number)
        row = divide(number, per_row)[0] * search.length
        low, high = 0, search.length
        while low < high:
            place = middle = (low + high) >> 1
            if sorter:
                place = max(min(load(sorter + 8 * (row + middle), int64), search.length - 1), 0)
            key = pair_at(search.keys, row + place)
            wins_tie = key[1] <= minor if search.right else key[1] < minor
            is_before = (key[0] < major) | ((key[0] == major) & wins_tie)
            low, high = (middle + 1, high) if is_before else (low, middle)
        store(search.results + number * INDEX, Index(low))

    return Kernel(binary_search, (Search(), 0, 0), THREADS)
