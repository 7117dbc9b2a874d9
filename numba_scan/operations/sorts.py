"""Plans a sort: gets arrays into the dense rows that the back ends take, and the results back."""

from collections.abc import Sequence

import numpy as np

from numba_scan.core import dtypes
from numba_scan.core.adapter import Operand
from numba_scan.core.array import HOST, Array
from numba_scan.core.dtypes import INDEX, DType, native
from numba_scan.core.errors import UnsupportedInputError
from numba_scan.core.layout import Layout, dense, memory_order
from numba_scan.core.planner import Planner
from numba_scan.core.problems import Sort
from numba_scan.operations.segments import check_offset_values

_NARROW_INDEX = np.dtype(np.int32)


def refuse_own_order(keys: Operand | None) -> None:
    if keys is not None and keys.adapter.has_own_order:
        raise TypeError(
            "an ordered categorical does not order its values as they compare; pass its codes"
        )


def check_keys(keys: Operand | None) -> Operand:
    refuse_own_order(keys)
    if keys is None or not dtypes.is_supported(native(keys.dtype)):
        name = "object" if keys is None else dtypes.name(keys.dtype)
        raise UnsupportedInputError(f"cannot sort keys of dtype {name} here")
    return keys


def check_index_dtype(dtype: DType, length: int) -> None:
    if dtype.kind not in "iu":
        raise TypeError(f"indices need an integer dtype, not {dtypes.name(dtype)}")
    if length > 1 << 8 * dtype.itemsize - (dtype.kind == "i"):
        raise ValueError(f"dtype {dtype} is too small for the indices of {length:,} keys")


def check_out_dtype(out: DType, wanted: DType, name: str = "out") -> None:
    if native(out) != native(wanted):
        raise TypeError(
            f"{name} has dtype {dtypes.name(out)}, but the result has {dtypes.name(wanted)}"
        )


def check_sorter(length: int, positions: np.ndarray) -> None:
    if positions.size and not 0 <= positions.min() <= positions.max() < length:
        raise ValueError("Sorter index out of range.")


def axes_of(keys: Layout, axis: int) -> tuple[int, ...]:
    """The axes from the outermost in, as the back ends want them: the sorted one last."""
    axis %= len(keys.shape)
    return (*[other for other in memory_order(keys) if other != axis], axis)


