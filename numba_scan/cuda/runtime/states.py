"""Look-back state that outlives a call, so that the next call need not clear it.

Every word in it carries the epoch of the launch that wrote it, and a kernel ignores the words of
other epochs. The memory starts zeroed, and nothing but such words may ever be written to it.
"""

import threading

from numba_scan.cuda.runtime.driver import Gpu

LAST_EPOCH = 2**29 - 1
MOST_STREAMS = 64  # we cannot tell when a stream is gone, so later ones get fresh memory each call
MOST_BYTES = 4 << 20  # a call that needs more is so long that clearing costs it nothing
_LEAST_BYTES = 64 << 10


def with_room_to_grow(size: int) -> int:
    """What is allocated for `size` bytes, so that creeping sizes seldom outgrow it."""
    return max(_LEAST_BYTES, size + size // 64)


class States:
    """One stream's state memory.

    Hold `lock` from `next_epoch` to the last launch that uses the epoch. States are posted with an
    atomic maximum, which an epoch that reached the stream after a later one could never win.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.address = 0
        self.size = 0
        self.epoch = 0

    def next_epoch(self, gpu: Gpu, stream: int, size: int, count: int = 1) -> int:
        """Make room for `size` bytes at `address`, and return the first of `count` new epochs."""
        if size > self.size:
            size = with_room_to_grow(size)
            outgrown, self.address = self.address, gpu.allocate(size, stream)
            self.size, self.epoch = size, LAST_EPOCH
            if outgrown:
                gpu.free(outgrown, stream)
        if self.epoch + count > LAST_EPOCH:
            gpu.zero(self.address, self.size, stream)
            self.epoch = 0
        self.epoch += count
        return self.epoch - count + 1


KEPT: dict[tuple[Gpu, int], States] = {}


def kept_states(gpu: Gpu, stream: int, size: int) -> States | None:
    """The stream's `States`, or None if this call must bring and clear its own memory.

    A graph must: it would replay one epoch again and again, perhaps beside eager calls.
    """
    identity = gpu.stream_identity(stream)
    if identity is None or size > MOST_BYTES:
        return None
    states = KEPT.get((gpu, identity))
    if states is None and (identity == -1 or len(KEPT) < MOST_STREAMS):
        states = KEPT.setdefault((gpu, identity), States())
    return states
