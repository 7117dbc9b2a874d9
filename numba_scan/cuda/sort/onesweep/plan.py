"""Plans the radix sort of rows and segments that span many blocks: a histogram, and the passes."""

import functools
from typing import NamedTuple

from numba_scan.cuda.block.keys import BINS, order_arguments
from numba_scan.cuda.block.rank import counter_bytes
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.sort.onesweep import histogram, kernel, two_pass
from numba_scan.cuda.sort.onesweep.histogram import HistogramSpec, ScheduleRules
from numba_scan.cuda.sort.onesweep.kernel import PassSpec
from numba_scan.cuda.sort.onesweep.lookback import LookBackPolicy
from numba_scan.cuda.sort.onesweep.parts import CONTROL_BYTES, HISTOGRAMS, Parts
from numba_scan.cuda.sort.onesweep.passes import Buffers, DoubleBuffer, PassTypes
from numba_scan.cuda.sort.onesweep.tile import TileShape
from numba_scan.cuda.sort.onesweep.two_pass import Chunks
from numba_scan.cuda.sort.task import Task
from numba_scan.cuda.sort.tuning import SortTuning


class Passes(NamedTuple):
    """The passes of one task, with their bookkeeping allocated."""

    spec: PassSpec
    parts: Parts
    tiles: int  # at most
    rules: ScheduleRules
    most: int  # the number of passes in the longest schedule that there could be


