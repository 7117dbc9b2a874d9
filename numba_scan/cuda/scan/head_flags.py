"""Makes *head flags*: a bit for each position along a scan, set where a segment starts.

With head flags, a tile's work is the same for any mix of segment lengths.
"""

from typing import NamedTuple

from numba import cuda, int32, int64, uint32

from numba_scan.core.array import Array
from numba_scan.core.dtypes import DType, is_supported
from numba_scan.core.problems import Segments
from numba_scan.cuda.arguments import Report, Vector, send, vector
from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import ballot
from numba_scan.cuda.ptx.memory import atomic_reference, load, registers, store
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.operators.casts import stored_types
from numba_scan.operators.neighbours import compiled_difference_test

THREADS = 128
ITEMS = 8
_BOUNDARIES = ITEMS + 1
_PADDING_BYTES = 8192  # the scan reads the flags of whole tiles, and ignores those past the end
# Up to these sizes, one block clears the flags and sets them sooner than a memset could be queued.
_ONE_BLOCK_BYTES, _ONE_BLOCK_OFFSETS = 64 << 10, 10 << 10


class Offsets(NamedTuple):
    offsets: Vector
    size: int  # of the axis that they cut up
    reverse: int


class KeysSpec(NamedTuple):
    dtype: DType
    architecture: int


def head_flags(plan: Recorder, segments: Segments, reverse: bool) -> int:
    boundaries = segments.boundaries
    if not segments.by_keys:
        return _heads_from_offsets(plan, segments, reverse)
    if not is_supported(boundaries.dtype):
        raise TypeError(f"the GPU cannot take keys of dtype {boundaries.dtype}")
    flags = plan.scratch(segments.length // 8 + _PADDING_BYTES)
    keys = vector(boundaries.flipped(0) if reverse else boundaries)
    spec = KeysSpec(boundaries.dtype, plan.gpu.architecture)
    plan.launch(from_keys, spec, _blocks(boundaries), flags, keys)
    return flags


def _heads_from_offsets(plan: Recorder, segments: Segments, reverse: bool) -> int:
    offsets, used = segments.boundaries, segments.length // 8 + 1
    if used <= _ONE_BLOCK_BYTES and offsets.size <= _ONE_BLOCK_OFFSETS:
        flags, uncleared, blocks = plan.scratch(used + _PADDING_BYTES), used, 1
    else:
        flags, uncleared, blocks = plan.zeroed(used + _PADDING_BYTES), 0, _blocks(offsets)
    cuts = Offsets(vector(offsets), segments.length, int(reverse))
    report = plan.report(segments.fault)
    plan.launch(from_offsets, offsets.dtype, blocks, flags, uncleared, cuts, report)
    return flags


def _blocks(array: Array) -> int:
    return -(-array.size // (THREADS * ITEMS))


@device
def block_start() -> int64:
    return int64(cuda.blockIdx.x) * (THREADS * ITEMS)


@device
def address_in_block(vector: Vector, index: int32) -> int64:
    """`address_at` the block's element `index`, with less 64-bit arithmetic."""
    start = vector.address + block_start() * vector.stride
    last = int32(min(vector.length - 1 - block_start(), THREADS * ITEMS))
    return start + min(int32(index), last) * vector.stride


@device
def address_at(vector: Vector, index: int64) -> int64:
    """The address of element `index`, or of the last element if that is nearer."""
    return vector.address + min(index, vector.length - 1) * vector.stride


def from_keys(spec: KeysSpec) -> Kernel:
    (Key,) = stored_types((spec.dtype,))
    differ = compiled_difference_test(spec.dtype, False, dialect(spec.architecture))

    @cuda.jit
    def heads_from_keys(flags: int64, keys: Vector) -> None:
        """Writes whole words, past the end too. The scan knows that element 0 is a head."""
        previous, current = registers(Key, ITEMS), registers(Key, ITEMS)
        thread, first = thread_index(), int32(0 if block_start() == 0 else -1)
        for item in unrolled(ITEMS):
            index = int32(item * THREADS + thread)
            previous[item] = load(address_in_block(keys, max(int32(index - 1), first)), Key)
            current[item] = load(address_in_block(keys, index), Key)
        words = flags + (block_start() >> 3) + (thread >> 3)
        for item in unrolled(ITEMS):
            word = ballot(differ(previous[item], current[item]))
            if thread & 31 == 0:
                store(words + item * (THREADS >> 3), word)

    return Kernel(heads_from_keys, (0, Vector()), THREADS)


def from_offsets(dtype: DType) -> Kernel:
    (Offset,) = stored_types((dtype,))

    @device
    def set_bits(flags: int64, word: int64, bits: uint32) -> None:
        if word >= 0:
            cuda.atomic.or_(atomic_reference(flags + 4 * word, uint32), 0, bits)

    @device
    def mark_heads(flags: int64, segments: Offsets, first: int64) -> bool:
        """Flag `ITEMS` segments from `first` on, and return whether their offsets are in order.

        Neighbouring segments often share a word, and then need only one atomic between them.
        """
        bounds = registers(Offset, _BOUNDARIES)
        for item in unrolled(_BOUNDARIES):
            bounds[item] = load(address_at(segments.offsets, first + item), Offset)
        word, bits, in_order = int64(-1), uint32(0), True
        for item in unrolled(ITEMS):
            start, end = int64(bounds[item]), int64(bounds[item + 1])
            in_order &= start <= end
            head = int64(-1)
            if (start >= 0) & (start < end) & (end <= segments.size):  # bad ones lead outside
                head = segments.size - end if segments.reverse else start
            if head >> 5 != word:
                set_bits(flags, word, bits)
                word, bits = head >> 5, uint32(0)
            bits = uint32(bits | 1 << (head & 31))
        set_bits(flags, word, bits)
        return in_order

    @cuda.jit
    def heads_from_offsets(
        flags: int64, uncleared: int64, segments: Offsets, report: Report
    ) -> None:
        """Only a launch of one block may be given `uncleared` bytes of flags, to clear first."""
        thread, offsets = thread_index(), segments.offsets
        for byte in range(8 * thread, uncleared, 8 * THREADS):
            store(flags + byte, int64(0))
        cuda.syncthreads()
        own, are_good = block_start() + thread * ITEMS, True
        if own == 0:
            first = int64(load(offsets.address, Offset))
            last = int64(load(address_at(offsets, offsets.length), Offset))
            are_good = (first == 0) & (last == segments.size)
        for segment in range(own, offsets.length, int64(cuda.gridDim.x) * (THREADS * ITEMS)):
            are_good &= mark_heads(flags, segments, segment)
        if not are_good:
            send(report)

    return Kernel(heads_from_offsets, (0, 0, Offsets(Vector(), 0, 0), Report()), THREADS)
