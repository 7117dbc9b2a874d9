"""NumPy's functions of single numbers that numba-cuda lacks, for users' operators to call."""

import cmath
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.cuda import libdevice


def _logaddexp(a: Any, b: Any) -> Any:
    if a == b and math.isinf(a):  # their difference would be NaN
        return a
    return (a if a > b else b) + math.log1p(math.exp(-abs(a - b)))


REAL: dict[np.ufunc, Callable[..., Any]] = {
    np.sqrt: lambda x: math.sqrt(x),
    np.exp: lambda x: math.exp(x),
    np.exp2: lambda x: libdevice.exp2(x),
    np.expm1: lambda x: math.expm1(x),
    np.log1p: lambda x: math.log1p(x),
    np.fabs: lambda x: math.fabs(x),
    np.rint: lambda x: libdevice.rint(x),
    np.logaddexp: _logaddexp,
}
COMPLEX: dict[np.ufunc, Callable[..., Any]] = {
    np.sqrt: lambda z: cmath.sqrt(z),
    np.exp: lambda z: cmath.exp(z),
    np.power: lambda z, w: z**w,
}
