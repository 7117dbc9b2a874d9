"""The GPU back end. Importing it needs Numba's CUDA target, but neither a GPU nor a driver."""

import importlib

import numpy as np
from numba.cuda.core import config


def _import_array_support() -> None:
    """numba-cuda 0.30 reads `numpy.row_stack` on import, and NumPy 2.5 has removed it."""
    if hasattr(np, "row_stack"):
        return
    vars(np)["row_stack"] = np.vstack
    try:
        importlib.import_module("numba.cuda.np.arrayobj")
    finally:
        del vars(np)["row_stack"]


if config.ENABLE_CUDASIM:
    raise ImportError("NUMBA_ENABLE_CUDASIM has put the simulator in its place")
_import_array_support()