def plan_sort(plan: Planner, job: Sort, axis: int | None) -> None:
    """With no axis, the keys are sorted flattened in C order."""
    keys, layout = job.keys, job.keys.layout
    if axis is None:
        keys, layout = _flattened(keys), dense(layout.dtype, (layout.size,))
    if job.offsets:
        check_offset_values(plan, job.offsets, layout.shape, 0)
    if not layout.size:
        return
    shape, axes = layout.shape, axes_of(layout, axis or 0)
    key_rows = dense(native(layout.dtype), shape, axes)

    # Each array that is both read and written: its source, its result, and their layout in rows.
    moved = [(keys, job.key_target, key_rows)] if job.key_target else []
    for values, target in zip(job.values, job.value_targets, strict=True):
        if values.nbytes:
            values, target = _as_bytes(values), _as_bytes(target)
            order = *axes, *range(len(axes), len(values.shape))
            moved.append((values, target, dense(values.dtype, values.shape, order)))
    written = [target for _, target, _ in moved] + ([job.indices] if job.indices else [])

    offsets = job.offsets and signed_integers(plan, job.offsets, written)
    pairs = [_paired_rows(plan, *each, [keys, *job.values], written) for each in moved]
    source, key_target = (
        pairs.pop(0) if job.key_target else (_apart(plan, keys, key_rows, written), None)
    )
    indices = None
    if job.indices:
        dtype = native(job.indices.dtype) if job.indices.dtype.itemsize >= 4 else _NARROW_INDEX
        indices = target_rows(plan, job.indices, dense(dtype, shape, axes))

    def table(rows: Array) -> Array:
        """All the bytes that go with one key are one element."""
        size = rows.nbytes // layout.size
        dtype = rows.dtype if size == rows.dtype.itemsize else np.dtype(f"V{size}")
        return rows.view(dense(dtype, (layout.size // shape[axes[-1]], shape[axes[-1]])))

    ready = job._replace(
        keys=table(source),
        key_target=key_target and table(key_target),
        indices=indices and table(indices),
        values=[table(values) for values, _ in pairs],
        value_targets=[table(target) for _, target in pairs],
        offsets=offsets,
    )
    plan.sort(ready)


def source_table(plan: Planner, array: Array, axes: Sequence[int]) -> Array:
    """`array` or a copy, as a dense table whose rows run along the last of `axes`."""
    rows = source_rows(plan, array, dense(native(array.dtype), array.shape, axes))
    return rows.reshaped(array.size // array.shape[axes[-1]], array.shape[axes[-1]])


def target_table(plan: Planner, array: Array, axes: Sequence[int], dtype: DType) -> Array:
    """The same for a result, which is cast from `dtype` if it has another."""
    rows = target_rows(plan, array, dense(dtype, array.shape, axes))
    return rows.reshaped(array.size // array.shape[axes[-1]], array.shape[axes[-1]])


def source_rows(plan: Planner, array: Array, layout: Layout) -> Array:
    """`array` if it has `layout` already, or else a copy that has."""
    return _apart(plan, array, layout, ())


def target_rows(plan: Planner, array: Array, layout: Layout) -> Array:
    """`array` if it has `layout` already, or else a stand-in that has."""
    if _is_ready(plan, array, layout):
        return array
    return plan.stand_in(array if _lies_as(array, layout) else plan.writable(array), layout)


def _lies_as(array: Array, layout: Layout) -> bool:
    """Whether `array` has `layout`, apart from the strides of axes with one element."""
    if array.layout == layout:
        return True
    dtype, shape, strides = array.layout
    if shape != layout.shape:  # it is still to be flattened
        return False
    pairs = zip(shape, strides, layout.strides, strict=True)
    return dtype == layout.dtype and all(n == 1 or have == want for n, have, want in pairs)


def _is_ready(plan: Planner, array: Array, layout: Layout) -> bool:
    return array.device == plan.device and _lies_as(array, layout) and array.is_aligned()


def _copy_in(plan: Planner, rows: Array, array: Array) -> None:
    """Copy `array` to `rows`. If it is still to be flattened, it fills one row in C order."""
    if array.shape != rows.shape:
        rows = rows.view(dense(rows.dtype, array.shape))
    # A GPU rearranges faster than the host does, so host arrays travel as they lie.
    is_direct = plan.device == HOST or _lies_as(array, rows.layout)
    plan.copy(rows, array if is_direct else plan.readable(array))


def _apart(plan: Planner, array: Array, layout: Layout, written: Sequence[Array]) -> Array:
    """`array` with `layout`, where no write to the other arrays can change it."""
    if _is_ready(plan, array, layout) and not any(map(array.overlaps, written)):
        return array
    rows = plan.temporary(layout)
    _copy_in(plan, rows, array)
    return rows


def _paired_rows(
    plan: Planner,
    source: Array,
    out: Array,
    layout: Layout,
    read: Sequence[Array],
    written: Sequence[Array],
) -> tuple[Array, Array]:
    """The rows that the sort reads for one array, and the rows that it writes.

    The first overlap nothing that is written, unless they are exactly the second.
    """
    others = [other for other in written if other is not out or not out.coincides(source)]
    if _is_ready(plan, source, layout) and not any(map(source.overlaps, others)):
        return source, target_rows(plan, out, layout)
    # The source is copied into the target and sorted there, which must spoil no other source.
    target = target_rows(plan, out, layout)
    if target is out and any(map(out.overlaps, read)):
        target = plan.stand_in(out, layout)
    _copy_in(plan, target, source)
    return target, target


def signed_integers(plan: Planner, offsets: Array, written: Sequence[Array] = ()) -> Array:
    """Offsets or lengths as dense int64, or on a GPU as the int32 that they are."""
    dtype, shape, _ = offsets.layout
    stays_narrow = dtype == _NARROW_INDEX and plan.device != HOST
    return _apart(plan, offsets, dense(dtype if stays_narrow else INDEX, shape), written)


def _flattened(array: Array) -> Array:
    """`array` with one axis, if it lies in C order. Otherwise its copy into rows flattens it."""
    dtype, shape, _ = array.layout
    ordered = dense(dtype, shape)
    return array.view(dense(dtype, (ordered.size,))) if _lies_as(array, ordered) else array


def _as_bytes(array: Array) -> Array:
    """`array` with a dtype that is only a size, so that copies move its bits unchanged."""
    dtype, shape, strides = array.layout
    return array.view(Layout(np.dtype(f"V{dtype.itemsize}"), shape, strides))
