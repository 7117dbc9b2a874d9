"""Kernels that move elements along the middle axis of (outer, length, inner), by indices."""

from typing import NamedTuple

from numba import cuda, int32, int64

from numba_scan.core.dtypes import DType
from numba_scan.cuda.arguments import Lines, element, no_lines
from numba_scan.cuda.block.keys import RAW_TYPES
from numba_scan.cuda.dialect import stream_waiter
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx.memory import load, load_if, load_once, registers, shared, store, store_if
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import reinterpret, same_type
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.tuning import hardware
from numba_scan.operators.casts import stored_types

THREADS, ITEMS = 256, 4


class MoveSpec(NamedTuple):
    source_size: int  # of an element, in bytes
    target_size: int  # which is more for unsigned integers that are widened
    number: DType  # of the indices, and of a length in the GPU's memory
    architecture: int


class Extent(NamedTuple):
    """The shape that a kernel works through."""

    outer: int = 0
    along: int = 0
    inner: int = 0
    length: int = 0  # the address of a number that cuts `along` short, or 0


def build_move(spec: MoveSpec) -> Kernel:
    Source, Target = RAW_TYPES[spec.source_size], RAW_TYPES[spec.target_size]
    (Index,) = stored_types((spec.number,))

    @cuda.jit
    def move(
        target: Lines, source: Lines, indices: Lines, extent: Extent, limit: int64, scatters: int64
    ) -> None:
        """The indices point into the target if it `scatters`, and else into the source.

        One that is not from 0 up to `limit` is passed over.
        """
        count = (
            min(int64(load(extent.length, Index)), extent.along) if extent.length else extent.along
        )
        size, nothing = extent.outer * count * extent.inner, reinterpret((0, 0), Source)
        values, addresses = registers(Source, ITEMS), registers(int64, ITEMS)
        first = int64(cuda.blockIdx.x) * (THREADS * ITEMS) + thread_index()
        while first < size:
            for item in unrolled(ITEMS):
                row, inner = divide(min(first + item * THREADS, size - 1), extent.inner)
                outer, own = divide(row, count)
                index = int64(load(element(indices, outer, own, 0)[0], Index))
                is_moved = (index >= 0) & (index < limit) & (first + item * THREADS < size)
                to, at = (index, own) if scatters else (own, index)
                values[item] = load_if(is_moved, element(source, outer, at, inner)[0], nothing)
                addresses[item] = element(target, outer, to, inner)[0] if is_moved else 0
            for item in unrolled(ITEMS):
                value = same_type(values[item], reinterpret((0, 0), Target))
                store_if(addresses[item] != 0, addresses[item], value)
            first += int64(cuda.gridDim.x) * (THREADS * ITEMS)

    return Kernel(move, (*[no_lines()] * 3, Extent(), 0, 0), THREADS)


def build_bucket_scatter(spec: tuple[MoveSpec, int]) -> Kernel:
    (SOURCE, TARGET, index, _), BUCKET = spec
    Source, Target, Index = (RAW_TYPES[size] for size in (SOURCE, TARGET, index.itemsize))
    EACH, INDEX = BUCKET // THREADS, index.itemsize

    @cuda.jit
    def bucket_scatter(target: int64, source: int64, indices: int64, count: int64) -> None:
        """`target[indices] = source`, where the indices move nothing out of a block's bucket."""
        bucket, start = shared(Source, BUCKET), int64(cuda.blockIdx.x) * BUCKET
        slots, values = registers(int32, EACH), registers(Source, EACH)
        for item in unrolled(EACH):
            number = min(start + item * THREADS + thread_index(), count - 1)
            slots[item] = int32(load_once(indices + number * INDEX, Index)) & (BUCKET - 1)
            values[item] = load_once(source + number * SOURCE, Source)
        for item in unrolled(EACH):
            if start + item * THREADS + thread_index() < count:
                bucket[slots[item]] = values[item]
        cuda.syncthreads()
        for item in unrolled(EACH):
            slot = item * THREADS + thread_index()
            if start + slot < count:
                store(target + (start + slot) * TARGET, Target(bucket[slot]))

    return Kernel(bucket_scatter, (0, 0, 0, 0), THREADS, blocks_per_sm=3)


def build_pad(spec: MoveSpec) -> Kernel:
    Element, BYTES = RAW_TYPES[spec.target_size], spec.target_size
    (Index,) = stored_types((spec.number,))
    wait_for_stream = stream_waiter(spec.architecture)

    @cuda.jit
    def pad(target: int64, extent: Extent, bits: tuple[int, int]) -> None:
        """Fill a dense target from the length on."""
        wait_for_stream()
        kept = min(int64(load(extent.length, Index)), extent.along) * extent.inner
        padding = extent.along * extent.inner - kept
        for number in range(cuda.grid(1), extent.outer * padding, cuda.gridsize(1)):
            outer = divide(number, padding)[0]
            store(target + (number + (outer + 1) * kept) * BYTES, reinterpret(bits, Element))

    starts_early = hardware(spec.architecture).starts_early
    return Kernel(pad, (0, Extent(), (0, 0)), THREADS, starts_early=starts_early)
