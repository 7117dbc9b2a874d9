"""What is replaced in Numba while a kernel compiles changes no code, and is put back."""

import gc

import pytest
from numba import cuda, types
from numba.cuda import compiler, dispatcher
from numba.cuda.codegen import CUDACodeLibrary
from numba.cuda.core.typed_passes import NopythonRewrites
from numba.cuda.core.untyped_passes import InlineClosureLikes
from numba.cuda.np import linalg
from numba.cuda.target import CUDATargetContext

from numba_scan.cuda.runtime import frontend
from tests.processes import run_python

# A process of its own, because helpers that an earlier test compiled would be reused.
COMPILE_A_SORT = """
import contextlib, hashlib, sys
from numba_scan.cuda import _compat
from numba_scan.cuda.runtime import compiler
from tests.sort.test_compile import Recorder, sort_task, task

for name in {without}:
    vars(_compat)[name]
    setattr(_compat, name, lambda *_: contextlib.nullcontext())
gpu = Recorder(90)
sort_task(gpu, task("int32", 2**22))
kernels = dict.fromkeys(gpu.kernels)
codes = [compiler.compile_uncached(build(spec), 90).code for build, spec in kernels]
has_blas = sys.modules["numba.cuda.np.arraymath"]._HAVE_BLAS
print(len(codes), hashlib.sha256(b"".join(codes)).hexdigest(), has_blas)
print("scipy.linalg" in sys.modules)
"""


def compile_a_sort(*without, **environment):
    return run_python(COMPILE_A_SORT.format(without=without), **environment).splitlines()


@pytest.fixture(scope="module")
def usual():
    code, loaded_scipy = compile_a_sort()
    assert int(code.split()[0]) >= 2
    return code, loaded_scipy


@pytest.mark.slow
def test_the_savings_change_no_machine_code(usual):
    savings = "integer_calls_typed_once", "passes_skipped", "scipy_unloaded"
    assert compile_a_sort(*savings)[0] == usual[0]


@pytest.mark.slow
def test_numbas_own_settings_change_no_machine_code(usual):
    settings = {"NUMBA_OPT": "0", "NUMBA_CUDA_DEBUGINFO": "1", "NUMBA_CUDA_ENABLE_NRT": "1"}
    assert compile_a_sort(**settings)[0] == usual[0]


@pytest.mark.slow
def test_scipy_is_not_loaded(usual):
    assert usual[1] == "False"


def replaceable():
    return (
        compiler.compile_extra,
        dispatcher.get_current_device,
        types.BaseFunction.get_call_type,
        InlineClosureLikes.run_pass,
        NopythonRewrites.run_pass,
        CUDACodeLibrary.modules,
        CUDATargetContext.enable_nrt,
        linalg.ensure_blas,
        gc.isenabled(),
    )


def test_a_release_that_lacks_a_private_part_is_named(monkeypatch):
    monkeypatch.delattr(CUDACodeLibrary, "modules")
    with pytest.raises(RuntimeError, match=r"numba-cuda has no CUDACodeLibrary\.modules"):
        frontend.translate(cuda.jit(lambda count: None), (0,), (32, 1), 90)


def test_numba_is_left_as_it_was_even_after_an_error():
    before = replaceable()
    assert frontend.translate(cuda.jit(lambda count: None), (0,), (32, 1), 90)
    assert replaceable() == before
    with pytest.raises(Exception, match="no_such_field"):
        frontend.translate(cuda.jit(lambda count: count.no_such_field), (0,), (32, 1), 90)
    assert replaceable() == before
