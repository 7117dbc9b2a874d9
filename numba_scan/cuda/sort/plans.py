"""Chooses how to do a task, lays out its scratch memory, and launches its kernels."""

import math
from collections.abc import Callable

from numba_scan.core.sort_problem import Offsets
from numba_scan.cuda.block import batch
from numba_scan.cuda.block.digits import order_arguments
from numba_scan.cuda.block.parts import CONTROL_BYTES, Parts
from numba_scan.cuda.block.passes import Load
from numba_scan.cuda.kernels import sort_runs, sort_tally
from numba_scan.cuda.kernels.sort_histogram import FEWEST_SAVED, MOST_DROPPED
from numba_scan.cuda.runtime.driver import Gpu
from numba_scan.cuda.sort import shapes
from numba_scan.cuda.sort import tuning as tunings
from numba_scan.cuda.sort.stages import Batches, Check, Passes, Tiny
from numba_scan.cuda.sort.task import Plan, Pointers, Task
from numba_scan.cuda.sort.tuning import SortTuning
from numba_scan.cuda.sort.workspace import Bases, Workspace

_NO_PARTS = Parts()


def plan_for(gpu: Gpu, task: Task, space: Workspace) -> Plan:
    """What the plan takes of `space` is free for whatever runs before or after it."""
    tuning = tunings.sort_tuning(gpu.architecture)
    with space.phase():
        return method_for(tuning, task)(gpu, tuning, task, space)


def method_for(tuning: SortTuning, task: Task) -> Callable[..., Plan]:
    order = task.order
    if task.segments:
        return Segmented
    if task.length <= batch.TINY and task.rows > 1:
        return TinyRows
    if task.length <= shapes.batch_spec(tuning, order.format, 0, task.length).capacity:
        return ShortRows
    if task.rows == 1:
        family, size = order.format
        is_bare = family == "integer" and order.width == 8 * size and not task.cargo_size
        if is_bare and size <= 2 and task.length >= tuning.tally_from[size - 1]:
            return Tallied
        has_digits_to_drop = order.width > 8 * (FEWEST_SAVED + 2)
        if size == 8 and has_digits_to_drop and task.length >= tuning.top_digits_from:
            return TopDigitsFirst
    return LongRows


def _load(tuning: SortTuning, task: Task) -> Load:
    keys = task.order.format
    widens = task.makes_indices and task.cargo_size == 8 and task.length <= 2**32
    return Load(keys, 4 if widens else task.cargo_size, widens, task.length >= tuning.wide_from)


class _Buffers:
    """The spare keys and cargo that passes alternate with."""

    def __init__(self, space: Workspace, task: Task, moved: Load, steps: int) -> None:
        key = moved.keys.size
        near = 0 if task.keeps_keys or steps <= 2 else moved.near_bytes
        spots = space.arrays(task.size if steps > 1 else 0, key, near, moved.cargo_size)
        self.far_keys, self._near, self._far_cargo = spots
        self._flags = task.keeps_keys, task.segments > 0

    def route(self, at: Pointers, bases: Bases) -> tuple[int, ...]:
        keys = at.keys, at.key_target or self._near.address(bases), self.far_keys.address(bases)
        return *keys, at.cargo, at.cargo_target, self._far_cargo.address(bases), *self._flags


class TinyRows:
    """Each row fits one thread."""

    def __init__(self, gpu: Gpu, tuning: SortTuning, task: Task, space: Workspace) -> None:
        self._tiny = Tiny(gpu, tuning, task, batch.ROWS)

    def run(self, stream: int, at: Pointers, bases: Bases) -> None:
        self._tiny.run(stream, at, 0)


class ShortRows:
    """Each row fits one block."""

    def __init__(self, gpu: Gpu, tuning: SortTuning, task: Task, space: Workspace) -> None:
        self._batches = Batches(gpu, tuning, task, batch.ROWS)

    def run(self, stream: int, at: Pointers, bases: Bases) -> None:
        self._batches.run(stream, at, _NO_PARTS)


class LongRows:
    """Each row is a part."""

    def __init__(self, gpu: Gpu, tuning: SortTuning, task: Task, space: Workspace) -> None:
        moved = _load(tuning, task)
        self._gpu, self._passes = gpu, Passes(gpu, tuning, task, moved)
        self._books = space.take(CONTROL_BYTES + self._passes.size)
        self._buffers = _Buffers(space, task, moved, self._passes.steps)

    def run(self, stream: int, at: Pointers, bases: Bases) -> None:
        passes, scratch = self._passes, self._books.address(bases)
        self._gpu.zero(scratch, CONTROL_BYTES + passes.zeroed, stream)
        parts = passes.parts(scratch, scratch + CONTROL_BYTES)
        passes.run(stream, parts, self._buffers.route(at, bases), passes.rules)


