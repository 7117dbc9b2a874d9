"""Visiting each key of a range once, in no particular order, at the speed of memory."""

from typing import Any

from numba import int32, int64, types

from numba_scan.core.keys import KeyFormat
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import load_once, registers
from numba_scan.cuda.ptx.unroll import unrolled


def sweeper(keys: KeyFormat, threads: int, visit: Any, in_flight: int = 4) -> Any:
    """Make `sweep(address, count, context, state)`, in which a block shares out `count` keys.

    Each thread passes its `state` through `visit(context, state, raw, position)` for each of its
    keys, and returns the last one. It has `in_flight` loads of 16 bytes under way at once.
    """
    Raw, SIZE, WIDTH = keys.raw_type, keys.size, 16 // keys.size
    Vector = types.UniTuple(Raw, WIDTH)
    IN_FLIGHT, ROUND = in_flight, in_flight * threads * WIDTH

    @device
    def sweep(address: int64, count: int64, context: Any, state: Any) -> Any:
        thread = thread_index()
        head = min((-address & 15) // SIZE, count)  # the keys before the first aligned vector
        vectors = registers(Vector, IN_FLIGHT)
        done = head
        while done + ROUND <= count:
            first = done + thread * WIDTH
            for index in unrolled(IN_FLIGHT):
                vectors[index] = load_once(
                    address + (first + index * threads * WIDTH) * SIZE, Vector
                )
            for index in unrolled(IN_FLIGHT):
                for item in unrolled(WIDTH):
                    position = first + index * threads * WIDTH + item
                    state = visit(context, state, vectors[index][item], position)
            done += ROUND

        # Less than a round is left, at the two ends. Those keys are numbered as if they adjoined.
        singles, left = registers(Raw, IN_FLIGHT), int32(head + count - done)
        number = thread
        while number < left:
            for index in unrolled(IN_FLIGHT):
                other = min(number + index * threads, left - 1)
                position = other if other < head else other - head + done
                singles[index] = load_once(address + position * SIZE, Raw)
            for index in unrolled(IN_FLIGHT):
                if number < left:
                    position = number if number < head else number - head + done
                    state = visit(context, state, singles[index], position)
                number = int32(number + threads)
        return state

    return sweep
