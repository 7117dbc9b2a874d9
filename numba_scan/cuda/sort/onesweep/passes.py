"""What one pass asks of one tile: which digit to sort by, and from which buffer into which.

The keys go back and forth between two buffers, and so do the values that travel with them. Those
are the caller's, or else indices that the first pass makes up.
"""

from typing import Any, NamedTuple

from numba import int64, types, uint32, uint64

from numba_scan.core.keys import KeyFormat
from numba_scan.cuda.block.keys import BINS
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import load
from numba_scan.cuda.sort.onesweep import parts as at
from numba_scan.cuda.sort.onesweep.parts import Parts, locate, scheduled_digit, scheduled_passes


def count_type(wide: bool) -> tuple[types.Integer, int]:
    """The type of the counts and positions of keys, and its size in bytes."""
    return (uint64, 8) if wide else (uint32, 4)


class PassTypes(NamedTuple):
    """The types that a pass is compiled for."""

    keys: KeyFormat
    value_size: int = 0  # 0, or a power of two up to 16
    # Whether the values are indices that travel as 4 bytes, and that the last pass widens to 8.
    # Until then the result has room to spare, so narrow keys that are not wanted travel there.
    widens: bool = False
    wide: bool = False  # whether counts take 64 bits

    @property
    def keys_fit_result(self) -> bool:
        return self.widens and self.keys.size <= 4


class DoubleBuffer(NamedTuple):
    """The first pass reads `source`. Passes write the others in turn, and end with `target`."""

    source: int = 0  # for values, 0 means that indices are made up
    target: int = 0
    spare: int = 0


class Buffers(NamedTuple):
    keys: DoubleBuffer = DoubleBuffer()
    values: DoubleBuffer = DoubleBuffer()
    keeps_keys: int = 0  # whether the last pass stores the keys
    whole_indices: int = 0  # whether indices count from the array's start, or else the part's


class TileWork(NamedTuple):
    """One tile's work in one pass. The arrays' addresses are those of the part's first element."""

    pass_index: int
    number: int  # of the tile, among those of all parts
    tile: int  # its index within its part
    size: int  # how many keys it has, or 0 if the part's schedule does not have this pass
    has_successor: int
    digit_index: int
    is_last_pass: int
    starts: int  # the address of the first position in the part of each digit's keys
    keys: int
    key_target: int  # 0 if the keys are not to be stored
    values: int
    value_target: int
    first_index: int  # the index to make up for the part's first key


NO_WORK = TileWork(*[0] * len(TileWork._fields))


@device
def written_by(pass_index: int64, passes: int64, buffer: DoubleBuffer) -> int64:
    if pass_index < 0:
        return buffer.source
    return buffer.target if (passes - pass_index) & 1 else buffer.spare


@device
def moved_on(buffer: DoubleBuffer, start: int64, size: int64, target_size: int64) -> DoubleBuffer:
    source = buffer.source + start * size if buffer.source else 0
    return DoubleBuffer(source, buffer.target + start * target_size, buffer.spare + start * size)


def work_finder(moved: PassTypes) -> Any:
    """Make `work_of(parts, buffers, pass_index, tile) -> TileWork`."""
    KEY, VALUE = moved.keys.size, moved.value_size
    RESULT = 8 if moved.widens else VALUE
    KEYS_FIT_RESULT = moved.keys_fit_result
    HISTOGRAM_BYTES = BINS * count_type(moved.wide)[1]

    @device
    def work_of(parts: Parts, buffers: Buffers, pass_index: int64, tile: int64) -> TileWork:
        part = locate(parts, tile)
        schedule = load(part.record + at.SCHEDULE, int64)
        passes, digit_index = scheduled_passes(schedule), scheduled_digit(schedule, pass_index)
        left = part.length - part.tile * parts.tile_size if pass_index < passes else 0
        is_last = pass_index + 1 == passes

        keys = moved_on(buffers.keys, part.start, KEY, KEY)
        values = moved_on(buffers.values, part.start, VALUE, RESULT)
        if KEYS_FIT_RESULT and not buffers.keeps_keys:
            keys = DoubleBuffer(keys.source, values.target + 4 * part.length, keys.spare)
        stores_keys = not is_last or buffers.keeps_keys != 0
        return TileWork(
            pass_index=pass_index,
            number=tile,
            tile=part.tile,
            size=min(left, parts.tile_size),
            has_successor=int64(left > parts.tile_size),
            digit_index=digit_index,
            is_last_pass=int64(is_last),
            starts=part.record + at.HISTOGRAMS + digit_index * HISTOGRAM_BYTES,
            keys=written_by(pass_index - 1, passes, keys),
            key_target=written_by(pass_index, passes, keys) if stores_keys else 0,
            values=written_by(pass_index - 1, passes, values),
            value_target=written_by(pass_index, passes, values),
            first_index=part.start * buffers.whole_indices,
        )

    return work_of
