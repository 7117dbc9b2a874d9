"""NumPy's unsafe casts, as functions to compile into a kernel's loads and stores.

A value is either *stored* or *working*: see `dtypes.storage` and `dtypes.working`. Each maker
returns None where there is nothing to do.
"""

from typing import Any

import numba
import numpy as np
from numba import float32, float64, int64, uint8, uint16, uint32, uint64

from numba_scan.core import dtypes
from numba_scan.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType
from numba_scan.operators.dialect import Compiled, Dialect

NOT_A_TIME = np.iinfo(np.int64).min
# Integers under names of their own, by which a GPU's loads know to read no memory.
POSITION_TYPES = {
    dtype: numba.types.Integer(f"position{8 * dtype.itemsize}", 8 * dtype.itemsize, signed=True)
    for dtype in dtypes.POSITIONS
}


def working_type(dtype: DType) -> Any:
    return numba.from_dtype(dtypes.working(dtype))


def stored_types(of: tuple[DType, ...]) -> Any:
    """The Numba type of a tuple with one stored element of each dtype."""
    kinds = [POSITION_TYPES.get(dtype) or numba.from_dtype(dtypes.storage(dtype)) for dtype in of]
    return numba.types.Tuple(kinds)


def decoder(dtype: DType, dialect: Dialect) -> Compiled | None:
    """Stored to working."""
    reinterpret = dialect.reinterpret
    if dtype == FLOAT16:
        return dialect.from_float16
    if dtype == BFLOAT16:
        return dialect.jit(lambda bits: reinterpret(uint32(uint32(bits) << 16), float32))
    if dtype.kind == "b":
        return dialect.jit(lambda byte: uint8(byte != 0))
    return None


def encoder(dtype: DType, dialect: Dialect) -> Compiled | None:
    """Working to stored."""
    reinterpret = dialect.reinterpret

    def round_to_bfloat16(value: float32) -> uint16:
        bits = reinterpret(value, uint32)
        nearest_even = uint16((bits + uint32(0x7FFF) + ((bits >> 16) & uint32(1))) >> 16)
        return nearest_even if value == value else uint16(0x7FFF)

    if dtype == BFLOAT16:
        return dialect.to_bfloat16 or dialect.jit(round_to_bfloat16)
    return dialect.to_float16 if dtype == FLOAT16 else None


def converter(source: DType, target: DType, dialect: Dialect) -> Compiled | None:
    """A working value of `source` to the working value of its cast to `target`."""
    if source == target:
        return None
    jit, to = dialect.jit, working_type(target)
    if target.kind == "b":
        zero = working_type(source)(0)
        return jit(lambda value: uint8(value != zero))
    if source.kind == "c" and target.kind != "c":
        part = np.dtype(f"f{source.itemsize // 2}")
        return dialect.chain(jit(lambda value: value.real), converter(part, target, dialect))
    if target in dtypes.HALVES:
        narrow = (
            _round_to_odd(dialect) if source == np.float64 else converter(source, FLOAT32, dialect)
        )
        return dialect.chain(narrow, encoder(target, dialect), decoder(target, dialect))
    if dtypes.kind(source) == "f":
        if target == np.uint64:  # a negative float wraps, as it does in NumPy on x86
            return jit(lambda value: uint64(int64(value)) if value < float32(0) else uint64(value))
        if target.kind in "mM":
            return jit(lambda value: int64(value) if value == value else NOT_A_TIME)
        if target.kind in "iu":
            return jit(lambda value: to(int64(value)))
    return jit(lambda value: to(value))


def _round_to_odd(dialect: Dialect) -> Compiled:
    """float64 to float32, in the one way that a second rounding to 16 bits cannot spoil."""
    reinterpret = dialect.reinterpret

    def narrow(value: float64) -> float32:
        nearest = float32(value)
        toward_zero = uint32(reinterpret(nearest, uint32) - uint32(abs(nearest) > abs(value)))
        return reinterpret(uint32(toward_zero | uint32(nearest != value)), float32)

    return dialect.jit(narrow)


def reader(source: DType, dtype: DType, dialect: Dialect) -> Compiled:
    """A stored `source` to a working `dtype`."""
    return dialect.chain(decoder(source, dialect), converter(source, dtype, dialect))


def writer(dtype: DType, target: DType, dialect: Dialect) -> Compiled:
    """A working `dtype` to a stored `target`."""
    rounded = None
    if dtype in dtypes.HALVES and dtype != target:  # it was accumulated in float32
        rounded = converter(FLOAT32, dtype, dialect)
    return dialect.chain(rounded, converter(dtype, target, dialect), encoder(target, dialect))
