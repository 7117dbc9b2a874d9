"""A message-passing litmus test of the accesses and fences that an in-place scan relies on.

Blocks pair up as an owner and a fallback, and play many rounds on fresh memory:

    owner      publish (atomic max); fence; barrier; overwrite the tile
    fallback   read the tile; barrier; fence; publish (atomic max)

A fallback that read the overwritten tile must find the owner's word. No word may be seen torn.
"""

from typing import NamedTuple

import numpy as np
from numba import cuda, int32, int64, types, uint32, uint64

from numba_scan.core.array import Array
from numba_scan.core.layout import dense
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.planner import GpuPlanner
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import (
    atomic_reference,
    load_relaxed,
    load_vectors,
    registers,
    shared,
    store_vectors,
)
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.runtime.driver import Gpu
from numba_scan.cuda.runtime.steps import Memset
from numba_scan.cuda.scan.tile_state import BY_OWNER, TileStates, tagged

CASES = 32  # that a pair plays at once, one for each lane
SPACING = 128  # bytes between cases, so that they fall on different parts of L2

_Word = types.Tuple((uint32,))
_POLLS = 64


class Outcomes(NamedTuple):
    overwritten: int  # fallbacks that read an overwritten tile: the cases that could go wrong
    forbidden: int
    torn: int


def build(fenced: bool) -> Kernel:
    @device
    def own(publishes: bool, descriptor: int64, word: uint64, tile: int64) -> None:
        if publishes:
            cuda.atomic.max(atomic_reference(descriptor, uint64), 0, word)
            if fenced:
                cuda.threadfence()
        cuda.syncthreads()
        if not publishes:
            content = registers(_Word, 1)
            content[0] = (uint32(1),)
            store_vectors((tile,), content, 1)

    @device
    def fall_back(
        publishes: bool, descriptor: int64, word: uint64, tile: int64, outcomes: int64
    ) -> None:
        saw_overwrite, lane = shared(uint32, CASES), thread_index() % CASES
        if publishes:
            seen = load_relaxed(descriptor, uint64)
            if seen != 0 and seen != word:
                cuda.atomic.add(atomic_reference(outcomes + 16, uint64), 0, 1)
        else:
            content = registers(_Word, 1)
            for _ in range(_POLLS):  # keeps the pair in step, if both are running
                load_vectors((tile,), content, 1, 0, 0, None)
                if content[0][0]:
                    break
            saw_overwrite[lane] = content[0][0]
        cuda.syncthreads()
        if publishes and saw_overwrite[lane]:
            if fenced:
                cuda.threadfence()
            if cuda.atomic.max(atomic_reference(descriptor, uint64), 0, uint64(1)) != word:
                cuda.atomic.add(atomic_reference(outcomes + 8, uint64), 0, 1)
            cuda.atomic.add(atomic_reference(outcomes, uint64), 0, 1)
        cuda.syncthreads()

    @cuda.jit
    def litmus(states: int64, tiles: int64, outcomes: int64, rounds: int64) -> None:
        """The first warp of each block publishes, and the second touches the tile."""
        thread, pair = thread_index(), int64(cuda.blockIdx.x >> 1)
        for turn in range(rounds):
            case = (pair * rounds + turn) * CASES + int32(thread % CASES)
            word = tagged(TileStates(0, 1, 0, 0), uint32(BY_OWNER), uint32(~case))
            descriptor, tile = states + case * SPACING, tiles + case * SPACING
            if cuda.blockIdx.x & 1:
                fall_back(thread < CASES, descriptor, word, tile, outcomes)
            else:
                own(thread < CASES, descriptor, word, tile)

    return Kernel(litmus, (0, 0, 0, 0), 2 * CASES)


def run(gpu: Gpu, fenced: bool, launches: int = 100, rounds: int = 32) -> Outcomes:
    pairs, counts = 2 * gpu.multiprocessors, np.zeros(len(Outcomes._fields), np.uint64)
    size = pairs * rounds * CASES * SPACING
    plan = GpuPlanner(gpu)
    memory, outcomes = plan.scratch(2 * size), plan.zeroed(counts.nbytes)
    for _ in range(launches):
        plan.steps.append(Memset(memory, 2 * size))
        plan.launch(build, fenced, 2 * pairs, memory, memory + size, outcomes, rounds)
    plan.deliver(
        plan.constant(counts), Array(outcomes, dense(counts.dtype, counts.shape), gpu.ordinal)
    )
    plan.finish_trip().run_at([])
    return Outcomes(*counts.tolist())
