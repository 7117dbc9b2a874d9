"""What one step of a part's plan asks of one tile: which digit, from where and to where.

The keys go back and forth between the *near* buffer, where they must end, and the *far* one. The
*values* is what travels with them: values, or indices that the first step makes up.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64

from numba_scan.core.keys import KeyFormat
from numba_scan.cuda.block.digits import BINS, Digit, key_reader
from numba_scan.cuda.block.rank import bin_total, clear_row, count_digit, own_row
from numba_scan.cuda.block.sweep import sweeper
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import load
from numba_scan.cuda.sort import parts as at
from numba_scan.cuda.sort.parts import Parts, locate, planned_place, planned_steps


class Load(NamedTuple):
    """The types that a pass moves."""

    keys: KeyFormat
    value_size: int = 0  # 0, or a power of two up to 16
    # The last step widens 4-byte indices to 8 bytes. Until then a part's share of the result has
    # room for both its near indices and, if they have at most 4 bytes and are not kept, near keys.
    # 8-byte keys that are not kept fill it, and the near indices take their place in scratch.
    widens: bool = False
    wide: bool = False  # counts take 64 bits

    @property
    def near_bytes(self) -> int:
        """What `Route.keys.near` must have room for, for each key, if the keys are not kept."""
        if self.widens and self.keys.size <= 8:
            return self.value_size if self.keys.size == 8 else 0
        return self.keys.size


class Buffers(NamedTuple):
    source: int = 0  # for values, 0 means that indices are made up
    near: int = 0
    far: int = 0


class Route(NamedTuple):
    keys: Buffers = Buffers()
    values: Buffers = Buffers()
    keeps_keys: int = 0  # whether the last step stores the keys
    whole_indices: int = 0  # whether indices count from the array's start, or else the part's


class Job(NamedTuple):
    """A tile's work in one step. Addresses are those of the part's first element."""

    step: int
    number: int  # of the tile, among all
    tile: int  # within its part
    size: int  # how many keys it has, or 0 if the part's plan has no such step
    has_successor: int
    place: int
    is_last_step: int
    starts: int  # the address of each digit's first position
    keys: int
    key_target: int  # or 0
    values: int
    value_target: int
    first_index: int


NO_JOB = Job(*[0] * len(Job._fields))


@device
def written_by(step: int64, steps: int64, source: int64, near: int64, far: int64) -> int64:
    if step < 0:
        return source
    return near if (steps - step) & 1 else far


def job_finder(moved: Load) -> Any:
    """Make `job_of(parts, route, step, tile)`."""
    KEY, VALUE = moved.keys.size, moved.value_size
    NEAR_VALUES = 8 if moved.widens else VALUE
    KEYS_IN_RESULT, KEYS_FILL_RESULT = moved.widens and KEY <= 4, moved.widens and KEY == 8
    HISTOGRAM_BYTES = BINS * (8 if moved.wide else 4)

    @device
    def job_of(parts: Parts, route: Route, step: int64, tile: int64) -> Job:
        part = locate(parts, tile)
        plan = load(part.record + at.PLAN, int64)
        steps, place = planned_steps(plan), planned_place(plan, step)
        left = part.length - part.tile * parts.tile_size if step < steps else 0

        values = route.values.source + part.start * VALUE if route.values.source else 0
        near_values = route.values.near + part.start * NEAR_VALUES
        far_values = route.values.far + part.start * VALUE
        keys, far_keys = route.keys.source + part.start * KEY, route.keys.far + part.start * KEY
        near_keys = route.keys.near + part.start * KEY
        if KEYS_IN_RESULT and not route.keeps_keys:
            near_keys = near_values + 4 * part.length
        if KEYS_FILL_RESULT and not route.keeps_keys:
            near_keys = near_values
            if step + 1 < steps:
                near_values = route.keys.near + part.start * VALUE
        stores_keys = step + 1 < steps or route.keeps_keys != 0
        return Job(
            step,
            tile,
            part.tile,
            min(left, parts.tile_size),
            int64(left > parts.tile_size),
            place,
            int64(step + 1 == steps),
            part.record + at.HISTOGRAMS + place * HISTOGRAM_BYTES,
            written_by(step - 1, steps, keys, near_keys, far_keys),
            written_by(step, steps, keys, near_keys, far_keys) if stores_keys else 0,
            written_by(step - 1, steps, values, near_values, far_values),
            written_by(step, steps, values, near_values, far_values),
            part.start * route.whole_indices,
        )

    return job_of


def tile_counter(keys: KeyFormat, threads: int) -> Any:
    """Make `count_tile(address, count, digit, counters)`, which gives thread d the number of ds."""
    digit_of, WARPS = key_reader(keys).digit_of, threads // 32

    @device
    def count_key(context: Any, state: Any, raw: Any, _: int64) -> Any:
        row, digit = context
        count_digit(row, digit_of(raw, digit))
        return state

    sweep = sweeper(keys, threads, count_key)

    @device
    def count_tile(address: int64, count: int64, digit: Digit, counters: Any) -> int32:
        row = own_row(counters)
        clear_row(row)
        sweep(address, count, (row, digit), 0)
        cuda.syncthreads()
        return bin_total(counters, WARPS)

    return count_tile
