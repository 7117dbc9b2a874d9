"""A message-passing litmus test of the accesses and fences that an in-place scan relies on.

Blocks pair up as an owner and a helper, and play many rounds on fresh memory:

    owner    post (atomic max); fence; barrier; overwrite the tile
    helper   read the tile; barrier; fence; claim (atomic max)

A helper that read the overwritten tile must find the owner's post. A post must never be seen torn.
"""

from typing import NamedTuple

from numba import cuda, int32, int64, types, uint32, uint64

from numba_scan.cuda.block.posts import OWNED, Board, tagged
from numba_scan.cuda.indexing import thread_index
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

CASES = 32  # that a pair plays at once, one for each lane
SPACING = 128  # bytes between cases, so that they fall on different parts of L2

_Word = types.Tuple((uint32,))
_POLLS = 64


class Outcomes(NamedTuple):
    overwritten: int  # helpers that read an overwritten tile: the cases that could go wrong
    forbidden: int
    torn: int


def build(fenced: bool) -> Kernel:
    @device
    def own(posts: bool, post: int64, word: uint64, tile: int64) -> None:
        if posts:
            cuda.atomic.max(atomic_reference(post, uint64), 0, word)
            if fenced:
                cuda.threadfence()
        cuda.syncthreads()
        if not posts:
            content = registers(_Word, 1)
            content[0] = (uint32(1),)
            store_vectors((tile,), content, 1)

    @device
    def help_out(posts: bool, post: int64, word: uint64, tile: int64, outcomes: int64) -> None:
        saw_overwrite, lane = shared(uint32, CASES), thread_index() % CASES
        if posts:
            seen = load_relaxed(post, uint64)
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
        if posts and saw_overwrite[lane]:
            if fenced:
                cuda.threadfence()
            if cuda.atomic.max(atomic_reference(post, uint64), 0, uint64(1)) != word:
                cuda.atomic.add(atomic_reference(outcomes + 8, uint64), 0, 1)
            cuda.atomic.add(atomic_reference(outcomes, uint64), 0, 1)
        cuda.syncthreads()

    @cuda.jit
    def litmus(states: int64, tiles: int64, outcomes: int64, rounds: int64) -> None:
        """The first warp of each block posts, and the second touches the tile."""
        thread, pair = thread_index(), int64(cuda.blockIdx.x >> 1)
        for turn in range(rounds):
            case = (pair * rounds + turn) * CASES + int32(thread % CASES)
            word = tagged(Board(0, 1, 0, 0), uint32(OWNED), uint32(~case))
            post, tile = states + case * SPACING, tiles + case * SPACING
            if cuda.blockIdx.x & 1:
                help_out(thread < CASES, post, word, tile, outcomes)
            else:
                own(thread < CASES, post, word, tile)

    return Kernel(litmus, (0, 0, 0, 0), 2 * CASES)
