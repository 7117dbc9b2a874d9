"""Each step of sampling asks for one key of a row's order. See `Tally` for how a goal names it."""

import math
from typing import Any

from numba import int64

from numba_scan.cuda.ptx import device
from numba_scan.cuda.sample.tally import NEVER, Tally

TOP_K, TOP_P_AND_MIN_P, DRAW = range(3)
STEPS = 3


@device
def goal_of(step: int64, settings: Any, kept: Tally, above_min_p: int64) -> Tally:
    """The last key that a cut keeps, or the key that is drawn. It never falls as `kept` grows."""
    if step == TOP_K:
        return Tally(int64(min(settings.top_k, 2.0**40)) - 1 if settings.temperature else 0, NEVER)
    if step == TOP_P_AND_MIN_P:
        needed = min(max(int64(math.ceil(settings.top_p * kept.weight)), 1), kept.weight)
        return Tally(above_min_p - 1, needed - 1 if settings.top_p < 1 else NEVER)
    return Tally(NEVER, min(int64(settings.uniform * kept.weight), kept.weight - 1))


@device
def must_find(goal: Tally, kept: Tally) -> bool:
    """There is nothing to find for a cut that keeps every key."""
    return goal.keys < kept.keys - 1 or goal.weight < kept.weight
