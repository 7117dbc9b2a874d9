"""The passes that a block makes over its row of logits. The whole block calls each."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
from numba import cuda, float32, int32, uint32

from numba_scan.core import dtypes
from numba_scan.core.dtypes import DType
from numba_scan.core.keys import KeyOrder, inverse_function, key_orders
from numba_scan.cuda.block.reductions import block_minimizer
from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.indexing import thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import registers, shared, shared_add
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import reinterpret
from numba_scan.cuda.sample.tally import Table, add_mantissa
from numba_scan.cuda.sample.weights import DEEPEST, DEPTH_BITS, bin_of, mantissa_of
from numba_scan.cuda.select import strips as reading
from numba_scan.cuda.select.candidates import Candidates, candidate_list
from numba_scan.cuda.select.radix import Bracket, radix_select
from numba_scan.cuda.select.strips import Row, before
from numba_scan.cuda.select.tuning import Shape
from numba_scan.cuda.select.winners import winner_function
from numba_scan.operators import casts


class SampleSpec(NamedTuple):
    dtype: DType
    shape: Shape  # which holds as many candidates as it has bins
    architecture: int


class Scale(NamedTuple):
    """How a row's logits become weights."""

    greatest: Any
    halvings: Any  # of a weight, as its logit falls by 1
    top_shift: int


class Weighing(NamedTuple):
    """A row's strips, for a radix selection that also adds up each bin's mantissas."""

    total: int
    scale: Scale
    table: Table


class Passes(NamedTuple):
    value_of: Callable[..., Any]  # (radix key) -> its logit
    least_key: Callable[..., Any]
    by_depth: Callable[..., int]
    by_key: Callable[..., Any]  # the `histogram` of `radix_select`
    bin_bracket: Callable[..., Bracket]
    collect: Callable[..., int]


def logit_order(dtype: DType) -> KeyOrder:
    """NaN comes first, where the search for the greatest key finds it. The padding is -inf."""
    return key_orders(dtype, descending=True, nan_first=True)[0]


@device
def depth_of(logit: Any, scale: Scale) -> float32:
    return float32((scale.greatest - logit) * scale.halvings)


def passes(spec: SampleSpec) -> Passes:
    (dtype, shape, architecture), order = spec, logit_order(spec.dtype)
    keys, Stored = order.format, numba.from_dtype(dtypes.storage(dtype))
    Raw, Key, THREADS, COARSER = (
        keys.raw_type,
        keys.radix_type,
        shape.threads,
        DEPTH_BITS - shape.digit_bits,
    )
    STRIP, LONG_STRIP = reading.strip_length(keys), reading.long_strip_length(keys)
    decode, raw_of = (
        casts.reader(dtype, dtype, dialect(architecture)),
        inverse_function(keys, device),
    )
    load_raw, winner_of = reading.strip_loader(keys, STRIP), winner_function(keys, architecture)
    block_minima, (append, sort) = (
        block_minimizer(Key, architecture),
        candidate_list(keys, shape, uint32),
    )

    @device
    def logit_of(raw: Any) -> Any:
        return decode(reinterpret(Raw(raw), Stored))

    @device
    def value_of(key: Any) -> Any:
        return logit_of(raw_of(Key(Raw(~key))))

    @device
    def least_key(row: Row) -> Any:
        least = Key(Raw(-1))
        for start in range(thread_index() * LONG_STRIP, row.end, THREADS * LONG_STRIP):
            least = min(least, winner_of(row, start))
        return block_minima(least, least, shared(Key, 64))[0]

    @device
    def by_depth(row: Row, scale: Scale, limit: float32, table: Table) -> int32:
        """Fill a clear table. Returns how many of this thread's keys are no deeper than a limit."""
        strip, shallow = registers(Key, STRIP), int32(0)
        for start in range(thread_index() * STRIP, row.end, THREADS * STRIP):
            load_raw(row, start, strip)
            for item in unrolled(STRIP):
                depth = depth_of(logit_of(strip[item]), scale)
                if depth < float32(DEEPEST):
                    index = int32(bin_of(depth) >> COARSER)
                    shared_add(table.keys, index, 1)
                    add_mantissa(table, index, mantissa_of(depth, scale.top_shift))
                    shallow = int32(shallow + (depth <= limit))
        return shallow

    @device
    def weigh(strips: Weighing, digit: Any, key: Any) -> None:
        depth = depth_of(value_of(key), strips.scale)
        add_mantissa(strips.table, int32(digit), mantissa_of(depth, strips.scale.top_shift))

    by_key, _, bin_bracket = radix_select(
        keys, shape, uint32, device(lambda _, index: index), weigh
    )

    @device
    def collect(row: Row, bracket: Bracket, found: Candidates) -> int32:
        """List the keys of a bracket in their order, and return how many there are."""
        strip = registers(Key, STRIP)
        greatest, least = value_of(Key(bracket.low)), value_of(Key(bracket.high))
        if thread_index() == 0:
            found.length[0] = 0
        cuda.syncthreads()
        for start in range(thread_index() * STRIP, row.end, THREADS * STRIP):
            load_raw(row, start, strip)
            inside = uint32(0)
            for item in unrolled(STRIP):
                if (logit_of(strip[item]) >= least) & (logit_of(strip[item]) <= greatest):
                    inside = uint32(inside | 1 << item)
            if inside:
                inside = uint32(
                    inside & before(bracket.last + 1, start) & ~before(bracket.first, start)
                )
                append(found, row, start, inside)
        cuda.syncthreads()
        length = found.length[0]
        sort(found, length)
        return length

    return Passes(value_of, least_key, by_depth, by_key, bin_bracket, collect)
