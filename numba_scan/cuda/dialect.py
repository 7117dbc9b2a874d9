"""How operators are compiled for the GPU."""

import functools

from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import fma, from_float16, to_bfloat16, to_float16
from numba_scan.cuda.ptx.words import reinterpret
from numba_scan.operators.dialect import Dialect


@functools.cache
def dialect(architecture: int) -> Dialect:
    rounding = to_bfloat16 if architecture >= 80 else None
    return Dialect(device, reinterpret, from_float16, to_float16, rounding, fma)