def prepare(plan: Recorder, tuning: SortTuning, task: Task, shortest: int = 0) -> Passes:
    """The parts are the task's rows or, given `shortest`, segments with at least so many keys."""
    widens = task.makes_indices and task.value_size == 8 and task.length <= 2**32
    value_size, wide = 4 if widens else task.value_size, task.length >= tuning.wide_from
    moved = PassTypes(task.order.format, value_size, widens, wide)
    spec = pass_spec(tuning, moved, task, plan.gpu.multiprocessors)
    tile_size, digits = spec.shape.tile_size, order_arguments(task.order).digits
    row_tiles = -(-task.length // tile_size)
    count, tiles = task.rows, task.rows * row_tiles
    if shortest:
        count = min(task.length // shortest, task.segments or task.length)
        tiles = task.length // tile_size + count

    histogram_bytes = BINS * (8 if wide else 4)
    record_bytes = HISTOGRAMS + digits * histogram_bytes
    if shortest:  # most of these records will never be used, so each is cleared when it is
        control, records = plan.zeroed(CONTROL_BYTES), plan.scratch(count * record_bytes)
    else:
        control = plan.zeroed(CONTROL_BYTES + count * record_bytes)
        records = control + CONTROL_BYTES
    states = plan.scratch(tiles * histogram_bytes)
    owners = plan.scratch(4 * tiles) if shortest else 0
    parts = Parts(control, records, record_bytes, states, tile_size, owners)
    parts = parts._replace(rows=task.rows, length=task.length, row_tiles=row_tiles)

    keys_stay = task.keys == task.key_target
    values_stay = task.values != 0 and task.values == task.value_target
    all_stay = keys_stay and (values_stay or not task.value_size)
    rules = ScheduleRules(fewest_passes=int(not all_stay), even=int(keys_stay or values_stay))
    return Passes(spec, parts, tiles, rules, digits + (digits & rules.even))


def allocate_buffers(plan: Recorder, task: Task, passes: Passes) -> Buffers:
    """Take the spare keys and values that the passes alternate with."""

    def spare(element_size: int) -> int:
        return plan.scratch(task.size * element_size) if element_size and passes.most > 1 else 0

    moved = passes.spec.moved
    needs_stand_in = passes.most > 2 and not moved.keys_fit_result
    key_target = task.key_target or spare(moved.keys.size * needs_stand_in)
    keys = DoubleBuffer(task.keys, key_target, spare(moved.keys.size))
    values = DoubleBuffer(task.values, task.value_target, spare(moved.value_size))
    return Buffers(keys, values, int(task.key_target != 0), int(task.segments > 0))


def launch(
    plan: Recorder, tuning: SortTuning, task: Task, passes: Passes, buffers: Buffers
) -> None:
    """Launch as many passes as could be needed. Those that the histogram rules out do nothing."""
    spec, parts, tiles, rules, most = passes
    order, multiprocessors = order_arguments(task.order), plan.gpu.multiprocessors
    is_long = task.length >= tuning.long_part and not task.segments
    counting = histogram_spec(tuning, spec.moved, is_long)
    blocks = min(tiles, 1024 // counting.threads * multiprocessors)
    plan.launch(histogram.build, counting, blocks, task.keys, order, parts, rules)

    blocks = min(tiles, spec.shape.blocks_per_sm * multiprocessors) if parts.owners else tiles
    arguments = order, parts, buffers
    if task.looks_back:
        for index in range(most):
            plan.launch(kernel.build, spec, blocks, index, *arguments)
        return

    count = min(tiles, 4 * multiprocessors)
    chunks = Chunks(plan.scratch(count * two_pass.CHUNK_BYTES), -(-tiles // count))
    scattering = spec.moved, spec.shape
    for index in range(most):
        plan.launch(two_pass.build_count, spec.moved, count, index, *arguments, chunks)
        plan.launch(two_pass.build_carry, None, 1, index, parts.control, chunks.totals, count)
        plan.launch(two_pass.build_scatter, scattering, blocks, index, *arguments, chunks)


_PASS_STATIC_BYTES = 512  # of shared memory, besides the digits' offsets
_HISTOGRAM_STATIC_BYTES = 1024
_WORKING_REGISTERS = 24  # that a pass needs besides those with keys
_SMALL_TILE_COST = 1.3  # what a key costs in a small tile, if it costs 1 in a large one


def _power_of_two_within(limit: int) -> int:
    return 1 << limit.bit_length() - 1


@functools.cache
def fit_tile(tuning: SortTuning, moved: PassTypes, shape: TileShape) -> TileShape:
    """`shape`, with no more items than shared memory and the registers hold."""
    threads, items, blocks = shape[:3]
    key, values = moved.keys.size, moved.value_size
    room = tuning.shared_budget(blocks) - counter_bytes(threads) - _PASS_STATIC_BYTES
    items = min(items, (room - BINS * (8 if moved.wide else 4)) // (threads * (key + values)))
    registers = min(65536 // (threads * blocks) & -8, 255) - _WORKING_REGISTERS - 4 * moved.wide
    while items * -(-key // 4) + min(shape.value_group, items) * -(-values // 4) > registers:
        items -= 1
    return shape._replace(
        items=items,
        value_group=min(shape.value_group, items) if values else 1,
        # Writing whole sectors works out some digits twice, which only integers can afford.
        whole_sectors=shape.whole_sectors and moved.keys.family == "integer",
    )


def pass_spec(tuning: SortTuning, moved: PassTypes, task: Task, multiprocessors: int) -> PassSpec:
    sizes = moved.keys.size, moved.value_size
    large = next(s for key, values, s in tuning.shapes if sizes[0] <= key and sizes[1] <= values)
    large, small = fit_tile(tuning, moved, large), fit_tile(tuning, moved, tuning.small_shape)
    is_small = task.rows * task.length <= tuning.small_keys_per_sm * multiprocessors
    if task.rows > 1:  # the last tile of each row costs as much as a whole one
        padded = [-(-task.length // shape.tile_size) * shape.tile_size for shape in (large, small)]
        is_small |= padded[0] > _SMALL_TILE_COST * padded[1]
    window = tuning.small_window if is_small else tuning.window
    policy = LookBackPolicy(window, tuning.spin_limit, tuning.injection)
    return PassSpec(moved, small if is_small else large, policy, is_small and tuning.starts_early)


@functools.cache
def histogram_spec(tuning: SortTuning, moved: PassTypes, is_long: bool) -> HistogramSpec:
    threads = tuning.histogram_threads[is_long]
    room = tuning.shared_budget(1024 // threads) - _HISTOGRAM_STATIC_BYTES
    copies = _power_of_two_within(room // (min(moved.keys.size, 8) * BINS * 4))
    return HistogramSpec(
        moved.keys, moved.wide, threads, min(tuning.histogram_copies[is_long], copies)
    )
