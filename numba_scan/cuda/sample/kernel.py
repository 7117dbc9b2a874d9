"""One block draws from one row, with no sort of it.

One pass finds the greatest key, which gives every key a weight, and a second makes a histogram by
depth. Each step of sampling then asks for one key of the row's order: the k-th, or the first at
which the running weight passes some goal. `selection.py` finds it.
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import cuda, float32, int32, int64, uint32

from numba_scan.core import dtypes
from numba_scan.core.sampling import Settings
from numba_scan.cuda.dialect import stream_waiter
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import load, shared, store
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.sample.passes import Row, SampleSpec, is_inside, passes
from numba_scan.cuda.sample.selection import selection
from numba_scan.cuda.sample.settings import Setting, read_settings
from numba_scan.cuda.sample.tally import NEVER, Tally
from numba_scan.cuda.sample.weights import MANTISSA_BITS, Scale, depth_of
from numba_scan.cuda.tuning import hardware
from numba_scan.operators.casts import working_type

_LOG2_E, _LOG_2 = math.log2(math.e), math.log(2)
SettingsType = numba.typeof(Settings(*[0.0] * 5))
TOP_K, TOP_P_AND_MIN_P, DRAW = range(3)  # the steps


class Arrays(NamedTuple):
    logits: int = 0
    length: int = 0  # of a row
    origins: int = 0  # if the rows were selected from longer ones, the int64 index of each key
    indices: int = 0
    log_probs: int = 0


@device
def goal_of(step: int64, settings: Any, kept: Tally, above_min_p: int64) -> Tally:
    if step == TOP_K:
        return Tally(int64(min(settings.top_k, 2.0**40)) - 1 if settings.temperature else 0, NEVER)
    if step == TOP_P_AND_MIN_P:
        needed = max(int64(math.ceil(settings.top_p * kept.weight)), 1)
        return Tally(above_min_p - 1, needed - 1 if needed < kept.weight else NEVER)
    return Tally(NEVER, min(int64(settings.uniform * kept.weight), kept.weight - 1))


@device
def store_results(arrays: Arrays, row: int64, index: int64, log_prob: float32) -> None:
    if arrays.origins and index >= 0:
        index = load(arrays.origins + 8 * (row * arrays.length + index), int64)
    store(arrays.indices + 8 * row, index)
    store(arrays.log_probs + 4 * row, float32(log_prob))


def build(spec: SampleSpec) -> Kernel:
    (dtype, shape, architecture), row_passes = spec, passes(spec)
    find_greatest, count_by_depth, _, _, value_of, _, _ = row_passes
    prepare, depth_bin, select, shared_bytes = selection(spec, row_passes)
    Real, LARGEST = working_type(dtype), float(np.finfo(dtypes.working(dtype)).max)
    THREADS, SIZE, wait_for_stream = shape.threads, dtype.itemsize, stream_waiter(architecture)

    @device
    def draw(
        arrays: Arrays, row: Row, scale: Scale, settings: Any, above_min_p: Any, memory: Any
    ) -> None:
        limit = -math.log2(float32(settings[0].min_p))
        count_by_depth(row, scale, limit, memory.by_depth, above_min_p)
        kept = depth_bin(memory.by_depth, scale, Tally(NEVER, NEVER)).through
        drawn = memory.listed[0]
        for step in range(DRAW + 1):
            goal = goal_of(step, settings[0], kept, int64(above_min_p[0]))
            if goal.keys < kept.keys - 1 or goal.weight < kept.weight:  # or else it keeps them all
                drawn = select(row, scale, goal, memory)
                kept = kept if step == DRAW else drawn.through

        for slot in range(thread_index(), memory.found.length[0], THREADS):
            key, position = memory.found.keys[slot], memory.found.positions[slot]
            if is_inside(drawn, key, position):
                total = float32(kept.weight) / float32(1 << MANTISSA_BITS + scale.top_shift)
                log2_prob = float32(0) - depth_of(value_of(key), scale) - math.log2(total)
                log_prob = log2_prob * float32(_LOG_2)
                store_results(arrays, int64(cuda.blockIdx.x), int64(position), log_prob)

    @cuda.jit
    def sample(arrays: Arrays, given: Any, top_shift: int64) -> None:
        number, memory = int64(cuda.blockIdx.x), prepare()
        settings, above_min_p = shared(SettingsType, 1), shared(uint32, 1)
        row, is_bad = Row(arrays.logits + number * arrays.length * SIZE, arrays.length), False
        wait_for_stream()
        if thread_index() == 0:
            (settings[0], is_bad), above_min_p[0] = read_settings(given, number), 0
        greatest = find_greatest(row)
        if not cuda.syncthreads_or(int32(is_bad)) and math.isfinite(greatest):
            halvings = min(Real(_LOG2_E) / Real(settings[0].temperature or 1.0), Real(LARGEST))
            scale = Scale(greatest, halvings, int32(top_shift))
            draw(arrays, row, scale, settings, above_min_p, memory)
        elif thread_index() == 0:
            store_results(arrays, number, -1, float32(math.nan))

    parameters = Arrays(), Settings(*[Setting()] * 5), 0
    starts_early = hardware(architecture).starts_early
    return Kernel(sample, parameters, THREADS, shape.blocks_per_sm, shared_bytes, starts_early)
