"""One block draws from one row, with no sort of it.

Each step of sampling asks for one key of the row's order: the k-th, or the first at which the
running weight passes some goal. One pass finds the greatest key, and a second makes a histogram by
depth, which shows the bin that has any such key. A third lists that bin's keys, which are few
enough to sort. If they are not, as with many equal keys, radix selection first narrows the bin.

Where the keys up to that bin all fit the list, it takes them all, and serves the later steps too.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import cuda, float32, float64, int32, int64, uint32

from numba_scan.core import dtypes
from numba_scan.core.sampling import Settings
from numba_scan.cuda.block.scans import block_exclusive_sum
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import load, offset, registers, shared, shared_view, store
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.sample import passes as row_passes
from numba_scan.cuda.sample.passes import SampleSpec, Scale, Weighing, depth_of
from numba_scan.cuda.sample.settings import Setting, read_settings
from numba_scan.cuda.sample.tally import NEVER, Table, Tally, before, entry, passes, table_code
from numba_scan.cuda.sample.weights import (
    DEEPEST,
    DEPTH_BITS,
    MANTISSA_BITS,
    bin_of,
    shift_of,
    weight_of,
)
from numba_scan.cuda.select import strips as reading
from numba_scan.cuda.select.candidates import Candidates
from numba_scan.cuda.select.radix import Bracket, bins_per_thread
from numba_scan.cuda.select.strips import Row, Rows
from numba_scan.operators.casts import working_type

_LOG2_E, _LOG_2 = math.log2(math.e), math.log(2)
TOP_K, TOP_P_AND_MIN_P, DRAW = range(3)  # the steps


class Results(NamedTuple):
    indices: int = 0
    log_probs: int = 0
    origins: int = 0  # if the rows were selected from longer ones, the int64 index of each key


class Memory(NamedTuple):
    """A block's shared memory."""

    by_depth: Table
    by_key: Table  # of a bin that is being narrowed, and then of the list
    found: Candidates


