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


def check_associativity(plan: Planner, scan: Scan, sources: Sequence[Array]) -> None:
    lead, axis = sources[0].layout, scan.axis
    if not (scan.operator.function and lead.size and lead.shape[axis] >= 3):
        return
    lines = [
        source.view(Layout(dtype, (shape[axis],), (strides[axis],)))
        for source in sources
        for dtype, shape, strides in [source.layout]
    ]
    boundaries = filter(None, [scan.offsets or scan.keys])
    plan.inspect(partial(_try_operator, scan, lead.shape[axis]), scan.operator, *lines, *boundaries)


def _try_operator(scan: Scan, length: int, *lines: Any) -> None:
    few, places = associativity.ELEMENTS, range(length)
    if scan.offsets:  # of the first few segments, the longest
        offsets = lines[-1][: few + 1].astype(np.int64)
        longest = int(np.diff(offsets, append=0).argmax())
        places = places[slice(*offsets[longest : longest + 2])]
    elif scan.keys:
        keys = for_numpy(lines[-1][:few])
        places = places[: np.append(keys[1:] != keys[:1], True).argmax() + 1]
    step, places = (-1, places[-few:]) if scan.reverse else (1, places[:few])
    operands = lines[: len(scan.operator.sources)]
    associativity.check(scan.operator, [x[places.start : places.stop][::step] for x in operands])
