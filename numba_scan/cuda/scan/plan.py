"""Plans the launches of a `ScanProblem`."""

from numba_scan.core.problems import ScanProblem
from numba_scan.cuda.arguments import lines
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.scan import tuning
from numba_scan.cuda.scan.elements import Arrays, initial_argument, no_initial
from numba_scan.cuda.scan.launch import Grid, launch_tiles, takes_two_passes
from numba_scan.cuda.scan.prefetch import Prefetch
from numba_scan.cuda.scan.row_layout import RowShape
from numba_scan.cuda.scan.spec import ScanSpec
from numba_scan.cuda.scan.tiling import Tiling, cut, flat_step


def scan(plan: Recorder, problem: ScanProblem) -> None:
    operator = problem.operator
    (outer, _, inner), architecture = problem.shape, plan.gpu.architecture
    assert not (problem.exclusive and operator.name == "recurrence" and len(problem.targets) > 1)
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
    arrays = Arrays(source, target, initial, problem.heads, tiling.grid, _prefetch(problem, tiling))
    grid = Grid(tiling.tiles, window, tiling.columns, tiling.blocks, tiling.resident_bytes)
    launch_tiles(plan, spec, problem.method, arrays, grid, problem.in_place)


def _prefetch(problem: ScanProblem, tiling: Tiling) -> Prefetch:
    operator, shape, tuned = problem.operator, tiling.shape, tiling.tuning
    # The traffic is the bytes read and written for one element.
    steps, traffic = [], sum([dtype.itemsize for dtype in operator.targets])
    for source in problem.sources:
        step = flat_step(source) or 0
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
