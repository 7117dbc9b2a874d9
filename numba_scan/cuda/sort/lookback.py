"""The look-back of a sort pass: how many keys with each digit lie in a part's earlier tiles.

Each tile has one word for each digit, with a flag in the top two bits and a count below. A word is
complete in itself, so nothing here needs a fence. docs/sort.md argues why it is correct.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint32, uint64

from numba_scan.cuda.block.digits import BINS
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import (
    atomic_reference,
    load_relaxed,
    registers,
    shared,
    shared_max,
    store_relaxed,
)
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.sort.passes import Job
from numba_scan.cuda.tuning import FaultInjection

# The flags: nothing yet in this pass, the tile's own count, and the count up to and including it.
STALE, OWN, INCLUSIVE = 0, 1, 2


class Chain(NamedTuple):
    """The words of one digit in one part, as one pass sees them."""

    words: int  # the address of the first tile's
    disguise: int


class Waiting(NamedTuple):
    window: int  # predecessors that are read in one round trip
    patience: int  # fruitless polls before a block counts a late tile itself
    injection: FaultInjection


class LookBack(NamedTuple):
    """Both are called by the whole block, and thread d passes the tile's `count` of digit d."""

    announce: Any  # (Job, states, count)
    add_keys_before: Any  # (Job, states, count, shared sums, context); ends with a barrier


@device
def pass_disguise(step: int64) -> int64:
    """What to XOR with the flags of a pass.

    A pass leaves every word INCLUSIVE. Inverting the top bit in every second pass makes just that
    flag read as STALE, so the words are cleared only once, before the first pass.
    """
    return (step & 1) * INCLUSIVE


def look_back_functions(wide: bool, waiting: Waiting, recount: Any) -> LookBack:
    """`recount(context, tile)`, called by the whole block, gives each thread its digit's count."""
    Word, WORD_BYTES = (uint64, 8) if wide else (uint32, 4)
    FLAG_SHIFT, PITCH = 8 * WORD_BYTES - 2, BINS * WORD_BYTES
    COUNT_MASK = (1 << FLAG_SHIFT) - 1
    WINDOW, PATIENCE, injection = waiting
    STALL_EVERY, STALL_POLLS, COUNTER = (
        injection.stall_every,
        injection.stall_polls,
        injection.counter,
    )

    @device
    def chain_of(job: Job, states: int64) -> Chain:
        words = states + (job.number - job.tile) * PITCH + thread_index() * WORD_BYTES
        return Chain(words, Word(pass_disguise(job.step) << FLAG_SHIFT))

    @device
    def read(chain: Chain, tile: int32) -> Any:
        return Word(load_relaxed(chain.words + int64(tile) * PITCH, Word) ^ chain.disguise)

    @device
    def encode(chain: Chain, flag: int64, count: Any) -> Any:
        return Word(Word(flag << FLAG_SHIFT | int64(count)) ^ chain.disguise)

    @device
    def stall(chain: Chain, tile: int32) -> None:
        if thread_index() == 0:
            polls = 0
            while read(chain, tile) >> Word(FLAG_SHIFT) == STALE and polls < STALL_POLLS:
                polls += 1
        cuda.syncthreads()

    @device
    def announce(job: Job, states: int64, count: int32) -> None:
        chain, tile = chain_of(job, states), int32(job.tile)
        if STALL_EVERY:  # noqa: SIM102 - Numba prunes only a bare constant
            if job.has_successor and tile % STALL_EVERY == 0:
                stall(chain, tile)
        if thread_index() < BINS:
            store_relaxed(chain.words + int64(tile) * PITCH, encode(chain, OWN, count))

    @device
    def walk(chain: Chain, tile: int32, before: Any) -> Any:
        """Add up the counts from `tile` back. Returns -1 or a tile that is late, and the sum."""
        words, polls = registers(Word, WINDOW), int32(0)
        while tile >= 0 and polls < PATIENCE:
            for distance in unrolled(WINDOW):
                words[distance] = read(chain, max(int32(tile - distance), int32(0)))
            polls = int32(polls + (words[0] >> Word(FLAG_SHIFT) == STALE))
            going = True
            for distance in unrolled(WINDOW):
                flag = words[distance] >> Word(FLAG_SHIFT)
                going &= (flag != STALE) & (tile >= 0)
                if going:
                    before = Word(before + (words[distance] & Word(COUNT_MASK)))
                    tile = int32(-1) if flag == INCLUSIVE else int32(tile - 1)
        return tile, before

    @device
    def help_late_tile(chain: Chain, awaited: int32, context: Any) -> None:
        """Count the nearest tile that any thread awaits, and post for its owner."""
        late = shared(int32, 1)
        if thread_index() == 0:
            late[0] = 0
            if COUNTER:
                cuda.atomic.add(atomic_reference(COUNTER, uint64), 0, 1)
        cuda.syncthreads()
        shared_max(late, 0, awaited)
        cuda.syncthreads()
        tile = late[0]
        count = recount(context, tile)  # safe at any time: a pass never writes what it reads
        if thread_index() < BINS:
            seen = read(chain, tile)
            if seen >> Word(FLAG_SHIFT) == STALE:
                # A plain store could land after the owner's INCLUSIVE, and spoil the next pass.
                word = atomic_reference(chain.words + int64(tile) * PITCH, Word)
                cuda.atomic.cas(word, 0, Word(seen ^ chain.disguise), encode(chain, OWN, count))

    @device
    def add_keys_before(job: Job, states: int64, count: int32, sums: Any, context: Any) -> None:
        chain, tile = chain_of(job, states), int32(job.tile)
        before, awaited = Word(0), int32(tile - 1)
        pending = thread_index() < BINS
        while True:
            if pending:
                awaited, before = walk(chain, awaited, before)
                pending = awaited >= 0
                if not pending:
                    inclusive = encode(chain, INCLUSIVE, int64(before) + count)
                    store_relaxed(chain.words + int64(tile) * PITCH, inclusive)
                    sums[thread_index()] += before
            if not cuda.syncthreads_or(int32(pending)):
                return
            help_late_tile(chain, awaited if pending else int32(0), context)

    return LookBack(announce, add_keys_before)
