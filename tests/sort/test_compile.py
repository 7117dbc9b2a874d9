"""With the tunings that users get, the kernels fit every architecture, and do not spill."""

import re

import numpy as np
import pytest

import numba_scan
from numba_scan.core.keys import key_orders
from numba_scan.cuda.kernels import gather, select, transpose
from numba_scan.cuda.kernels.sort_merge import Axis
from numba_scan.cuda.runtime.compiler import compile_kernel
from numba_scan.cuda.sort import shapes
from numba_scan.cuda.sort.merge import Merge, Outlet
from numba_scan.cuda.sort.plans import plan_for
from numba_scan.cuda.sort.task import Task
from numba_scan.cuda.sort.tuning import sort_tuning
from numba_scan.cuda.sort.workspace import Workspace
from numba_scan.cuda.tuning import ARCHITECTURES, hardware
from tests.sort.checks import check_argsort, check_sort
from tests.sort.inputs import DTYPES, random_bits

MOST_LOCAL_BYTES = 16  # a few spilled words are outside the hot loops; a spilled array is not
RESERVED_BYTES = 1024  # for each block after the first


class Recorder:
    """Takes the place of a `Gpu`, and notes which kernels a plan loads."""

    multiprocessors = 100

    def __init__(self, architecture):
        self.architecture, self.kernels = architecture, {}

    def kernel(self, build, spec):
        self.kernels[build, spec] = None


def task(dtype, length=2**28, **fields):
    return Task(key_orders(np.dtype(dtype))[0], 1, length, **fields)


EVERYWHERE = [task("float32", segments=9), task("uint16")]
MEASURED = [
    task("uint32"),
    task("uint32", 2**16),
    task("uint32", 2**12),
    task("uint32", 2**32 + 5, looks_back=False),
    task("float32", keeps_keys=False, cargo_size=8, makes_indices=True),
    task("float64", 2**21, keeps_keys=False, cargo_size=8, makes_indices=True),
    task("uint64"),
    task("uint8"),
]


def assert_fits(build, spec, architecture):
    binary, blocks = compile_kernel(build, spec, architecture), build(spec).blocks_per_sm
    shared = binary.static_shared_bytes + binary.dynamic_shared_bytes
    limits, name = hardware(architecture), f"{build.__module__}.{build.__name__}({spec})"
    assert blocks * (shared + RESERVED_BYTES) - RESERVED_BYTES <= limits.shared_bytes, name
    assert blocks * binary.threads <= limits.threads, name
    assert binary.local_bytes <= MOST_LOCAL_BYTES, name


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_kernels_fit(architecture):
    gpu = Recorder(architecture)
    for each in EVERYWHERE + (MEASURED if architecture == 90 else []):
        plan_for(gpu, each, Workspace())
    if architecture in (75, 90):
        plan_for(gpu, task("int64", cargo_size=4), Workspace())
        keys = key_orders(np.dtype("float32"))[0].format
        gpu.kernel(select.build_step, keys)
        gpu.kernel(select.build_collect, keys)
        gpu.kernel(gather.build, gather.GatherSpec(16, 4))
        gpu.kernel(transpose.build, 16)
        indices, wide = Outlet(4, 4, index_size=4), Outlet(64, 16, (Axis(2, 16), Axis(2, 48)))
        Merge(gpu, task("float32").order, 2**28, [indices], looks_up=True)
        Merge(gpu, task("complex64").order, 2**28, [Outlet(8, 8)])
        Merge(gpu, task("complex128").order, 2**28, [wide])
    for build, spec in gpu.kernels:
        assert_fits(build, spec, architecture)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_type_gets_a_shape_within_shared_memory(architecture):
    tuning = sort_tuning(architecture)
    formats = {order.format for dtype in DTYPES for order in key_orders(dtype)}
    for keys in formats:
        assert shapes.batch_spec(tuning, keys, 8, 2**20).capacity >= 2048
        for cargo in (0, 1, 4, 8, 16):
            for length in (2**16, 2**33):
                moved = shapes.Load(keys, cargo, wide=True)
                shape = shapes.pass_spec(tuning, moved, task("int32", length), 100).shape
                tile_bytes = shape.tile_size * (keys.size + cargo)
                assert 0 < shape.blocks_per_sm * tile_bytes < tuning.shared_bytes


def test_no_double_precision(interpreted):
    """Numba turns a mix of signed and unsigned 64-bit integers into float64, and loses bits."""
    for dtype in ("float32", "uint64", "uint8"):
        keys = random_bits(dtype, interpreted.longer)
        check_sort(interpreted, keys)
        check_argsort(interpreted, keys, offsets=np.array([0, 9, len(keys)]), method="two_pass")
        interpreted(numba_scan.topk, keys, 5)
    for launch in interpreted.device.launches:
        assert not re.search(r"\.f(32|64)\b", launch.ptx), launch.name
