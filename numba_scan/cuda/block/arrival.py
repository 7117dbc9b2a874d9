"""Lets the last of several blocks finish their work, so that none waits for another."""

from numba import cuda, int32, int64, uint64

from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import atomic_reference, store_relaxed


@device
def is_last_to_arrive(counter: int64, share: int64, total: int64) -> bool:
    """Add this block's `share` of some work to a counter, and say whether that made it `total`.

    The whole block calls it. The last block sees all that the others wrote, because each fences
    before it adds its share. The uint64 at `counter` must start as 0, and ends as 0 again.
    """
    cuda.syncthreads()  # so that one thread's fence covers the writes of all
    if share == total:
        return True
    is_last = False
    if thread_index() == 0:
        cuda.threadfence()
        earlier = int64(cuda.atomic.add(atomic_reference(counter, uint64), 0, share))
        is_last = earlier + share == total
        cuda.threadfence()
        if is_last:
            store_relaxed(counter, uint64(0))
    return cuda.syncthreads_or(int32(is_last)) != 0
