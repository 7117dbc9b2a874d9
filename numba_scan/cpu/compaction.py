"""Compactions on the CPU, by NumPy: keeping some elements, or one for each run of equal ones."""

from collections.abc import Sequence

import numpy as np

from numba_scan.core import dtypes
from numba_scan.core.problems import Compaction
from numba_scan.cpu.moves import take
from numba_scan.operators.neighbours import run_starts


def compact(
    job: Compaction,
    flags: np.ndarray,
    sources: Sequence[np.ndarray],
    targets: Sequence[np.ndarray],
    length: np.ndarray,
    indices: np.ndarray | None,
    counts: np.ndarray | None,
    offsets: np.ndarray | None,
) -> None:
    bounds = (run_starts(flags, job.equal_nan) if job.runs else dtypes.for_numpy(flags)).nonzero()[
        0
    ]
    length[()] = len(bounds) - job.runs
    count = min(int(length), job.size)
    if indices is not None:
        indices[:count] = bounds[:count]
    if counts is not None:
        np.subtract(bounds[1 : count + 1], bounds[:count], out=counts[:count], casting="unsafe")
    if offsets is not None:
        offsets[: count + 1] = bounds[: count + 1]
    for source, target in zip(sources, targets, strict=True):
        take(target[:count], source, 0, bounds[:count])
