"""Sorts the chunks in one task."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np

from numba_scan.core.dtypes import DType
from numba_scan.dask.chunks import Chunks, join, repeated, to_host


@dataclass(frozen=True)
class Sorter:
    """Its chunks are the keys, and then any values."""

    single: Any  # the public functions for one array
    options: dict[str, Any]  # that all their sorts take
    index_dtype: DType | None = None  # if set, the keys' positions are the values and the result

    def sort(self, chunks: Chunks, axis: int, in_place: bool = False) -> Chunks:
        keys, values = chunks[0], tuple(chunks[1:])
        if not values:
            return (self.single.sort(keys, axis, out=keys if in_place else None, **self.options),)
        out = (keys, values) if in_place else None
        keys, moved = self.single.sort_by_key(keys, values, axis=axis, out=out, **self.options)
        return keys, *moved

    def first_sort(self, members: Sequence[Chunks], start: int) -> Chunks:
        """Sort neighbouring one-dimensional chunks together. Their first key is at `start`."""
        is_copy = len(members) > 1
        chunks = join(members) if is_copy else members[0]
        if self.index_dtype is not None:
            (keys,) = chunks
            ones = repeated(1, self.index_dtype, like=keys)
            chunks = keys, self.single.scan(ones, exclusive=True, initial=start, dtype=ones.dtype)
        return self.sort(chunks, 0, in_place=is_copy)

    def only_sort(self, chunks: Chunks, axis: int) -> Chunks:
        """The result for chunks that hold whole rows."""
        if self.index_dtype is None:
            return self.sort(chunks, axis)
        return (self.single.argsort(chunks[0], axis, dtype=self.index_dtype, **self.options),)

    def host_order(self, keys: Any) -> np.ndarray:
        return to_host([self.single.argsort(keys, **self.options)])[0]

    def wanted(self, chunks: Chunks) -> Chunks:
        return chunks if self.index_dtype is None else chunks[1:]

    def bytes_moved(self, arrays: Sequence[da.Array]) -> int:
        index_bytes = 0 if self.index_dtype is None else self.index_dtype.itemsize
        return sum(array.nbytes for array in arrays) + arrays[0].size * index_bytes

    def likes(self, arrays: Sequence[da.Array]) -> list[tuple[Any, Any]]:
        """The chunk sizes and the meta of each result."""
        return [(a.chunks, np.empty_like(a._meta, dtype=self.index_dtype)) for a in arrays]
