"""The steps that a recurrence's backward scan leaves out. See `functions/adjoint.py`."""

from typing import Any

import numpy as np

from numba_scan.core import dtypes


@np.errstate(all="ignore")
def finish_adjoint(
    flags: np.ndarray | None,
    adjoint: np.ndarray,
    products: np.ndarray,
    a: np.ndarray,
    g: np.ndarray,
    starts: np.ndarray | None = None,
) -> None:
    def read(array: np.ndarray, positions: Any) -> np.ndarray:
        values = array[:, positions]
        wide = np.empty(values.shape, dtypes.accumulated(adjoint.dtype))
        dtypes.assign(wide, values)
        return wide

    def write(array: np.ndarray, positions: Any, values: np.ndarray) -> None:
        narrow = np.empty(values.shape, array.dtype)
        dtypes.assign(narrow, values)
        array[:, positions] = narrow

    last = adjoint.shape[1] - 1
    ends = np.array([last])
    if flags is not None:
        is_head = np.unpackbits(flags, count=last + 1, bitorder="little")
        ends = np.append(is_head[1:].nonzero()[0], last)
    value = read(g, last)
    if last and last - 1 not in ends[-2:]:
        value += read(a, last - 1) * read(adjoint, last - 1)
    write(adjoint, last, value)
    values = read(adjoint, ends)
    write(products, ends, np.zeros_like(values) if starts is None else values * read(starts, ends))
