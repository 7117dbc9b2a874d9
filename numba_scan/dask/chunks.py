"""Small operations on chunks, which may be NumPy or CuPy arrays."""

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from numba_scan.core.dtypes import DType

Chunks = Sequence[Any]  # one chunk from each of the arrays that are scanned or sorted together


def library(chunk: Any) -> Any:
    return np if isinstance(chunk, np.ndarray) else importlib.import_module("cupy")


def to_host(chunks: Chunks) -> Chunks:
    return tuple(chunk if isinstance(chunk, np.ndarray) else chunk.get() for chunk in chunks)


def empty_like(chunk: Any, dtype: DType) -> Any:
    return library(chunk).empty_like(chunk, dtype)


def repeated(value: int, dtype: DType, like: Any) -> Any:
    """One element in memory, seen in the shape of the chunk `like` and on its device."""
    xp = library(like)
    return xp.broadcast_to(xp.asarray(np.array(value, dtype)), like.shape)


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
