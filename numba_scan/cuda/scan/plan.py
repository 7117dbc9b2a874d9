"""Plans the launches of a `ScanProblem`."""

import math
from collections.abc import Hashable, Sequence

from numba_scan.core.problems import ScanProblem, Strides
from numba_scan.cuda.runtime.compiler import Resized
from numba_scan.cuda.runtime.driver import MOST_BLOCKS
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.scan import kernel, tuning, two_pass
from numba_scan.cuda.scan.prefetch import Prefetch
from numba_scan.cuda.scan.row_layout import RowShape
from numba_scan.cuda.scan.spec import ScanSpec
from numba_scan.cuda.scan.tile import Start
from numba_scan.cuda.scan.tile_state import tile_state_bytes
from numba_scan.cuda.scan.tiling import Tiling, cut, flat_step

_WIDEST_LOOKBACK = 16  # words of state, beyond which polling costs more than a second read


def scan(
    plan: Recorder,
    problem: ScanProblem,
    sources: Sequence[int],
    targets: Sequence[int],
    initial: Sequence[int],
    heads: int,
) -> None:
    """`initial` holds addresses if `problem.initial` is set, and else what `as_arguments` makes."""
    operator, architecture = problem.operator, plan.gpu.architecture
    tiling = cut(problem, tuning.scan_tuning(architecture), architecture)
    if tiling.blocks > MOST_BLOCKS:
        raise ValueError(f"shape {problem.shape} is too large for one launch")
    assert not (problem.exclusive and operator.name == "recurrence" and len(targets) > 1)
    is_wide = problem.method == "auto" and tiling.value_words > _WIDEST_LOOKBACK
    in_two_passes = tiling.tiles > 1 and (is_wide or problem.method == "two_pass")

    state_bytes = tile_state_bytes(
        tiling.value_words, tiling.tiles, tiling.columns, tiling.spare_words
    )
    states = plan.tile_states(state_bytes) if state_bytes else (0, 0)
    initial = initial or (0, 0) * len(operator.dtypes)
    arguments = (
        *sources,
        *targets,
        *initial,
        heads,
        *states,
        *_setup(problem, tiling, in_two_passes),
    )
    spec: Hashable = ScanSpec(operator, tiling.shape, _start(problem), tiling.tuning, architecture)
    if tiling.resident_bytes:
        spec = Resized(spec, tiling.tuning.threads, tiling.resident_bytes)
    if not in_two_passes:
        plan.launch(kernel.build, spec, tiling.blocks, *arguments)
        return

    plan.launch(two_pass.build_reduce, spec, tiling.blocks, *arguments)
    if tiling.tiles > two_pass.SPACING:
        batch = tiling.tuning.checkpoint_batch
        if tiling.value_words > 2:  # shared memory has room for fewer
            batch = min(batch, tiling.tuning.threads)
        fold = two_pass.CheckpointSpec(operator, batch, architecture)
        plan.launch(
            two_pass.build_fold, fold, tiling.columns, *states, tiling.tiles, tiling.columns
        )
    plan.launch(two_pass.build_scan, spec, tiling.blocks, *arguments)


def _start(problem: ScanProblem) -> Start:
    has_initial = problem.exclusive or problem.seeded or problem.stores_initial
    return Start(
        problem.exclusive,
        problem.seeded,
        "array" if problem.initial else "scalar" if has_initial else "none",
        problem.stores_initial,
    )


def _setup(problem: ScanProblem, tiling: Tiling, in_two_passes: bool) -> tuple[int, ...]:
    """The fields of `spec.Setup`, as the flat integers that a launch takes."""
    window = tiling.window
    if tiling.columns > 1 and not in_two_passes:
        # The more tiles run side by side, the fewer of one column are in flight at once.
        window = min(window, max(tiling.tuning.column_window // tiling.spacing, 4))
    steps, *prefetch = _prefetch(problem, tiling)
    return (
        *_by_axis(problem.sources),
        *_by_axis(problem.targets),
        *_by_axis(problem.initial or ((0, 0, 0),) * len(problem.operator.dtypes)),
        *tiling.grid,
        *steps,
        *prefetch,
        tiling.tiles,
        tiling.columns,
        window,
        int(problem.in_place),
        problem.shape[0],
        problem.shape[2],
    )


def _by_axis(arrays: tuple[Strides, ...]) -> tuple[int, ...]:
    """All the outer strides, then all those along the scan, then all the inner ones."""
    return arrays[0] if len(arrays) == 1 else sum(zip(*arrays, strict=True), ())


def _prefetch(problem: ScanProblem, tiling: Tiling) -> Prefetch:
    operator, shape, tuned = problem.operator, tiling.shape, tiling.tuning
    steps, traffic = [], 0  # the bytes read and written for one element
    for strides, dtype in zip(problem.sources, operator.sources, strict=True):
        step = flat_step(problem.shape, strides) or 0
        steps.append(step if abs(step) <= 2 * dtype.itemsize else 0)
        traffic += abs(steps[-1])
    for dtype in operator.targets:
        traffic += dtype.itemsize
    distance, pins = tiling.prefetch_bytes, False
    if isinstance(shape, RowShape):
        elements = tuned.threads * shape.vector * shape.rounds
        pins = tiling.blocks * elements * traffic >= tuned.pin_from
        if pins:  # blocks that compute more take longer to arrive, so they fetch farther ahead
            is_plain_sum = operator.name == "add" and not (shape.many_rows or shape.segmented)
            distance = min(distance, tuned.pinned_bytes[not is_plain_sum])
    else:
        elements = math.prod(problem.shape) // tiling.blocks
    ahead = distance // (traffic * elements)
    blocks = max(tiling.blocks - ahead - 1, 0) if ahead else 0
    return Prefetch(tuple(steps), ahead, blocks, elements, int(pins))
