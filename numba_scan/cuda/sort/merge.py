"""Rows a few times too long for a block are sorted in pieces, which are then merged in pairs.

Each block makes one tile of a merged pair. It finds the keys that belong there by a search along
two diagonals of the *merge path*, and each thread then does likewise within the tile.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64

from numba_scan.core.keys import KeyFormat
from numba_scan.cuda.block.keys import RAW_TYPES, Order, key_reader, order_arguments
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import ballot, count_bits, multiply_add_wide
from numba_scan.cuda.ptx.memory import load, registers, shared, store_if
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.sort.short import plan as short
from numba_scan.cuda.sort.task import Task
from numba_scan.cuda.sort.tuning import SortTuning

THREADS = 256
ITEMS = 15  # odd, so that neighbouring threads start in different banks
TILE = THREADS * ITEMS
SLOTS = TILE + 1  # a thread reads one key beyond the last that it takes


class MergeSpec(NamedTuple):
    keys: KeyFormat
    value_size: int


class Merge(NamedTuple):
    """Merge each row's sorted pieces in pairs. A target of 0 is left out."""

    keys: int = 0
    key_target: int = 0
    values: int = 0
    value_target: int = 0
    widens: int = 0  # whether the values are 4-byte indices, to be written with 8 bytes
    length: int = 0  # of a row
    piece: int = 0  # the length of each of its pieces but the last
    pair_tiles: int = 0
    row_tiles: int = 0


class Inputs(NamedTuple):
    """The keys of a tile. Its slots have those from the first piece, and then those of the second.

    A key's *origin* is its distance in the array from the key in slot 0.
    """

    first: int  # the element in slot 0
    split: int  # the first slot with a key from the second piece
    gap: int  # how much further on in the array those lie
    size: int  # the number of slots with keys


