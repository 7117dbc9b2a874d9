"""One stable sort by one `KeyOrder`, with at most one array of cargo, and the plans that do it."""

from typing import NamedTuple, Protocol

from numba_scan.core.keys import KeyOrder
from numba_scan.core.sort_problem import Offsets
from numba_scan.cuda.sort.workspace import Bases


class Task(NamedTuple):
    order: KeyOrder
    rows: int
    length: int
    segments: int = 0
    looks_back: bool = True
    keeps_keys: bool = True
    cargo_size: int = 0  # 0, or a power of two up to 16; 4 or 8 for indices
    makes_indices: bool = False
    keys_in_place: bool = False  # if they are not kept, they lie where their indices will
    cargo_in_place: bool = False

    @property
    def size(self) -> int:
        return self.rows * self.length

    def again_in_place(self, order: KeyOrder) -> "Task":
        """The task that sorts this one's results further, where they are."""
        return self._replace(
            order=order, makes_indices=False, keys_in_place=True, cargo_in_place=self.cargo_size > 0
        )


class Pointers(NamedTuple):
    """A task's arrays, each aligned to its elements, with 0 for those that it lacks."""

    keys: int
    key_target: int
    cargo: int = 0
    cargo_target: int = 0
    offsets: Offsets = Offsets()


class Plan(Protocol):
    """The kernels of a task, compiled and loaded, so that running it cannot fail halfway."""

    def run(self, stream: int, at: Pointers, bases: Bases) -> None: ...