def build(spec: SampleSpec) -> Kernel:
    dtype, shape, _ = spec
    keys, Real, LARGEST = (
        row_passes.logit_order(dtype).format,
        working_type(dtype),
        float(np.finfo(dtypes.working(dtype)).max),
    )
    Raw, Key, STRIP, row_at = (
        keys.raw_type,
        keys.radix_type,
        reading.strip_length(keys),
        reading.reader(keys).row_at,
    )
    THREADS, BINS, SHARE = shape.threads, shape.capacity, bins_per_thread(shape)
    COARSER, FIRST_FINITE = DEPTH_BITS - shape.digit_bits, 2 ** (8 * keys.size) - 2 * keys.infinity
    value_of, least_key, by_depth, by_key, bin_bracket, collect = row_passes.passes(spec)
    clear, accumulate, search = table_code(THREADS, BINS)

    @device
    def allocate() -> Memory:
        words = shared(uint32, 0)
        first = Table(words, offset(words, BINS), offset(words, 2 * BINS))
        second = Table(offset(words, 3 * BINS), offset(words, 4 * BINS), offset(words, 5 * BINS))
        found = Candidates(
            shared_view(words, 28 * BINS, Key), offset(words, 6 * BINS), shared(int32, 1)
        )
        return Memory(first, second, found)

    @device
    def tally_depths(row: Row, scale: Scale, limit: float32, table: Table) -> int64:
        """Returns the number of keys that are no deeper than `limit`."""
        counts, weights = registers(uint32, SHARE), registers(int64, SHARE)
        shallow = by_depth(row, scale, limit, table)
        shallow = block_exclusive_sum(shallow, THREADS // 32, shared(int32, 32))[1]  # a barrier too
        for item in unrolled(SHARE):
            index = int32(thread_index() * SHARE + item)
            counts[item], mantissas = entry(table, index)
            weights[item] = mantissas << shift_of(index << COARSER, scale.top_shift)
        accumulate(table, Tally(0, 0), counts, weights)
        return int64(shallow)

    @device
    def first_key_in(index: int32, scale: Scale) -> Any:
        """The least radix key in this bin or a deeper one."""
        low, high = Key(FIRST_FINITE), Key(Raw(-1))
        while low < high:
            middle = Key(low + (Key(high - low) >> Key(1)))
            depth = depth_of(value_of(middle), scale)
            if value_of(middle) > scale.greatest or (
                depth < float32(DEEPEST) and bin_of(depth) >> COARSER < index
            ):
                low = Key(middle + Key(1))
            else:
                high = middle
        return low

    @device
    def bracket_of(row: Row, scale: Scale, first: int32, last: int32, inside: int64) -> Bracket:
        """That of the bins from `first` to `last`."""
        edges, thread = shared(Key, 2), thread_index()
        if thread < 2:
            edges[thread] = first_key_in(int32(last + 1) if thread else first, scale)
        cuda.syncthreads()
        return Bracket(int64(edges[0]), int64(edges[1]) - 1, row.first, row.end - 1, 0, inside)

    @device
    def list_keys(row: Row, scale: Scale, goal: Tally, memory: Memory) -> Tally:
        """List some keys that include the goal, and tally them. Returns the tally before those."""
        counts, weights = registers(uint32, SHARE), registers(int64, SHARE)
        depths, table, found = memory
        last = search(depths, goal)
        first = last if depths.keys[last] > BINS else int32(0)
        below = before(depths, first, Tally(0, 0))
        bracket = bracket_of(row, scale, first, last, depths.keys[last] - below.keys)
        while bracket.inside > BINS:
            clear(table)
            extremes = by_key(
                row, Weighing((row.end - 1) // STRIP + 1, scale, table), bracket, counts
            )
            for item in unrolled(SHARE):
                mantissas = entry(table, int32(thread_index() * SHARE + item)).weight
                weights[item] = mantissas << shift_of(last << COARSER, scale.top_shift)
            accumulate(table, below, counts, weights)
            digit = search(table, goal)
            below = before(table, digit, below)
            bracket = bin_bracket(
                bracket, extremes, int64(digit), 0, table.keys[digit] - below.keys
            )
            cuda.syncthreads()

        length = collect(row, bracket, found)
        for item in unrolled(SHARE):
            slot = thread_index() * SHARE + item
            counts[item], weights[item] = slot < length, 0
            if slot < length:
                weights[item] = weight_of(
                    depth_of(value_of(found.keys[slot]), scale), scale.top_shift
                )
        accumulate(table, below, counts, weights)
        return below

    @device
    def goal_of(step: int64, settings: Any, kept: Tally, heavy: int64) -> Tally:
        """A step whose goal lies beyond the keys that are `kept` so far has nothing to do."""
        if step == TOP_K:
            return Tally(
                int64(min(settings.top_k, 2.0**40)) - 1 if settings.temperature else 0, NEVER
            )
        if step == TOP_P_AND_MIN_P:
            needed = max(int64(math.ceil(settings.top_p * kept.weight)), 1)
            return Tally(heavy - 1, needed - 1 if needed < kept.weight else NEVER)
        return Tally(NEVER, min(int64(settings.uniform * kept.weight), kept.weight - 1))

    @cuda.jit
    def sample(rows: Rows, given: Any, results: Results, top_shift: int64) -> None:
        number, memory = int64(cuda.blockIdx.x), allocate()
        row, (settings, are_good) = row_at(rows, number), read_settings(given, number)
        clear(memory.by_depth)
        least = least_key(row)
        index, log_prob = int64(-1), math.nan
        if are_good and Key(FIRST_FINITE) <= least < Key(Raw(-1)):
            halvings = Real(min(_LOG2_E / (settings.temperature or 1.0), LARGEST))
            scale = Scale(value_of(least), halvings, int32(top_shift))
            heavy = tally_depths(row, scale, float32(-math.log2(settings.min_p)), memory.by_depth)

            kept, slot = entry(memory.by_depth, BINS - 1), int32(0)
            before_list = Tally(NEVER, NEVER)
            for step in range(DRAW + 1):
                goal = goal_of(step, settings, kept, heavy)
                if step == DRAW or goal.keys + 1 < kept.keys or goal.weight < kept.weight:
                    if before_list.keys == NEVER or passes(before_list, goal):
                        before_list = list_keys(row, scale, goal, memory)
                    slot = search(memory.by_key, goal)
                    kept = kept if step == DRAW else entry(memory.by_key, slot)

            index = memory.found.positions[slot] - row.first
            depth = float64(depth_of(value_of(memory.found.keys[slot]), scale))
            log_prob = (
                MANTISSA_BITS + top_shift - depth - math.log2(float64(kept.weight))
            ) * _LOG_2
        if thread_index() == 0:
            if results.origins and index >= 0:
                index = load(results.origins + 8 * (number * rows.length + index), int64)
            store(results.indices + 8 * number, index)
            store(
                results.log_probs + 4 * number,
                float32(min(log_prob, 0.0) if index >= 0 else log_prob),
            )

    parameters = Rows(), Settings(*[Setting()] * 5), Results(), 0
    return Kernel(sample, parameters, THREADS, shape.blocks_per_sm, BINS * (28 + Key.bitwidth // 8))
