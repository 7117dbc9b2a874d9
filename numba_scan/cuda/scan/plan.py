"""Plans the launches of a `ScanProblem`."""

import numpy as np

from numba_scan.core.array import HOST, Array
from numba_scan.core.dtypes import POSITIONS, DType
from numba_scan.core.layout import dense
from numba_scan.core.problems import ScanProblem
from numba_scan.cuda.arguments import lines
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.scan import tuning
from numba_scan.cuda.scan.elements import Arrays, Scalars, initial_argument, no_initial, no_scalars
from numba_scan.cuda.scan.launch import Grid, launch_tiles, takes_two_passes
from numba_scan.cuda.scan.prefetch import Prefetch
from numba_scan.cuda.scan.row_layout import RowShape
from numba_scan.cuda.scan.spec import ScanSpec
from numba_scan.cuda.scan.tiling import Tiling, cut, flat_step
from numba_scan.operations.scans import stored_scalar


def positions(plan: Recorder, length: int, dtype: DType) -> Array:
    """A kernel works each one out from its address, so they cost no memory and no launch."""
    return Array(0, dense(POSITIONS[dtype.itemsize == 8], (length,)), plan.device)


def scan(plan: Recorder, problem: ScanProblem) -> None:
    operator = problem.operator
    (outer, _, inner), architecture = problem.shape, plan.gpu.architecture
    assert not (problem.exclusive and operator.name == "recurrence" and len(problem.targets) > 1)
    problem, scalars = _with_scalars(plan, problem)
    tiling = cut(problem, tuning.scan_tuning(architecture), architecture)
    initial = no_initial(operator)
    if problem.initial:
        initial = initial_argument(
            plan, operator, problem.initial, problem.seeded, problem.exclusive
        )
    if problem.stores_initial:
        initial = initial._replace(stored_lines=outer * inner, inner=inner)
    start = None if outer * inner == 1 and not problem.heads else initial.start
    spec = ScanSpec(
        operator, tiling.shape, bool(problem.initial), start, tiling.tuning, architecture
    )
    window = tiling.window
    if takes_two_passes(spec, problem.method, tiling.tiles):
        spec = spec._replace(tuning=spec.tuning._replace(prefetch_bytes=0))
    elif tiling.columns > 1:
        # The more tiles run side by side, the fewer of one column are in flight at once.
        window = min(window, max(tiling.tuning.column_window // tiling.spacing, 4))

    source, target = lines(*problem.sources), lines(*problem.targets)
    arrays = Arrays(
        source, scalars, target, initial, problem.heads, tiling.grid, _prefetch(problem, tiling)
    )
    grid = Grid(tiling.tiles, window, tiling.columns, tiling.blocks, tiling.resident_bytes)
    launch_tiles(plan, spec, problem.method, arrays, grid, problem.in_place)


def _with_scalars(plan: Recorder, problem: ScanProblem) -> tuple[ScanProblem, Scalars]:
    """Values on the host go to a row tile as arguments. A column tile reads them from memory."""
    (outer, length, inner), sources = problem.shape, problem.sources
    is_scalar, wanted = [x.device == HOST for x in sources], problem.operator.sources
    if not any(is_scalar):
        return problem, no_scalars(len(sources))
    rows = list(zip(sources, wanted, is_scalar, strict=True))
    if inner > 1 or outer * length == 1 or is_scalar != [not any(x.strides) for x in sources]:
        stored = [stored_scalar(plan, x, dtype) if on_host else x for x, dtype, on_host in rows]
        return problem._replace(sources=stored), no_scalars(len(sources))
    values = [x if on_host else plan.constant(np.zeros((), dtype)) for x, dtype, on_host in rows]
    return problem, Scalars(plan.scalars(values, wanted), are_given=1)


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
    blocks = max(tiling.blocks - ahead - 1, 0) if ahead else 0
    return Prefetch(tuple(steps), ahead, blocks, elements, int(pins))
