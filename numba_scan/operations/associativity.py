"""Tries a custom operator on the first elements that a scan or a reduction will combine."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from numba_scan.core.array import Array
from numba_scan.core.planner import Planner
from numba_scan.operations.scans import Scan
from numba_scan.operators import associativity
from numba_scan.operators.neighbours import run_starts

_FEWEST = 3  # elements, with which a trial can fail
_BOUNDARIES = 64  # the offsets or keys that are read to choose a segment


def check_associativity(plan: Planner, scan: Scan, sources: Sequence[Array]) -> None:
    lead, axis = sources[0].layout, scan.axis
    if not (scan.operator.function and lead.size and lead.shape[axis] >= _FEWEST):
        return
    lines = [source.transposed([axis]) for source in sources]
    boundaries = filter(None, [scan.offsets or scan.keys])
    plan.inspect(partial(_try_operator, scan, lead.shape[axis]), scan.operator, *lines, *boundaries)


def _try_operator(scan: Scan, length: int, *lines: Any) -> bool:
    """Of the first few segments, try the longest. Returns whether that had enough elements."""
    few, positions = associativity.ELEMENTS, range(length)
    if scan.offsets or scan.keys:
        first = lines[-1][:_BOUNDARIES]
        if scan.keys:  # the last of these runs may go on, but is taken to end here
            first = run_starts(first).nonzero()[0]
        offsets = first.astype(np.int64)
        longest = int(np.diff(offsets, append=0).argmax())
        positions = positions[slice(*offsets[longest : longest + 2])]
    step, positions = (-1, positions[-few:]) if scan.reverse else (1, positions[:few])
    operands = lines[: len(scan.operator.sources)]
    associativity.check(
        scan.operator, [x[positions.start : positions.stop][::step] for x in operands]
    )
    return len(positions) >= _FEWEST
