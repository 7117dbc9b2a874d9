"""Numba's part of compiling: from a `@cuda.jit` function to LTO-IR, with no GPU needed.

It takes most of a first call. While it runs, `_compat` replaces a few parts of Numba.
"""

import contextlib
import gc
from collections.abc import Iterator
from typing import Any

import numba
from numba import cuda

from numba_scan.cuda import _compat
from numba_scan.cuda.runtime import ufuncs


def translate(
    function: Any, parameters: tuple[Any, ...], launch_bounds: tuple[int, int], architecture: int
) -> bytes:
    """The LTO-IR of a kernel with these example parameters, for an architecture such as 90."""
    capability = divmod(architecture, 10)
    with (
        _compat.compiler_lock,
        _compat.targeting(capability),
        _compat.without_nrt(),
        _compat.local_types_obeyed(),
        _compat.more_ufuncs(ufuncs.REAL, ufuncs.COMPLEX),
        _compat.modules_in_order(),
        # The rest only save time.
        _collector_paused(),
        _compat.integer_calls_typed_once(),
        _compat.passes_skipped(),
        _compat.scipy_unloaded(),
    ):
        ir, _ = cuda.compile(
            function.py_func,
            numba.void(*map(numba.typeof, parameters)),
            device=False,
            debug=False,
            opt=True,
            abi="numba",
            cc=capability,
            output="ltoir",
            launch_bounds=launch_bounds,
        )
    return ir


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Numba makes millions of objects, and looking for cycles among them adds about a tenth."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
