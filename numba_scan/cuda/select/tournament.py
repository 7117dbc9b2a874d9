"""The first k keys of long rows, in one read.

Level 0 of a tree is the row. Each level above holds the least key of each *group* of neighbours in
the level below. The first k keys of a level lie in the k groups with the first winners, even among
ties. So once the tree is built, one block goes down it, and reads about k groups of each level.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import cuda, float32, int32, int64, uint32

from numba_scan.core.dtypes import BFLOAT16
from numba_scan.core.keys import KeyFormat
from numba_scan.cuda.block.arrival import is_last_to_arrive
from numba_scan.cuda.block.keys import radix_key_function
from numba_scan.cuda.block.reductions import least_of_lanes
from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import least_number, least_or_nan
from numba_scan.cuda.ptx.memory import load, registers, shared, shared_view, store
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import reinterpret
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.select import strips as reading
from numba_scan.cuda.select.candidates import Candidates, candidate_list
from numba_scan.cuda.select.radix import Bracket, bins_per_thread, radix_select
from numba_scan.cuda.select.strips import LONGEST_STRIP, Row, Rows, TopK, share_of
from numba_scan.cuda.select.tuning import Shape
from numba_scan.operators import casts

LONGEST_ROW = 2**32 - LONGEST_STRIP  # positions are held in 32 bits


class TournamentSpec(NamedTuple):
    keys: KeyFormat
    shape: Shape
    architecture: int


class Tree(NamedTuple):
    address: int = 0  # of levels 1 and up of each row
    size: int = 0  # the keys in those levels of one row
    height: int = 0  # the top level
    group_bits: int = 0  # the logarithm of the size of a group, which is 1 to 32 long strips


class Round(NamedTuple):
    """A launch builds one level. The one that builds the top level also goes down the tree."""

    level: int = 0
    row_blocks: int = 0
    counters: int = 0  # one for each row


class GroupStrips(NamedTuple):
    """The strips of some groups of a level, or of the whole level."""

    total: int
    are_listed: bool
    groups: Any  # in shared memory
    strip_bits: int  # the logarithm of the strips in a group


def level_start(length: int, group_bits: int, level: int) -> int:
    """How many keys of a row's tree lie before `level`. Each level starts on a whole strip."""
    start = 0
    for lower in range(1, level):
        start += (((length + LONGEST_STRIP) >> lower * group_bits) + LONGEST_STRIP) & -LONGEST_STRIP
    return start


_level_start = device(level_start)


@device
def strip_at(strips: GroupStrips, index: int64) -> int64:
    if not strips.are_listed:
        return index
    group = int64(strips.groups[int32(index) >> strips.strip_bits])
    return group << strips.strip_bits | index & ((1 << strips.strip_bits) - 1)


