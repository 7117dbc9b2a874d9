"""Scratch for a captured call on a GPU with no memory pools, where a graph cannot allocate.

The memory is allocated at once, and freed by a later capture when its graph is gone. The driver
says that by calling a C function on one of its own threads. So that no Python runs there, the
function only releases a lock.
"""

import ctypes
from typing import Any

from cuda.bindings import driver

from numba_scan.core import locks

_RELEASE_LOCK = ctypes.cast(locks.let_go, ctypes.c_void_p).value


class GraphMemory:
    def __init__(self, check: Any) -> None:
        self._check = check
        self._locks: dict[int, int] = {}  # by address; each is locked while its graph lives

    def give_to_graph(self, address: int, stream: int) -> None:
        """Keep the memory at `address` for as long as the graph that `stream` is capturing."""
        for other, lock in list(self._locks.items()):
            if locks.take(lock, False):
                del self._locks[other]
                locks.free(lock)
                self._check(driver.cuMemFree(other))

        lock = locks.new()
        locks.take(lock, False)
        self._locks[address] = lock
        graph = driver.cuStreamGetCaptureInfo(stream)[3]
        unordered = driver.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
        owner = self._check(
            driver.cuUserObjectCreate(lock, driver.CUhostFn(_RELEASE_LOCK), 1, unordered)
        )
        move = driver.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE
        self._check(driver.cuGraphRetainUserObject(graph, owner, 1, move))
