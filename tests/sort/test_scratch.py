"""Sorts of every kind and size keep to the bound on scratch that docs/sort.md gives."""

import itertools

import numpy as np
import pytest

from numba_scan.core.array import Array
from numba_scan.core.layout import dense
from numba_scan.core.problems import Sort

pytest.importorskip("numba_cuda", reason="the GPU back end needs numba-cuda")
from numba_scan.cuda.tuning import ARCHITECTURES
from tests.sort.recorder import Recorder

KEYS = [np.dtype(name) for name in ("u1", "i2", "f4", "f8", "c16")]
# The rows, their length, and the number of segments.
SHAPES = [(1, length, 0) for length in (20_000, 10**6, 2**22, 2**26 + 1, 2**28, 2**32)]
SHAPES += [(2**26 // length, length, 0) for length in (3073, 8193, 16_385, 2**17)]
SHAPES += [(1, 2**26, segments) for segments in (1, 67, 5000, 2**22, 2**26)]


def scratch_per_key(architecture, dtype, shape, index=0, values=(), in_place=False, method="auto"):
    """Less the one MiB that any call may take."""
    (rows, length, segments), addresses = shape, itertools.count(1 << 50, 1 << 50)

    def table(dtype, *shape):
        return Array(next(addresses), dense(np.dtype(dtype), shape or (rows, length)), 0)

    sources = [table(dtype), *[table(f"V{size}") for size in values]]
    targets = sources if in_place else [table(source.dtype) for source in sources]
    job = Sort(
        sources[0],
        method,
        key_target=None if index else targets[0],
        indices=table(f"i{index}") if index else None,
        values=sources[1:],
        value_targets=targets[1:],
        offsets=table("i8", segments + 1) if segments else None,
    )
    plan = Recorder(architecture)
    plan.sort(job)
    return max(plan.scratch_bytes - 2**20, 0) / (rows * length)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_documented_bound(architecture):
    share = 1 / 10 if architecture == 90 else 1 / 2
    for dtype, shape, method in itertools.product(KEYS, SHAPES, ("lookback", "two_pass")):
        key = dtype.itemsize
        calls = [({}, key)]
        calls += [({"values": (size,)}, key + size) for size in (1, 4, 16)]
        calls += [({"index": size}, 2 * key + size) for size in (4, 8)]
        calls += [({"values": (4, 24)}, key + 8)]
        calls += [({"values": (4, 24), "in_place": True}, max(key + 8, 24 + 4))]
        for call, bound in calls:
            found = scratch_per_key(architecture, dtype, shape, method=method, **call)
            assert found <= (1 + share) * bound + 2, (dtype, shape, method, call)


@pytest.mark.parametrize("dtype", KEYS[:-1], ids=str)
def test_rows_that_fit_a_block_need_none(dtype):
    for length, call in itertools.product((16, 1000, 16_384), ({}, {"index": 8}, {"values": (8,)})):
        assert scratch_per_key(90, dtype, (2**20, length, 0), **call) == 0
