"""Lets the last of several blocks finish their work, so that none waits for another."""

from numba import cuda, int32, int64, uint32

from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import atomic_reference


@device
def is_last_of(blocks: int64, counter: int64) -> bool:
    """Whether this block is the last of `blocks` to call this. All its threads call it together.

    The last block sees everything that the others wrote, because each one fences before it takes
    its ticket. The uint32 at `counter` must start as 0, and the last ticket wraps it back to 0.
    """
    cuda.syncthreads()
    if blocks == 1:
        return True
    is_last = False
    if thread_index() == 0:
        cuda.threadfence()
        ticket = cuda.atomic.inc(atomic_reference(counter, uint32), 0, uint32(blocks - 1))
        is_last = ticket == blocks - 1
        cuda.threadfence()
    return cuda.syncthreads_or(int32(is_last)) != 0
