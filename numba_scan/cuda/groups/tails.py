"""Kernels that read a length from the GPU's memory, and work up to it or from it on.

Their target is dense, and is seen as (outer, size, inner). The length is along the middle axis.
"""

from typing import NamedTuple

from numba import cuda, int64

from numba_scan.core.dtypes import DType
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import load, store
from numba_scan.cuda.ptx.words import reinterpret
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.scan.head_flags import Strided
from numba_scan.cuda.scan.spec import stream_waiter
from numba_scan.cuda.tuning import hardware
from numba_scan.operators.casts import stored_types

THREADS = 256


class TailSpec(NamedTuple):
    element: DType
    number: DType  # of the length and the indices
    architecture: int


class Target(NamedTuple):
    address: int = 0
    outer: int = 0
    size: int = 0
    inner: int = 0
    length: int = 0  # its address


@device
def _own_numbers(count: int64) -> range:
    first = int64(cuda.blockIdx.x) * THREADS + thread_index()
    return range(first, count, int64(cuda.gridDim.x) * THREADS)


def build_pad(spec: TailSpec) -> Kernel:
    (Element, Index), BYTES = stored_types((spec.element, spec.number)), spec.element.itemsize
    wait_for_stream = stream_waiter(spec.architecture)

    @cuda.jit
    def pad(target: Target, bits: tuple[int, int]) -> None:
        wait_for_stream()
        kept = min(int64(load(target.length, Index)), target.size) * target.inner
        padding = target.size * target.inner - kept
        for number in _own_numbers(target.outer * padding):
            outer = divide(number, padding)[0]
            store(
                target.address + (number + (outer + 1) * kept) * BYTES, reinterpret(bits, Element)
            )

    return Kernel(
        pad, (Target(), (0, 0)), THREADS, starts_early=hardware(spec.architecture).starts_early
    )


def build_take(spec: TailSpec) -> Kernel:
    Element, Index = stored_types((spec.element, spec.number))
    BYTES, INDEX_BYTES = spec.element.itemsize, spec.number.itemsize

    @cuda.jit
    def take(target: Target, source: Strided, indices: int64) -> None:
        kept = min(int64(load(target.length, Index)), target.size)
        for number in _own_numbers(target.outer * kept * target.inner):
            line, inner = divide(number, target.inner)
            outer, along = divide(line, kept)
            place = int64(load(indices + along * INDEX_BYTES, Index))
            start = source.address + outer * source.outer + inner * source.inner
            result = (outer * target.size + along) * target.inner + inner
            store(target.address + result * BYTES, load(start + place * source.along, Element))

    return Kernel(take, (Target(), Strided(0, 0, 0, 0), 0), THREADS)
