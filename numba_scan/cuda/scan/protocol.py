"""A block's steps in the look-back protocol: what it publishes, when, and with which fences."""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint32

from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.words import shuffle
from numba_scan.cuda.scan import tile_state
from numba_scan.cuda.scan.lookback import prefix_finder
from numba_scan.cuda.scan.tile import Aggregate, Tile
from numba_scan.cuda.scan.tile_state import BY_FALLBACK, BY_OWNER, INCLUSIVE, TileStates
from numba_scan.cuda.scan.tuning import ScanTuning
from numba_scan.operators.algebra import Algebra
from numba_scan.operators.dialect import Compiled


class Protocol(NamedTuple):
    """Device functions, which all threads of a block call together. Thread `i` has column `i`."""

    tile_number: Compiled  # () -> the number of the tile that this block owns
    prepare: Compiled  # (tile states, tile)
    publish_aggregate: Compiled  # (tile states, tile, aggregate, is it a fallback, is it in place)
    look_back: Compiled  # (tile states, tile, aggregate, window, resume, prefixes) -> stalled


@device
def fence_before_overwriting() -> None:
    """In place, a fallback may be reading this tile. The owner publishes before it stores."""
    cuda.threadfence()


@device
def fence_after_reading() -> None:
    """In place, a fallback that read overwritten data must find the owner's word, and lose."""
    cuda.threadfence()


@device
def has_descriptor(states: TileStates, tile: Tile) -> bool:
    """Whether this thread has a column, and a later tile will look back to it."""
    return thread_index() < (tile.width if tile.idx + 1 < states.tiles else 0)


@device
def set_aside(tile: Tile, aggregate: Aggregate, room: Any) -> Aggregate:
    """`aggregate` with its values moved to shared memory, so that they take no registers."""
    if thread_index() < tile.width:
        room[thread_index()] = aggregate.value
    return Aggregate(room, aggregate.is_inclusive, aggregate.needs_prefix)


def protocol(algebra: Algebra, tuning: ScanTuning, columns: int = 1, reads: int = 1) -> Protocol:
    """A tile has up to `columns` columns, and a thread `reads` so many descriptors at once."""
    combine, (Carry, shorten, restore, _, spare_words) = algebra.combine, algebra.carrying
    address_of, prefetch, publish, publish_inclusive, _ = tile_state.descriptors(Carry, spare_words)
    find_prefix = prefix_finder(algebra, tuning, columns, reads)

    @device
    def descriptor(states: TileStates, tile: Tile) -> int64:
        return address_of(states, tile.column + thread_index(), tile.idx)

    @device
    def tile_number() -> int64:
        return int64(cuda.blockIdx.x)

    @device
    def prepare(states: TileStates, tile: Tile) -> None:
        """Fetch the descriptors into L2 while the tile loads, so that no poll waits for DRAM."""
        if has_descriptor(states, tile):
            prefetch(descriptor(states, tile))

    @device
    def publish_aggregate(
        states: TileStates, tile: Tile, aggregate: Aggregate, is_fallback: bool, in_place: bool
    ) -> None:
        if has_descriptor(states, tile):
            if in_place and is_fallback:
                fence_after_reading()
            author = BY_FALLBACK if is_fallback else BY_OWNER
            status = uint32(author | (INCLUSIVE if aggregate.is_inclusive else 0))
            publish(states, descriptor(states, tile), shorten(aggregate.value), status)
            if in_place and not is_fallback:
                fence_before_overwriting()

    @device
    def look_back(
        states: TileStates, tile: Tile, own: Aggregate, window: int64, resume: int64, prefixes: Any
    ) -> int64:
        """`find_prefix`, and if it succeeds, publish the inclusive prefix. `own` was set aside."""
        stalled, thread = int64(0), thread_index()
        if own.needs_prefix:
            stalled = find_prefix(states, tile, int32(window), resume, prefixes)
        if stalled == 0 and not own.is_inclusive and has_descriptor(states, tile):
            # From the aggregate as it was published, to get the bits that a later fold would.
            inclusive = combine(prefixes[thread], restore(shorten(own.value[thread])))
            publish_inclusive(states, descriptor(states, tile), shorten(inclusive))
        # After this barrier all threads see the prefixes, and come after the owner's fence.
        cuda.syncthreads()
        return shuffle(stalled, 0)  # shows the compiler that all lanes take the same branch

    return Protocol(tile_number, prepare, publish_aggregate, look_back)
