"""What the compiler makes of Python, for the oldest and the newest architectures."""

import math

import numba
import numpy as np
import pytest

from tests.interpreter import Program
from tests.interpreter.harness import launch

pytest.importorskip("numba_cuda")

from numba import cuda

from numba_scan.cuda.ptx.memory import atomic_reference
from numba_scan.cuda.runtime.compiler import Kernel, compile_uncached

TABLE = np.array([3.0, 1.0, 4.0, 1.0, 5.0])
FUNCTIONS = 12


def build(real):
    size = real.bitwidth // 8

    @cuda.jit
    def kernel(source, target):
        thread = cuda.threadIdx.x
        x = atomic_reference(source + thread * size, real)[0]
        results = cuda.local.array(FUNCTIONS, real)
        results[0], results[1], results[2] = math.exp(x), math.log(x), math.log1p(x)
        results[3], results[4], results[5] = math.hypot(x, x * x), math.sin(x * x), x**x
        fraction, exponent = math.frexp(x)
        results[6], results[7] = fraction, math.ldexp(x, exponent)
        results[8], results[9], results[10] = math.sqrt(x), math.expm1(x), math.tanh(x)
        results[11] = cuda.const.array_like(TABLE)[thread % 5] / x
        for turn in range(FUNCTIONS):
            which = (thread + turn) % FUNCTIONS
            atomic_reference(target + (which * 32 + thread) * size, real)[0] = results[which]

    return Kernel(kernel, (0, 0), 32)


@pytest.mark.parametrize("architecture", [75, 120])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_libdevice_local_arrays_and_constants(architecture, dtype):
    binary = compile_uncached(build(numba.from_dtype(dtype)), architecture, "ptx")
    # The large values take the sine's slow path, which is a call with a chain of carries.
    x = np.append(np.geomspace(1e-3, 20, 30), [1e6, 3e9]).astype(dtype)
    _, got = launch(Program(binary.code.decode()), x, np.zeros(32 * FUNCTIONS, dtype))
    fraction, exponent = np.frexp(x)
    with np.errstate(over="ignore"):
        expected = [np.exp(x), np.log(x), np.log1p(x), np.hypot(x, x * x), np.sin(x * x), x**x]
        expected += [fraction, np.ldexp(x, exponent), np.sqrt(x), np.expm1(x), np.tanh(x)]
    expected.append(TABLE[np.arange(32) % 5] / x)
    np.testing.assert_allclose(got.reshape(-1, 32), expected, rtol=8 * np.finfo(dtype).eps)
