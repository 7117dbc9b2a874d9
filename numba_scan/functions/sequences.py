"""Segments that `keys` mark, where `initial` has a value for each."""

from typing import Any

import numpy as np

from numba_scan.functions.arguments import dimensions


def boundaries(
    keys: Any, initial: Any, arrays: tuple[Any, ...], axis: int, **where: Any
) -> tuple[Any, Any]:
    """`(offsets, keys)` for the primitive. Only offsets can say which entry a segment takes.

    The number of entries is known without waiting for a GPU, so it stands for that of segments.
    """
    from numba_scan.functions.cumulative import cumulative_sum
    from numba_scan.functions.runs import run_length_encode

    if isinstance(initial, (int, float, complex)):
        return None, keys
    shape = tuple(initial.shape) if hasattr(initial, "shape") else np.shape(initial)
    rank = max([dimensions(array) for array in arrays])
    from_the_end = axis - rank if axis >= 0 else axis
    if not -len(shape) <= from_the_end < 0 or shape[from_the_end] <= 1:
        return None, keys
    _, lengths, count = run_length_encode(keys, size=shape[from_the_end], **where)
    if isinstance(count, np.ndarray) and count != shape[from_the_end]:
        raise ValueError(
            f"initial has shape {shape}, but keys of shape {np.shape(keys)} make {count} segments"
        )
    return cumulative_sum(lengths, include_initial=True, **where), None
