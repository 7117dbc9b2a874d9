"""The last step of a quantile: NumPy's arithmetic on the two keys on either side of it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import cuda, float64, int64, uint64

from numba_scan.core import dtypes
from numba_scan.core.dtypes import DType
from numba_scan.core.problems import Formula
from numba_scan.cuda.dialect import dialect
from numba_scan.cuda.indexing import divide, thread_index
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.memory import load, store
from numba_scan.cuda.ptx.unroll import unrolled
from numba_scan.cuda.ptx.words import reinterpret
from numba_scan.cuda.runtime.compiler import Kernel
from numba_scan.cuda.select.fractions import Fraction, pair_among
from numba_scan.cuda.sort.short.segments import Segments, bounds
from numba_scan.operators import casts
from numba_scan.operators.casts import NOT_A_TIME

THREADS = 128
BATCH = 8  # the pairs of one launch


class InterpolateSpec(NamedTuple):
    source: DType
    target: DType
    formula: Formula
    is_ragged: bool
    architecture: int


class Table(NamedTuple):
    """Some keys of each row, or all of them, and their int64 indices. A NaN shows in the last."""

    keys: int = 0
    indices: int = 0
    rows: int = 0
    width: int = 0
    # The rest is for ragged rows. If they are not sorted whole, they have the picks of `rank.py`.
    are_picks: int = 0
    skips_nan: int = 0
    segments: Segments = Segments()


class Results(NamedTuple):
    values: int = 0
    indices: int = 0  # or 0
    weights: int = 0  # beside the indices of ragged rows
    total: int = 0


class Columns(NamedTuple):
    """A `RankPair`, by the columns of its keys in the table."""

    near: int = 0
    far: int = 0
    weight_bits: int = 0


class RaggedPair(NamedTuple):
    fraction: Fraction = Fraction()
    column: int = 0  # of its first pick


class Found(NamedTuple):
    """Where a quantile's keys are in the table."""

    near: int
    far: int
    weight: float
    last: int  # of the row's keys, or -1 if it has none


@device
def _distance(near: Any, far: Any) -> uint64:
    """Between two integers, which may not fit in their own type."""
    return uint64(max(near, far)) - uint64(min(near, far))


def _formula(spec: InterpolateSpec) -> Callable[..., Any]:
    """Make `combine(near, far, weight)`. Each step is rounded to the type that NumPy gives it.

    Where NumPy's sum or difference would not be finite, each key is weighted first.
    """
    source, target, language = spec.source, spec.target, dialect(spec.architecture)

    def cast(dtype: DType, to: DType) -> Any:
        return language.chain(casts.converter(dtype, to, language))

    widen, Result = cast(source, target), casts.working_type(target)
    Real = getattr(Result, "underlying_float", Result)
    round_key, round_result = (cast(dtypes.accumulated(d), d) for d in (source, target))
    from_float, from_unsigned = (cast(np.dtype(name), target) for name in ("float64", "uint64"))

    def take(near: Any, far: Any, weight: float64) -> Any:
        return widen(near)

    @device
    def halfway(near: Any, far: Any) -> Any:
        middle = (near + far) * Real(0.5)
        return middle if math.isfinite(middle) else near * Real(0.5) + far * Real(0.5)

    def mean(near: Any, far: Any, weight: float64) -> Any:
        return Result(halfway(widen(near), widen(far)))

    def mean_of_complex(near: Any, far: Any, weight: float64) -> Any:
        return complex(halfway(near.real, far.real), halfway(near.imag, far.imag))

    def mean_of_times(near: int64, far: int64, weight: float64) -> int64:
        floor = (near >> 1) + (far >> 1) + (near & far & 1)  # their sum may overflow
        return floor + ((near ^ far) & 1 if floor < 0 else 0)

    def lerp_floats(near: Any, far: Any, weight: float64) -> Any:
        if near == far:
            return widen(near)
        difference = round_key(far - near)
        if math.isfinite(difference):
            return widen(near) + round_result(widen(difference) * from_float(weight))
        return from_float(float64(near) * (1 - weight) + float64(far) * weight)

    def lerp_integers(near: Any, far: Any, weight: float64) -> Any:
        step = round_result(from_unsigned(_distance(near, far)) * from_float(weight))
        return widen(near) + (step if near <= far else -step)

    def lerp_times(near: int64, far: int64, weight: float64) -> int64:
        step = int64(uint64(float64(_distance(near, far)) * weight))
        return near + step if near <= far else near - step

    kind = dtypes.kind(source)
    if spec.formula == "take":
        return device(take)
    if kind in "mM":
        return device(mean_of_times if spec.formula == "mean" else lerp_times)
    if spec.formula == "mean":
        return device(mean_of_complex if kind == "c" else mean)
    return device(lerp_floats if kind == "f" else lerp_integers)


