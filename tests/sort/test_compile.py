"""With the tunings that users get, the kernels fit every architecture, and do not spill."""

import re

import numpy as np
import pytest

from numba_scan.core.array import Array
from numba_scan.core.keys import KeyOrder, key_orders
from numba_scan.core.layout import dense
from numba_scan.cuda.move import indexed
from numba_scan.cuda.runtime.compiler import Resized, compile_kernel
from numba_scan.cuda.sort.hybrid import buckets, sample
from numba_scan.cuda.sort.onesweep import plan as onesweep
from numba_scan.cuda.sort.plan import sort_task
from numba_scan.cuda.sort.short import plan as short
from numba_scan.cuda.sort.task import Task
from numba_scan.cuda.sort.tuning import sort_tuning
from numba_scan.cuda.tuning import ARCHITECTURES, hardware
from tests.machine_code import abandoned_barriers, disassemble
from tests.sort.checks import check_argsort, check_sort
from tests.sort.inputs import DTYPES, random_bits
from tests.sort.recorder import Recorder

MOST_LOCAL_BYTES = 16  # a few spilled words are outside the hot loops; a spilled array is not
RESERVED_BYTES = 1024  # for each block after the first
OFFSETS = Array(256, dense(np.dtype("i8"), (901,)), 0)


def task(dtype, length=2**28, key_target=512, **fields):
    return Task(key_orders(np.dtype(dtype))[0], 1, length, 256, key_target, **fields)


EVERYWHERE = [task("float32", offsets=OFFSETS), task("float32", 50_000), task("uint16")]
MEASURED = [
    task("uint32"),
    task("uint32", 2**16),
    task("uint32", 2**12),
    task("uint32", 2**32 + 5, looks_back=False),
    task("float32", key_target=0, value_target=768, value_size=8),
    task("float64", 2**21, key_target=0, value_target=768, value_size=8),
    task("uint64"),
    task("uint8"),
]


def assert_fits(build, spec, architecture):
    spec = spec.spec if isinstance(spec, Resized) else spec  # whose own size is the largest
    binary, blocks = compile_kernel(build, spec, architecture), build(spec).blocks_per_sm
    shared = binary.static_shared_bytes + binary.dynamic_shared_bytes
    limits, name = hardware(architecture), f"{build.__module__}.{build.__name__}({spec})"
    assert blocks * (shared + RESERVED_BYTES) - RESERVED_BYTES <= limits.shared_bytes, name
    assert blocks * binary.threads <= limits.threads, name
    assert binary.local_bytes <= MOST_LOCAL_BYTES, name
    assert abandoned_barriers(disassemble(binary.code)) == [], name


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_kernels_fit(architecture):
    gpu = Recorder(architecture)
    for each in EVERYWHERE + (MEASURED if architecture == 90 else []):
        sort_task(gpu, each)
    for build in (sample.build, buckets.build):
        gpu.launch(build, task("float64").order.format, 1)
    if architecture in (75, 90):
        sort_task(gpu, task("int64", values=768, value_target=1024, value_size=4))
        gpu.launch(indexed.build_move, indexed.MoveSpec(16, 16, np.dtype("i4"), architecture), 1)
    for build, spec in dict.fromkeys(gpu.kernels):
        assert_fits(build, spec, architecture)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_type_gets_a_shape_within_shared_memory(architecture):
    tuning = sort_tuning(architecture)
    formats = {order.format for dtype in DTYPES for order in key_orders(dtype)}
    for keys in formats:
        any_task = task("int32")._replace(order=KeyOrder(keys, 0, 0, 8))
        assert short.capacity(tuning, any_task) >= 2048
        for values in (0, 1, 4, 8, 16):
            for length in (2**16, 2**33):
                moved = onesweep.PassTypes(keys, values, wide=True)
                shape = onesweep.pass_spec(tuning, moved, task("int32", length), 100).shape
                tile_bytes = shape.tile_size * (keys.size + values)
                assert 0 < shape.blocks_per_sm * tile_bytes < tuning.shared_bytes


@pytest.mark.slow
def test_no_double_precision(interpreted):
    """Numba turns a mix of signed and unsigned 64-bit integers into float64, and loses bits."""
    for dtype in ("float32", "uint64", "uint8"):
        keys = random_bits(dtype, interpreted.longer)
        check_sort(interpreted, keys)
        check_argsort(interpreted, keys, offsets=np.array([0, 9, len(keys)]), method="two_pass")
    for launch in interpreted.device.launches:
        assert not re.search(r"\.f(32|64)\b", launch.ptx), launch.name
