"""The steps that a recurrence's backward scan leaves out. See `functions/adjoint.py`."""

from typing import Any, NamedTuple

from numba import cuda, int64, uint32

from numba_scan.core import dtypes
from numba_scan.core.dtypes import DType
from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import load, store
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.operators.casts import reader, stored_types, working_type, writer

THREADS = 128


class Lines(NamedTuple):
    """The address and the strides of an array of shape (outer, length, inner)."""

    address: int
    outer: int
    along: int
    inner: int


class Arrays(NamedTuple):
    adjoint: Lines
    products: Lines
    a: Lines
    g: Lines
    starts: Lines  # with address 0 if there is no initial value


class Spec(NamedTuple):
    dtype: DType  # of `g` and the results
    factors: DType
    architecture: int


ABSENT = Lines(0, 0, 0, 0)


def build(spec: Spec) -> Kernel:
    wide, language = dtypes.accumulated(spec.dtype), dialect(spec.architecture)
    Value, Factor, Start = stored_types((spec.dtype, spec.factors, wide))
    read, read_factor = reader(spec.dtype, wide, language), reader(spec.factors, wide, language)
    write, number = writer(spec.dtype, spec.dtype, language), working_type(wide)

    @device
    def element(array: Lines, line: tuple[int64, int64], along: int64) -> int64:
        return array.address + line[0] * array.outer + along * array.along + line[1] * array.inner

    @device
    def store_product(arrays: Arrays, line: tuple[int64, int64], place: int64, value: Any) -> None:
        product = number(0)
        if arrays.starts.address:
            product = value * load(element(arrays.starts, line, place), Start)
        store(element(arrays.products, line, place), write(product))

    @cuda.jit
    def finish_adjoint_segments(
        arrays: Arrays, heads: int64, count: int64, words: int64, length: int64, columns: int64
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
            value = read(load(element(arrays.g, line, last), Value))
            if last > 0 and not flags >> (last & 31) & 1:
                factor = read_factor(load(element(arrays.a, line, last - 1), Factor))
                value += factor * read(load(element(arrays.adjoint, line, last - 1), Value))
            store(element(arrays.adjoint, line, last), write(value))
            store_product(arrays, line, last, value)

        end = int64(32 * word - 1)
        while flags != 0 and end < last:
            if flags & 1 and end >= 0:
                value = read(load(element(arrays.adjoint, line, end), Value))
                store_product(arrays, line, end, value)
            flags >>= 1
            end += 1

    return Kernel(finish_adjoint_segments, (Arrays(*[ABSENT] * 5), 0, 0, 0, 0, 0), THREADS)
