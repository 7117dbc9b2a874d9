"""Many long rows: a warp *owns* each one, and walks along it with the row tile's own code.

It carries each tile's prefix along itself, so it publishes nothing and waits for no other block.
A block is a single warp. Many fit a multiprocessor, and some load while the others compute.
"""

from numba import cuda, int64

from numba_scan.cuda.arguments import Lines, element
from numba_scan.cuda.dialect import stream_waiter
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import registers
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.scan.elements import Arrays, Initial, initial_storer
from numba_scan.cuda.scan.spec import ScanSpec
from numba_scan.cuda.scan.tile import Items, Tile, tile_kernel


@device
def from_row(arrays: Lines, row: int64) -> Lines:
    return Lines(element(arrays, row, 0, 0), arrays.outer, arrays.along, arrays.inner)


@device
def one_row(arrays: Arrays, row: int64) -> Arrays:
    """The arrays of a scan that has only this row. The grid is that of one row already."""
    source, scalars, target, (bits, values, start, _, _), heads, grid, prefetch = arrays
    initial = Initial(bits, from_row(values, row), start, int64(0), int64(1))
    source, target = from_row(source, row), from_row(target, row)
    return Arrays(source, scalars, target, initial, heads, grid, prefetch)


def build(spec: ScanSpec) -> Kernel:
    algebra, code = spec.algebra(), spec.tile_code()
    load_and_scan, add_prefix_and_store = code.scan, code.finish
    combine, normalise = algebra.combine, algebra.carrying.normalise
    store_initial, wait_for_stream = initial_storer(algebra), stream_waiter(spec.architecture)
    Source, State, ITEMS, HAS_INITIAL = algebra.Source, algebra.State, code.items, spec.has_initial

    @cuda.jit
    def walk_rows(arrays: Arrays, tiles: int64) -> None:
        items = Items(registers(Source, ITEMS), registers(State, ITEMS))
        prefix = registers(State, 1)
        row = one_row(arrays, int64(cuda.blockIdx.x))
        wait_for_stream()
        for index in range(tiles):
            tile = Tile(0, index, 1)
            (total, is_inclusive, _), partial = load_and_scan(row, tile, items)
            add_prefix_and_store(row, tile, items, partial, prefix)
            prefix[0] = normalise(total if is_inclusive else combine(prefix[0], total))
            cuda.syncthreads()  # before the next tile uses the same shared memory
        if HAS_INITIAL:
            store_initial(arrays.initial, arrays.target)

    return tile_kernel(walk_rows, spec, code)._replace(parameters=(code.example, 0))
