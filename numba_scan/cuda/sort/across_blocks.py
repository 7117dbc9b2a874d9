"""Plans the radix sort of rows and segments that span many blocks: a histogram, and the passes."""

from typing import NamedTuple

from numba_scan.cuda.block.digits import BINS, order_arguments
from numba_scan.cuda.runtime.compiler import flatten
from numba_scan.cuda.runtime.planner import GpuPlanner
from numba_scan.cuda.sort import histogram, onesweep, shapes, two_pass
from numba_scan.cuda.sort.histogram import Rules
from numba_scan.cuda.sort.onesweep import PassSpec
from numba_scan.cuda.sort.parts import CONTROL_BYTES, HISTOGRAMS, Parts
from numba_scan.cuda.sort.passes import Buffers, Load, Route
from numba_scan.cuda.sort.task import Task
from numba_scan.cuda.sort.tuning import SortTuning
from numba_scan.cuda.sort.two_pass import Chunks


class Passes(NamedTuple):
    """The passes of one task, with their bookkeeping allocated and cleared."""

    spec: PassSpec
    parts: Parts
    tiles: int  # at most
    rules: Rules
    steps: int  # that the longest plan could have


def prepare(plan: GpuPlanner, tuning: SortTuning, task: Task, shortest: int = 0) -> Passes:
    """The parts are the task's rows or, given `shortest`, segments with at least so many keys."""
    widens = task.makes_indices and task.value_size == 8 and task.length <= 2**32
    value_size, wide = 4 if widens else task.value_size, task.length >= tuning.wide_from
    moved = Load(task.order.format, value_size, widens, wide)
    spec = shapes.pass_spec(tuning, moved, task, plan.gpu.multiprocessors)
    tile_size, digits = spec.shape.tile_size, order_arguments(task.order).digits
    row_tiles = -(-task.length // tile_size)
    count, tiles = task.rows, task.rows * row_tiles
    if shortest:
        count = min(task.length // shortest, task.segments or task.length)
        tiles = task.length // tile_size + count

    histogram_bytes = BINS * (8 if wide else 4)
    record_bytes = HISTOGRAMS + digits * histogram_bytes
    record_space = -(-count * record_bytes // 256) * 256
    control = plan.zeroed(CONTROL_BYTES + record_space + tiles * histogram_bytes)
    records = control + CONTROL_BYTES
    owners = plan.scratch(4 * tiles) if shortest else 0
    books = control, records, record_bytes, records + record_space, tile_size, owners
    parts = Parts(*books, task.rows, task.length, row_tiles)

    keys_stay = task.keys in (task.key_target, task.value_target)
    values_stay = task.values != 0 and task.values == task.value_target
    all_stay = keys_stay and (values_stay or not task.value_size)
    rules = Rules(fewest_steps=int(not all_stay), even=int(keys_stay or values_stay))
    return Passes(spec, parts, tiles, rules, digits + (digits & rules.even))


def allocate_buffers(plan: GpuPlanner, task: Task, passes: Passes) -> Route:
    """Take the spare keys and values that the passes alternate with."""

    def spare(element_size: int) -> int:
        return plan.scratch(task.size * element_size) if element_size and passes.steps > 1 else 0

    moved = passes.spec.moved
    near = task.key_target or spare(moved.near_bytes if passes.steps > 2 else 0)
    keys = Buffers(task.keys, near, spare(moved.keys.size))
    values = Buffers(task.values, task.value_target, spare(moved.value_size))
    return Route(keys, values, int(task.key_target != 0), int(task.segments > 0))


def launch(plan: GpuPlanner, tuning: SortTuning, task: Task, passes: Passes, route: Route) -> None:
    """Launch as many passes as could be needed. Those that the histogram rules out do nothing."""
    spec, parts, tiles, rules, steps = passes
    order, multiprocessors = order_arguments(task.order), plan.gpu.multiprocessors
    is_long = task.length >= tuning.long_part and not task.segments
    counting = shapes.histogram_spec(tuning, spec.moved, is_long)
    blocks = min(tiles, 1024 // counting.threads * multiprocessors)
    plan.launch(histogram.build, counting, blocks, task.keys, *order, *parts, *rules)

    chunks, chunk_count = Chunks(), min(tiles, 4 * multiprocessors)
    if not task.looks_back:
        chunks = Chunks(plan.scratch(chunk_count * two_pass.CHUNK_BYTES), -(-tiles // chunk_count))
    blocks = min(tiles, spec.shape.blocks_per_sm * multiprocessors) if parts.owners else tiles
    arguments = *order, *parts, *flatten(route), *chunks
    for step in range(steps):
        if not task.looks_back:
            plan.launch(two_pass.build_count, spec.moved, chunk_count, step, *arguments)
            totals = parts.control, chunks.totals, chunk_count
            plan.launch(two_pass.build_carry, None, 1, step, *totals)
        plan.launch(onesweep.build, spec, blocks, step, *arguments)
