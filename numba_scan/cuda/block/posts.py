"""What tiles tell each other, and how it is written to global memory.

A *chain* is a run of tiles that pass one running value along. Each tile has a slot in its chain,
where first its *aggregate* (the tile's own elements, combined) and then its *inclusive prefix* (all
elements up to its last) is posted. A value is cut into 32-bit words, and each is posted as

    | epoch: 30 bits | OWNED | COMPLETE | payload: 32 bits |

so no flag can be seen without its payload. Every post is an atomic maximum. This launch therefore
outranks older ones, a tile's owner outranks a helper, and an inclusive prefix is never undone.
"""

from typing import Any, NamedTuple

from numba import cuda, int64, uint32, uint64

from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import prefetch_line
from numba_scan.cuda.ptx.memory import atomic_reference, load_relaxed, registers
from numba_scan.cuda.ptx.words import from_words, to_words, word_count
from numba_scan.cuda.tuning import SECTOR_BYTES
from numba_scan.operators.dialect import Compiled

COMPLETE = 1  # nothing before this tile adds to the value
HELPED, OWNED = 0, 2  # posted by a helper, or by the tile's owner
_LINE_BYTES = 128
_LINE_WORDS = _LINE_BYTES // 8


class Board(NamedTuple):
    """A launch's memory: a cache line for the notice, and then the slots of each band in turn.

    A cache line holds the same word of 16 neighbouring slots, and the next line their next word.
    A warp that polls neighbouring slots therefore uses every byte that it asks L2 for.
    """

    address: int
    epoch: int
    bands: int  # the tiles in a chain
    chains: int


class Posts(NamedTuple):
    slot: Compiled  # (board, chain, band) -> address
    warm: Compiled  # (address)
    post_aggregate: Compiled  # (board, address, value, flags)
    post_inclusive: Compiled  # (board, address, value)
    read: Compiled  # (board, address) -> (is it posted, is it complete, value)


def _slot_words(state: Any) -> int:
    """A value of one word is replaced by its inclusive prefix. A wider one needs room for both.

    Otherwise an owner that stalled between two words would leave neither value readable.
    """
    words = word_count(state)
    return 1 if words == 1 else 2 * words


def board_bytes(state: Any, bands: int, chains: int) -> int:
    """The last band has no slots, since no tile follows it."""
    lines = -(-(bands - 1) * chains // _LINE_WORDS) * _slot_words(state)
    return (1 + lines) * _LINE_BYTES if lines else 0


@device
def tagged(board: Board, flags: uint32, payload: uint32) -> uint64:
    return (uint64(board.epoch * 4 + flags) << uint64(32)) | uint64(payload)


@device
def is_current(board: Board, word: uint64) -> bool:
    """Whether this launch wrote `word`. None has a later epoch."""
    return uint32(word >> uint64(32)) >= uint32(board.epoch * 4)


@device
def is_complete(word: uint64) -> bool:
    return uint32(word >> uint64(32)) & COMPLETE != 0


def posts(State: Any) -> Posts:
    WORDS, SLOT_WORDS = word_count(State), _slot_words(State)
    INCLUSIVE = SLOT_WORDS - WORDS  # the first word of the inclusive prefix

    @device
    def slot(board: Board, chain: int64, band: int64) -> int64:
        number = band * board.chains + chain
        skipped = (number & -_LINE_WORDS) * (SLOT_WORDS - 1)  # the later words of earlier groups
        return board.address + _LINE_BYTES + 8 * (number + skipped)

    @device
    def warm(address: int64) -> None:
        if address & (SECTOR_BYTES - 1) == 0:  # a sector's first slot does it for all
            for index in range(SLOT_WORDS):
                prefetch_line(address + _LINE_BYTES * index)

    @device
    def post_aggregate(board: Board, address: int64, value: Any, flags: uint32) -> None:
        words = to_words(value)
        for index in range(WORDS):
            word = tagged(board, flags, words[index])
            cuda.atomic.max(atomic_reference(address + _LINE_BYTES * index, uint64), 0, word)

    @device
    def post_inclusive(board: Board, address: int64, value: Any) -> None:
        post_aggregate(board, address + _LINE_BYTES * INCLUSIVE, value, uint32(OWNED | COMPLETE))

    @device
    def read(board: Board, address: int64) -> Any:
        seen, payload = registers(uint64, SLOT_WORDS), registers(uint32, WORDS)
        for index in range(SLOT_WORDS):
            seen[index] = load_relaxed(address + _LINE_BYTES * index, uint64)
        has_aggregate, has_inclusive = True, INCLUSIVE > 0
        for index in range(WORDS):
            has_aggregate &= is_current(board, seen[index])
            has_inclusive &= is_current(board, seen[INCLUSIVE + index])
        for index in range(WORDS):
            payload[index] = uint32(seen[INCLUSIVE + index] if has_inclusive else seen[index])
        complete = has_inclusive | (has_aggregate & is_complete(seen[0]))
        return has_aggregate | has_inclusive, complete, from_words(payload, State)

    return Posts(slot, warm, post_aggregate, post_inclusive, read)
