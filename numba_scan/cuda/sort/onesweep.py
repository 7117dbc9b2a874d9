"""One pass of the radix sort: read each key once, and write it where its digit says.

This is Onesweep (Adinets and Merrill, 2022). A block ranks a tile in shared memory, learns from
the earlier tiles where each digit's keys go, and writes them out in runs.
"""

from typing import Any, NamedTuple

import numba
from numba import cuda, int32, int64, uint8, uint32, uint64

from numba_scan.cuda.block.digits import BINS, RAW_TYPES, Order, key_reader
from numba_scan.cuda.block.rank import bin_total, counter_bytes, own_row, start_bins
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import prefetch_range
from numba_scan.cuda.ptx.memory import (
    atomic_reference,
    load,
    load_if,
    registers,
    shared,
    shared_view,
)
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.sort import parts as at
from numba_scan.cuda.sort.lookback import LookBack, Waiting, look_back_functions
from numba_scan.cuda.sort.parts import Parts, tile_count
from numba_scan.cuda.sort.passes import NO_JOB, Job, Load, Route, job_finder, tile_counter
from numba_scan.cuda.sort.tile import Held, Ranked, TileShape, tile_steps
from numba_scan.cuda.sort.two_pass import Chunks, counted_before

JOB = numba.typeof(NO_JOB)


class PassSpec(NamedTuple):
    moved: Load
    shape: TileShape
    waiting: Waiting | None  # None in the two-pass method, where two_pass.py has run


class Context(NamedTuple):
    """What finding a tile's positions may need."""

    job: Any  # in shared memory
    parts: Parts
    chunks: Chunks
    order: Order
    counters: Any


def _prefetcher(spec: PassSpec) -> Any:
    KEY, VALUE, TILE = spec.moved.keys.size, spec.moved.value_size, spec.shape.tile_size
    AHEAD, SHARE = spec.shape.prefetch_tiles, 32 * spec.shape.items
    if not AHEAD:
        return device(lambda job, parts: None)

    @device
    def prefetch(job: Job, parts: Parts) -> None:
        """Each warp starts fetching its share of a later, whole tile of the row into L2."""
        if thread_index() & 31 == 0 and not parts.owners and job.tile + AHEAD + 1 < parts.row_tiles:
            first = (job.tile + AHEAD) * TILE + (thread_index() >> 5) * SHARE
            prefetch_range((job.keys + first * KEY) & -16, SHARE * KEY)
            if VALUE and job.values:
                prefetch_range((job.values + first * VALUE) & -16, SHARE * VALUE)

    return prefetch


def _job_taker(spec: PassSpec) -> Any:
    job_of, REVERSE = job_finder(spec.moved), bool(spec.waiting and spec.waiting.injection.reverse)

    @device
    def take_job(parts: Parts, route: Route, step: int64) -> Job:
        """This block's next tile. There is none if its `size` is 0.

        With rows, there is a block for each tile. The host does not know how many tiles segments
        have, if any, so there a few blocks draw tickets until none are left.
        """
        tickets, tiles = (
            atomic_reference(parts.control + at.TICKETS + 8 * step, int64),
            tile_count(parts),
        )
        while True:
            ticket = int64(cuda.atomic.add(tickets, 0, 1) if parts.owners else cuda.blockIdx.x)
            if ticket >= tiles:
                return NO_JOB
            job = job_of(parts, route, step, tiles - 1 - ticket if REVERSE else ticket)
            if job.size or not parts.owners:
                return job

    return take_job


def _position_finder(spec: PassSpec) -> LookBack:
    moved, TILE, KEY = spec.moved, spec.shape.tile_size, spec.moved.keys.size
    if spec.waiting is None:
        add_counts = counted_before(moved.wide)

        @device
        def read_counts(job: Job, states: int64, total: int32, sums: Any, context: Context) -> None:
            add_counts(context.parts, context.chunks, job, sums)

        return LookBack(device(lambda job, states, total: None), read_counts)

    count_tile = tile_counter(moved.keys, spec.shape.threads)
    digit_at = key_reader(moved.keys).digit_at

    @device
    def recount(context: Context, tile: int32) -> int32:
        job = context.job[0]
        digit = digit_at(context.order, job.place)
        return count_tile(job.keys + tile * TILE * KEY, TILE, digit, context.counters)

    return look_back_functions(moved.wide, spec.waiting, recount)


def build(spec: PassSpec) -> Kernel:
    moved, shape = spec.moved, spec.shape
    Raw, Value, ITEMS = moved.keys.raw_type, RAW_TYPES[moved.value_size or 1], shape.items
    Position, POSITION_BYTES = (uint64, 8) if moved.wide else (uint32, 4)
    WARPS, KEYS_AT = shape.threads // 32, counter_bytes(shape.threads)
    VALUES_AT = KEYS_AT + shape.tile_size * moved.keys.size
    take_job, digit_at = _job_taker(spec), key_reader(moved.keys).digit_at
    load_keys, count_keys, rank_keys, scatter = tile_steps(moved, shape)
    announce, add_keys_before = _position_finder(spec)
    prefetch = _prefetcher(spec)

    @cuda.jit
    def onesweep(step: int64, order: Order, parts: Parts, route: Route, chunks: Chunks) -> None:
        # Each step reads the job afresh from shared memory. The registers are for the keys.
        memory, job, thread = shared(uint8, 0), shared(JOB, 1), thread_index()
        counters, moves = shared_view(memory, 0, int32), shared(Position, BINS)
        ranked = Ranked(
            shared_view(memory, KEYS_AT, Raw), shared_view(memory, VALUES_AT, Value), moves
        )
        held, row = Held(registers(Raw, ITEMS), registers(Value, ITEMS)), own_row(counters)
        context = Context(job, parts, chunks, order, counters)
        if step >= load(parts.control + at.MOST_STEPS, int64):
            return
        while True:
            if thread == 0:
                job[0] = take_job(parts, route, step)
            cuda.syncthreads()
            if not job[0].size:
                return

            first = load_if(thread < BINS, job[0].starts + thread * POSITION_BYTES, Position(0))
            load_keys(job[0], order, held)
            prefetch(job[0], parts)  # after the loads, which would otherwise queue behind it
            count_keys(job[0], digit_at(order, job[0].place), held, row)
            total = bin_total(counters, WARPS)
            announce(job[0], parts.states, total)  # before the ranking, so that few have to wait

            start = start_bins(counters, WARPS, total)
            if thread < BINS:
                moves[thread] = first - Position(start)
            rank_keys(job[0], digit_at(order, job[0].place), held, row, ranked)

            add_keys_before(job[0], parts.states, total, moves, context)
            scatter(job[0], digit_at(order, job[0].place), ranked)
            if not parts.owners:
                return
            cuda.syncthreads()

    parameters = 0, Order(), Parts(), Route(), Chunks()
    dynamic = VALUES_AT + shape.tile_size * moved.value_size
    return Kernel(onesweep, parameters, shape.threads, shape.blocks_per_sm, dynamic)
