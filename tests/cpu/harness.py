"""Calls the CPU back end directly, on NumPy arrays."""

import numpy as np

from numba_scan.core.keys import key_orders
from numba_scan.core.layout import Layout, collapse
from numba_scan.core.problems import Offsets, ScanProblem, SortAddresses, SortProblem
from numba_scan.cpu import scan as cpu_scan
from numba_scan.cpu import sort as cpu_sort
from numba_scan.operators.algebra import Operator


def scan(
    x, name="add", axis=0, *, exclusive=False, initial=None, seeded=None, heads=None, out=None
):
    """`initial` is a scalar, or an array that broadcasts against `x`."""
    out = np.empty_like(x) if out is None else out
    arrays, given = [x, out], None
    if initial is not None:
        arrays.append(np.broadcast_to(np.asarray(initial, out.dtype), x.shape))
        given = (arrays[-1].ctypes.data,)
    shape, strides = collapse(tuple(Layout(a.dtype, a.shape, a.strides) for a in arrays), axis)
    problem = ScanProblem(
        Operator(name, (x.dtype,), (out.dtype,), (out.dtype,)),
        shape,
        strides[:1],
        strides[1:2],
        "auto",
        in_place=out is x,
        exclusive=exclusive,
        seeded=initial is not None if seeded is None else seeded,
        initial=strides[2:] or None,
        segmented=heads is not None,
    )
    bitmap = 0 if heads is None else heads.ctypes.data
    cpu_scan.scan(problem, (x.ctypes.data,), (out.ctypes.data,), given, bitmap)
    return out


def swapped(x):
    return x.astype(x.dtype.newbyteorder())


def unaligned(x):
    moved = np.zeros(x.nbytes + 1, "u1")[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(
        np.ascontiguousarray(actual).view(np.uint8), np.ascontiguousarray(expected).view(np.uint8)
    )


def sort(
    keys,
    values=(),
    *,
    index=None,
    with_keys=False,
    descending=False,
    bits=None,
    offsets=None,
    in_place=(),
    copies=True,
    numpy_allowed=False,
):
    """The indices if `index` is a dtype. Or else the sorted keys and then each array of values.

    `with_keys` gives those too, before the indices. `in_place` numbers those of the keys and values
    that are to be sorted in place, after they are copied if `copies`.
    """
    sources = [a.copy() if copies and i in in_place else a for i, a in enumerate([keys, *values])]
    targets = [a if i in in_place else np.empty_like(a) for i, a in enumerate(sources)]
    indices = np.empty(keys.shape, index)
    problem = SortProblem(
        keys.dtype,
        descending,
        bits,
        key_orders(keys.dtype, descending, bits),
        keys.size // keys.shape[-1],
        keys.shape[-1],
        "auto",
        keys=with_keys or index is None,
        index_size=0 if index is None else indices.itemsize,
        values=tuple(array.nbytes // keys.size for array in values),
        segments=0 if offsets is None else len(offsets) - 1,
    )
    addresses = SortAddresses(
        sources[0].ctypes.data,
        targets[0].ctypes.data if problem.keys else 0,
        0 if index is None else indices.ctypes.data,
        tuple(array.ctypes.data for array in sources[1:]),
        tuple(array.ctypes.data for array in targets[1:]),
        Offsets(0 if offsets is None else offsets.ctypes.data),
    )
    cpu_sort.sort(problem, addresses, numpy_allowed)
    if with_keys:
        return [*targets, indices]
    return targets if index is None else indices
