"""A binary search for each query, in rows of keys that are read where they lie."""

from typing import NamedTuple

from numba import cuda, int64

from numba_scan.core.dtypes import DType
from numba_scan.cuda.arguments import Report, send
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx.memory import load, store
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.search.keys import converting_loader, precedes
from numba_scan.operators.casts import stored_types

THREADS = 256


class SearchSpec(NamedTuple):
    key: DType
    query: DType
    common: DType  # in which those two are compared
    sorter: DType
    result: DType
    architecture: int


class Search(NamedTuple):
    """Count the keys that come before each query. The queries and the results are dense."""

    keys: int = 0
    length: int = 0  # of a row of keys
    queries: int = 0
    size: int = 0  # the number of queries in all rows
    right: int = 0  # 1 if a key comes before a query that it equals
    results: int = 0


class Strides(NamedTuple):
    """In bytes, from one row of a table to the next, and along a row."""

    down: int = 0
    along: int = 0


class Sorter(NamedTuple):
    address: int = 0  # or 0 if the keys are in order
    strides: Strides = Strides()
    report: Report = Report()  # for an index that is out of range


def build(spec: SearchSpec) -> Kernel:
    key_at = converting_loader(spec.key, spec.common, spec.architecture)
    query_at = converting_loader(spec.query, spec.common, spec.architecture)
    Position, Index = stored_types((spec.sorter, spec.result))
    QUERY, INDEX = spec.query.itemsize, spec.result.itemsize

    @cuda.jit
    def binary_search(search: Search, per_row: int64, strides: Strides, sorter: Sorter) -> None:
        number = int64(cuda.blockIdx.x) * THREADS + thread_index()
        if number >= search.size:
            return
        query, row = query_at(search.queries + number * QUERY), divide(number, per_row)[0]
        keys = search.keys + row * strides.down
        positions = sorter.address + row * sorter.strides.down
        low, high = 0, search.length
        while low < high:
            position = middle = (low + high) >> 1
            if sorter.address:
                position = int64(load(positions + middle * sorter.strides.along, Position))
                if position < 0 or position >= search.length:
                    send(sorter.report)
                    position = 0
            is_before = precedes(key_at(keys + position * strides.along), query, search.right != 0)
            low, high = (middle + 1, high) if is_before else (low, middle)
        store(search.results + number * INDEX, Index(low))

    return Kernel(binary_search, (Search(), 0, Strides(), Sorter()), THREADS)
