"""Bad arguments raise from the factory, and a bad launch stops the kernel."""

import subprocess
import sys

import numpy as np
import pytest
from numba import cuda, float32

from numba_scan import block
from tests.block.launching import example
from tests.interpreter import TrapError


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (lambda: block.scan("f4", threads=48), ValueError, "multiple of 32"),
        (lambda: block.reduce("f4", threads=2048), ValueError, "threads must be from 32 to 1024"),
        (lambda: block.scan("f4", threads=(8, 8)), TypeError, "threads must be an integer"),
        (lambda: block.sort("f4", threads=32, items=0), ValueError, "items must be from 1"),
        (lambda: block.scan("f2", threads=32), TypeError, "unsupported dtype float16"),
        (lambda: block.scan(">i4", threads=32), TypeError, "byte order"),
        (lambda: block.scan(None, threads=32), TypeError, "dtype is needed"),
        (lambda: block.sort("i4", "U1", threads=32), TypeError, "unsupported dtype"),
        (lambda: block.sort("c16", threads=32), TypeError, "at most 8 bytes"),
        (lambda: block.sort("i8", threads=1024, items=8), ValueError, "shared memory"),
        (lambda: block.scan("f4", "sum", threads=32), ValueError, "unknown operator 'sum'"),
        (lambda: block.scan("f4", np.subtract, threads=32), ValueError, "unknown operator"),
        (lambda: block.scan("f4", "bitwise_or", threads=32), TypeError, "bitwise_or .* float32"),
        (lambda: block.scan(("f4", "f4"), threads=32), TypeError, "needs a function"),
        (lambda: block.reduce("f4", lambda a: a, threads=32), TypeError, "op must take two"),
        (lambda: block.rank(threads=32, items=1, bits=9), ValueError, "bits must be from 1 to 8"),
        (lambda: block.lookback("f4", threads=32, fallback=None), TypeError, "device function"),
        (lambda: block.lookback("f4", threads=32, fallback=lambda t: 0), TypeError, "two arg"),
    ],
)
def test_bad_argument(make, error, cause):
    with pytest.raises(error, match=cause):
        make()


@pytest.mark.parametrize("mistake", ["threads", "few states", "used states"])
def test_bad_launch(interpreted, mistake):
    module = example("single_pass_scan", np)
    tiles = 18 if mistake == "few states" else 2
    x, states = np.ones(tiles * module.TILE, np.float32), module.look_back.new_states(2, np)
    if mistake == "used states":
        module.single_pass_scan[tiles, module.THREADS](x, x, states)
    threads = module.THREADS - 32 * (mistake == "threads")
    with pytest.raises(TrapError):
        module.single_pass_scan[tiles, threads](x, x, states)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("factory", "length", "dtype"), [(block.scan, 3, np.float32), (block.sort, 4, np.int32)]
)
def test_array_that_was_not_declared(interpreted, factory, length, dtype):
    function = factory(float32, threads=32, items=4)

    @cuda.jit
    def kernel(x):
        items = cuda.local.array(length, dtype)
        block.load(x, 0, items)
        function(items)
        block.store(x, 0, items)

    with pytest.raises(TrapError):
        kernel[1, 32](np.zeros(128, dtype))


WRONG_BLOCK = """
import numpy as np
from numba import cuda
from numba_scan import block

reduce_tile = block.reduce(np.int32, threads=64)

@cuda.jit
def kernel(x):
    x[0] = reduce_tile(x)

kernel[1, 32](cuda.to_device(np.ones(1, np.int32)))
cuda.synchronize()
"""


@pytest.mark.cuda
def test_wrong_block_size_names_the_cause():
    done = subprocess.run([sys.executable, "-c", WRONG_BLOCK], capture_output=True, text=True)
    assert done.returncode
    assert "block.reduce(threads=64) needs blocks of shape (64, 1, 1)" in done.stdout + done.stderr
