"""Plans `take`, `scatter` and `pad`."""

import numpy as np

from numba_scan.core.array import Array
from numba_scan.core.layout import Layout, dense, merge_axes, widest_access
from numba_scan.core.problems import Method, Sort
from numba_scan.cuda.arguments import address_of, lines
from numba_scan.cuda.move import indexed, tuning
from numba_scan.cuda.move.indexed import ITEMS, THREADS, Extent, MoveSpec
from numba_scan.cuda.runtime.recorder import Recorder
from numba_scan.cuda.runtime.steps import as_arguments


def take(
    plan: Recorder, target: Array, source: Array, axis: int, at: Array, length: Array | None = None
) -> None:
    if target.size and source.size:
        _move(plan, target, plan.readable(source), axis, at, length, scatters=False)


def gather(plan: Recorder, target: Array, source: Array, at: Array) -> None:
    """`take` along each row of dense tables, with a table of indices."""
    _move(plan, target, source, 1, at, None, scatters=False)


def scatter(
    plan: Recorder, target: Array, source: Array, axis: int, at: Array, method: Method | None = None
) -> None:
    """Random stores are slow even within L2, so a long permutation is sorted by its upper bits.

    Each bucket of it then holds just that bucket's indices, and a block orders it in shared memory.
    """
    tuned, count = tuning.move_tuning(plan.gpu.architecture), at.size
    if not method or count < tuned.buckets_from:
        _move(plan, target, source, axis, at, None, scatters=True)
        return
    indices, values = (plan.temporary(dense(x.dtype, (1, count))) for x in (at, source))
    moved = Sort(
        at.reshaped(1, count),
        method,
        bits=(tuned.bucket_bits, (count - 1).bit_length()),
        key_target=indices,
        values=[source.reshaped(1, count)],
        value_targets=[values],
    )
    plan.sort(moved)
    spec, bucket = _spec(plan, target, source, at), 1 << tuned.bucket_bits
    addresses = target.address, values.address, indices.address
    plan.launch(indexed.build_bucket_scatter, (spec, bucket), -(-count // bucket), addresses, count)


def pad(plan: Recorder, target: Array, axis: int, length: Array, fill: np.ndarray) -> None:
    if target.size:
        outer, along, inner = _as_lines(plan, target, axis).shape
        extent, bits = Extent(outer, along, inner, length.address), as_arguments([fill.tobytes()])
        blocks, spec = _blocks(plan, target.size), _spec(plan, target, target, length)
        plan.launch(indexed.build_pad, spec, blocks, target.address, extent, bits)


def _move(
    plan: Recorder,
    target: Array,
    source: Array,
    axis: int,
    at: Array,
    length: Array | None,
    scatters: bool,
) -> None:
    target, source = _as_lines(plan, target, axis), _as_lines(plan, source, axis)
    if target.dtype == source.dtype:
        target, source = _in_widest_pieces(target, source)
    (outer, along, inner), limit = target.shape, source.shape[1]
    if scatters:
        along, limit = limit, along
    extent = Extent(outer, along, inner, address_of(length))
    indices = at.broadcast_to((outer, at.shape[-1])).with_axis(2)
    spec, blocks = _spec(plan, target, source, at), _blocks(plan, outer * along * inner)
    arrays = lines(target), lines(source), lines(indices)
    plan.launch(indexed.build_move, spec, blocks, arrays, extent, limit, int(scatters))


def _as_lines(plan: Recorder, array: Array, axis: int) -> Array:
    """`array`, or else a copy, with one axis for all before `axis` and one for all after it."""
    dtype, shape, strides = array.layout
    sides = [
        merge_axes([array.layout], axes) for axes in (range(axis), range(axis + 1, len(shape)))
    ]
    if max(map(len, sides)) > 1:
        return _as_lines(plan, plan.duplicate(array, dense(dtype, shape)), axis)
    (outer, (down,)), (inner, (across,)) = [
        side[0] if side else (1, (dtype.itemsize,)) for side in sides
    ]
    return array.view(
        Layout(dtype, (outer, shape[axis], inner), (down * (outer > 1), strides[axis], across))
    )


def _in_widest_pieces(*arrays: Array) -> list[Array]:
    """If the inner axis has no gaps, its bytes move together, whatever elements they make."""
    row = arrays[0].shape[2] * arrays[0].dtype.itemsize
    if any(array.strides[2] != array.dtype.itemsize for array in arrays):
        return list(arrays)
    size = widest_access(row, *[n for x in arrays for n in (x.address, *x.strides[:2])])
    return [
        x.view(Layout(np.dtype(f"V{size}"), (*x.shape[:2], row // size), (*x.strides[:2], size)))
        for x in arrays
    ]


def _spec(plan: Recorder, target: Array, source: Array, index: Array) -> MoveSpec:
    sizes = source.dtype.itemsize, target.dtype.itemsize
    return MoveSpec(*sizes, index.dtype, plan.gpu.architecture)


def _blocks(plan: Recorder, size: int) -> int:
    """Only the GPU may know how much of `size` is to be done, so a limited number take turns."""
    most = tuning.move_tuning(plan.gpu.architecture).blocks_per_sm * plan.gpu.multiprocessors
    return min(-(-size // (THREADS * ITEMS)), most)
