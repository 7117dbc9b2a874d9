"""Copy or fill a strided array, with a cast. Only for layouts that no other kernel can take."""

from typing import Any, NamedTuple

from numba import cuda, int64

from numba_scan.core.dtypes import DType
from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.indexing import divide
from numba_scan.cuda.ptx.memory import load, registers, store
from numba_scan.cuda.ptx.words import reinterpret
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.operators.casts import encoder, reader, stored_types

THREADS = 256
ITEMS = 4


class CopySpec(NamedTuple):
    source: DType
    target: DType
    axes: int
    fill: bool  # the source is one value, passed as its bits in place of an address
    architecture: int


class Axis(NamedTuple):
    length: int
    target_stride: int
    source_stride: int


def build(spec: CopySpec) -> Kernel:
    language = dialect(spec.architecture)
    (Source,) = stored_types((spec.source,))
    INNER_AXES, FILL = spec.axes - 1, spec.fill
    cast = language.chain(
        reader(spec.source, spec.target, language), encoder(spec.target, language)
    )

    @cuda.jit
    def copy(target: int64, source: Any, size: int64, axes: Any) -> None:
        """`axes` run from the innermost out. `source` is (address, 0), or a value's two halves."""
        first = int64(cuda.blockIdx.x) * (THREADS * ITEMS) + cuda.threadIdx.x
        values, places = registers(Source, ITEMS), registers(int64, ITEMS)
        for item in range(ITEMS):
            index = min(first + item * THREADS, size - 1)
            to, at = target, source[0]
            for level in range(INNER_AXES):
                index, position = divide(index, axes[level].length)
                to += position * axes[level].target_stride
                at += position * axes[level].source_stride
            places[item] = to + index * axes[INNER_AXES].target_stride
            at += index * axes[INNER_AXES].source_stride
            values[item] = reinterpret(source, Source) if FILL else load(at, Source)
        for item in range(ITEMS):
            if first + item * THREADS < size:
                store(places[item], cast(values[item]))

    return Kernel(copy, (0, (0, 0), 0, (Axis(0, 0, 0),) * spec.axes), THREADS)
