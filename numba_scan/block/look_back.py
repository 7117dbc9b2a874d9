"""A tile's prefix across the grid, by the protocol of the library's own single-pass scan."""

import inspect
from typing import Any

import numpy as np
from numba import cuda, int64, uint64

from numba_scan.block import checks
from numba_scan.block.operands import operands
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device, memory
from numba_scan.cuda.ptx.guest import element_address, has_dtype, require
from numba_scan.cuda.ptx.memory import shared
from numba_scan.cuda.ptx.words import word_count
from numba_scan.cuda.scan.protocol import protocol, set_aside
from numba_scan.cuda.scan.tile import Aggregate, Tile
from numba_scan.cuda.scan.tile_state import BY_OWNER, TileStates, descriptors, tile_state_bytes
from numba_scan.cuda.scan.tuning import ScanTuning
from numba_scan.operators.dialect import Compiled

_EPOCH = 1  # the states start as zeros, which belong to epoch 0


@device
def load_relaxed(array: Any, index: int64) -> Any:
    """`array[index]`, for integers in global memory that another block may be changing.

    The compiler may move a plain load out of a loop, and a cache may answer it with an old value.
    """
    return memory.load_relaxed(element_address(array, index), array.dtype.type)


def lookback(dtype: Any, op: Any = "add", *, threads: int, fallback: Any) -> Compiled:
    """Make the device function `look_back(states, tile, aggregate, initial, context)`.

    It publishes the `aggregate` of tile number `tile`, and gives every thread that tile's prefix:
    `initial` and the aggregates of all earlier tiles, combined from left to right. It finishes in
    whatever order the blocks run.

    `states` comes from `look_back.new_states(tiles, xp=None)`. That makes an array of zeros with
    `xp.zeros`, where `xp` is a module such as `cupy`, or else with Numba on the default stream.
    Each tile may use it once, so make a new one, or zero it, for each launch.

    Args:
        dtype: As for `scan`.
        op: As for `scan`.
        threads: The size of the block, a multiple of 32.
        fallback: A device function `fallback(tile, context)`, which the whole block calls for an
            earlier tile that has stalled. It must return that tile's aggregate, bit for bit.
            `context` is passed through, and may be an array or a tuple.
    """
    (threads, _), rules = checks.block_shape(threads), operands(dtype, op)
    fallback, check_launch = _as_fallback(fallback), checks.launch_checker("lookback", threads)
    enter, leave, State = rules.enter, rules.leave, rules.algebra.State
    combine = rules.algebra.combine
    WORDS, tuning = word_count(State), ScanTuning(threads=threads)
    checks.check_shared_bytes(4 * WORDS * (threads + 2) + 64)
    _, _, publish_aggregate, find_prefix = protocol(rules.algebra, tuning)
    address_of, WINDOW = descriptors(State).address_of, min(tuning.window, threads)
    SPAN = tile_state_bytes(WORDS, 2, 1)  # all words of a descriptor lie within so many bytes

    @device
    def as_published(tile: int64, aggregate: Any, initial: Any) -> Aggregate:
        """The first tile takes in `initial`, which makes its aggregate an inclusive prefix."""
        state = enter(aggregate)
        if tile == 0:
            state = combine(enter(initial), state)
        return Aggregate(state, tile == 0, tile > 0)

    @device
    def checked(array: Any, tile: int64) -> TileStates:
        """The number of tiles is unknown, so each one publishes as if another followed it."""
        states = TileStates(element_address(array, 0), _EPOCH, tile + 2, 1)
        is_packed = has_dtype(array, uint64) & (array.strides[0] == 8)
        end = element_address(array, len(array))
        has_room = (tile >= 0) & (address_of(states, 0, tile) + SPAN <= end)
        require(is_packed & has_room, "look_back needs states from new_states, for every tile")
        return states

    def look_back(states: Any, tile: int64, aggregate: Any, initial: Any, context: Any) -> Any:
        check_launch()
        own = Tile(0, int64(tile), 1)
        tile_states, found = checked(states, own.idx), uint64(0)
        if thread_index() == 0:  # this is checked last, so that nothing waits for the load
            found = memory.load_relaxed(address_of(tile_states, 0, own.idx), uint64)
        published, prefixes = as_published(own.idx, aggregate, initial), shared(State, 1)
        own_aggregate = set_aside(own, published, shared(State, 1))
        # The kernel may overwrite what a fallback reads, so take the fences of a scan in place.
        publish_aggregate(tile_states, own, published, False, True)
        stalled = int64(0)
        while True:
            stalled = find_prefix(tile_states, own, own_aggregate, WINDOW, stalled, prefixes)
            if stalled == 0:
                break
            other = Tile(0, own.idx - stalled, 1)
            published = as_published(other.idx, fallback(other.idx, context), initial)
            cuda.syncthreads()
            publish_aggregate(tile_states, other, published, True, True)
        is_new = found >> uint64(32) & uint64(BY_OWNER) == 0
        require(is_new, "look_back needs new or zeroed states for each launch and each use")
        return leave(prefixes[0] if own.idx > 0 else enter(initial))

    def new_states(tiles: int, xp: Any = None) -> Any:
        tiles = checks.integer("tiles", tiles, 0, 2**40)
        size = (tile_state_bytes(WORDS, tiles + 1, 1) + SPAN) // 8
        return xp.zeros(size, np.uint64) if xp else cuda.to_device(np.zeros(size, np.uint64))

    compiled = device(look_back)
    compiled.new_states = new_states
    return compiled


def _as_fallback(function: Any) -> Compiled:
    plain = getattr(function, "py_func", function)
    if not inspect.isfunction(plain):
        raise TypeError(f"fallback must be a device function, not {function!r}")
    checks.check_two_parameters("fallback", plain, "tile, context")
    return device(plain) if plain is function else function
