"""Draws from each row, with no sort of it.

One pass finds the greatest key, which gives every key a weight, and a second makes a histogram by
depth. Each step of sampling then asks for one key of the row's order: the k-th, or the first at
which the running weight passes some goal. `selection.py` finds it. In a long row, a third pass
first makes a shortlist of the keys that it could be.

One block does all that in one launch. If there are too few rows to fill the GPU, several blocks
share each pass over a long one, as `records.py` tells.
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import cuda, float32, int32, int64, uint32

from numba_scan.core import dtypes
from numba_scan.core.sampling import Settings
from numba_scan.cuda.block.arrival import is_last_to_arrive
from numba_scan.cuda.dialect import stream_waiter
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import load, load_relaxed, shared, store
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.sample import records
from numba_scan.cuda.sample.goals import DRAW, STEPS, goal_of, must_find
from numba_scan.cuda.sample.passes import Row, SampleSpec, is_inside, passes
from numba_scan.cuda.sample.records import greatest_keys_at
from numba_scan.cuda.sample.selection import Memory, selection
from numba_scan.cuda.sample.settings import Setting, read_settings
from numba_scan.cuda.sample.shortlist import Shortlist, most_staged, shortlisting
from numba_scan.cuda.sample.tally import Tally, own_bins, totals
from numba_scan.cuda.sample.weights import MANTISSA_BITS, Scale, depth_of
from numba_scan.cuda.select.radix import bins_per_thread
from numba_scan.cuda.select.strips import share_of
from numba_scan.cuda.tuning import hardware
from numba_scan.operators.casts import working_type

_LOG2_E, _LOG_2 = math.log2(math.e), math.log(2)
SettingsType = numba.typeof(Settings(*[0.0] * 5))
FOR_GREATEST, BY_DEPTH, LAST_PASS = PASSES = range(3)


class Arrays(NamedTuple):
    logits: int = 0
    length: int = 0  # of a row
    origins: int = 0  # if the rows were selected from longer ones, the int64 index of each key
    indices: int = 0
    log_probs: int = 0


class Scratch(NamedTuple):
    """For long rows."""

    room: int = 0  # in the shortlist of each
    keys: int = 0
    origins: int = 0
    row_blocks: int = 1
    records: int = 0  # if blocks share a row
    record_bytes: int = 0


class Work(NamedTuple):
    """What one block has to do."""

    number: int = 0  # of its row
    part: int = 0  # its place among the blocks that share that
    row: Row = Row(0, 0, 0)
    share: Row = Row(0, 0, 0)
    record: int = 0  # the address of the row's, or 0 if the row is not shared


WorkType = numba.typeof(Work())


@device
def work_of_block(arrays: Arrays, scratch: Scratch, size: int64) -> Work:
    number, part = divide(int64(cuda.blockIdx.x), scratch.row_blocks)
    row = Row(arrays.logits + number * arrays.length * size, arrays.length, 0)
    first, end = share_of(row.length, part, scratch.row_blocks)
    share = Row(row.address + first * size, end - first, 0)
    record = scratch.records + number * scratch.record_bytes if scratch.records else 0
    return Work(number, part, row, share, record)


@device
def store_results(arrays: Arrays, row: int64, index: int64, log_prob: float32) -> None:
    if arrays.origins and index >= 0:
        index = load(arrays.origins + 8 * (row * arrays.length + index), int64)
    store(arrays.indices + 8 * row, index)
    store(arrays.log_probs + 4 * row, float32(log_prob))


def build(spec: SampleSpec) -> Kernel:
    (dtype, shape, architecture, IS_LONG), row_passes = spec, passes(spec)
    find_greatest, count_by_depth, _, _, value_of, _, _ = row_passes
    prepare, select, shared_bytes = selection(spec, row_passes)
    spans_of, stage, copy_out = shortlisting(spec)
    begin_record, add_histogram, read_histogram = records.records(spec)
    Real, LARGEST = working_type(dtype), float(np.finfo(dtypes.working(dtype)).max)
    THREADS, BINS, SHARE = shape.threads, shape.capacity, bins_per_thread(shape)
    SIZE, MOST_STAGED, GREATEST_KEYS = dtype.itemsize, most_staged(spec), greatest_keys_at(spec)
    accumulate, wait_for_stream = totals(THREADS, SHARE).accumulate, stream_waiter(architecture)

    @device
    def make_shortlist(work: Any, scratch: Scratch, weighed: Any, memory: Memory) -> bool:
        """Returns whether this block is the one to go on and draw."""
        (scale, settings, above_min_p), room = weighed, scratch.room
        spans, most_needed = spans_of(memory.by_depth, settings[0], int64(above_min_p[0]))
        start, own = work[0].number * room, 0
        keys, origins = scratch.keys + start * SIZE, scratch.origins + start * 4
        if most_needed <= room:
            found = stage(work[0].share, scale, spans, memory.staged)
            # A block that could not stage all its keys claims too many, so that no list is used.
            own = found if found <= MOST_STAGED else room + 1
            first = records.reserve(work[0].record, own) if work[0].record else 0
            if first + own <= room:
                target = Row(keys + first * SIZE, own, origins + first * 4)
                copy_out(target, work[0].row, work[0].share, memory.staged)
        if not is_last_to_arrive(work[0].record + records.ARRIVED, 1, scratch.row_blocks):
            return False
        if thread_index() == 0 and most_needed <= room:
            record = work[0].record
            length = load_relaxed(record + records.SHORTLISTED, int64) if record else own
            if length <= room:
                memory.shortlist[0] = Shortlist(Row(keys, length, origins), spans)
        cuda.syncthreads()
        return True

    @device
    def deliver(
        arrays: Arrays, number: int64, drawn: Any, kept: Tally, scale: Scale, found: Any
    ) -> None:
        for slot in range(thread_index(), found.length[0], THREADS):
            key, position = found.keys[slot], found.positions[slot]
            if is_inside(drawn, key, position):
                total = float32(kept.weight) / float32(1 << MANTISSA_BITS + scale.top_shift)
                log2_prob = float32(0) - depth_of(value_of(key), scale) - math.log2(total)
                store_results(arrays, number, int64(position), log2_prob * float32(_LOG_2))

    @device
    def draw(arrays: Arrays, work: Any, weighed: Any, memory: Memory) -> None:
        (scale, settings, above_min_p), kept = weighed, memory.by_depth[BINS]
        for step in range(int32(STEPS)):
            goal = goal_of(step, settings[0], kept, int64(above_min_p[0]))
            if must_find(goal, kept):
                bracket = select(work[0].row, scale, goal, memory)
                if step == DRAW:
                    deliver(arrays, work[0].number, bracket, kept, scale, memory.found)
                kept = bracket.through

    @cuda.jit
    def sample(
        arrays: Arrays, given: Any, top_shift: int64, scratch: Scratch, this_pass: int64
    ) -> None:
        """`this_pass` matters only where blocks share a row."""
        settings, above_min_p = shared(SettingsType, 1), shared(uint32, 1)
        work, memory, is_bad = shared(WorkType, 1), prepare(), False
        own, is_shared = work_of_block(arrays, scratch, SIZE), IS_LONG and scratch.row_blocks > 1
        wait_for_stream()
        if thread_index() == 0:
            (settings[0], is_bad), above_min_p[0] = read_settings(given, own.number), 0
            work[0] = own  # since registers are short

        if is_shared and this_pass != FOR_GREATEST:
            candidates = Row(own.record + GREATEST_KEYS, scratch.row_blocks, 0)
        else:
            candidates = own.share
        greatest = find_greatest(candidates)
        if is_shared and this_pass == FOR_GREATEST:
            begin_record(work[0].record, work[0].part, greatest)
            return
        if cuda.syncthreads_or(int32(is_bad)) or not math.isfinite(greatest):
            if thread_index() == 0 and work[0].part == 0:
                store_results(arrays, work[0].number, -1, float32(math.nan))
            return

        halvings = min(Real(_LOG2_E) / Real(settings[0].temperature or 1.0), Real(LARGEST))
        scale = Scale(greatest, halvings, int32(top_shift))
        tallies = own_bins(memory.by_depth, SHARE)
        if is_shared and this_pass == LAST_PASS:
            read_histogram(work[0].record, tallies, above_min_p)
        else:
            limit = -math.log2(float32(settings[0].min_p))
            count_by_depth(work[0].share, scale, limit, memory.table, tallies, above_min_p)
            if is_shared:
                add_histogram(work[0].record, tallies, above_min_p)
                return
        accumulate(memory.by_depth)

        weighed = scale, settings, above_min_p
        if not IS_LONG or make_shortlist(work, scratch, weighed, memory):
            draw(arrays, work, weighed, memory)

    parameters = Arrays(), Settings(*[Setting()] * 5), 0, Scratch(), 0
    starts_early = hardware(architecture).starts_early
    return Kernel(sample, parameters, THREADS, shape.blocks_per_sm, shared_bytes, starts_early)
