"""Plans the launches that turn offsets or keys into head flags."""

from numba_scan.core.array import Array
from numba_scan.core.dtypes import storage
from numba_scan.cuda.runtime.planner import GpuPlanner
from numba_scan.cuda.scan import head_flags
from numba_scan.cuda.scan.head_flags import ITEMS, THREADS, KeysSpec, Vector

_PADDING_BYTES = 8192  # the scan reads the flags of whole tiles, and ignores those past the end
# Up to these sizes, one block clears the flags and sets them sooner than a memset could be queued.
_ONE_BLOCK_BYTES, _ONE_BLOCK_OFFSETS = 64 << 10, 10 << 10


def heads_from_keys(plan: GpuPlanner, keys: Array, reverse: bool) -> int:
    """The address of flags that are set wherever a key differs from the one scanned before it."""
    vector = _vector(keys, reverse)
    flags = plan.scratch(vector.length // 8 + _PADDING_BYTES)
    spec = KeysSpec(keys.layout.dtype, plan.gpu.architecture)
    plan.launch(head_flags.from_keys, spec, _blocks(vector), flags, *vector)
    return flags


def heads_from_offsets(plan: GpuPlanner, offsets: Array, size: int, reverse: bool) -> int:
    """The address of the flags of an axis of `size`. Bad offsets are reported to a later call."""
    vector, used = _vector(offsets), size // 8 + 1
    if used <= _ONE_BLOCK_BYTES and vector.length <= _ONE_BLOCK_OFFSETS:
        flags, uncleared, blocks = plan.scratch(used + _PADDING_BYTES), used, 1
    else:
        flags, uncleared, blocks = plan.zeroed(used + _PADDING_BYTES), 0, _blocks(vector)
    arguments = flags, uncleared, *vector, size, int(reverse), *plan.offsets_report()
    plan.launch(head_flags.from_offsets, offsets.layout.dtype, blocks, *arguments)
    return flags


def spread(plan: GpuPlanner, target: Array, values: Array, offsets: Array, reverse: bool) -> None:
    """Write each segment's entries of `values` to `target`, where that segment's scan starts.

    `target` has the shape (outer, length, inner), and `values` (outer, segments, inner).
    """
    count, (_, length, inner) = values.layout.size, target.layout.shape
    if not count:
        return
    dtypes = offsets.layout.dtype, storage(values.layout.dtype)
    arrays = target.address, *target.layout.strides, values.address, *values.layout.strides
    segments = *_vector(offsets), length, int(reverse)
    plan.launch(head_flags.spread, dtypes, -(-count // THREADS), *arrays, count, inner, *segments)


def _vector(array: Array, reverse: bool = False) -> Vector:
    _, (length,), (stride,) = array.layout
    if reverse:
        return Vector(array.address + (length - 1) * stride, -stride, length)
    return Vector(array.address, stride, length)


def _blocks(vector: Vector) -> int:
    return -(-vector.length // (THREADS * ITEMS))
