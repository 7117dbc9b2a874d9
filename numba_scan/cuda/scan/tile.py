"""What the scan's kernels need of a tile. Scans, compactions and reductions each have their own."""

from typing import Any, NamedTuple, Protocol

from numba import int64

from numba_scan.cuda.ptx import device
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.scan.tile_state import TileStates
from numba_scan.cuda.scan.tuning import ScanTuning
from numba_scan.cuda.tuning import hardware
from numba_scan.operators.algebra import Algebra
from numba_scan.operators.dialect import Compiled


class Tile(NamedTuple):
    """Tile number `idx` down each of `width` neighbouring columns, from `column` on.

    Rows are laid end to end, so a scan along rows has a single column of tiles.
    """

    column: int
    idx: int  # `index` is a method of every tuple
    width: int


class Items(NamedTuple):
    """A thread's share of a tile, in registers. The compiler keeps only the entries in use."""

    elements: Any  # as they were loaded
    states: Any  # what the scan has made of them so far


class Aggregate(NamedTuple):
    """A tile's own elements, combined. If a segment starts in the tile, only those from there."""

    value: Any  # thread `i` has that of column `i`
    is_inclusive: bool  # whether nothing before the tile adds to it
    needs_prefix: bool  # whether anything before the tile may add to any of its results


class TileCode(NamedTuple):
    """Device functions, which all threads of a block call together, and their sizes.

    Their first argument is the kernel's own first, which says where the arrays are.
    """

    # (arrays, tile, items) -> (Aggregate, partial results). Loads the tile into `items` and scans
    # it on its own. There is a barrier after the last load.
    scan: Compiled
    # (arrays, tile, items, partial results, prefixes). Adds each column's prefix, and stores.
    finish: Compiled
    example: tuple[Any, ...] = ()  # of `arrays`
    locate: Compiled = device(lambda arrays, number: Tile(0, number, 1))
    prefetch: Compiled = device(lambda arrays, number: None)  # of a later tile
    items: int = 1  # the elements that each thread holds
    columns: int = 1  # the most that a tile has
    reads: int = 1  # the most descriptors that a thread of the look-back reads at once
    dynamic_shared_bytes: int = 0


class TileSpec(Protocol):
    """What the scan's kernels are compiled for."""

    @property
    def tuning(self) -> ScanTuning: ...
    @property
    def architecture(self) -> int: ...
    def algebra(self) -> Algebra: ...
    def tile_code(self) -> TileCode: ...


class Control(NamedTuple):
    """A kernel's second argument, which steers the look-back."""

    states: TileStates = TileStates()
    window: int = 0
    in_place: int = 0


@device
def states_of(control: Control, most_columns: int64) -> TileStates:
    """The tile states, with the number of columns as a constant where it can only be 1."""
    address, epoch, tiles, columns = control.states
    return TileStates(address, epoch, tiles, 1 if most_columns == 1 else columns)


def tile_kernel(function: Any, spec: TileSpec, code: TileCode) -> Kernel:
    return Kernel(
        function,
        (code.example, Control()),
        threads=spec.tuning.threads,
        blocks_per_sm=spec.tuning.blocks_per_sm,
        dynamic_shared_bytes=code.dynamic_shared_bytes,
        starts_early=hardware(spec.architecture).starts_early,
    )