def build(spec: TournamentSpec) -> Kernel:
    keys, shape, architecture = spec
    Raw, Key, SIZE, STRIP = keys.raw_type, keys.radix_type, keys.size, reading.strip_length(keys)
    THREADS, CAPACITY, SHARE = shape.threads, shape.capacity, bins_per_thread(shape)
    STRIP_BITS, KEY_BYTES = STRIP.bit_length() - 1, Key.bitwidth // 8
    LONG_STRIP, winner_of = reading.long_strip_length(keys), winner_function(keys, architecture)
    row_at, _, load_strip, _, up_to = reading.reader(keys)
    histogram, narrow = radix_select(keys, shape, uint32, strip_at)
    append, sort = candidate_list(keys, shape, uint32)

    @device
    def level_of(rows: Rows, tree: Tree, row: int64, level: int64) -> Row:
        keys = row_at(rows, row)
        if level == 0:
            return keys
        start = row * tree.size + _level_start(rows.length, tree.group_bits, level)
        length = ((keys.end - 1) >> level * tree.group_bits) + 1
        return Row(tree.address + start * SIZE, int64(0), length, rows.flip, int64(-1), level > 0)

    @device
    def find_winners(
        lower: Row, upper: Row, group_bits: int64, share: int64, shares: int64
    ) -> None:
        """Fill this block's share of `upper`. The strips of a group go to neighbouring lanes."""
        thread, lanes = thread_index(), int32((1 << group_bits) // LONG_STRIP)
        first, end = share_of((lower.end - 1) // (LONG_STRIP * THREADS) + 1, share, shares)
        for tile in range(first, end):
            start = (tile * THREADS + thread) * LONG_STRIP
            winner = least_of_lanes(winner_of(lower, start), lanes)
            if thread & (lanes - 1) == 0 and start < lower.end:
                store(upper.address + (start >> group_bits) * SIZE, Raw(winner))

    @device
    def collect(level: Row, strips: GroupStrips, bracket: Bracket, found: Candidates) -> int32:
        """List the keys up to the end of `bracket`, and return how many there are."""
        strip = registers(Key, STRIP)
        if thread_index() == 0:
            found.length[0] = 0
        cuda.syncthreads()
        for index in range(thread_index(), strips.total, THREADS):
            start = strip_at(strips, index) * STRIP
            present = load_strip(level, start, strip)
            wanted = uint32(present & up_to(strip, start, Key(bracket.high), bracket.last))
            append(found, level, start, wanted)
        cuda.syncthreads()
        return found.length[0]

    @device
    def select(level: Row, strips: GroupStrips, bound: int64, k: int64, found: Candidates) -> Any:
        """List a level's first k keys and a few more. Returns their number, and a new bound.

        At least k keys are known not to exceed `bound`. Below the top level there are usually few
        enough of those to list them all. If not, as with ties or sorted keys, radix selection
        lowers the bound until there are.
        """
        counts = registers(uint32, SHARE)
        most, enough = min(2 * k + 64, CAPACITY), min(k + k // 8 + 16, CAPACITY)
        expected = 0 if strips.are_listed else level.end - level.first
        bracket = Bracket(int64(0), bound, level.first, level.end - 1, int64(0), expected)
        while True:
            if bracket.below + bracket.inside <= enough:
                length = collect(level, strips, bracket, found)
                if length <= most:
                    return length, bracket.high
            extremes = histogram(level, strips, bracket, counts)
            bracket = narrow(bracket, counts, extremes, k - 1)

    @device
    def descend(
        rows: Rows, tree: Tree, row: int64, k: int64, found: Candidates, groups: Any
    ) -> int32:
        """List the first k keys of the row and a few more, and return how many there are."""
        strip_bits, length, bound = tree.group_bits - STRIP_BITS, int32(0), int64(Raw(-1))
        for height in range(tree.height, -1, -1):
            level, is_top = level_of(rows, tree, row, height), height == tree.height
            for slot in range(thread_index(), length, THREADS):
                groups[slot] = found.positions[slot]
            cuda.syncthreads()
            strip_count = (level.end - 1) // STRIP + 1 if is_top else length << strip_bits
            strips = GroupStrips(strip_count, not is_top, groups, strip_bits)
            length, bound = select(level, strips, bound, k, found)
        return length

    @cuda.jit
    def tournament(rows: Rows, top: TopK, tree: Tree, this: Round) -> None:
        row, share = divide(int64(cuda.blockIdx.x), this.row_blocks)
        if this.level:
            lower = level_of(rows, tree, row, this.level - 1)
            upper = level_of(rows, tree, row, this.level)
            find_winners(lower, upper, tree.group_bits, share, this.row_blocks)
            arrivals = this.counters + 8 * row
            if this.level < tree.height or not is_last_to_arrive(arrivals, 1, this.row_blocks):
                return

        memory = shared(Key, 0)
        positions = shared_view(memory, CAPACITY * KEY_BYTES, uint32)
        groups = shared_view(memory, CAPACITY * (KEY_BYTES + 4), uint32)
        found = Candidates(memory, positions, shared(int32, 1))
        sort(found, descend(rows, tree, row, top.k, found, groups))

        keys = row_at(rows, row)
        for rank in range(thread_index(), top.k, THREADS):
            position, slot = int64(positions[rank]), row * top.k + rank
            store(top.values + slot * SIZE, load(keys.address + position * SIZE, Raw))
            store(top.indices + slot * 8, position - keys.first)

    parameters, shared_bytes = (Rows(), TopK(), Tree(), Round()), CAPACITY * (KEY_BYTES + 8)
    return Kernel(tournament, parameters, THREADS, shape.blocks_per_sm, shared_bytes)


def winner_function(keys: KeyFormat, architecture: int) -> Callable[..., Any]:
    """Make `winner_of(row, start)`."""
    Raw, Key, STRIP = keys.raw_type, keys.radix_type, reading.long_strip_length(keys)
    load_raw, radix_key_of = reading.strip_loader(keys, STRIP), radix_key_function(keys)

    @device
    def least_of_keys(strip: Any, flip: int64) -> Any:
        least = Key(-1)
        for item in unrolled(STRIP):
            least = min(least, radix_key_of(Raw(strip[item]), flip))
        return least

    is_narrow_float = keys.family in ("float", "bfloat") and keys.size <= 4
    is_narrow_float &= architecture >= 80 or not keys.nan_first
    least_of = _least_of_floats(keys, architecture) if is_narrow_float else least_of_keys

    @device
    def winner_of(row: Row, start: int64) -> Any:
        strip = registers(Key, STRIP)
        load_raw(row, start, strip)
        if not row.is_encoded:
            return least_of(strip, row.flip)
        least = Key(-1)
        for item in unrolled(STRIP):
            least = min(least, strip[item])
        return least

    return winner_of


def _least_of_floats(keys: KeyFormat, architecture: int) -> Callable[..., Any]:
    """The GPU's own minimum can put NaN last or first, so only the winner needs a radix key."""
    Raw, STRIP = keys.raw_type, reading.long_strip_length(keys)
    radix_key_of = radix_key_function(keys)
    dtype = BFLOAT16 if keys.family == "bfloat" else np.dtype(f"f{keys.size}")
    language, Stored = dialect(architecture), float32 if keys.size == 4 else Raw
    decode, encode = casts.reader(dtype, dtype, language), casts.writer(dtype, dtype, language)
    lesser, LAST = (least_or_nan, np.inf) if keys.nan_first else (least_number, np.nan)

    @device
    def least_of_floats(strip: Any, flip: int64) -> Any:
        sign, least = float32(-1 if flip else 1), float32(LAST)
        for item in unrolled(STRIP):
            least = lesser(least, decode(reinterpret(Raw(strip[item]), Stored)) * sign)
        return radix_key_of(reinterpret(encode(least * sign), Raw), flip)

    return least_of_floats
