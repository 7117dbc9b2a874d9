"""The first k keys of long rows, in one read.

Level 0 of a tree is the row. Each level above holds the least key of each *group* of neighbours in
the level below. The first k keys of a level lie in the k groups with the first winners, even among
ties. So once the tree is built, one block goes down it, and reads about k groups of each level.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint32

from numba_scan.core.keys import KeyFormat
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import load, registers, shared, shared_view, store
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.select.arrival import is_last_of
from numba_scan.cuda.select.candidates import Candidates, candidate_list
from numba_scan.cuda.select.radix import Bracket, bins_per_thread, radix_select
from numba_scan.cuda.select.runs import (
    LONGEST_RUN,
    Row,
    Rows,
    TopK,
    least_of_lanes,
    long_run_length,
    reader,
    run_length,
    share_of,
)
from numba_scan.cuda.select.tuning import Shape
from numba_scan.cuda.select.winners import winner_function

LONGEST_ROW = 2**32 - LONGEST_RUN  # positions are held in 32 bits


class TournamentSpec(NamedTuple):
    keys: KeyFormat
    shape: Shape
    architecture: int


class Tree(NamedTuple):
    address: int = 0  # of levels 1 and up of each row
    size: int = 0  # the keys in those levels of one row
    height: int = 0  # the top level
    group_bits: int = 0  # the logarithm of the size of a group, which is 1 to 32 long runs


class Round(NamedTuple):
    """A launch builds one level. The one that builds the top level also goes down the tree."""

    level: int = 0
    row_blocks: int = 0
    counters: int = 0  # one for each row


class GroupRuns(NamedTuple):
    """The runs of some groups of a level, or of the whole level."""

    total: int
    are_listed: bool
    groups: Any  # in shared memory
    run_bits: int  # the logarithm of the runs in a group


def level_start(length: int, group_bits: int, level: int) -> int:
    """How many keys of a row's tree lie before `level`. Each level starts on a whole run."""
    start = 0
    for lower in range(1, level):
        start += (((length + LONGEST_RUN) >> lower * group_bits) + LONGEST_RUN) & -LONGEST_RUN
    return start


_level_start = device(level_start)


@device
def run_at(runs: GroupRuns, index: int64) -> int64:
    if not runs.are_listed:
        return index
    group = int64(runs.groups[int32(index) >> runs.run_bits])
    return group << runs.run_bits | index & ((1 << runs.run_bits) - 1)


def build(spec: TournamentSpec) -> Kernel:
    keys, shape, architecture = spec
    Raw, Key, SIZE, RUN = keys.raw_type, keys.radix_type, keys.size, run_length(keys)
    THREADS, CAPACITY, SHARE = shape.threads, shape.capacity, bins_per_thread(shape)
    RUN_BITS, KEY_BYTES = RUN.bit_length() - 1, Key.bitwidth // 8
    LONG_RUN, winner_of = long_run_length(keys), winner_function(keys, architecture)
    row_at, _, load_run, _, up_to = reader(keys)
    histogram, narrow = radix_select(keys, shape, uint32, run_at)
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
    def find_winners(lower: Row, upper: Row, group_bits: int64, part: int64, parts: int64) -> None:
        """Fill this block's part of `upper`. The runs of a group go to neighbouring lanes."""
        thread, lanes = thread_index(), int32((1 << group_bits) // LONG_RUN)
        first, end = share_of((lower.end - 1) // (LONG_RUN * THREADS) + 1, part, parts)
        for tile in range(first, end):
            start = (tile * THREADS + thread) * LONG_RUN
            winner = least_of_lanes(winner_of(lower, start), thread, lanes)
            if thread & (lanes - 1) == 0 and start < lower.end:
                store(upper.address + (start >> group_bits) * SIZE, Raw(winner))

    @device
    def collect(level: Row, runs: GroupRuns, bracket: Bracket, found: Candidates) -> int32:
        """List the keys up to the end of `bracket`, and return how many there are."""
        run = registers(Key, RUN)
        if thread_index() == 0:
            found.length[0] = 0
        cuda.syncthreads()
        for index in range(thread_index(), runs.total, THREADS):
            start = run_at(runs, index) * RUN
            present = load_run(level, start, run)
            wanted = uint32(present & up_to(run, start, Key(bracket.high), bracket.last))
            append(found, level, start, wanted)
        cuda.syncthreads()
        return found.length[0]

    @device
    def select(level: Row, runs: GroupRuns, bound: int64, k: int64, found: Candidates) -> Any:
        """List a level's first k keys and a few more. Returns their number, and a new bound.

        At least k keys are known not to exceed `bound`. Below the top level there are usually few
        enough of those to list them all. If not, as with ties or sorted keys, radix selection
        lowers the bound until there are.
        """
        counts = registers(uint32, SHARE)
        most, enough = min(2 * k + 64, CAPACITY), min(k + k // 8 + 16, CAPACITY)
        expected = 0 if runs.are_listed else level.end - level.first
        bracket = Bracket(int64(0), bound, level.first, level.end - 1, int64(0), expected)
        while True:
            if bracket.below + bracket.inside <= enough:
                length = collect(level, runs, bracket, found)
                if length <= most:
                    return length, bracket.high
            extremes = histogram(level, runs, bracket, counts)
            bracket = narrow(bracket, counts, extremes, k - 1)

    @device
    def descend(
        rows: Rows, tree: Tree, row: int64, k: int64, found: Candidates, groups: Any
    ) -> int32:
        """List the first k keys of the row and a few more, and return how many there are."""
        run_bits, length, bound = tree.group_bits - RUN_BITS, int32(0), int64(Raw(-1))
        for height in range(tree.height, -1, -1):
            level, is_top = level_of(rows, tree, row, height), height == tree.height
            for slot in range(thread_index(), length, THREADS):
                groups[slot] = found.positions[slot]
            cuda.syncthreads()
            run_count = (level.end - 1) // RUN + 1 if is_top else length << run_bits
            runs = GroupRuns(run_count, not is_top, groups, run_bits)
            length, bound = select(level, runs, bound, k, found)
        return length

    @cuda.jit
    def tournament(rows: Rows, top: TopK, tree: Tree, this: Round) -> None:
        row, part = divide(int64(cuda.blockIdx.x), this.row_blocks)
        if this.level:
            lower = level_of(rows, tree, row, this.level - 1)
            upper = level_of(rows, tree, row, this.level)
            find_winners(lower, upper, tree.group_bits, part, this.row_blocks)
            if this.level < tree.height or not is_last_of(this.row_blocks, this.counters + 4 * row):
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
