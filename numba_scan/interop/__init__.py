"""Adapters: one small class for each array library.

An adapter's module imports its library, so it is loaded only once such an array has been seen.
"""

import importlib
import sys
from typing import Any

import numpy as np

from numba_scan.core.adapter import Adapter, Description, Operand
from numba_scan.interop import dlpack, versions
from numba_scan.interop.host import ARRAY_LIKES, NUMBERS
from numba_scan.interop.numpy import NUMPY

__all__ = ["ADAPTERS", "NUMBERS", "NUMPY", "Adapter", "Operand", "adapter_for", "describe"]

# (top-level package, class name) -> the module here that adapts it
_LIBRARIES = {
    ("cupy", "ndarray"): "cupy",
    ("torch", "Tensor"): "torch",
    ("numba", "DeviceNDArrayBase"): "numba",
}
# The types whose adapter is known, whatever the value.
ADAPTERS: dict[type, Adapter] = {
    **dict.fromkeys((np.ndarray, np.memmap), NUMPY),
    **dict.fromkeys((bool, int, float, complex), NUMBERS),
    **dict.fromkeys((list, tuple, range, *np.sctypeDict.values()), ARRAY_LIKES),
}


def adapter_for(value: Any) -> Adapter:
    adapter = ADAPTERS.get(type(value))
    if adapter is not None:
        return adapter
    for base in type(value).__mro__:
        module = _LIBRARIES.get((base.__module__.partition(".")[0], base.__name__))
        if module:
            adapter = ADAPTERS[type(value)] = _load(module)
            return adapter
    if isinstance(value, getattr(sys.modules.get("jax"), "Array", ())):  # which is no base class
        return _load("jax")
    if hasattr(value, "__cuda_array_interface__"):
        return importlib.import_module(f"{__name__}.numba").INTERFACE
    return dlpack.ADAPTER if dlpack.is_needed(value) else ARRAY_LIKES


def _load(library: str) -> Adapter:
    versions.require(library)
    return importlib.import_module(f"{__name__}.{library}").ADAPTER


def describe(value: Any) -> Description:
    """Describe an array of any library, or anything that `numpy.asarray` takes."""
    return adapter_for(value).describe(value)
