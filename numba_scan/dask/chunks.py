"""Small operations on chunks, which may be NumPy or CuPy arrays."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from numba_scan.interop.host import library_of

Chunks = Sequence[Any]  # one chunk from each of the arrays that are scanned or sorted together


def is_cupy(chunk: Any) -> bool:
    return library_of(chunk) == "cupy"


def library(*chunks: Any) -> Any:
    """CuPy if any of these is on a GPU, and otherwise NumPy."""
    return sys.modules["cupy"] if any(map(is_cupy, chunks)) else np


def plain(chunk: Any) -> Any:
    """`chunk` as an array, unless that would lose something, such as a mask."""
    if is_cupy(chunk):
        return chunk
    if type(chunk) in (np.ndarray, np.memmap) or np.isscalar(chunk):
        return np.asarray(chunk)
    raise TypeError(f"chunks must be NumPy or CuPy arrays, not {type(chunk).__name__}")


def to_host(chunk: Any) -> np.ndarray:
    return chunk.get() if is_cupy(chunk) else chunk


def view(chunks: Chunks, where: int | slice, axis: int = 0) -> Chunks:
    return tuple(chunk[(slice(None),) * axis + (where,)] for chunk in chunks)


def cut(chunks: Chunks, where: slice, axis: int = 0) -> Chunks:
    """A copy of a part. A view would keep the whole alive, while Dask counted only the part."""
    return tuple(part.copy() for part in view(chunks, where, axis))


def join(parts: Sequence[Chunks], axis: int = 0) -> Chunks:
    return tuple(
        library(same[0]).concatenate(same, axis, dtype=same[0].dtype)
        for same in zip(*parts, strict=True)
    )
