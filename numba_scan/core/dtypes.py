"""The element types that the kernels take, and how kernels hold them."""

from typing import Any

import numpy as np

DType = np.dtype[Any]

# NumPy has no bfloat16. The adapters translate each library's own to and from this stand-in.
BFLOAT16: DType = np.dtype([("bfloat16", np.uint16)])
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
HALVES = (FLOAT16, BFLOAT16)
INDEX: DType = np.dtype(np.int64)
# Arrays of these take no memory. They lie at address 0, and each element is its own number.
POSITIONS: tuple[DType, DType] = np.dtype([("position", "i4")]), np.dtype([("position", "i8")])


def kind(dtype: DType) -> str:
    """`dtype.kind`, with bfloat16 among the floats."""
    return "f" if dtype == BFLOAT16 else dtype.kind


def name(dtype: DType) -> str:
    """What an error message calls `dtype`."""
    return "bfloat16" if dtype == BFLOAT16 else str(dtype)


def native(dtype: DType) -> DType:
    """`dtype` in this machine's byte order."""
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def is_supported(dtype: DType) -> bool:
    """Whether kernels can read and write `dtype`."""
    widest = 16 if dtype.kind == "c" else 8
    return kind(dtype) in "biufcmM" and dtype.itemsize <= widest and dtype.isnative


def storage(dtype: DType) -> DType:
    """The type in which a kernel loads and stores `dtype`: an integer where Numba has no match."""
    if dtype in HALVES or dtype.kind == "b":
        return np.dtype(f"u{dtype.itemsize}")
    if dtype.kind in "mM":
        return np.dtype(np.int64)
    return np.dtype(dtype.str)  # makes `longlong` and `long` one type


def working(dtype: DType) -> DType:
    """The type in which a kernel computes with `dtype`."""
    return FLOAT32 if dtype in HALVES else storage(dtype)


def accumulated(dtype: DType) -> DType:
    """The type in which a scan holds a running result of `dtype`."""
    return FLOAT32 if dtype in HALVES else dtype


def narrowest_index(length: int) -> DType:
    return np.dtype(np.int32 if length < 2**31 else np.uint32 if length <= 2**32 else np.int64)


def is_rounded_in(dtype: DType, common: DType) -> bool:
    """Whether NumPy's promotion of `dtype` to the real type `common` can change a value."""
    return dtype.kind in "iu" and dtype.itemsize == 8 and common.kind == "f"


def for_numpy(values: np.ndarray) -> np.ndarray:
    """A host array as it is, or in float32 if it is bfloat16, which NumPy cannot compute with."""
    if values.dtype != BFLOAT16:
        return values
    return np.asarray(values.view(np.uint16).astype(np.uint32) << 16).view(np.float32)


def assign(target: np.ndarray, source: np.ndarray) -> None:
    """`target[...] = source` with an unsafe cast, for host arrays that may be bfloat16."""
    if source.dtype == BFLOAT16 and target.dtype != BFLOAT16:
        source = for_numpy(source)
    elif target.dtype == BFLOAT16 and source.dtype != BFLOAT16:
        wide = source.astype(np.float32)
        bits = wide.view(np.uint32).astype(np.int64)
        nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        source = np.where(np.isnan(wide), 0x7FFF, nearest_even).astype(np.uint16).view(BFLOAT16)
    np.copyto(target, source, casting="unsafe")
