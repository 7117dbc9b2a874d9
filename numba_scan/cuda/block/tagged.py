"""What the warp's and the block's sorts share: sorting keys of any width as 32-bit words.

A *tagged word* has a summary of a key in its high bits, and in its low bits the key's *origin*: the
slot that it came from. Summaries never fall as keys rise. Sorting the words therefore sorts the
keys stably, except among neighbours whose summaries *tie*. Those few are then compared in full.
"""

from typing import Any, NamedTuple

from numba import int32, uint32

from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import lowest_bit
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import shuffle


class SortMemory(NamedTuple):
    """A sort's arrays in shared memory."""

    keys: Any  # each at its origin
    words: Any  # in sorted order, once the sort is done
    origin_mask: int  # the bits of a tagged word that hold the origin


@device
def find_ties(words: Any, items: int32, origin_mask: uint32) -> uint32:
    """A bit for each of a lane's consecutive words, set if it ties with the next in the warp."""
    ties, following = uint32(0), shuffle(words[0], thread_index() + 1)
    for item in unrolled(32):
        if item < items:
            after = words[item + 1] if item + 1 < items else following
            if uint32(words[item] ^ after) <= origin_mask:
                ties = uint32(ties | 1 << item)
    return ties


def tie_exchanger(index_of: Any, barrier: Any) -> Any:
    """Make `exchange_ties(memory, first, ties)`: one round of an odd-even transposition sort.

    Bit i of `ties` says that slot `first + i` ties with the next, and `first` is even. It returns
    how many pairs the thread swapped. The keys are in order once a round swaps none at all.
    Equal keys never swap, which keeps the sort stable.
    """

    @device
    def exchange_ties(memory: SortMemory, first: int32, ties: uint32) -> int32:
        keys, words, mask = memory
        swaps = int32(0)
        for parity in range(2):
            barrier()
            pending = uint32(ties & 0x55555555 << parity)
            while pending:
                slot = int32(first + lowest_bit(pending))
                pending = uint32(pending & pending - 1)
                low, high = index_of(slot), index_of(int32(slot + 1))
                early, late = words[low], words[high]
                if keys[index_of(int32(late & mask))] < keys[index_of(int32(early & mask))]:
                    words[low], words[high] = late, early
                    swaps = int32(swaps + 1)
        return swaps

    return exchange_ties
