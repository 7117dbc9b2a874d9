"""Fits the tuning's shapes to a sort's types and to the GPU's shared memory."""

import functools

from numba_scan.cuda.block.keys import BINS
from numba_scan.cuda.block.rank import counter_bytes
from numba_scan.cuda.sort.onesweep.histogram import HistogramSpec
from numba_scan.cuda.sort.onesweep.kernel import PassSpec
from numba_scan.cuda.sort.onesweep.lookback import LookBackPolicy
from numba_scan.cuda.sort.onesweep.passes import PassTypes
from numba_scan.cuda.sort.onesweep.tile import TileShape
from numba_scan.cuda.sort.task import Task
from numba_scan.cuda.sort.tuning import SortTuning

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
