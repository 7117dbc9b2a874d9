"""What the public functions ask of a back end, with NumPy's rules already applied."""

from dataclasses import dataclass
from typing import Literal

from numba_scan.operators.algebra import Operator

Method = Literal["auto", "lookback", "two_pass"]
Strides = tuple[int, int, int]  # in bytes, along (outer, length, inner)


@dataclass(eq=False, slots=True)
class ScanProblem:
    """Scan non-empty arrays of `shape` = (outer, length, inner) along the middle axis.

    A back end gets it together with the address of element (0, 0, 0) of each array. Strides may be
    negative, which is how a scan is reversed, or zero. Elements are aligned to their size. A
    target either overlaps nothing that is read, or lies exactly on a source.
    """

    operator: Operator
    shape: tuple[int, int, int]
    sources: tuple[Strides, ...]
    targets: tuple[Strides, ...]
    method: Method
    in_place: bool = False
    # Each result is the one before it, and the first of a row or segment is the initial value.
    exclusive: bool = False
    # Whether the initial value is the leftmost operand of each row or segment.
    seeded: bool = False
    # The initial value is read at the first element of a row or segment, with these strides. With
    # None it is one value for all, whose bits a GPU takes in place of an address.
    initial: tuple[Strides, ...] | None = None
    # Whether a bitmap of 32-bit words says where segments start: bit i for element i of the scan's
    # own order. Element 0 starts one regardless. Only for outer = inner = 1.
    segmented: bool = False
    # Whether the initial value is also stored just before each line's first result, where no
    # source lies. Only on a GPU, where it saves a launch.
    stores_initial: bool = False
