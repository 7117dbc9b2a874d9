"""Very many lines: a thread *owns* each one, and scans it from left to right, as a loop would.

Nothing is regrouped, so a product needs no exponent of its own, and a recurrence takes one
multiply-add for each element. That is so little work that a few owners keep up with all that a
multiprocessor can load. They could not also issue those loads, though. So a block has other warps,
which move each tile through shared memory, as `serial_tile.py` explains. The next tile is on its
way while the owners scan this one. No block waits for another.

Segments make more owners. The axis is cut into *pieces* of one length, and a piece's owner scans
the segments that start in it, to their ends.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint32

from numba_scan.cuda.arguments import element
from numba_scan.cuda.dialect import dialect, stream_waiter
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import ballot, lowest_bit
from numba_scan.cuda.ptx.memory import load_each, registers
from numba_scan.cuda.ptx.planes import read_planes, write_planes
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import blend, reinterpret, shuffle
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.scan import elements as steps
from numba_scan.cuda.scan.elements import Arrays, Initial, Start, load_flags
from numba_scan.cuda.scan.serial_tile import SerialGrid, SerialShape, Stage, moves
from numba_scan.cuda.tuning import hardware
from numba_scan.operators.algebra import Algebra, Operator, algebra
from numba_scan.operators.dialect import Compiled

WARP = 32


class SerialSpec(NamedTuple):
    operator: Operator
    shape: SerialShape
    start: Start
    architecture: int


class Owner(NamedTuple):
    """A thread's line."""

    outer: int
    inner: int
    stage_index: int  # of its first element in a tile
    constants: Any  # the sources that are one value along it


class Progress(NamedTuple):
    state: Any
    previous: Any  # the last result
    before: Any  # for a float sum, the last result before the chunk


@device
def next_head(heads: int64, position: int64, limit: int64) -> int64:
    """The first head from `position` on, or `limit`. Each warp reads 1,024 flags at a time."""
    found = limit
    while position < found:
        flags = load_flags(heads, min(position + 32 * (thread_index() % WARP), limit))
        lane = lowest_bit(ballot(flags))
        first = position + 32 * lane + lowest_bit(shuffle(flags, lane))
        if lane < WARP:
            found = min(first, limit)
        position += 32 * WARP
    return found


def _chunk_scanner(rules: Algebra, shape: SerialShape, start: Start) -> Compiled:
    """Make `scan_chunk`, which turns the first `count` elements of an owner into results.

    A float sum starts afresh in each chunk, and adds the result `before` the chunk to each of its
    own. That rounds less than one long sum would, and never steps down either.
    """
    lift, append, combine, lower_at = rules.lift, rules.append, rules.combine, rules.lower_at
    read_initial, NESTED, Source = steps.initial_reader(rules), rules.nested, rules.Source
    unconditional = steps.condition_remover(rules)
    BATCH, SEGMENTED, BROADCAST = shape.batch, shape.segmented, shape.broadcast
    START, SEEDED, EXCLUSIVE = start, start.seeded, start.exclusive
    STEP = 1 if shape.pitch else shape.lines  # in the stage, from one element of a line to the next

    @device
    def initial_at(arrays: Arrays, owner: Owner, position: int64) -> Any:
        bits, values, _, lines, inner = arrays.initial
        initial = Initial(bits, values, START, lines, inner)
        return read_initial(initial, owner.outer, position, owner.inner)

    @device
    def scan_batch(
        arrays: Arrays,
        owner: Owner,
        stage: Stage,
        chunk: int64,
        first: int32,
        count: int32,
        heads: uint32,
        progress: Progress,
    ) -> Progress:
        state, previous, before = progress
        elements, index = registers(Source, BATCH), int32(owner.stage_index + first * STEP)
        for item in unrolled(BATCH):
            elements[item] = read_planes(stage.elements, index + item * STEP, Source, BROADCAST)
        for item in unrolled(BATCH):
            if item < count:
                value = blend(elements[item], owner.constants, BROADCAST)
                if (SEGMENTED or item == 0) and (heads >> item) & 1 != 0:
                    if SEEDED or EXCLUSIVE:
                        previous = initial_at(arrays, owner, chunk + first + item)
                    state = append(previous, value) if SEEDED else lift(value)
                    before, _ = unconditional(before, False)
                elif NESTED and item == 0 and first == 0:
                    state, before = lift(value), previous
                else:
                    state = append(state, value)
                result = combine(before, state) if NESTED else state
                stored = lower_at(previous if EXCLUSIVE else result, value)
                write_planes(stage.results, index + item * STEP, stored, 0)
                previous = result
        return Progress(state, previous, before)

    @device
    def scan_chunk(
        arrays: Arrays, owner: Owner, stage: Stage, chunk: int64, count: int32, done: Progress
    ) -> Progress:
        first = int32(0)
        while first < count:
            heads, left = uint32(chunk == 0 and first == 0), int32(count - first)
            if SEGMENTED:
                heads |= uint32(stage.heads[first >> 5] >> (first & 31) & (1 << BATCH) - 1)
            if left >= BATCH and heads == 0:  # the usual case gets its own code, with no tests
                done = scan_batch(arrays, owner, stage, chunk, first, BATCH, uint32(0), done)
            else:
                done = scan_batch(arrays, owner, stage, chunk, first, left, heads, done)
            first = int32(first + BATCH)
        return done

    return scan_chunk


