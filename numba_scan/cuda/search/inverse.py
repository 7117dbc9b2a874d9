"""The two ends of `unique`'s inverse: flagging where sorted items change, and a scatter."""

from typing import NamedTuple

from numba import cuda, int32, int64, uint8

from numba_scan.core.dtypes import DType
from numba_scan.cuda.block.digits import RAW_TYPES
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx.memory import load, load_once, registers, shared, store
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.search.keys import last_number, pair_loader

THREADS, ITEMS = 256, 4


class ChangeSpec(NamedTuple):
    key: DType
    index_size: int  # of the order, or 0 if the items are single keys that lie in order


class Items(NamedTuple):
    keys: int = 0
    size: int = 0
    width: int = 0  # how many keys an item has
    order: int = 0
    equal_nan: int = 0


class ScatterSpec(NamedTuple):
    index_size: int
    source_size: int
    target_size: int


def build_changes(spec: ChangeSpec) -> Kernel:
    pair_at, LAST_NUMBER, INDEX = pair_loader(spec.key), last_number(spec.key), spec.index_size
    Index = RAW_TYPES[INDEX or 4]

    @cuda.jit
    def flag_changes(items: Items, flags: int64) -> None:
        """Flag each item that differs from the one before it. The first gets 0."""
        first = int64(cuda.blockIdx.x) * (THREADS * ITEMS) + thread_index()
        differs, width = registers(uint8, ITEMS), items.width if INDEX else 1
        for item in unrolled(ITEMS):
            own = min(first + item * THREADS, items.size - 1)
            before, differs[item] = max(own - 1, 0), 0
            if INDEX:
                own = int64(load(items.order + own * INDEX, Index))
                before = int64(load(items.order + before * INDEX, Index))
            for column in range(width):
                major, minor = pair_at(items.keys, own * width + column)
                other = pair_at(items.keys, before * width + column)
                are_nan = (major > LAST_NUMBER) & (other[0] > LAST_NUMBER)
                are_unlike = (major != other[0]) | (minor != other[1])
                differs[item] |= (items.equal_nan == 0) if are_nan else are_unlike
        for item in unrolled(ITEMS):
            number = first + item * THREADS
            if number < items.size:
                store(flags + number, uint8(differs[item] if number else 0))

    return Kernel(flag_changes, (Items(), 0), THREADS)


def build_scatter(spec: ScatterSpec) -> Kernel:
    INDEX, SOURCE, TARGET = spec
    Index, Source, Target = (RAW_TYPES[size] for size in spec)

    @cuda.jit
    def scatter(target: int64, order: int64, source: int64, count: int64) -> None:
        """`target[order] = source`, for integers that are not negative."""
        first = int64(cuda.blockIdx.x) * (THREADS * ITEMS) + thread_index()
        places, values = registers(Index, ITEMS), registers(Source, ITEMS)
        for item in unrolled(ITEMS):
            number = min(first + item * THREADS, count - 1)
            places[item] = load_once(order + number * INDEX, Index)
            values[item] = load_once(source + number * SOURCE, Source)
        for item in unrolled(ITEMS):
            if first + item * THREADS < count:
                store(target + int64(places[item]) * TARGET, Target(values[item]))

    return Kernel(scatter, (0, 0, 0, 0), THREADS)


def build_window_scatter(spec: tuple[ScatterSpec, int]) -> Kernel:
    sizes, WINDOW = spec
    INDEX, SOURCE, TARGET = sizes
    Index, Source, Target = (RAW_TYPES[size] for size in sizes)
    EACH = WINDOW // THREADS

    @cuda.jit
    def window_scatter(target: int64, order: int64, source: int64, count: int64) -> None:
        """`scatter`, where `order` moves nothing out of its block's window."""
        window, start = shared(Source, WINDOW), int64(cuda.blockIdx.x) * WINDOW
        places, values = registers(int32, EACH), registers(Source, EACH)
        for item in unrolled(EACH):
            number = min(start + item * THREADS + thread_index(), count - 1)
            places[item] = int32(load_once(order + number * INDEX, Index)) & (WINDOW - 1)
            values[item] = load_once(source + number * SOURCE, Source)
        for item in unrolled(EACH):
            if start + item * THREADS + thread_index() < count:
                window[places[item]] = values[item]
        cuda.syncthreads()
        for item in unrolled(EACH):
            place = item * THREADS + thread_index()
            if start + place < count:
                store(target + (start + place) * TARGET, Target(window[place]))

    return Kernel(window_scatter, (0, 0, 0, 0), THREADS, blocks_per_sm=3)
