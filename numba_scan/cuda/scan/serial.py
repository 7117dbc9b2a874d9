"""Very many lines: a thread *owns* each one, and scans it from left to right, as a loop would.

Nothing is regrouped, so a product needs no exponent of its own, and a recurrence takes one
multiply-add for each element. A thread takes its line a *chunk* at a time, and loads the next chunk
while it scans this one. A block is a single warp, and waits for no other.

Down columns, neighbouring threads load neighbouring elements. Along rows they would not, so the
warp loads a chunk of each of its 32 rows together, and *transposes* them through shared memory.

Segments make more owners. The axis is cut into *pieces* of one length, and a piece's owner scans
the segments that start in it, to their ends.
"""

from typing import Any, NamedTuple

from numba import cuda, int32, int64, uint64

from numba_scan.cuda.arguments import Lines, element
from numba_scan.cuda.dialect import dialect, stream_waiter
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import ballot, lowest_bit
from numba_scan.cuda.ptx.memory import (
    advance,
    load_each,
    load_vectors,
    offset,
    registers,
    shared,
    store_each,
)
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import blend, opaque, reinterpret, shuffle
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.scan import elements as steps
from numba_scan.cuda.scan.elements import Arrays, Initial, Start, load_flags
from numba_scan.cuda.tuning import hardware
from numba_scan.operators.algebra import Algebra, Operator, algebra
from numba_scan.operators.dialect import Compiled

WARP = 32
_PITCH = WARP + 1  # of the rows in shared memory, so that a column of them lies on different banks


class SerialShape(NamedTuple):
    chunk: int  # at most 64, as its head flags fill one mask. It is 32 if `transposed`.
    segmented: bool
    transposed: bool
    broadcast: int  # a bit for each source that is one value along a whole line


class SerialSpec(NamedTuple):
    operator: Operator
    shape: SerialShape
    start: Start
    architecture: int


class SerialGrid(NamedTuple):
    lines: int = 0  # numbered through (outer, inner)
    length: int = 0
    inner: int = 0
    warps: int = 0  # for each piece
    piece: int = 0  # its length


class Owner(NamedTuple):
    """A thread's line, and the range of it that the whole warp scans."""

    outer: int
    inner: int
    lines: int  # that the warp has. A lane beyond those scans nothing.
    start: int
    end: int


class Progress(NamedTuple):
    state: Any
    previous: Any  # the last result


class Moves(NamedTuple):
    """A chunk's way: from memory to `arriving`, on to `elements`, and from `results` to memory."""

    allocate: Compiled  # () -> this thread's `elements` and `results`
    load: Compiled  # (source, owner, the chunk's position, arriving)
    receive: Compiled  # (arriving, elements)
    store: Compiled  # (target, owner, the chunk's position, results)


@device
def next_head(heads: int64, position: int64, limit: int64) -> int64:
    """The first head from `position` on, or `limit`. The warp reads 1,024 flags at a time."""
    found = limit
    while position < found:
        flags = load_flags(heads, min(position + 32 * thread_index(), limit))
        lane = lowest_bit(ballot(flags))
        first = position + 32 * lane + lowest_bit(shuffle(flags, lane))
        if lane < WARP:
            found = min(first, limit)
        position += 32 * WARP
    return found


def _moves(rules: Algebra, shape: SerialShape, architecture: int) -> Moves:
    Source, Target, (CHUNK, _, TRANSPOSED, BROADCAST) = rules.Source, rules.Target, shape
    # A warp's load is short for DRAM, so L2 fetches more, which the next warp or chunk then finds.
    FETCHED = 256 if architecture >= 80 else 128

    @device
    def share_of(arrays: Lines, owner: Owner, position: int64) -> Any:
        """What this thread moves of a chunk: the first addresses, the steps, and how many."""
        lane, length = thread_index(), int32(min(owner.end - position, CHUNK))
        if TRANSPOSED:  # one position of each of the warp's rows
            first = element(arrays, owner.outer - lane, position + lane, 0)
            return first, arrays.outer, int32(owner.lines if lane < length else 0)
        first = element(arrays, owner.outer, position, owner.inner)
        return first, arrays.along, int32(length if lane < owner.lines else 0)

    @device
    def load_some(addresses: Any, strides: Any, count: int32, arriving: Any) -> None:
        for item in unrolled(CHUNK):
            if item < count:
                load_vectors(addresses, offset(arriving, item), 1, BROADCAST, 0, FETCHED, None)
            addresses = opaque(advance(addresses, strides, 1))

    @device
    def load(source: Lines, owner: Owner, position: int64, arriving: Any) -> None:
        addresses, strides, count = share_of(source, owner, position)
        if count == CHUNK:  # the usual case gets its own code, with no tests
            load_some(addresses, strides, CHUNK, arriving)
        elif count > 0:
            load_some(addresses, strides, count, arriving)

    @device
    def across(own: Any, item: int64) -> Any:
        """Where the thread finds its `item`th element to move. `own` is the chunk that it scans."""
        if TRANSPOSED:
            return offset(offset(own, thread_index() * (1 - _PITCH)), item * _PITCH)
        return offset(own, item)

    @device
    def receive(arriving: Any, elements: Any) -> None:
        for item in unrolled(CHUNK):
            across(elements, item)[0] = arriving[item]
        if TRANSPOSED:
            cuda.syncwarp()

    @device
    def store_some(addresses: Any, strides: Any, count: int32, results: Any) -> None:
        for item in unrolled(CHUNK):
            if item < count:
                store_each(addresses, across(results, item)[0])
            addresses = opaque(advance(addresses, strides, 1))

    @device
    def store(target: Lines, owner: Owner, position: int64, results: Any) -> None:
        if TRANSPOSED:
            cuda.syncwarp()
        addresses, strides, count = share_of(target, owner, position)
        if count == CHUNK:
            store_some(addresses, strides, CHUNK, results)
        elif count > 0:
            store_some(addresses, strides, count, results)

    @device
    def in_registers() -> Any:
        return registers(Source, CHUNK), registers(Target, CHUNK)

    STAGE = WARP * _PITCH

    @device
    def in_shared_memory() -> Any:
        own = int32(thread_index() * _PITCH)
        return offset(shared(Source, STAGE), own), offset(shared(Target, STAGE), own)

    return Moves(in_shared_memory if TRANSPOSED else in_registers, load, receive, store)


