"""Calls the CPU back end directly, on NumPy arrays."""

import numpy as np

from numba_scan.core.array import as_lines, from_numpy
from numba_scan.core.layout import dense
from numba_scan.core.problems import ScanProblem, Sort
from numba_scan.cpu import scan as cpu_scan
from numba_scan.cpu.planner import CpuPlanner
from numba_scan.operators.algebra import Operator


def scan(
    x, name="add", axis=0, *, exclusive=False, initial=None, seeded=None, heads=None, out=None
):
    """`initial` is a scalar, or an array that broadcasts against `x`."""
    out = np.empty_like(x) if out is None else out
    arrays = [x, out]
    if initial is not None:
        arrays.append(np.broadcast_to(np.asarray(initial, out.dtype), x.shape))
    source, target, *start = as_lines(list(map(from_numpy, arrays)), axis)
    problem = ScanProblem(
        Operator(name, (x.dtype,), (out.dtype,), (out.dtype,)),
        [source],
        [target],
        "auto",
        start,
        seeded=initial is not None if seeded is None else seeded,
        exclusive=exclusive,
        heads=0 if heads is None else heads.ctypes.data,
        in_place=out is x,
    )
    cpu_scan.scan(
        cpu_scan.prepare(problem), problem.heads, *[array.ctypes.data for array in arrays]
    )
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

    def table(array):
        size = array.nbytes // keys.size
        dtype = array.dtype if array.shape == keys.shape else np.dtype(f"V{size}")
        return from_numpy(array).view(dense(dtype, (keys.size // keys.shape[-1], keys.shape[-1])))

    job = Sort(
        table(sources[0]),
        "auto",
        descending,
        bits,
        table(targets[0]) if with_keys or index is None else None,
        None if index is None else table(indices),
        list(map(table, sources[1:])),
        list(map(table, targets[1:])),
        None if offsets is None else from_numpy(offsets),
    )
    plan = CpuPlanner((), numpy_allowed)
    plan.sort(job)
    plan.finish().run_at([])
    if with_keys:
        return [*targets, indices]
    return targets if index is None else indices
