"""The steps that a recurrence's backward scan leaves out. See `functions/adjoint.py`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from numba import cuda, int64, uint32

from numba_scan.core import dtypes
from numba_scan.core.array import Array
from numba_scan.core.dtypes import DType
from numba_scan.cuda.arguments import Lines, element, lines, no_lines
from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import load, store
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.operators.casts import reader, stored_types, working_type, writer

THREADS = 128


class AdjointArrays(NamedTuple):
    adjoint: Lines
    products: Lines
    a: Lines
    g: Lines
    starts: Lines  # with address 0 if there is no initial value


class AdjointSpec(NamedTuple):
    dtype: DType  # of `g` and the results
    factors: DType
    architecture: int


def finish_adjoint(plan: Recorder, arrays: Sequence[Array], heads: int) -> None:
    dtype, (outer, length, inner), _ = arrays[0].layout
    given = *map(lines, arrays), no_lines()
    words = -(-length // 32) if heads else 1
    spec = AdjointSpec(dtype, arrays[2].dtype, plan.gpu.architecture)
    count = outer * words * inner
    blocks = -(-count // THREADS)
    plan.launch(build, spec, blocks, given[:5], heads, count, words, length, inner)


def build(spec: AdjointSpec) -> Kernel:
    wide, language = dtypes.accumulated(spec.dtype), dialect(spec.architecture)
    Value, Factor, Start = stored_types((spec.dtype, spec.factors, wide))
    read, read_factor = reader(spec.dtype, wide, language), reader(spec.factors, wide, language)
    write, number = writer(spec.dtype, spec.dtype, language), working_type(wide)

    @device
    def at(array: Lines, line: tuple[int64, int64], along: int64) -> int64:
        return element(array, line[0], along, line[1])[0]

    @device
    def store_product(
        arrays: AdjointArrays, line: tuple[int64, int64], position: int64, value: Any
    ) -> None:
        product = number(0)
        if arrays.starts.addresses[0]:
            product = value * load(at(arrays.starts, line, position), Start)
        store(at(arrays.products, line, position), write(product))

    @cuda.jit
    def finish_adjoint_segments(
        arrays: AdjointArrays,
        heads: int64,
        count: int64,
        words: int64,
        length: int64,
        columns: int64,
    ) -> None:
        """Each thread takes one word of head flags on one line. A segment ends before each head."""
        thread = int64(cuda.blockIdx.x) * THREADS + thread_index()
        if thread >= count:
            return
        rest, inner = divide(thread, columns)
        outer, word = divide(rest, words)
        line, last = (int64(outer), int64(inner)), length - 1
        flags = int64(load(heads + 4 * word, uint32)) if heads else int64(0)

        if word == words - 1:
            value = read(load(at(arrays.g, line, last), Value))
            if last > 0 and not flags >> (last & 31) & 1:
                factor = read_factor(load(at(arrays.a, line, last - 1), Factor))
                value += factor * read(load(at(arrays.adjoint, line, last - 1), Value))
            store(at(arrays.adjoint, line, last), write(value))
            store_product(arrays, line, last, value)

        end = int64(32 * word - 1)
        while flags != 0 and end < last:
            if flags & 1 and end >= 0:
                value = read(load(at(arrays.adjoint, line, end), Value))
                store_product(arrays, line, end, value)
            flags >>= 1
            end += 1

    return Kernel(
        finish_adjoint_segments, (AdjointArrays(*[no_lines()] * 5), 0, 0, 0, 0, 0), THREADS
    )