def levels_for(plan: Recorder, tuning: SortTuning, task: Task) -> int:
    """How often a row that is too long for a block would be merged, or 0 if passes are quicker."""
    levels = ((task.length - 1) // short.capacity(tuning, task)).bit_length()
    if task.size <= tuning.small_keys_per_sm * plan.gpu.multiprocessors:
        share = tuning.small_merges_per_digit
    elif task.order.format.family in ("integer", "time"):
        return 0  # they often have constant digits, which passes skip and merges cannot
    else:
        share = tuning.merges_per_digit
    return levels if levels <= share * (task.order.width // 8) else 0


def sort_rows(plan: Recorder, tuning: SortTuning, task: Task, levels: int) -> None:
    widens = task.makes_indices and task.value_size == 8
    value_size = 4 if widens else task.value_size
    keys = _buffers(plan, task.size * task.order.format.size, levels, task.key_target)
    values = _buffers(plan, task.size * value_size, levels, 0 if widens else task.value_target)
    values[-1] = task.value_target

    pieces = task._replace(key_target=keys[0], value_target=values[0], value_size=value_size)
    short.sort_pieces(plan, tuning, pieces, levels)
    spec, piece = MergeSpec(task.order.format, value_size), (task.length - 1 >> levels) + 1
    for level in range(levels):
        pair_tiles = -(-2 * piece // TILE)
        row_tiles = pair_tiles << levels - level - 1
        work = Merge(
            keys[level],
            keys[level + 1],
            values[level],
            values[level + 1],
            int(widens and level == levels - 1),
            task.length,
            piece,
            pair_tiles,
            row_tiles,
        )
        plan.launch(build, spec, task.rows * row_tiles, work, order_arguments(task.order))
        piece *= 2


def _buffers(plan: Recorder, size: int, levels: int, target: int) -> list[int]:
    """Where an array lies after each step. It alternates between two buffers, up to `target`."""
    spare = plan.scratch(size) if size else 0
    other = target or (plan.scratch(size) if size and levels > 1 else 0)
    return [spare if left % 2 else other for left in range(levels, 0, -1)] + [target]


def _gatherer(size: int, target_size: int) -> Any:
    Element, Target = RAW_TYPES[size], RAW_TYPES[target_size]

    @device
    def gather(source: int64, target: int64, inputs: Inputs, origins: Any) -> None:
        """Write a tile's elements in merged order, reading each from its origin.

        Within each piece the origins rise, so neighbouring lanes still share cache lines.
        """
        source, target = source + inputs.first * size, target + thread_index() * target_size
        elements, left = registers(Target, ITEMS), int32(inputs.size - thread_index())
        for item in unrolled(ITEMS):
            has_key = int32(item * THREADS) < left
            origin = origins[item * THREADS + thread_index()] if has_key else int32(0)
            elements[item] = load(multiply_add_wide(origin, size, source), Element)
        for item in unrolled(ITEMS):
            address = target + item * THREADS * target_size
            store_if(int32(item * THREADS) < left, address, elements[item])

    return gather


def build(spec: MergeSpec) -> Kernel:
    Raw, Key, KEY, VALUE = spec.keys.raw_type, spec.keys.radix_type, spec.keys.size, spec.value_size
    radix_key_of = key_reader(spec.keys).radix_key_of
    gather_keys, gather_values = _gatherer(KEY, KEY), _gatherer(VALUE or KEY, VALUE or KEY)
    gather_indices = _gatherer(4, 8)

    @device
    def search_path(
        pieces: int64, first: int32, second: int32, wanted: int32, order: Order
    ) -> int32:
        """How many of the `wanted` least keys are in the first piece. A warp tries 32 at a time."""
        low, high = int32(max(wanted - second, 0)), min(wanted, first)
        while low < high:
            step = int32(high - low + 31 >> 5)
            tried, goes_first = int32(low + step * (thread_index() & 31)), False
            if tried < high:
                own = load(pieces + tried * KEY, Raw)
                other = load(pieces + (first + wanted - 1 - tried) * KEY, Raw)
                goes_first = radix_key_of(own, order) <= radix_key_of(other, order)
            beyond = int32(low + step * int32(count_bits(ballot(goes_first))))
            low, high = max(low, int32(beyond - step + 1)), min(high, beyond)
        return low

    @device
    def merge_slots(keys: Any, inputs: Inputs, origins: Any) -> None:
        """Each thread finds where `ITEMS` merged keys come from. The first piece wins ties."""
        split, count, wanted = inputs.split, inputs.size, int32(ITEMS * thread_index())
        if wanted >= count:
            return
        low, high = int32(max(wanted - (count - split), 0)), min(wanted, split)
        while low < high:
            middle = int32(low + high >> 1)
            if keys[middle] <= keys[int32(split + wanted - 1 - middle)]:
                low = int32(middle + 1)
            else:
                high = middle
        left, right = low, int32(split + wanted - low)
        left_key, right_key = keys[left], keys[right]
        for item in unrolled(ITEMS):
            takes_left = (right >= count) | ((left < split) & (left_key <= right_key))
            taken = left if takes_left else right
            origins[wanted + item] = left if takes_left else int32(right + inputs.gap)
            following = int32(taken + 1)
            key = keys[following]
            left, left_key = (following, key) if takes_left else (left, left_key)
            right, right_key = (right, right_key) if takes_left else (following, key)

    @cuda.jit
    def merge_pairs(work: Merge, order: Order) -> None:
        keys, origins, ends = shared(Key, SLOTS), shared(int32, TILE), shared(int32, 2)
        row, tile = divide(int64(cuda.blockIdx.x), work.row_tiles)
        pair, tile = divide(tile, work.pair_tiles)
        start = row * work.length + 2 * work.piece * pair
        total = work.length - 2 * work.piece * pair
        total = int32(min(total, 2 * work.piece))
        first, begin = min(int32(work.piece), total), int32(tile * TILE)
        if begin >= total:
            return
        count, warp = int32(min(total - begin, TILE)), thread_index() >> 5
        if warp < 2:
            pieces, wanted = work.keys + start * KEY, int32(begin + warp * count)
            ends[warp] = search_path(pieces, first, int32(total - first), wanted, order)
        cuda.syncthreads()

        gap = int32(first + begin - ends[0] - ends[1])
        inputs = Inputs(start + ends[0], int32(ends[1] - ends[0]), gap, count)
        raws = registers(Raw, ITEMS)
        for item in unrolled(ITEMS):
            slot = min(int32(item * THREADS + thread_index()), int32(count - 1))
            origin = slot if slot < inputs.split else int32(slot + gap)
            raws[item] = load(multiply_add_wide(origin, KEY, work.keys + inputs.first * KEY), Raw)
        for item in unrolled(ITEMS):
            keys[item * THREADS + thread_index()] = radix_key_of(raws[item], order)
        cuda.syncthreads()
        merge_slots(keys, inputs, origins)
        cuda.syncthreads()

        position = start + begin
        if work.key_target:
            gather_keys(work.keys, work.key_target + position * KEY, inputs, origins)
        if VALUE == 4 and work.widens:
            gather_indices(work.values, work.value_target + position * 8, inputs, origins)
        elif VALUE:
            gather_values(work.values, work.value_target + position * VALUE, inputs, origins)

    return Kernel(merge_pairs, (Merge(), Order()), THREADS)