class Segmented:
    """Tiny segments are sorted by threads, short ones in batches, and the others as parts."""

    def __init__(self, gpu: Gpu, tuning: SortTuning, task: Task, space: Workspace) -> None:
        self._gpu, self._task = gpu, task
        self._check = Check(gpu, task.segments)
        self._tiny = Tiny(gpu, tuning, task, batch.OFFSETS)
        self._batches = Batches(gpu, tuning, task, batch.OFFSETS)
        self._passes: Passes | None = None
        if task.length > self._batches.capacity:
            moved = _load(tuning, task)
            self._passes = Passes(gpu, tuning, task, moved, self._batches.capacity + 1)
            self._buffers = _Buffers(space, task, moved, self._passes.steps)
        self._books = space.take(CONTROL_BYTES + (self._passes.size if self._passes else 0))

    def run(self, stream: int, at: Pointers, bases: Bases) -> None:
        gpu, task, passes = self._gpu, self._task, self._passes
        scratch = self._books.address(bases)
        gpu.zero(scratch, CONTROL_BYTES + (passes.zeroed if passes else 0), stream)
        self._check.run(stream, at.offsets, task.length, scratch)
        self._tiny.run(stream, at, scratch)
        parts = passes.parts(scratch, scratch + CONTROL_BYTES) if passes else Parts(scratch)
        self._batches.run(stream, at, parts)
        if passes:
            passes.run(stream, parts, self._buffers.route(at, bases), passes.rules)


class TopDigitsFirst:
    """64-bit keys: see kernels/sort_runs.py. The GPU decides whether any digits are dropped."""

    def __init__(self, gpu: Gpu, tuning: SortTuning, task: Task, space: Workspace) -> None:
        self._gpu, self._length, self._order = gpu, task.length, order_arguments(task.order)
        keys, top = task.order.format, task._replace(keeps_keys=True)
        self._passes = Passes(gpu, tuning, top, _load(tuning, top))

        # The long runs are sorted in place, by the digits that may have been dropped.
        low = task.order._replace(width=min(task.order.width, 8 * MOST_DROPPED))
        runs = top.again_in_place(low)
        self._run_batches = Batches(gpu, tuning, runs, batch.LISTED_RUNS)
        moved = _load(tuning, runs)
        self._run_passes = Passes(gpu, tuning, runs, moved, self._run_batches.capacity + 1)
        self._books = space.take(2 * CONTROL_BYTES + max(self._passes.size, self._run_passes.size))

        # With so many draws, about 32 repeat for each key in the mean run.
        self._sample_blocks = -(-8 * math.isqrt(task.length) // sort_runs.THREADS)
        samples = self._sample_blocks * sort_runs.THREADS
        most_repeats = int(tuning.mean_run * samples**2 / (2 * task.length))
        self._rules = self._passes.rules._replace(most_repeats=most_repeats)
        self._cells = 1 << (4 * samples - 1).bit_length()
        self._table_bytes = 4 * sort_runs.TABLES * self._cells
        with space.phase():  # the tables are done with before the first pass
            self._tables = space.take(self._table_bytes)
        (self._own_keys,) = space.arrays(0 if task.keeps_keys else task.length, 8)
        self._buffers = _Buffers(space, top, moved, self._passes.steps)

        self._sample = gpu.kernel(sort_runs.build_sample, keys)
        spec = sort_runs.FinishSpec(keys, task.cargo_size, tuning.finish_items)
        self._finish = gpu.kernel(sort_runs.build_finish, spec)
        self._finish_blocks = min(-(-task.length // spec.stride), 16 * gpu.multiprocessors)

    def run(self, stream: int, at: Pointers, bases: Bases) -> None:
        gpu, length, order = self._gpu, self._length, self._order
        control, tables = self._books.address(bases), self._tables.address(bases)
        run_control, memory = control + CONTROL_BYTES, control + 2 * CONTROL_BYTES
        spare = self._buffers.far_keys.address(bases)  # which are idle after the last pass
        at = at._replace(key_target=at.key_target or self._own_keys.address(bases))

        gpu.zero(control, 2 * CONTROL_BYTES + self._passes.zeroed, stream)
        gpu.zero(tables, self._table_bytes, stream)
        sample = at.keys, length, *order, tables, self._cells, control
        self._sample(self._sample_blocks, stream, *sample)
        parts = self._passes.parts(control, memory)
        self._passes.run(stream, parts, self._buffers.route(at, bases), self._rules)

        at, passes = at._replace(keys=at.key_target, cargo=at.cargo_target), self._run_passes
        finish = at.keys, at.cargo, length, control, run_control, spare, memory, passes.zeroed // 8
        self._finish(self._finish_blocks, stream, *finish, *order)
        parts = passes.parts(run_control, memory)
        self._run_batches.run(stream, at._replace(offsets=Offsets(spare)), parts)
        passes.run(stream, parts, self._buffers.route(at, bases), passes.rules)


class Tallied:
    """8- and 16-bit integers alone: see kernels/sort_tally.py."""

    def __init__(self, gpu: Gpu, tuning: SortTuning, task: Task, space: Workspace) -> None:
        size = task.order.format.size
        spec = shapes.tally_spec(tuning, size)
        self._gpu, self._keys = gpu, (task.length, task.order.flip)
        self._tally = gpu.kernel(sort_tally.build_tally, spec)
        self._fill = gpu.kernel(sort_tally.build_fill, size)
        readers = min(-(-task.length >> 14), max(gpu.multiprocessors // spec.slices, 1))
        self._tally_blocks = readers * spec.slices
        vectors = task.length * size // 16 + 2
        self._fill_blocks = -(-vectors // (sort_tally.FILL_THREADS * sort_tally.FILL_VECTORS))
        self._count_bytes = 8 * (256**size + 1)
        self._counts = space.take(self._count_bytes)

    def run(self, stream: int, at: Pointers, bases: Bases) -> None:
        scratch = self._counts.address(bases)
        self._gpu.zero(scratch, self._count_bytes, stream)
        self._tally(self._tally_blocks, stream, at.keys, *self._keys, scratch)
        self._fill(self._fill_blocks, stream, at.key_target, *self._keys, scratch)
