"""The checks of a factory's arguments, and of the kernel that calls its function."""

import inspect
import operator
from typing import Any

import numpy as np
from numba import cuda

from numba_scan.core import dtypes
from numba_scan.core.dtypes import DType
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.guest import require
from numba_scan.operators.dialect import Compiled

_STATIC_SHARED_BYTES = 48 << 10  # on every GPU; more must be asked for at the launch


def integer(name: str, value: Any, least: int, most: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if not least <= number <= most:
        raise ValueError(f"{name} must be from {least} to {most}, not {number}")
    return number


def block_shape(threads: Any, items: Any = 1) -> tuple[int, int]:
    if integer("threads", threads, 32, 1024) % 32:
        raise ValueError(f"threads must be a multiple of 32, not {threads}")
    return int(threads), integer("items", items, 1, 256)


def element_dtype(given: Any) -> DType:
    """The dtype of a NumPy or Numba type of numbers."""
    if given is None:  # NumPy would take it for float64
        raise TypeError("a dtype is needed, not None")
    is_numbas = type(given).__module__.startswith("numba.")
    dtype = np.dtype(given.name) if is_numbas else np.dtype(given)
    if dtype.kind in "mM" or dtype in dtypes.HALVES or not dtypes.is_supported(dtype):
        raise TypeError(
            f"unsupported dtype {dtypes.name(dtype)}: a block's items must be bool, integers, "
            "float32, float64, complex64 or complex128, in this machine's byte order"
        )
    return dtype


def check_two_parameters(name: str, function: Any, parameters: str) -> None:
    plain = getattr(function, "py_func", function)
    if inspect.isfunction(plain):
        try:
            inspect.signature(plain).bind(None, None)
        except TypeError:
            raise TypeError(f"{name} must take two arguments, ({parameters})") from None


def check_shared_bytes(needed: int) -> None:
    if needed > _STATIC_SHARED_BYTES:
        raise ValueError(
            f"this needs {needed} bytes of shared memory, but a block has {_STATIC_SHARED_BYTES}; "
            "use fewer threads or items"
        )


def launch_checker(factory: str, threads: int) -> Compiled:
    """Make the function that stops a kernel whose blocks are not of the declared size."""
    MESSAGE = f"block.{factory}(threads={threads}) needs blocks of shape ({threads}, 1, 1)"

    @device
    def check_launch() -> None:
        shape = cuda.blockDim
        require((shape.x == threads) & (shape.y == 1) & (shape.z == 1), MESSAGE)

    return check_launch


def length_checker(factory: str, items: int) -> Compiled:
    """The same for the lengths of arrays. The compiler knows them, so this costs nothing."""
    MESSAGE = f"block.{factory}(items={items}) needs arrays of length {items}"
    return device(lambda lengths: require(min(lengths) == max(lengths) == items, MESSAGE))
