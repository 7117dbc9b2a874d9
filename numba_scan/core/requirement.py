"""What the values of an argument must be, written once for the host and the GPU."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numba_scan.core import dtypes
from numba_scan.core.dtypes import DType


class Requirement(NamedTuple):
    """`is_bad(value, *limits)` is a function that `Planner.map` could take."""

    is_bad: Callable[..., Any]
    fault: str  # what a call was given, such as "a negative count in repeats"
    limits: tuple[int, ...] = ()

    def check(self, values: np.ndarray) -> None:
        """Raise if any of these host values is bad."""
        values = dtypes.for_numpy(values)
        if np.any(are_bad := self.is_bad(values, *self.limits)):
            raise ValueError(f"got {self.fault}: {values[are_bad][0]}")


class ScalarCheck:
    """Checks the value at an address. Most programs pass the same few again and again."""

    def __init__(self, requirement: Requirement, dtype: DType) -> None:
        self._at = (ctypes.c_char * dtype.itemsize).from_address
        self._check = functools.lru_cache(16)(lambda x: requirement.check(np.frombuffer(x, dtype)))

    def __call__(self, address: int) -> None:
        self._check(self._at(address).raw)


def is_negative(value: Any) -> Any:
    return value < 0
