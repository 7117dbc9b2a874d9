"""Gets arrays into the dense rows that the back ends sort, and the results back out of them."""

from collections.abc import Sequence

import numpy as np

from numba_scan.api.call import Call
from numba_scan.core.layout import Layout, dense
from numba_scan.interop import HOST, Array

_OFFSET = np.dtype(np.int64)


def _lies_as(array: Array, layout: Layout) -> bool:
    if array.layout == layout:
        return True
    dtype, shape, strides = array.layout
    if shape != layout.shape:  # it is still to be flattened
        return False
    pairs = zip(shape, strides, layout.strides, strict=True)
    return dtype == layout.dtype and all(n == 1 or have == want for n, have, want in pairs)


def _is_ready(call: Call, array: Array, layout: Layout) -> bool:
    return array.device == call.device and _lies_as(array, layout) and array.is_aligned()


def copy_in(call: Call, rows: Array, array: Array) -> None:
    """Keys that are to be flattened go into their one row in C order."""
    if array.layout.shape != rows.layout.shape:
        rows = rows.view(dense(rows.layout.dtype, array.layout.shape))
    # Rearranging is faster on the GPU.
    call.copy(rows, array if _lies_as(array, rows.layout) else call.readable(array))


def dense_copy(call: Call, array: Array, layout: Layout) -> Array:
    rows = call.temporary(layout)
    copy_in(call, rows, array)
    return rows


def source_rows(call: Call, array: Array, layout: Layout) -> Array:
    return array if _is_ready(call, array, layout) else dense_copy(call, array, layout)


def target_rows(call: Call, array: Array, layout: Layout) -> Array:
    if _is_ready(call, array, layout):
        return array
    return call.stand_in(array if _lies_as(array, layout) else call.writable(array), layout)


def _workplace(call: Call, out: Array, layout: Layout, is_new: bool) -> Array:
    """Target rows that a source can be copied into, and sorted where it then is.

    The caller's own array will not do: it may overlap a source, and an error must leave it intact.
    """
    target = target_rows(call, out, layout)
    return call.stand_in(out, layout) if target is out and not is_new else target


def paired_rows(
    call: Call,
    sources: Sequence[Array],
    outs: Sequence[Array],
    layouts: Sequence[Layout],
    are_new: bool,
) -> tuple[list[Array], list[Array]]:
    """Sources and targets, such that a source overlaps no target unless it is exactly its own."""
    pairs = () if are_new else zip(outs, layouts, strict=True)
    written = [out for out, layout in pairs if _is_ready(call, out, layout)]
    readable, targets = [], []
    for source, out, layout in zip(sources, outs, layouts, strict=True):
        others = [other for other in written if other is not out or out.address != source.address]
        if _is_ready(call, source, layout) and not any(map(source.overlaps, others)):
            target = target_rows(call, out, layout)
        else:
            target = _workplace(call, out, layout, are_new)
            copy_in(call, target, source)
            source = target
        readable.append(source)
        targets.append(target)
    return readable, targets


def index_rows(
    call: Call, keys: Array, out: Array, layouts: tuple[Layout, Layout], is_new: bool
) -> tuple[Array, Array]:
    """The keys and the target for their indices. Keys that need a copy may go in that target."""
    key_layout, layout = layouts
    clashes = not is_new and keys.overlaps(out) and _is_ready(call, out, layout)
    if _is_ready(call, keys, key_layout) and not clashes:
        return keys, target_rows(call, out, layout)
    are_wide = key_layout.dtype.itemsize == layout.dtype.itemsize == 8
    if call.device != HOST and are_wide and max(layout.shape) <= 2**32:
        target = _workplace(call, out, layout, is_new)
        source = target.view(key_layout)
    else:
        target, source = target_rows(call, out, layout), call.temporary(key_layout)
    copy_in(call, source, keys)
    return source, target


def _apart_from(call: Call, source: Array, targets: Sequence[Array]) -> Array:
    return call.duplicate(source) if any(map(source.overlaps, targets)) else source


def offset_rows(call: Call, offsets: Array, targets: Sequence[Array]) -> Array:
    """The offsets as dense int64, or on a GPU as the int32 that they are."""
    dtype, shape, _ = offsets.layout
    stays_narrow = dtype == np.int32 and call.device != HOST
    ready = source_rows(call, offsets, dense(dtype if stays_narrow else _OFFSET, shape))
    return _apart_from(call, ready, targets)


def flattened(array: Array) -> Array:
    """`array` with one axis, if it lies in C order. Otherwise its copy into rows flattens it."""
    dtype, shape, _ = array.layout
    ordered = dense(dtype, shape)
    return array.view(dense(dtype, (ordered.size,))) if _lies_as(array, ordered) else array


def as_bytes(array: Array) -> Array:
    """`array` with a dtype that is only a size, so that copies move its bits unchanged."""
    dtype, shape, strides = array.layout
    return array.view(Layout(np.dtype(f"V{dtype.itemsize}"), shape, strides))
