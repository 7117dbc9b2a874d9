"""Runs a `ScanProblem` on the GPU."""

import functools
import math
from collections.abc import Sequence
from operator import add
from typing import Any, NamedTuple

from numba_scan.core.problems import ScanProblem
from numba_scan.cuda import tuning
from numba_scan.cuda.block.posts import board_bytes
from numba_scan.cuda.block.prefetch import Prefetch
from numba_scan.cuda.block.row_layout import RowShape
from numba_scan.cuda.block.tile import Ends, Strides
from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.kernels import checkpoints
from numba_scan.cuda.kernels import scan as kernel
from numba_scan.cuda.ptx.words import word_count
from numba_scan.cuda.runtime.compiler import as_arguments, flatten
from numba_scan.cuda.runtime.driver import MOST_BLOCKS, Gpu, Launch
from numba_scan.cuda.runtime.queue import Queue
from numba_scan.cuda.scan.pieces import Piece, split
from numba_scan.cuda.scan.tiling import Tiling, cut, flat_step, is_plain_sum
from numba_scan.operators.algebra import Algebra, algebra

_WIDEST_LOOKBACK = 16  # words of state, beyond which polling costs more than a second read


class Launches(NamedTuple):
    """All of one piece's launches but the addresses."""

    tiling: Tiling
    state_bytes: int
    offsets: tuple[int, ...]  # from each address of the whole problem, or none if they are all 0
    setup: tuple[int, ...]
    reduce: Launch | None
    fold: Launch | None
    last: Launch


class Prepared(NamedTuple):
    pieces: tuple[Launches, ...]
    state_bytes: int
    no_initial: tuple[int, ...]


def scan(
    queue: Queue,
    problem: ScanProblem,
    sources: Sequence[int],
    targets: Sequence[int],
    initial: Sequence[Any] | None,
    heads: int,
) -> None:
    pieces, state_bytes, no_initial = prepare(queue.gpu, problem)
    if initial is None:
        initial = no_initial
    elif problem.initial is None:
        initial = as_arguments(initial)
    states, epoch = queue.states(state_bytes, len(pieces)) if state_bytes else (0, 0)
    for tiling, _, offsets, setup, reduce, fold, last in pieces:
        arguments = *sources, *targets, *initial, heads, states, epoch, *setup
        if offsets:
            arguments = *map(add, arguments, offsets), *arguments[len(offsets) :]
        if reduce:
            reduce(tiling.tiles, queue.stream, *arguments)
        if fold:
            fold(tiling.chains, queue.stream, states, epoch, tiling.bands, tiling.chains)
        last(tiling.tiles, queue.stream, *arguments)
        epoch += 1


@functools.lru_cache(1024)
def prepare(gpu: Gpu, problem: ScanProblem) -> Prepared:
    operator, architecture = problem.operator, gpu.architecture
    rules, tuned = algebra(operator, dialect(architecture)), tuning.scan_tuning(architecture)
    result_bytes = math.prod(problem.shape) * sum(dtype.itemsize for dtype in operator.targets)
    # Tuples and recurrences would take so many pieces that they lose speed, so they stay whole.
    share = tuned.state_share if len(operator.sources) == 1 else math.inf
    budget = max(result_bytes * share, tuned.free_state_bytes)

    def fits(part: Piece) -> bool:
        tiling = cut(part, rules, tuned, architecture)
        return board_bytes(rules.State, tiling.bands, tiling.chains) <= budget

    pieces = tuple(_launches(gpu, piece, rules) for piece in split(Piece(problem), fits))
    state_bytes = max(piece.state_bytes for piece in pieces)
    return Prepared(pieces, state_bytes, no_initial=(0, 0) * len(operator.dtypes))


def _launches(gpu: Gpu, piece: Piece, rules: Algebra) -> Launches:
    problem, architecture = piece.problem, gpu.architecture
    operator = problem.operator
    tiling = cut(piece, rules, tuning.scan_tuning(architecture), architecture)
    if tiling.tiles > MOST_BLOCKS:
        raise ValueError(f"shape {problem.shape} is too large for one launch")
    is_wide = word_count(rules.State) > _WIDEST_LOOKBACK
    two_pass = tiling.bands > 1 and {"auto": is_wide, "two_pass": True}.get(problem.method, False)
    has_initial = problem.exclusive or problem.seeded
    ends = Ends(
        problem.exclusive,
        problem.seeded,
        "array" if problem.initial else "scalar" if has_initial else "none",
    )

    def load(phase: kernel.Phase) -> Launch:
        spec = kernel.ScanSpec(operator, tiling.shape, ends, phase, tiling.tuning, architecture)
        return gpu.kernel(kernel.build, spec)

    fold = None
    if two_pass and tiling.bands > checkpoints.SPACING:
        batch = tiling.tuning.checkpoint_batch
        batch = batch if word_count(rules.State) <= 2 else min(batch, tiling.tuning.threads)
        spec = checkpoints.CheckpointSpec(operator, batch, architecture)
        fold = gpu.kernel(checkpoints.build, spec)
    # The tiles of a band look back side by side, so each needs only its share of the window.
    shared_window = max(tiling.tuning.column_window // tiling.abreast, 4)
    arrays = len(operator.dtypes)
    setup = kernel.Setup(
        _by_axis(problem.sources),
        _by_axis(problem.targets),
        _by_axis(problem.initial or [(0, 0, 0)] * arrays),
        tiling.grid,
        _plan_prefetch(problem, tiling),
        tiling.bands,
        tiling.chains,
        tiling.window if two_pass or tiling.chains == 1 else min(tiling.window, shared_window),
        int(problem.in_place and not two_pass),
    )
    strides = problem.sources + problem.targets + (problem.initial or ())
    offsets = tuple(piece.outer * outer + piece.inner * inner for outer, _, inner in strides)
    return Launches(
        tiling,
        state_bytes=board_bytes(rules.State, tiling.bands, tiling.chains),
        offsets=offsets if any(offsets) else (),
        setup=flatten(setup),
        reduce=load("reduce") if two_pass else None,
        fold=fold,
        last=load("finish" if two_pass else "single"),
    )


def _by_axis(arrays: Sequence[tuple[int, int, int]]) -> Strides:
    return Strides(*zip(*arrays, strict=True))


def _plan_prefetch(problem: ScanProblem, tiling: Tiling) -> Prefetch:
    operator, shape = problem.operator, tiling.shape
    steps = []
    for strides, dtype in zip(problem.sources, operator.sources, strict=True):
        step = flat_step(problem.shape, strides) or 0
        steps.append(step if abs(step) <= 2 * dtype.itemsize else 0)
    if isinstance(shape, RowShape):
        elements = tiling.tuning.threads * shape.vector * shape.rounds
    else:
        elements = math.prod(problem.shape) // tiling.tiles
    traffic = sum(map(abs, steps)) + sum(dtype.itemsize for dtype in operator.targets)
    distance, tuned = tiling.prefetch_bytes, tiling.tuning
    pins = isinstance(shape, RowShape) and tiling.tiles * traffic * elements >= tuned.pin_from
    if pins:  # a tile with more to work out is longer in coming back for the next
        distance = min(distance, tuned.pinned_bytes[not is_plain_sum(problem)])
    ahead = distance // (traffic * elements)
    tiles = max(tiling.tiles - ahead - 1, 0) if ahead else 0
    return Prefetch(ahead, tiles, elements, int(pins), tuple(steps))
