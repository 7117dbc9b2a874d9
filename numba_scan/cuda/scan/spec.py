"""What the kernels of a scan are compiled for. All else is an argument of the launch."""

from typing import Any, NamedTuple

from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.ptx import device
from numba_scan.cuda.scan.column_layout import ColumnGrid, ColumnShape
from numba_scan.cuda.scan.column_tile import column_tile
from numba_scan.cuda.scan.elements import (
    Arrays,
    Initial,
    Start,
    example_arrays,
    initial_storer,
)
from numba_scan.cuda.scan.prefetch import prefetch_later_tile
from numba_scan.cuda.scan.row_layout import RowGrid, RowShape
from numba_scan.cuda.scan.row_tile import row_tile
from numba_scan.cuda.scan.tile import Items, Tile, TileCode
from numba_scan.cuda.scan.tuning import ScanTuning
from numba_scan.operators.algebra import Algebra, Operator, algebra


class ScanSpec(NamedTuple):
    operator: Operator
    shape: RowShape | ColumnShape
    has_initial: bool  # as an exclusive scan has too
    # With None it is an argument too. That is free where only the first element is a head.
    # Elsewhere every item would have to test it, which takes up to 40% longer.
    start: Start | None
    tuning: ScanTuning
    architecture: int

    def algebra(self) -> Algebra:
        return algebra(self.operator, dialect(self.architecture))

    def tile_code(self) -> TileCode:
        operator, shape, HAS_INITIAL, START, tuning, _ = self
        grid: RowGrid | ColumnGrid
        if isinstance(shape, RowShape):
            code, grid = row_tile(self.algebra(), shape, HAS_INITIAL, tuning), RowGrid()
        else:
            code, grid = column_tile(self.algebra(), shape, HAS_INITIAL, tuning), ColumnGrid()
        scan_tile, finish_tile = code.scan, code.finish
        store_initial = initial_storer(self.algebra())
        start_of = device((lambda given: given) if START is None else (lambda given: START))

        @device
        def with_start(arrays: Arrays) -> Arrays:
            source, scalars, target, given, heads, grid, prefetch = arrays
            bits, values, start, lines, inner = given
            initial = Initial(bits, values, start_of(start), lines, inner)
            return Arrays(source, scalars, target, initial, heads, grid, prefetch)

        @device
        def scan(arrays: Arrays, tile: Tile, items: Items) -> Any:
            return scan_tile(with_start(arrays), tile, items)

        @device
        def finish(arrays: Arrays, tile: Tile, items: Items, partial: Any, prefixes: Any) -> None:
            finish_tile(with_start(arrays), tile, items, partial, prefixes)
            if HAS_INITIAL:
                store_initial(arrays.initial, arrays.target)

        code = code._replace(scan=scan, finish=finish, example=example_arrays(operator, grid))
        return code._replace(prefetch=prefetch_later_tile) if tuning.prefetch_bytes else code
