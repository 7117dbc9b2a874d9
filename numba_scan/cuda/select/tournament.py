"""The first k keys of long rows, in one read.

Level 0 of a tree is the row. Each level above holds the least key of each *group* of neighbours in
the level below. The first k keys of a level lie in the k groups with the first winners, even among
ties. So once the tree is built, one block goes down it, and reads about k groups of each level.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint32

from numba_scan.core.keys import KeyFormat
from numba_scan.cuda.block.arrival import is_last_to_arrive
from numba_scan.cuda.block.reductions import least_of_lanes
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import load, registers, shared, shared_view, store
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.select import strips as reading
from numba_scan.cuda.select.candidates import Candidates, candidate_list, precedes
from numba_scan.cuda.select.radix import Bracket, bins_per_thread, radix_select
from numba_scan.cuda.select.strips import (
    LONGEST_STRIP,
    Row,
    Rows,
    TopK,
    cut_to,
    length_of,
    share_of,
)
from numba_scan.cuda.select.tuning import Shape
from numba_scan.cuda.select.winners import winner_function

LONGEST_ROW = 2**32 - LONGEST_STRIP  # positions are held in 32 bits
MOST_COUNTED = 96  # so many candidates are ranked sooner by counting than by sorting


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
    """A launch builds one level. The one that builds the top level also `descends` the tree."""

    level: int = 0
    row_blocks: int = 0
    counters: int = 0  # one for each row
    descends: int = 0


class GroupStrips(NamedTuple):
    """The strips of some groups of a level, or of the whole level."""

    total: int
    are_listed: bool
    groups: Any  # in shared memory
    strip_bits: int  # the logarithm of the strips in a group
    first: int  # strip, if they are not listed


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
        return strips.first + index
    group = int64(strips.groups[int32(index) >> strips.strip_bits])
    return group << strips.strip_bits | index & ((1 << strips.strip_bits) - 1)


class TournamentCode(NamedTuple):
    """Device functions, which the whole block calls."""

    level_of: Callable[..., Row]
    find_winners: Callable[..., None]
    select: Callable[..., Any]
    allocate: Callable[..., Any]  # () -> the candidates, and room for as many groups
    store_results: Callable[..., None]
    shared_bytes: int


def tournament_code(spec: TournamentSpec) -> TournamentCode:
    keys, shape, architecture = spec
    Raw, Key, SIZE, STRIP = keys.raw_type, keys.radix_type, keys.size, reading.strip_length(keys)
    THREADS, CAPACITY, SHARE = shape.threads, shape.capacity, bins_per_thread(shape)
    LONG_STRIP, winner_of = reading.long_strip_length(keys), winner_function(keys, architecture)
    KEY_BYTES, (_, _, load_strip, _, up_to) = Key.bitwidth // 8, reading.reader(keys)
    histogram, narrow = radix_select(keys, shape, uint32, strip_at)
    append, sort = candidate_list(keys, shape, uint32)

    @device
    def level_of(keys: Row, longest: int64, tree: Tree, row: int64, level: int64) -> Row:
        if level == 0:
            return keys
        start = row * tree.size + _level_start(longest, tree.group_bits, level)
        length = ((keys.end - 1) >> level * tree.group_bits) + 1
        return Row(tree.address + start * SIZE, int64(0), length, keys.flip, int64(-1), level > 0)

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
    def allocate() -> Any:
        memory = shared(Key, 0)
        positions = shared_view(memory, CAPACITY * KEY_BYTES, uint32)
        groups = shared_view(memory, CAPACITY * (KEY_BYTES + 4), uint32)
        return Candidates(memory, positions, shared(int32, 1)), groups

    @device
    def store_results(
        keys: Row, top: TopK, number: int64, found: Candidates, length: int32
    ) -> None:
        """Store the first k candidates in order. It follows a barrier."""
        is_sorted = length > MOST_COUNTED
        if is_sorted:
            sort(found, length)
        for slot in range(thread_index(), min(length, top.k) if is_sorted else length, THREADS):
            key, position = found.keys[slot], found.positions[slot]
            rank = int32(slot if is_sorted else 0)
            for other in range(0 if is_sorted else length):
                is_before = precedes(found.keys[other], found.positions[other], key, position)
                rank = int32(rank + is_before)
            if rank < top.k:
                raw = load(keys.address + int64(position) * SIZE, Raw)
                store(top.values + (number * top.k + rank) * SIZE, raw)
                store(top.indices + (number * top.k + rank) * 8, position - keys.first)

    shared_bytes = CAPACITY * (KEY_BYTES + 8) + 8  # a segment adds two groups
    return TournamentCode(level_of, find_winners, select, allocate, store_results, shared_bytes)


def build(spec: TournamentSpec) -> Kernel:
    keys, shape, _ = spec
    level_of, find_winners, select, allocate, store_results, shared_bytes = tournament_code(spec)
    store_padding = reading.padding_writer(keys)
    Raw, STRIP, row_at = keys.raw_type, reading.strip_length(keys), reading.reader(keys).row_at
    THREADS, STRIP_BITS = shape.threads, STRIP.bit_length() - 1

    @device
    def descend(
        keys: Row, longest: int64, tree: Tree, row: int64, k: int64, found: Candidates, groups: Any
    ) -> int32:
        """List the first k keys of the row and a few more, and return how many there are."""
        strip_bits, length, bound = tree.group_bits - STRIP_BITS, int32(0), int64(Raw(-1))
        for height in range(tree.height, -1, -1):
            level, is_top = level_of(keys, longest, tree, row, height), height == tree.height
            for slot in range(thread_index(), length, THREADS):
                groups[slot] = found.positions[slot]
            cuda.syncthreads()
            strip_count = (level.end - 1) // STRIP + 1 if is_top else length << strip_bits
            strips = GroupStrips(strip_count, not is_top, groups, strip_bits, int64(0))
            length, bound = select(level, strips, bound, k, found)
        return length

    @cuda.jit
    def tournament(rows: Rows, top: TopK, tree: Tree, this: Round) -> None:
        row, share = divide(int64(cuda.blockIdx.x), this.row_blocks)
        keys = cut_to(row_at(rows, row), length_of(rows, top.lengths, row))
        if this.level:
            lower = level_of(keys, rows.length, tree, row, this.level - 1)
            upper = level_of(keys, rows.length, tree, row, this.level)
            find_winners(lower, upper, tree.group_bits, share, this.row_blocks)
            if not (
                this.descends and is_last_to_arrive(this.counters + 8 * row, 1, this.row_blocks)
            ):
                return
        found, groups = allocate()
        length = descend(keys, rows.length, tree, row, top.k, found, groups)
        store_results(keys, top, row, found, length)
        store_padding(top, row * top.k + length, (row + 1) * top.k, THREADS)

    parameters = Rows(), TopK(), Tree(), Round()
    return Kernel(tournament, parameters, THREADS, shape.blocks_per_sm, shared_bytes)
