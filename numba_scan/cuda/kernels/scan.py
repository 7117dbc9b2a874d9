"""The scan kernel: one pass with a decoupled look-back, or either end of the two-pass method.

A block owns one tile. It scans the tile in registers, posts the aggregate, looks back for its
prefix, posts its inclusive prefix, and stores. CUDA promises no order among blocks, so a tile that
the look-back needs may not even have started. The block then *helps*: it drops its own tile, runs
the same code on the late one, and posts that aggregate itself. Each round makes progress, so no
order of blocks can hang the scan. docs/protocol.md has the full argument.
"""

from typing import Any, Literal, NamedTuple

from numba import cuda, int64

from numba_scan.cuda.block.column_layout import ColumnGrid, ColumnShape
from numba_scan.cuda.block.column_tile import column_tile
from numba_scan.cuda.block.exchange import exchange, set_aside
from numba_scan.cuda.block.lookback import Place
from numba_scan.cuda.block.posts import Board
from numba_scan.cuda.block.prefetch import Prefetch, load_policy, prefetch
from numba_scan.cuda.block.row_layout import RowGrid, RowShape
from numba_scan.cuda.block.row_tile import row_tile
from numba_scan.cuda.block.tile import Ends, Held, Job, Operand, Strides
from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.ptx.instructions import follow_earlier_kernels
from numba_scan.cuda.ptx.memory import registers, shared
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.tuning import ScanTuning, hardware
from numba_scan.operators.algebra import Operator, algebra

# "reduce" only posts aggregates. "finish" finds them all posted, so it neither waits nor posts.
Phase = Literal["single", "reduce", "finish"]


class ScanSpec(NamedTuple):
    operator: Operator
    shape: RowShape | ColumnShape
    ends: Ends
    phase: Phase
    tuning: ScanTuning
    architecture: int


class Setup(NamedTuple):
    """The arguments that are the same for every call on one problem."""

    source: Strides
    target: Strides
    initial: Strides
    grid: RowGrid | ColumnGrid
    prefetch: Prefetch
    bands: int
    chains: int
    window: int
    in_place: int


def build(spec: ScanSpec) -> Kernel:
    tuning, rules = spec.tuning, algebra(spec.operator, dialect(spec.architecture))
    SINGLE, REDUCE, FINISH = (spec.phase == phase for phase in ("single", "reduce", "finish"))
    PREFETCH = SINGLE and tuning.prefetch_bytes > 0
    EARLY = hardware(spec.architecture).starts_early
    if isinstance(spec.shape, RowShape):
        tile = row_tile(rules, spec.shape, spec.ends, tuning, has_policy=PREFETCH)
    else:
        tile = column_tile(rules, spec.shape, spec.ends, tuning)
    locate, scan_tile, finish_tile, ITEMS, CHAINS, *_ = tile
    Source, State = rules.Source, rules.State
    warm_slots, announce, learn_prefix, stall = exchange(rules, tuning, tile, posts_prefix=SINGLE)
    STALL, REVERSE = SINGLE and tuning.injection.stall_every > 0, tuning.injection.reverse

    @cuda.jit
    def scan(
        sources: Any,
        targets: Any,
        initial: Any,
        heads: int64,
        states: int64,
        epoch: int64,
        setup: Setup,
    ) -> None:
        source, target = Operand(sources, setup.source), Operand(targets, setup.target)
        policy = load_policy(setup.prefetch) if PREFETCH else 0
        job = Job(source, target, Operand(initial, setup.initial), heads, setup.grid, policy)
        board = Board(states, epoch, setup.bands, 1 if CHAINS == 1 else setup.chains)
        held = Held(registers(Source, ITEMS), registers(State, ITEMS))
        aggregates, prefixes = shared(State, CHAINS), shared(State, CHAINS)

        number = int64(cuda.gridDim.x - 1 - cuda.blockIdx.x if REVERSE else cuda.blockIdx.x)
        own = locate(job, number)
        if EARLY:
            follow_earlier_kernels()
        if STALL:
            stall(board, own, number)
        if SINGLE:
            warm_slots(board, own)

        # Almost always one turn. Each late tile adds one, and then one more reloads the own tile.
        late, has_prefix = int64(0), board.bands == 1
        while True:
            place, helping = Place(own.chain, own.band - late, own.width), late > 0
            summary, notes = scan_tile(job, place, held)
            if has_prefix:
                break
            if not helping:
                if PREFETCH:
                    prefetch(sources, setup.prefetch, number)
                mine = set_aside(own, summary, aggregates)
            if not FINISH:
                announce(board, place, summary, helping, setup.in_place != 0)
            if REDUCE:
                return
            late = learn_prefix(board, own, mine, setup.window, late, prefixes)
            has_prefix = late == 0
            if FINISH or (has_prefix and not helping):
                break
        if not REDUCE:
            finish_tile(job, own, held, notes, prefixes)

    resources = tuning.threads, tuning.blocks_per_sm, tile.dynamic_shared_bytes
    return Kernel(scan, _parameters(spec), *resources, starts_early=EARLY)


def _parameters(spec: ScanSpec) -> tuple[Any, ...]:
    """The kernel's arguments, with zeros for values."""
    operator = spec.operator
    source, initial, target = (
        Strides(*[(0,) * len(arrays)] * 3)
        for arrays in (operator.sources, operator.dtypes, operator.targets)
    )
    grid: Any = RowGrid if isinstance(spec.shape, RowShape) else ColumnGrid
    fetch = Prefetch(0, 0, 0, 0, source.outer)
    setup = Setup(source, target, initial, grid(*[0] * len(grid._fields)), fetch, 0, 0, 0, 0)
    start = initial.outer * (1 if spec.ends.initial == "array" else 2)
    return source.outer, target.outer, start, 0, 0, 0, setup
