"""Turns offsets or keys into the bitmap of segment heads, on the GPU."""

from numba_scan.core.dtypes import storage
from numba_scan.cuda.kernels import heads as kernels
from numba_scan.cuda.runtime.queue import Queue
from numba_scan.interop import Array

_PADDING_BYTES = 8192  # the scan reads the bits of whole tiles


def heads_from_keys(queue: Queue, keys: Array, reverse: bool) -> int:
    vector = _vector(keys, reverse)
    bitmap = queue.scratch(vector.length // 8 + _PADDING_BYTES)
    spec = kernels.KeysSpec(keys.layout.dtype, queue.gpu.architecture)
    queue.launch(kernels.from_keys, spec, _blocks(keys), bitmap, *vector)
    return bitmap


def heads_from_offsets(queue: Queue, offsets: Array, size: int, reverse: bool) -> int:
    bitmap = queue.zeroed(size // 8 + _PADDING_BYTES)
    segments = *_vector(offsets), size, reverse
    queue.launch(kernels.from_offsets, offsets.layout.dtype, _blocks(offsets), bitmap, *segments)
    return bitmap


def spread(queue: Queue, target: Array, values: Array, offsets: Array, reverse: bool) -> None:
    """Write each segment's entry of `values` to `target`, at the element that is scanned first."""
    dtypes = offsets.layout.dtype, storage(values.layout.dtype)
    vectors = *_vector(target, reverse), *_vector(values), *_vector(offsets)
    queue.launch(kernels.spread, dtypes, _blocks(offsets), *vectors, target.layout.size, reverse)


def _vector(array: Array, reverse: bool = False) -> kernels.Vector:
    _, (length,), (stride,) = array.layout
    if reverse:
        return kernels.Vector(array.address + (length - 1) * stride, -stride, length)
    return kernels.Vector(array.address, stride, length)


def _blocks(array: Array) -> int:
    return -(-array.layout.size // (kernels.THREADS * kernels.ITEMS))
