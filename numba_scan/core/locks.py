"""CPython's plain locks, by their addresses. Compiled code can take them without the GIL."""

import ctypes

from numba import int32, int64

from numba_scan.core.pointers import address_of, call
from numba_scan.core.reuse import inline_on_cpu

new = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThread_free_lock", ctypes.pythonapi))
# `take(lock, waits)` says whether it succeeded, and lets other threads run meanwhile.
take = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)
let_go = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThread_release_lock", ctypes.pythonapi))


@inline_on_cpu
def compiled_take(lock: int64, waits: bool) -> bool:
    return int32(call(address_of("PyThread_acquire_lock"), (lock, waits))) != 0


@inline_on_cpu
def compiled_let_go(lock: int64) -> None:
    call(address_of("PyThread_release_lock"), (lock,))