def build(spec: SerialSpec) -> Kernel:
    operator, shape, start, architecture = spec
    rules = algebra(operator, dialect(architecture), False)
    Arriving, ITEMS, shared_bytes, make_stage, find_mover, load, receive, store = moves(
        rules, shape
    )
    scan_chunk, store_initial = _chunk_scanner(rules, shape, start), steps.initial_storer(rules)
    Source, State, wait_for_stream = rules.Source, rules.State, stream_waiter(architecture)
    LINES, MOVERS, CHUNK, _, _, PITCH, SEGMENTED, BROADCAST, blocks_per_sm = shape

    @device
    def find_range(arrays: Arrays, piece: int64) -> Any:
        """Where the segments that start in a piece of the axis start and end."""
        grid = arrays.grid
        if not SEGMENTED:
            return int64(0), grid.length
        limit = min((piece + 1) * grid.piece, grid.length)
        start = next_head(arrays.heads, piece * grid.piece, limit) if piece else int64(0)
        return start, next_head(arrays.heads, limit, grid.length) if start < limit else start

    @device
    def find_owner(arrays: Arrays, line: int64, start: int64, is_owner: bool) -> Owner:
        outer, inner = divide(line, arrays.grid.inner)
        constants = reinterpret(arrays.scalars.bits, Source)
        if BROADCAST and is_owner and not arrays.scalars.are_given:
            constants = load_each(element(arrays.source, outer, start, inner), Source)
        return Owner(outer, inner, int32(thread_index() * (PITCH or 1)), constants)

    @cuda.jit
    def scan_serially(arrays: Arrays) -> None:
        grid, thread, stage = arrays.grid, thread_index(), make_stage()
        piece, block = divide(int64(cuda.blockIdx.x), grid.blocks)
        wait_for_stream()
        start, end = find_range(arrays, piece)
        is_owner = thread < min(grid.lines - block * LINES, LINES) and start < end
        owner = find_owner(arrays, block * LINES + thread, start, is_owner)
        is_mover, mover, word = thread >= LINES, find_mover(grid, block * LINES), thread - LINES
        arriving, heads, unset = registers(Arriving, ITEMS), uint32(0), registers(State, 1)[0]
        done = Progress(unset, unset, unset)  # the first element is a head
        # A turn scans one chunk. The first only loads, and the last only stores.
        for chunk in range(start - CHUNK, end + CHUNK, CHUNK):
            if is_mover:
                if chunk > start:
                    store(arrays.target, mover, chunk - CHUNK, end, stage)
                if start <= chunk < end:
                    receive(arriving, mover, stage)
                    if SEGMENTED and 32 * word < CHUNK:
                        stage.heads[word] = heads
            cuda.syncthreads()
            if is_mover:
                load(arrays.source, mover, chunk + CHUNK, end, arriving)
                if SEGMENTED and 32 * word < min(end - chunk - CHUNK, CHUNK):
                    heads = load_flags(arrays.heads, chunk + CHUNK + 32 * word)
            elif is_owner and start <= chunk:
                count = int32(min(end - chunk, CHUNK))
                done = scan_chunk(arrays, owner, stage, chunk, count, done)
            cuda.syncthreads()
        store_initial(arrays.initial, arrays.target)

    example = steps.example_arrays(operator, SerialGrid())
    starts_early = hardware(architecture).starts_early
    return Kernel(
        scan_serially, (example,), LINES + MOVERS, blocks_per_sm, shared_bytes, starts_early
    )
