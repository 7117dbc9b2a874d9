"""What is compiled differently for each architecture: operators, and the start of a kernel."""

import functools

from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx import instructions as ptx
from numba_scan.cuda.ptx.words import reinterpret
from numba_scan.cuda.tuning import hardware
from numba_scan.operators.dialect import Compiled, Dialect


@functools.cache
def dialect(architecture: int) -> Dialect:
    rounding = ptx.to_bfloat16 if architecture >= 80 else None
    return Dialect(
        device, reinterpret, ptx.from_float16, ptx.to_float16, rounding, ptx.fma, has_one_nan=True
    )


def stream_waiter(architecture: int) -> Compiled:
    """Make the function with which a kernel that may start early waits for the one before it."""
    return (
        ptx.follow_earlier_kernels if hardware(architecture).starts_early else device(lambda: None)
    )
