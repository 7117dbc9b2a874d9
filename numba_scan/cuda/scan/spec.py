"""What the single-pass and two-pass kernels share: their spec, their arguments and their parts."""

from typing import Any, NamedTuple

from numba import cuda, int64

from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.indexing import divide
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import follow_earlier_kernels
from numba_scan.cuda.ptx.memory import store_each
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.scan.column_layout import ColumnGrid, ColumnShape
from numba_scan.cuda.scan.column_tile import column_tile
from numba_scan.cuda.scan.prefetch import Prefetch, load_policy
from numba_scan.cuda.scan.row_layout import RowGrid, RowShape
from numba_scan.cuda.scan.row_tile import row_tile
from numba_scan.cuda.scan.tile import (
    Arrays,
    Operand,
    Start,
    Strides,
    TileCode,
    element,
    initial_reader,
)
from numba_scan.cuda.scan.tile_state import TileStates
from numba_scan.cuda.scan.tuning import ScanTuning
from numba_scan.cuda.tuning import hardware
from numba_scan.operators.algebra import Algebra, Operator, algebra
from numba_scan.operators.dialect import Compiled


class ScanSpec(NamedTuple):
    """What a kernel is compiled for."""

    operator: Operator
    shape: RowShape | ColumnShape
    start: Start
    tuning: ScanTuning
    architecture: int


class Setup(NamedTuple):
    """A kernel's arguments other than addresses."""

    source: Strides
    target: Strides
    initial: Strides
    grid: RowGrid | ColumnGrid
    prefetch: Prefetch
    tiles: int  # in each column
    columns: int
    window: int
    in_place: int
    outer: int
    inner: int


class KernelParts(NamedTuple):
    """What the kernels are made of. Compactions and reductions have parts of their own."""

    algebra: Algebra
    code: TileCode
    tuning: ScanTuning
    architecture: int
    parameters: tuple[Any, ...]  # example values of the kernel's arguments
    unpack: Compiled  # (the kernel's arguments) -> (the tile code's arrays, TileStates)
    store_initial: Compiled = device(lambda arrays, setup: None)


def kernel_parts(spec: ScanSpec, prefetches: bool = False) -> KernelParts:
    rules = algebra(spec.operator, dialect(spec.architecture))
    if isinstance(spec.shape, RowShape):
        code = row_tile(rules, spec.shape, spec.start, spec.tuning, has_policy=prefetches)
    else:
        code = column_tile(rules, spec.shape, spec.start, spec.tuning)
    ONE_COLUMN = code.columns == 1

    @device
    def unpack(
        sources: Any, targets: Any, initial: Any, heads: int64, memory: Any, setup: Setup
    ) -> tuple[Arrays, TileStates]:
        source, target = Operand(sources, setup.source), Operand(targets, setup.target)
        policy = load_policy(setup.prefetch) if prefetches else 0
        arrays = Arrays(source, target, Operand(initial, setup.initial), heads, setup.grid, policy)
        address, epoch = memory
        return arrays, TileStates(address, epoch, setup.tiles, 1 if ONE_COLUMN else setup.columns)

    parts = KernelParts(rules, code, spec.tuning, spec.architecture, _parameters(spec), unpack)
    if spec.start.stores_initial:
        return parts._replace(store_initial=_initial_storer(rules, spec.start))
    return parts


def stream_waiter(architecture: int) -> Compiled:
    """Make the function that must come before a kernel's first access to global memory."""
    STARTS_EARLY = hardware(architecture).starts_early

    @device
    def wait_for_stream() -> None:
        if STARTS_EARLY:
            follow_earlier_kernels()

    return wait_for_stream


def _initial_storer(rules: Algebra, start: Start) -> Compiled:
    """Make the function that stores each line's initial value before it, for `include_initial`."""
    read_initial, lower = initial_reader(rules, start), rules.lower

    @device
    def store_initial(arrays: Arrays, setup: Setup) -> None:
        threads = int64(cuda.blockDim.x)
        first = int64(cuda.blockIdx.x) * threads + cuda.threadIdx.x
        for line in range(first, setup.outer * setup.inner, threads * cuda.gridDim.x):
            outer, inner = divide(line, setup.inner)
            value = lower(read_initial(arrays, outer, 0, inner))
            store_each(element(arrays.target, outer, -1, inner), value)

    return store_initial


def _parameters(spec: ScanSpec) -> tuple[Any, ...]:
    operator = spec.operator
    sources, initial, targets = (
        (0,) * len(arrays) for arrays in (operator.sources, operator.dtypes, operator.targets)
    )
    strides = (Strides(zeros, zeros, zeros) for zeros in (sources, targets, initial))
    grid = RowGrid() if isinstance(spec.shape, RowShape) else ColumnGrid()
    setup = Setup._make([*strides, grid, Prefetch(sources), 0, 0, 0, 0, 0, 0])
    if spec.start.initial != "array":  # a scalar takes two arguments
        initial *= 2
    return sources, targets, initial, 0, (0, 0), setup


def scan_kernel(function: Any, parts: KernelParts) -> Kernel:
    """`function` takes the same arguments as `unpack`."""
    return Kernel(
        function,
        parts.parameters,
        threads=parts.tuning.threads,
        blocks_per_sm=parts.tuning.blocks_per_sm,
        dynamic_shared_bytes=parts.code.dynamic_shared_bytes,
        starts_early=hardware(parts.architecture).starts_early,
    )
