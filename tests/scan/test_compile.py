"""Full-size kernels compile for every architecture, fit it, and do not spill or slip into f64."""

import re

import numpy as np
import pytest

from numba_scan import cumprod, linear_recurrence, scan
from numba_scan.cuda import tuning
from numba_scan.cuda.runtime import compiler, driver
from numba_scan.cuda.scan import two_pass


class Compiling:
    """A `Gpu` that compiles each kernel, and launches none."""

    def __init__(self, gpu):
        self._gpu, self.kernels = gpu, []

    def __getattr__(self, name):
        return getattr(self._gpu, name)

    def kernel(self, build, spec):
        self.kernels.append((build, spec))
        return lambda *arguments: None


def ones(dtype, *shape):
    return np.ones(shape, dtype)


# The call, and the bytes that a thread may keep in local memory.
CALLS = {
    "float32": (lambda put: scan(put(ones("f4", 99999))), 0),
    "int32 to int64": (lambda put: scan(put(ones("i4", 99999))), 0),
    "narrow columns": (lambda put: scan(put(ones("f4", 99999, 3)), axis=0), 0),
    "float64": (lambda put: scan(put(ones("f8", 99999))), 0),
    "long int64": (lambda put: scan(put(ones("i8", 2**20))), 0),
    "long exclusive int64": (lambda put: scan(put(ones("i8", 2**20)), exclusive=True), 0),
    "float16": (lambda put: scan(put(ones("f2", 99999))), 0),
    "two-pass": (lambda put: scan(put(ones("f4", 999999)), method="two_pass"), 0),
    "columns": (lambda put: scan(put(ones("f4", 999, 512)), axis=0), 0),
    "segments": (lambda put: scan(put(ones("f4", 99999)), offsets=[0, 99999]), 8),
    "product": (lambda put: cumprod(put(ones("f4", 99999))), 0),
    "logaddexp": (lambda put: scan(put(ones("f4", 99999)), "logaddexp"), 0),
    "recurrence": (
        lambda put: linear_recurrence(put(ones("f4", 99999)), put(ones("f4", 99999))),
        0,
    ),
    "recurrence down columns": (
        lambda put: linear_recurrence(put(ones("f4", 999, 512)), put(ones("f4", 999, 512)), axis=0),
        0,
    ),
}
EVERYWHERE = list(CALLS)[:3]
CASES = [(name, 90) for name in CALLS]
CASES += [(name, other) for name in EVERYWHERE for other in tuning.ARCHITECTURES if other != 90]


@pytest.mark.parametrize(("name", "architecture"), CASES)
def test_compiles(interpreter, name, architecture):
    interpreter.use_full_tiles()
    interpreter.pretend(architecture=architecture)
    gpu = driver.GPUS[0] = Compiling(interpreter.gpu)
    call, allowed = CALLS[name]
    call(interpreter.put)
    assert gpu.kernels
    for build, spec in gpu.kernels:
        kernel = build(spec)
        binary = compiler.compile_uncached(kernel, architecture)
        assert binary.registers > 0
        assert binary.starts_early == (build is not two_pass.build_fold and architecture >= 90)
        assert binary.local_bytes <= allowed
        needed = binary.static_shared_bytes + binary.dynamic_shared_bytes
        assert needed <= tuning.hardware(architecture).shared_bytes
        if architecture == 90:
            ptx = compiler.compile_uncached(kernel, architecture, "ptx").code
            assert (b".f64" in ptx) == (name == "float64")
            first = re.search(
                rb"griddepcontrol\.wait|\.global\b[^;]*\[|atom\.", ptx[ptx.index(b".entry") :]
            )
            assert (first[0] == b"griddepcontrol.wait") == binary.starts_early
            assert b"launch_dependents" not in ptx
