"""The unit of work that the GPU's sorts do: one key order, and at most one array of values."""

from typing import NamedTuple

from numba_scan.core.array import Array
from numba_scan.core.keys import KeyOrder


class Task(NamedTuple):
    """Sort each of `rows` rows of `length` keys, stably.

    Addresses are aligned to their elements, and are 0 for arrays that the task lacks. A target may
    be exactly its own source.
    """

    order: KeyOrder
    rows: int
    length: int
    keys: int
    key_target: int = 0  # 0 if the sorted keys are not wanted
    values: int = 0  # 0 with a `value_target` means that the values are the keys' indices
    value_target: int = 0
    value_size: int = 0  # 0, or a power of two up to 16; 4 or 8 for indices
    offsets: Array | None = None
    looks_back: bool = True  # or else it takes the two-pass method

    @property
    def size(self) -> int:
        return self.rows * self.length

    @property
    def segments(self) -> int:
        return self.offsets.size - 1 if self.offsets else 0

    @property
    def makes_indices(self) -> bool:
        return self.value_size > 0 and not self.values

    def again_in_place(self, order: KeyOrder) -> "Task":
        """The task that sorts this one's results further, where they are."""
        return self._replace(order=order, keys=self.key_target, values=self.value_target)
