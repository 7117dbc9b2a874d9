"""Plans the launches of a `ScanProblem`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from numba_scan.core.array import HOST, Array
from numba_scan.core.dtypes import POSITIONS, DType
from numba_scan.core.layout import dense
from numba_scan.core.problems import ScanProblem
from numba_scan.cuda.arguments import lines
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.scan import owners, row_walk, serial, tuning
from numba_scan.cuda.scan.elements import Arrays, Scalars, initial_argument, no_initial, no_scalars
from numba_scan.cuda.scan.launch import Grid, launch_tiles, takes_two_passes
from numba_scan.cuda.scan.prefetch import Prefetch
from numba_scan.cuda.scan.row_layout import RowShape
from numba_scan.cuda.scan.serial import SerialSpec
from numba_scan.cuda.scan.spec import ScanSpec
from numba_scan.cuda.scan.tiling import Tiling, cut, flat_step
from numba_scan.operations.scans import stored_scalar


def positions(plan: Recorder, length: int, dtype: DType) -> Array:
    """A kernel works each one out from its address, so they cost no memory and no launch."""
    return Array(0, dense(POSITIONS[dtype.itemsize == 8], (length,)), plan.device)


def scan(plan: Recorder, problem: ScanProblem) -> None:
    operator, architecture = problem.operator, plan.gpu.architecture
    assert not (problem.exclusive and operator.name == "recurrence" and len(problem.targets) > 1)
    tuned = tuning.scan_tuning(architecture)
    if tiling := owners.for_warps(problem, tuned, architecture):
        arrays = _arguments(plan, problem, tiling.shape.broadcast, tiling.grid)
        spec = _spec(problem, tiling, arrays, architecture, is_one_line=True)
        plan.launch(row_walk.build, spec, problem.shape[0], arrays, tiling.tiles)
    elif found := owners.for_threads(
        rising := owners.with_rising_columns(problem), tuned, architecture
    ):
        shape, grid = found
        arrays = _arguments(plan, rising, shape.broadcast, grid)
        blocks, start = grid.blocks * -(-grid.length // grid.piece), arrays.initial.start
        plan.launch(serial.build, SerialSpec(operator, shape, start, architecture), blocks, arrays)
    else:
        _scan_tiles(plan, problem, cut(problem, tuned, architecture))


def _scan_tiles(plan: Recorder, problem: ScanProblem, tiling: Tiling) -> None:
    """A block for each tile."""
    outer, _, inner = problem.shape
    arrays = _arguments(plan, problem, tiling.shape.broadcast, tiling.grid)
    arrays = arrays._replace(prefetch=_prefetch(problem, tiling))
    spec = _spec(problem, tiling, arrays, plan.gpu.architecture, is_one_line=outer * inner == 1)
    window = tiling.window
    if takes_two_passes(spec, problem.method, tiling.tiles):
        spec = spec._replace(tuning=spec.tuning._replace(prefetch_bytes=0))
    elif tiling.columns > 1:
        # The more tiles run side by side, the fewer of one column are in flight at once.
        window = min(window, max(tiling.tuning.column_window // tiling.spacing, 4))
    grid = Grid(tiling.tiles, window, tiling.columns, tiling.blocks, tiling.resident_bytes)
    launch_tiles(plan, spec, problem.method, arrays, grid, problem.in_place)


def _spec(
    problem: ScanProblem, tiling: Tiling, arrays: Arrays, architecture: int, is_one_line: bool
) -> ScanSpec:
    start = None if is_one_line and not problem.heads else arrays.initial.start
    has_initial = bool(problem.initial)
    return ScanSpec(problem.operator, tiling.shape, has_initial, start, tiling.tuning, architecture)


def _arguments(plan: Recorder, problem: ScanProblem, broadcast: int, grid: Any) -> Arrays:
    operator, (outer, _, inner) = problem.operator, problem.shape
    sources, scalars = _with_scalars(plan, problem, broadcast)
    initial = no_initial(operator)
    if problem.initial:
        initial = initial_argument(
            plan, operator, problem.initial, problem.seeded, problem.exclusive
        )
    if problem.stores_initial:
        initial = initial._replace(stored_lines=outer * inner, inner=inner)
    source, target, nothing = lines(*sources), lines(*problem.targets), (0,) * len(sources)
    return Arrays(source, scalars, target, initial, problem.heads, grid, Prefetch(nothing))


def _with_scalars(
    plan: Recorder, problem: ScanProblem, broadcast: int
) -> tuple[Sequence[Array], Scalars]:
    """Values on the host travel as arguments, if they are just the kernel's `broadcast` sources."""
    sources, wanted = problem.sources, problem.operator.sources
    is_scalar = [x.device == HOST for x in sources]
    if not any(is_scalar):
        return sources, no_scalars(len(sources))
    rows = list(zip(sources, wanted, is_scalar, strict=True))
    if broadcast != sum([on_host << index for index, on_host in enumerate(is_scalar)]):
        stored = [stored_scalar(plan, x, dtype) if on_host else x for x, dtype, on_host in rows]
        return stored, no_scalars(len(sources))
    values = [x if on_host else plan.constant(np.zeros((), dtype)) for x, dtype, on_host in rows]
    return sources, Scalars(plan.scalars(values, wanted), are_given=1)


def _prefetch(problem: ScanProblem, tiling: Tiling) -> Prefetch:
    operator, shape, tuned = problem.operator, tiling.shape, tiling.tuning
    # The traffic is the bytes read and written for one element.
    steps, traffic = [], sum([dtype.itemsize for dtype in operator.targets])
    for source in problem.sources:
        step = 0 if source.dtype in POSITIONS else flat_step(source) or 0
        steps.append(step if abs(step) <= 2 * source.dtype.itemsize else 0)
        traffic += abs(steps[-1])
    distance, pins = tiling.prefetch_bytes, False
    if isinstance(shape, RowShape):
        elements = tuned.threads * shape.vector * shape.rounds
        pins = tiling.blocks * elements * traffic >= tuned.pin_from
        if pins:  # blocks that compute more take longer to arrive, so they fetch farther ahead
            is_plain_sum = operator.name == "add" and not shape.has_heads
            distance = min(distance, tuned.pinned_bytes[not is_plain_sum])
    else:
        elements = problem.sources[0].size // tiling.blocks
    ahead = distance // (traffic * elements)
    # The last tile may be partial. Going backwards, rounding to 16 bytes reaches into that one.
    spared = 1 + (min(steps) < 0)
    blocks = max(tiling.blocks - ahead - spared, 0) if ahead else 0
    return Prefetch(tuple(steps), ahead, blocks, elements, int(pins))
