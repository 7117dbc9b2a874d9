"""Plans the launches that make head flags, and those that work at the ends of segments."""

from collections.abc import Sequence

from numba_scan.core.array import Array
from numba_scan.core.dtypes import is_supported, storage
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.scan import adjoint
from numba_scan.cuda.scan import head_flags as kernels
from numba_scan.cuda.scan.head_flags import ITEMS, THREADS, KeysSpec, Vector

_PADDING_BYTES = 8192  # the scan reads the flags of whole tiles, and ignores those past the end
# Up to these sizes, one block clears the flags and sets them sooner than a memset could be queued.
_ONE_BLOCK_BYTES, _ONE_BLOCK_OFFSETS = 64 << 10, 10 << 10


def head_flags(plan: Recorder, boundaries: Array, by_keys: bool, length: int, reverse: bool) -> int:
    if by_keys:
        return heads_from_keys(plan, boundaries, reverse)
    return heads_from_offsets(plan, boundaries, length, reverse)


def heads_from_keys(plan: Recorder, keys: Array, reverse: bool) -> int:
    """The address of flags that are set wherever a key differs from the one scanned before it."""
    if not is_supported(keys.layout.dtype):
        raise TypeError(f"the GPU cannot take keys of dtype {keys.layout.dtype}")
    vector = _vector(keys, reverse)
    flags = plan.scratch(vector.length // 8 + _PADDING_BYTES)
    spec = KeysSpec(keys.layout.dtype, plan.gpu.architecture)
    plan.launch(kernels.from_keys, spec, _blocks(vector), flags, *vector)
    return flags


def heads_from_offsets(plan: Recorder, offsets: Array, size: int, reverse: bool) -> int:
    """The address of the flags of an axis of `size`. Bad offsets are reported to a later call."""
    vector, used = _vector(offsets), size // 8 + 1
    if used <= _ONE_BLOCK_BYTES and vector.length <= _ONE_BLOCK_OFFSETS:
        flags, uncleared, blocks = plan.scratch(used + _PADDING_BYTES), used, 1
    else:
        flags, uncleared, blocks = plan.zeroed(used + _PADDING_BYTES), 0, _blocks(vector)
    arguments = flags, uncleared, *vector, size, int(reverse), *plan.offsets_report()
    plan.launch(kernels.from_offsets, offsets.layout.dtype, blocks, *arguments)
    return flags


def spread(
    plan: Recorder, target: Array, values: Array, offsets: Array, reverse: bool, runs: Array | None
) -> None:
    count, (_, length, inner) = values.layout.size, target.layout.shape
    if not count:
        return
    dtypes = offsets.layout.dtype, storage(values.layout.dtype)
    arrays = target.address, *target.layout.strides, values.address, *values.layout.strides
    segments = *_vector(offsets), length, int(reverse)
    check = 0, 0, 0
    if runs:
        check = runs.address, *plan.report("keys with more or fewer segments than initial has")
    arguments = *arrays, count, inner, *segments, *check
    plan.launch(kernels.spread, dtypes, -(-count // THREADS), *arguments)


def finish_adjoint(plan: Recorder, arrays: Sequence[Array], heads: int) -> None:
    dtype, (outer, length, inner), _ = arrays[0].layout
    fields = [field for array in arrays for field in (array.address, *array.layout.strides)]
    fields += adjoint.ABSENT * (len(adjoint.Arrays._fields) - len(arrays))
    words = -(-length // 32) if heads else 1
    count = outer * words * inner
    spec = adjoint.Spec(dtype, arrays[2].layout.dtype, plan.gpu.architecture)
    blocks = -(-count // adjoint.THREADS)
    plan.launch(adjoint.build, spec, blocks, *fields, heads, count, words, length, inner)


def _vector(array: Array, reverse: bool = False) -> Vector:
    _, (length,), (stride,) = array.layout
    if reverse:
        return Vector(array.address + (length - 1) * stride, -stride, length)
    return Vector(array.address, stride, length)


def _blocks(vector: Vector) -> int:
    return -(-vector.length // (THREADS * ITEMS))
