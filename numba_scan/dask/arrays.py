"""A checked call on Dask arrays, and ways to bring its arrays into the same chunks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import dask.array as da
import numpy as np

from numba_scan.core.layout import Layout
from numba_scan.core.primitive import Device, Primitive
from numba_scan.dask.chunks import Chunks, is_cupy, plain
from numba_scan.dispatch import eager
from numba_scan.interop.numpy import export_dtype

UNKNOWN_SIZES = "the chunk sizes are unknown, so call compute_chunk_sizes() first"

Input: TypeAlias = da.Array | np.ndarray | complex | None  # only host scalars are not made lazy
Sizes = tuple[tuple[int, ...], ...]  # the chunks' lengths along each axis, with NaN if unknown


@dataclass(frozen=True)
class Runner:
    """Applies primitives to single chunks, inside the tasks."""

    device: Device

    def __call__(
        self, primitive: Primitive[Any], inputs: Chunks, options: Any, outs: Chunks = ()
    ) -> Chunks:
        return tuple(eager.apply(primitive, tuple(inputs), options, tuple(outs), self.device, None))


class ChunkedCall(NamedTuple):
    primitive: Primitive[Any]
    inputs: Sequence[Input]
    options: Any
    results: Sequence[Layout]  # from `infer`, with 0 for a length that is unknown
    run: Runner

    def metas(self, like: da.Array) -> list[Any]:
        """For each result, an empty chunk of its dtype and of the same library as `like`."""
        return [np.empty_like(like._meta, dtype=export_dtype(each.dtype)) for each in self.results]


def refuse_segments(offsets: Input, keys: Input = None) -> None:
    if offsets is not None or keys is not None:
        raise TypeError(
            f"{'keys' if offsets is None else 'offsets'}= is not supported for Dask arrays; "
            "give each chunk whole segments, and use map_blocks"
        )


def common_sizes(arrays: Sequence[da.Array]) -> Sizes:
    """Chunks for arrays that broadcast together: those of the most finely cut, but none empty."""
    finest_first = sorted(arrays, key=lambda array: -array.npartitions)
    sizes = []
    for axis in range(-max(array.ndim for array in arrays), 0):
        spanning = [array.chunks[axis] for array in finest_first if spans(array, axis)]
        sizes.append(without_zeros(spanning[0]) if spanning else (1,))
    return tuple(sizes)


def spans(array: da.Array, axis: int) -> bool:
    """Whether `array` has this axis, counted from the end, and is not broadcast along it."""
    return array.ndim >= -axis and array.shape[axis] != 1


def without_zeros(lengths: Sequence[int]) -> tuple[int, ...]:
    """Dask cannot rechunk an axis that has unknown lengths, so that keeps its zeros."""
    return tuple(lengths) if math.isnan(sum(lengths)) else tuple(filter(None, lengths)) or (0,)


def rechunk_to_broadcast(value: Input, sizes: Sizes) -> Input:
    """`value` in chunks that broadcast to chunks of these sizes."""
    if not isinstance(value, da.Array):
        return value
    return rechunk(
        value, tuple(sizes[a] if spans(value, a) else (1,) for a in range(-value.ndim, 0))
    )


def rechunk(array: da.Array, sizes: Sequence[int | tuple[int, ...]]) -> da.Array:
    """`Array.rechunk`, also for arrays that are empty or have unknown chunk sizes."""
    changes = {
        axis: new
        for axis, (old, new) in enumerate(zip(array.chunks, sizes, strict=True))
        if not np.array_equal(old, new, equal_nan=True) and not (len(old) == 1 and new == -1)
    }
    if any(np.isnan([*array.chunks[axis], np.sum(new)]).any() for axis, new in changes.items()):
        raise ValueError(f"an array must be rechunked, but {UNKNOWN_SIZES}")
    if not changes:
        return array
    if not array.size:
        return da.empty_like(array, chunks=sizes)
    method = "tasks" if is_cupy(array._meta) else None  # "p2p" needs host memory
    return _checked(array).rechunk(changes, method=method)


def flatten(array: da.Array) -> da.Array:
    if array.ndim == 1:
        return array
    if not array.size:  # Dask cannot always reshape an empty array
        return da.empty_like(array, shape=(0,), chunks=-1)
    if not math.isnan(array.size):
        return _checked(rechunk(array, [*map(without_zeros, array.chunks)])).reshape(-1)
    rows = rechunk(array, (array.chunks[0], *[-1] * (array.ndim - 1)))
    sizes, meta = ((math.nan,) * rows.numblocks[0],), rows._meta.ravel()
    return rows.map_blocks(np.ravel, drop_axis=range(1, rows.ndim), chunks=sizes, meta=meta)


def _checked(array: da.Array) -> da.Array:
    """Dask may drop a mask when it joins chunks, so they are checked before that."""
    return array.map_blocks(plain, meta=array._meta)
