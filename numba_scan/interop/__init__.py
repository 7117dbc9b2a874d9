"""Adapters: one small class for each array library.

An adapter's module imports its library, so it is loaded only once such an array has been seen.
"""

import importlib
from typing import Any

import numpy as np

from numba_scan.interop import dlpack
from numba_scan.interop.base import HOST, Adapter, Array
from numba_scan.interop.numpy import NUMPY, as_numpy

__all__ = ["ADAPTERS", "HOST", "NUMPY", "Adapter", "Array", "adapter_for", "as_numpy", "wrap"]

# (top-level package, class name) -> the module here that adapts it
_LIBRARIES = {
    ("cupy", "ndarray"): "cupy",
    ("torch", "Tensor"): "torch",
    ("numba", "DeviceNDArrayBase"): "numba",
    ("jaxlib", "ArrayImpl"): "jax",
    ("jax", "Tracer"): "jax",
}

# The libraries whose arrays the shortest paths take: those that allocate any layout.
ADAPTERS: dict[type, Adapter] = {np.ndarray: NUMPY, np.memmap: NUMPY}


def adapter_for(value: Any) -> Adapter | None:
    """The adapter of `value`, or None for lists, scalars and the like."""
    adapter = ADAPTERS.get(type(value))
    if adapter is not None:
        return adapter
    for base in type(value).__mro__:
        module = _LIBRARIES.get((base.__module__.partition(".")[0], base.__name__))
        if module:
            adapter = importlib.import_module(f"{__name__}.{module}").ADAPTER
            if module != "jax":
                ADAPTERS[type(value)] = adapter
            return adapter
    if hasattr(value, "__cuda_array_interface__"):
        return importlib.import_module(f"{__name__}.numba").INTERFACE
    return dlpack.ADAPTER if dlpack.is_needed(value) else None


def wrap(value: Any) -> Array:
    """Describe an array of any library. Anything else goes through `numpy.asarray`."""
    adapter = ADAPTERS.get(type(value)) or adapter_for(value)
    return adapter.wrap(value) if adapter else NUMPY.wrap(np.asarray(value))
