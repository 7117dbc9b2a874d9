"""What the values of an argument must be, written once for the host and the GPU."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numba_scan.core import dtypes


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


def is_negative(value: Any) -> Any:
    return value < 0