def _chunk_scanner(rules: Algebra, shape: SerialShape, start: Start) -> Compiled:
    """Make `scan_chunk`, which turns the first `count` elements into results.

    A float sum starts afresh in each chunk, and adds the result `before` the chunk to each of its
    own. That rounds less than one long sum would, and never steps down either.
    """
    lift, append, combine, lower_at = rules.lift, rules.append, rules.combine, rules.lower_at
    read_initial, NESTED = steps.initial_reader(rules), rules.nested
    unconditional = steps.condition_remover(rules)
    CHUNK, SEGMENTED, _, BROADCAST = shape
    START, SEEDED, EXCLUSIVE = start, start.seeded, start.exclusive

    @device
    def initial_at(arrays: Arrays, owner: Owner, position: int64) -> Any:
        bits, values, _, lines, inner = arrays.initial
        initial = Initial(bits, values, START, lines, inner)
        return read_initial(initial, owner.outer, position, owner.inner)

    @device
    def scan_chunk(
        arrays: Arrays,
        owner: Owner,
        position: int64,
        count: int32,
        heads: uint64,
        progress: Progress,
        constants: Any,
        elements: Any,
        results: Any,
    ) -> Progress:
        state, previous = progress
        before = previous
        for item in unrolled(CHUNK):
            if item < count:
                value = blend(elements[item], constants, BROADCAST)
                if (SEGMENTED or item == 0) and (heads >> uint64(item)) & uint64(1) != 0:
                    if SEEDED or EXCLUSIVE:
                        previous = initial_at(arrays, owner, position + item)
                    state = append(previous, value) if SEEDED else lift(value)
                    before, _ = unconditional(before, False)
                elif NESTED and item == 0:
                    state = lift(value)
                else:
                    state = append(state, value)
                result = combine(before, state) if NESTED else state
                results[item] = lower_at(previous if EXCLUSIVE else result, value)
                previous = result
        return Progress(state, previous)

    return scan_chunk


def build(spec: SerialSpec) -> Kernel:
    operator, shape, start, architecture = spec
    rules = algebra(operator, dialect(architecture), False)
    allocate, load, receive, store = _moves(rules, shape, architecture)
    scan_chunk, store_initial = _chunk_scanner(rules, shape, start), steps.initial_storer(rules)
    Source, State, wait_for_stream = rules.Source, rules.State, stream_waiter(architecture)
    CHUNK, SEGMENTED, _, BROADCAST = shape

    @device
    def find_owner(arrays: Arrays) -> Owner:
        grid = arrays.grid
        piece, warp = divide(int64(cuda.blockIdx.x), grid.warps)
        outer, inner = divide(warp * WARP + thread_index(), grid.inner)
        start, end = int64(0), grid.length
        if SEGMENTED:
            limit = min((piece + 1) * grid.piece, end)
            start = next_head(arrays.heads, piece * grid.piece, limit) if piece else start
            end = next_head(arrays.heads, limit, end) if start < limit else start
        return Owner(outer, inner, int32(min(grid.lines - warp * WARP, WARP)), start, end)

    @device
    def load_constants(arrays: Arrays, owner: Owner) -> Any:
        constants = reinterpret(arrays.scalars.bits, Source)
        has_elements = thread_index() < owner.lines and owner.start < owner.end
        if BROADCAST and has_elements and not arrays.scalars.are_given:
            addresses = element(arrays.source, owner.outer, owner.start, owner.inner)
            constants = load_each(addresses, Source)
        return constants

    @device
    def find_heads(arrays: Arrays, position: int64) -> uint64:
        heads = uint64(position == 0)
        if SEGMENTED and position >= 0:
            for word in unrolled((CHUNK + 31) // 32):
                heads |= uint64(load_flags(arrays.heads, position + 32 * word)) << uint64(32 * word)
        return heads & (uint64(int64(-1)) >> uint64(64 - CHUNK))

    @cuda.jit
    def scan_serially(arrays: Arrays) -> None:
        arriving, (elements, results) = registers(Source, CHUNK), allocate()
        wait_for_stream()
        owner = find_owner(arrays)
        constants, unset = load_constants(arrays, owner), registers(State, 1)[0]
        done = Progress(unset, unset)  # the first element is a head
        for position in range(owner.start - CHUNK, owner.end, CHUNK):  # the first turn only loads
            heads = find_heads(arrays, position)
            receive(arriving, elements)
            load(arrays.source, owner, position + CHUNK, arriving)
            count = int32(min(owner.end - position, CHUNK))
            if position < owner.start or thread_index() >= owner.lines:
                count = int32(0)
            chunk = constants, elements, results
            if count == CHUNK and heads == 0:
                done = scan_chunk(arrays, owner, position, CHUNK, uint64(0), done, *chunk)
            elif count > 0:
                done = scan_chunk(arrays, owner, position, count, heads, done, *chunk)
            if position >= owner.start:
                store(arrays.target, owner, position, results)
        store_initial(arrays.initial, arrays.target)

    example = steps.example_arrays(operator, SerialGrid())
    return Kernel(scan_serially, (example,), WARP, starts_early=hardware(architecture).starts_early)
