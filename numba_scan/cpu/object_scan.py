"""A scan of NumPy arrays with any number of axes, which reads their shapes for itself.

Describing an array in Python takes longer than scanning a few thousand elements. So this kernel
gets the objects, whose first fields are part of NumPy's C interface. It has one thread, and takes
whole rows in turn, so it suits small arrays with rows of at most one tile.
"""

from typing import Any

from numba import int32, int64

from numba_scan.cpu.compiler import Kernel
from numba_scan.cpu.dialect import inline
from numba_scan.cpu.intrinsics import pointer
from numba_scan.cpu.scan_kernels import Job, Spec, kernel_steps

_HEADER = object.__basicsize__


@inline
def _fields(array: int64) -> Any:
    """The address of the elements, the number of axes, the shape and the strides."""
    words, axes = pointer(array + _HEADER, int64), pointer(array + _HEADER + 8, int32)[0]
    return words[0], int64(axes), pointer(words[2], int64), pointer(words[3], int64)


def build(spec: Spec) -> Kernel:
    steps = kernel_steps(spec)
    element, combine, store = steps.element, steps.combine, steps.store

    @inline
    def scan_rows(job: Job, rows: int64) -> None:
        """Two rows at a time hide each other's latency."""
        for row in range(0, rows, 2):
            partner = min(row + 1, rows - 1)
            first, second = element(job, row, 0, 0), element(job, partner, 0, 0)
            store(job, row, 0, 0, first)
            store(job, partner, 0, 0, second)
            if partner == row:
                for position in range(1, job.length):
                    first = combine(first, element(job, row, position, 0))
                    store(job, row, position, 0, first)
                continue
            for position in range(1, job.length):
                first = combine(first, element(job, row, position, 0))
                second = combine(second, element(job, partner, position, 0))
                store(job, row, position, 0, first)
                store(job, partner, position, 0, second)

    def scan(source: int64, target: int64, axis: int64) -> None:
        """The longest other axis gets a loop. The rest are counted through by division."""
        first_read, axes, shape, reading = _fields(source)
        first_written, _, _, writing = _fields(target)
        across, rows, sheets = axis, 1, 1
        for other in range(axes):
            if other != axis:
                sheets *= min(rows, shape[other])
                if shape[other] >= rows:
                    across, rows = other, shape[other]
        for sheet in range(sheets):
            read, written, rest = first_read, first_written, sheet
            for other in range(axes - 1, -1, -1):
                if other != axis and other != across:
                    rest, index = divmod(rest, shape[other])
                    read, written = read + index * reading[other], written + index * writing[other]
            sources = ((read, reading[across], reading[axis], 0),)
            targets = ((written, writing[across], writing[axis], 0),)
            scan_rows(Job(shape[axis], 1, 1, 0, 0, 0, sources, targets, sources), rows)

    return scan
