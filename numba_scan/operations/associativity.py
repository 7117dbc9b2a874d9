"""Tries a custom operator on the first elements that a scan or a reduction will combine."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from numba_scan.core.array import Array
from numba_scan.core.dtypes import for_numpy
from numba_scan.core.layout import Layout
from numba_scan.core.planner import Planner
from numba_scan.operations.lines import Scan
from numba_scan.operators import associativity

_FEWEST = 3  # elements, with which a trial can fail
_BOUNDARIES = 64  # the offsets or keys that are read to choose a segment


def check_associativity(plan: Planner, scan: Scan, sources: Sequence[Array]) -> None:
    lead, axis = sources[0].layout, scan.axis
    if not (scan.operator.function and lead.size and lead.shape[axis] >= _FEWEST):
        return
    lines = [
        source.view(Layout(dtype, (shape[axis],), (strides[axis],)))
        for source in sources
        for dtype, shape, strides in [source.layout]
    ]
    boundaries = filter(None, [scan.offsets or scan.keys])
    plan.inspect(partial(_try_operator, scan, lead.shape[axis]), scan.operator, *lines, *boundaries)


def _try_operator(scan: Scan, length: int, *lines: Any) -> bool:
    """Of the first few segments, try the longest. Returns whether that had enough elements."""
    few, places = associativity.ELEMENTS, range(length)
    if scan.offsets or scan.keys:
        first = for_numpy(lines[-1][:_BOUNDARIES])
        if scan.keys:  # the last of these runs may go on, but is taken to end here
            first = np.concatenate([[True], first[1:] != first[:-1], [True]]).nonzero()[0]
        offsets = first.astype(np.int64)
        longest = int(np.diff(offsets, append=0).argmax())
        places = places[slice(*offsets[longest : longest + 2])]
    step, places = (-1, places[-few:]) if scan.reverse else (1, places[:few])
    operands = lines[: len(scan.operator.sources)]
    associativity.check(scan.operator, [x[places.start : places.stop][::step] for x in operands])
    return len(places) >= _FEWEST