def build(spec: InterpolateSpec) -> Kernel:
    source, target, language = spec.source, spec.target, dialect(spec.architecture)
    Stored, SIZE = numba.from_dtype(dtypes.storage(source)), source.itemsize
    TARGET_SIZE, IS_TIME = target.itemsize, source.kind in "mM"
    decode, combine = casts.reader(source, source, language), _formula(spec)
    widen = language.chain(casts.converter(source, target, language))
    encode = casts.writer(target, target, language)

    nothing = (
        np.int64(NOT_A_TIME)
        if IS_TIME
        else dtypes.working(target).type(np.nan if dtypes.kind(target) in "fc" else 0)
    )

    @device
    def key_at(table: Table, index: int64) -> Any:
        return decode(load(table.keys + index * SIZE, Stored))

    @device
    def is_nan(key: Any) -> bool:
        return key != key or (IS_TIME and key == NOT_A_TIME)

    @device
    def in_even_rows(table: Table, row: int64, pair: Columns) -> Found:
        first, weight = row * table.width, reinterpret(pair.weight_bits, float64)
        return Found(first + pair.near, first + pair.far, weight, first + table.width - 1)

    @device
    def in_ragged_rows(table: Table, row: int64, pair: RaggedPair) -> Found:
        if table.are_picks:
            first = row * table.width + pair.column
            count = load(table.indices + 8 * (first + 2), int64)
            near, far, weight = pair_among(count, pair.fraction)
            return Found(first + (near > far), first + (far > near), weight, first if count else -1)
        first, end = bounds(table.segments, row)
        if table.segments.offsets:  # bad ones could lead anywhere
            first, end = max(first, 0), min(end, table.segments.length)
        low = first if table.skips_nan and first < end and is_nan(key_at(table, end - 1)) else end
        while low < end:  # NaN comes last, so search for the first one
            middle = (low + end) >> 1
            low, end = (low, middle) if is_nan(key_at(table, middle)) else (middle + 1, end)
        near, far, weight = pair_among(end - first, pair.fraction)
        return Found(first + near, first + far, weight, end - 1 if first < end else -1)

    find, Pair = (in_ragged_rows, RaggedPair) if spec.is_ragged else (in_even_rows, Columns)

    @cuda.jit
    def interpolate(table: Table, results: Results, batch: Any) -> None:
        slot = int64(cuda.blockIdx.x) * THREADS + thread_index()
        if slot >= results.total:
            return
        number, row = divide(slot, table.rows)
        pair = batch[0]
        for other in unrolled(BATCH):  # an index that is not a constant would need local memory
            if other == number:
                pair = batch[other]

        near, far, weight, last = find(table, row, pair)
        if last < 0:
            result = nothing
        elif is_nan(key_at(table, last)):
            result = widen(key_at(table, last))
        else:
            result = combine(key_at(table, near), key_at(table, far), weight)
        store(results.values + slot * TARGET_SIZE, encode(result))

        if results.indices:
            target = results.indices + 8 * (2 * number * table.rows + row)
            store(target, load(table.indices + 8 * near, int64) if last >= 0 else 0)
            store(target + 8 * table.rows, load(table.indices + 8 * far, int64) if last >= 0 else 0)
        if results.weights:
            store(results.weights + 8 * slot, weight)

    return Kernel(interpolate, (Table(), Results(), (Pair(),) * BATCH), THREADS)
