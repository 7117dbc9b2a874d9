"""The middle of the two-pass method: fold each chain's aggregates, from left to right.

This is the one serial step, so it does as little as it can. It posts an inclusive prefix for every
`SPACING`th tile only, from which the last pass folds the rest in parallel.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint32

from numba_scan.cuda.block.posts import Board, posts
from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import ballot
from numba_scan.cuda.ptx.memory import offset, shared
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.operators.algebra import Operator, algebra

SPACING = 32


class CheckpointSpec(NamedTuple):
    operator: Operator
    batch: int
    architecture: int


def build(spec: CheckpointSpec) -> Kernel:
    rules = algebra(spec.operator, dialect(spec.architecture))
    State, combine, settle = rules.State, rules.combine, rules.settle
    slot, *_, post_inclusive, read = posts(State)
    BATCH, STRETCHES = spec.batch, spec.batch // SPACING

    @device
    def fold(running: Any, stretch: Any, restarts: uint32) -> Any:
        """Add `SPACING` values to `running`. `restarts` has a bit for each that is complete."""
        if restarts:
            last = int32(31 - cuda.clz(restarts))
            running = stretch[last]
            for index in range(last + 1, SPACING):
                running = combine(running, stretch[index])
        else:  # the same, but with a fixed count, which lets the loads run ahead
            for index in unrolled(SPACING):
                running = combine(running, stretch[index])
        return settle(running)

    @cuda.jit
    def checkpoints(board: Board) -> None:
        """One block for each chain. One thread folds a batch while other warps fetch the next."""
        values, restarts = shared(State, BATCH), shared(uint32, STRETCHES)
        sums = shared(State, STRETCHES)
        chain, thread = int64(cuda.blockIdx.x), thread_index()
        end = (board.bands - 1) & -SPACING  # no tile follows a checkpoint beyond this
        _, complete, value = read(board, slot(board, chain, min(thread, end - 1)))
        running = value
        for start in range(0, end, BATCH):
            if thread < BATCH:
                values[thread], lanes = value, ballot(complete)
                if thread & 31 == 0:
                    restarts[thread >> 5] = lanes
            cuda.syncthreads()
            stretches = int32(min(end - start, BATCH) // SPACING)
            if thread < BATCH:
                following = min(start + BATCH + thread, end - 1)
                _, complete, value = read(board, slot(board, chain, following))
            elif thread == BATCH:
                upcoming = restarts[0]
                for stretch in range(stretches):
                    lanes, upcoming = upcoming, restarts[min(stretch + 1, STRETCHES - 1)]
                    running = fold(running, offset(values, stretch * SPACING), lanes)
                    sums[stretch] = running
            cuda.syncthreads()
            if thread < stretches:
                band = start + thread * SPACING + SPACING - 1
                post_inclusive(board, slot(board, chain, band), sums[thread])

    return Kernel(checkpoints, (Board(0, 0, 0, 0),), BATCH + 32)
