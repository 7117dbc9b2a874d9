"""Plans the launches that make head flags, and those that work at the ends of segments."""

from collections.abc import Sequence

from numba_scan.core.array import Array
from numba_scan.core.dtypes import is_supported
from numba_scan.core.problems import Segments
from numba_scan.cuda.arguments import lines, no_lines, vector
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.scan import adjoint
from numba_scan.cuda.scan import head_flags as kernels
from numba_scan.cuda.scan.head_flags import ITEMS, THREADS, KeysSpec

_PADDING_BYTES = 8192  # the scan reads the flags of whole tiles, and ignores those past the end
# Up to these sizes, one block clears the flags and sets them sooner than a memset could be queued.
_ONE_BLOCK_BYTES, _ONE_BLOCK_OFFSETS = 64 << 10, 10 << 10


def head_flags(plan: Recorder, segments: Segments, reverse: bool) -> int:
    boundaries = segments.boundaries
    if not segments.by_keys:
        return _heads_from_offsets(plan, segments, reverse)
    if not is_supported(boundaries.dtype):
        raise TypeError(f"the GPU cannot take keys of dtype {boundaries.dtype}")
    flags = plan.scratch(segments.length // 8 + _PADDING_BYTES)
    keys = vector(boundaries.flipped(0) if reverse else boundaries)
    spec = KeysSpec(boundaries.dtype, plan.gpu.architecture)
    plan.launch(kernels.from_keys, spec, _blocks(boundaries), flags, keys)
    return flags


def _heads_from_offsets(plan: Recorder, segments: Segments, reverse: bool) -> int:
    offsets, used = segments.boundaries, segments.length // 8 + 1
    if used <= _ONE_BLOCK_BYTES and offsets.size <= _ONE_BLOCK_OFFSETS:
        flags, uncleared, blocks = plan.scratch(used + _PADDING_BYTES), used, 1
    else:
        flags, uncleared, blocks = plan.zeroed(used + _PADDING_BYTES), 0, _blocks(offsets)
    cuts = kernels.Offsets(vector(offsets), segments.length, int(reverse))
    report = plan.report(segments.fault)
    plan.launch(kernels.from_offsets, offsets.dtype, blocks, flags, uncleared, cuts, report)
    return flags


def finish_adjoint(plan: Recorder, arrays: Sequence[Array], heads: int) -> None:
    dtype, (outer, length, inner), _ = arrays[0].layout
    given = *map(lines, arrays), no_lines()
    words = -(-length // 32) if heads else 1
    spec, count = (
        adjoint.AdjointSpec(dtype, arrays[2].dtype, plan.gpu.architecture),
        outer * words * inner,
    )
    blocks = -(-count // adjoint.THREADS)
    plan.launch(adjoint.build, spec, blocks, given[:5], heads, count, words, length, inner)


def _blocks(array: Array) -> int:
    return -(-array.size // (THREADS * ITEMS))
