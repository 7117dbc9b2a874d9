"""A block's part in the protocol: posting for a tile, and learning its own tile's prefix."""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint32, uint64

from numba_scan.cuda.block.lookback import Place, look_back
from numba_scan.cuda.block.posts import COMPLETE, HELPED, OWNED, Board, posts
from numba_scan.cuda.block.tile import Summary, Tile
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import atomic_reference
from numba_scan.cuda.ptx.words import shuffle
from numba_scan.cuda.tuning import ScanTuning
from numba_scan.operators.algebra import Algebra
from numba_scan.operators.dialect import Compiled


class Exchange(NamedTuple):
    warm_slots: Compiled
    announce: Compiled
    learn_prefix: Compiled
    stall: Compiled


@device
def order_post_before_overwrite() -> None:
    """In place, a helper may be reading this tile: the owner's post must precede its stores."""
    cuda.threadfence()


@device
def order_reads_before_post() -> None:
    """In place, a helper that read overwritten data must find the owner's post, and lose to it."""
    cuda.threadfence()


@device
def set_aside(own: Place, summary: Summary, aggregates: Any) -> Summary:
    """`summary` with its aggregates in shared memory, to free registers while helping."""
    if thread_index() < own.width:
        aggregates[thread_index()] = summary.aggregate
    return Summary(aggregates, summary.complete, summary.needs_prefix)


def exchange(algebra: Algebra, tuning: ScanTuning, tile: Tile, posts_prefix: bool) -> Exchange:
    combine = algebra.combine
    slot, warm, post_aggregate, post_inclusive, read = posts(algebra.State)
    find_prefix = look_back(algebra, tuning, tile.chains, tile.reads)
    STALL_EVERY, _, COUNTER, STALL_POLLS = tuning.injection

    @device
    def own_slot(board: Board, place: Place) -> int64:
        return slot(board, place.chain + thread_index(), place.band)

    @device
    def has_slot(board: Board, place: Place) -> bool:
        return thread_index() < place.width and place.band + 1 < board.bands

    @device
    def warm_slots(board: Board, own: Place) -> None:
        """Fetch the slots into L2 while the tile loads, so that no post or poll waits for DRAM."""
        if has_slot(board, own):
            warm(own_slot(board, own))

    @device
    def announce(board: Board, place: Place, found: Summary, helping: bool, in_place: bool) -> None:
        """Post the aggregate of the tile at `place`, as its owner or as a helper."""
        if has_slot(board, place):
            if in_place and helping:
                order_reads_before_post()
            flags = uint32((HELPED if helping else OWNED) | (COMPLETE if found.complete else 0))
            post_aggregate(board, own_slot(board, place), found.aggregate, flags)
            if in_place and not helping:
                order_post_before_overwrite()
        if COUNTER and helping and thread_index() == 0:
            cuda.atomic.add(atomic_reference(COUNTER, uint64), 0, 1)

    @device
    def learn_prefix(
        board: Board, own: Place, mine: Summary, window: int64, helped: int64, prefixes: Any
    ) -> int64:
        """Fill `prefixes`, post the inclusive prefix and return 0, or else name a late tile.

        A tile is named by how many bands back it is. `helped` is the one named last time, or 0.
        `mine` comes from `set_aside`.
        """
        late, thread = int64(0), thread_index()
        if mine.needs_prefix:
            late = find_prefix(board, own, int32(window), helped, prefixes)
        if posts_prefix and late == 0 and not mine.complete and has_slot(board, own):
            inclusive = combine(prefixes[thread], mine.aggregate[thread])
            post_inclusive(board, own_slot(board, own), inclusive)
        cuda.syncthreads()  # hands out the prefixes, and in place follows the owner's fence
        return shuffle(late, 0)  # lets the compiler see that all lanes will take the same branch

    @device
    def stall(board: Board, own: Place, number: int64) -> None:
        """For `FaultInjection`: hold some blocks up until another has posted for them."""
        if number % STALL_EVERY == 1:
            if thread_index() == 0 and has_slot(board, own):
                for _ in range(STALL_POLLS):
                    if read(board, own_slot(board, own))[0]:
                        break
            cuda.syncthreads()

    return Exchange(warm_slots, announce, learn_prefix, stall)
