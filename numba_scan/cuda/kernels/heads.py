"""Kernels that mark where segments start, in a bitmap that the scan kernel reads.

Going through a bitmap makes the scan's work the same for any mix of segment lengths.
"""

from typing import NamedTuple

from numba import cuda, int32, int64, uint32

from numba_scan.core.dtypes import DType
from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import ballot
from numba_scan.cuda.ptx.memory import atomic_reference, load, registers, store
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.operators.casts import NOT_A_TIME, reader, stored_types

THREADS = 128
ITEMS = 8
_BOUNDARIES = ITEMS + 1


class Vector(NamedTuple):
    """A one-dimensional array."""

    address: int
    stride: int
    length: int


class Segments(NamedTuple):
    offsets: Vector
    size: int  # of the array that they cut up
    reverse: int


class KeysSpec(NamedTuple):
    dtype: DType
    architecture: int


_VECTOR = Vector(0, 0, 0)
_SEGMENTS = Segments(_VECTOR, 0, 0)


@device
def block_start() -> int64:
    return int64(cuda.blockIdx.x) * (THREADS * ITEMS)


@device
def address_in_block(vector: Vector, index: int32) -> int64:
    """The address of the block's element `index`, or of the last element if that is nearer."""
    start = vector.address + block_start() * vector.stride
    last = int32(min(vector.length - 1 - block_start(), THREADS * ITEMS))
    return start + min(int32(index), last) * vector.stride


@device
def head_of(segments: Segments, start: int64, end: int64) -> int64:
    """A segment's first element in the scan's order. -1 if it is empty, or makes no sense."""
    head = segments.size - end if segments.reverse else start
    return head if (start >= 0) & (start < end) & (end <= segments.size) else -1


def from_keys(spec: KeysSpec) -> Kernel:
    (Key,) = stored_types((spec.dtype,))
    decode = reader(spec.dtype, spec.dtype, dialect(spec.architecture))
    if spec.dtype.kind in "mM":
        differ = device(lambda left, right: (left != right) | (left == NOT_A_TIME))
    else:
        differ = device(lambda left, right: decode(left) != decode(right))

    @cuda.jit
    def heads_from_keys(bitmap: int64, keys: Vector) -> None:
        """Writes the bits of whole blocks. The scan takes element 0 for a head by itself."""
        previous, current = registers(Key, ITEMS), registers(Key, ITEMS)
        thread, first = thread_index(), int32(0 if block_start() == 0 else -1)
        for item in unrolled(ITEMS):
            index = int32(item * THREADS + thread)
            previous[item] = load(address_in_block(keys, max(int32(index - 1), first)), Key)
            current[item] = load(address_in_block(keys, index), Key)
        words = bitmap + (block_start() >> 3) + (thread >> 3)
        for item in unrolled(ITEMS):
            word = ballot(differ(previous[item], current[item]))
            if thread & 31 == 0:
                store(words + item * (THREADS >> 3), word)

    return Kernel(heads_from_keys, (0, _VECTOR), THREADS)


def from_offsets(dtype: DType) -> Kernel:
    (Offset,) = stored_types((dtype,))

    @device
    def set_bits(bitmap: int64, word: int64, bits: uint32) -> None:
        if word >= 0:
            cuda.atomic.or_(atomic_reference(bitmap + 4 * word, uint32), 0, bits)

    @cuda.jit
    def heads_from_offsets(bitmap: int64, segments: Segments) -> None:
        """The bitmap starts cleared. A thread takes neighbouring segments, which share words."""
        offsets = registers(Offset, _BOUNDARIES)
        for item in unrolled(_BOUNDARIES):
            index = int32(thread_index() * ITEMS + item)
            offsets[item] = load(address_in_block(segments.offsets, index), Offset)
        word, bits = int64(-1), uint32(0)
        for item in unrolled(ITEMS):
            head = head_of(segments, int64(offsets[item]), int64(offsets[item + 1]))
            if head >> 5 != word:
                set_bits(bitmap, word, bits)
                word, bits = head >> 5, uint32(0)
            bits = uint32(bits | 1 << (head & 31))
        set_bits(bitmap, word, bits)

    return Kernel(heads_from_offsets, (0, _SEGMENTS), THREADS)


def spread(dtypes: tuple[DType, DType]) -> Kernel:
    """`dtypes` are those of the offsets and of the values."""
    Offset, Value = stored_types(dtypes)

    @cuda.jit
    def spread_to_heads(target: Vector, values: Vector, segments: Segments) -> None:
        """Write each segment's value at its head. `target` runs in the scan's order."""
        for item in unrolled(ITEMS):
            index = int32(item * THREADS + thread_index())
            start = int64(load(address_in_block(segments.offsets, index), Offset))
            end = int64(load(address_in_block(segments.offsets, int32(index + 1)), Offset))
            head = head_of(segments, start, end)
            if head >= 0:
                value = load(address_in_block(values, index), Value)
                store(target.address + head * target.stride, value)

    return Kernel(spread_to_heads, (_VECTOR, _VECTOR, _SEGMENTS), THREADS)
