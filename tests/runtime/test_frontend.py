"""What is replaced in Numba while a kernel compiles changes no code, and is put back."""

import gc
import subprocess
import sys
from pathlib import Path

import pytest
from numba import cuda, types
from numba.cuda import dispatcher
from numba.cuda.codegen import CUDACodeLibrary
from numba.cuda.core.typed_passes import NopythonRewrites
from numba.cuda.core.untyped_passes import InlineClosureLikes
from numba.cuda.np import linalg

from numba_scan.cuda.runtime import frontend

# A process of its own, because helpers that an earlier test compiled would be reused.
COMPILE_A_SORT = """
import contextlib, hashlib, sys
from numba_scan.cuda.runtime import compiler, frontend
from tests.sort.test_compile import Recorder, Workspace, plan_for, task

for name in sys.argv[1:]:
    vars(frontend)[name]
    setattr(frontend, name, lambda *_: contextlib.nullcontext())
gpu = Recorder(90)
plan_for(gpu, task("int32", 2**22), Workspace())
codes = [compiler.compile_uncached(build(spec), 90).code for build, spec in gpu.kernels]
has_blas = sys.modules["numba.cuda.np.arraymath"]._HAVE_BLAS
print(len(codes), hashlib.sha256(b"".join(codes)).hexdigest(), has_blas)
print("scipy.linalg" in sys.modules)
"""


def compile_a_sort(*without):
    command = [sys.executable, "-c", COMPILE_A_SORT, *without]
    return subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True).splitlines()


def test_the_machine_code_is_the_same_in_every_process_and_without_the_savings():
    result, loaded_scipy = compile_a_sort()
    plain, _ = compile_a_sort("_integer_calls_typed_once", "_skipping", "_scipy_unloaded")
    assert result == plain
    assert result.startswith("2 ")
    assert loaded_scipy == "False"


def replaceable():
    return (
        dispatcher.get_current_device,
        types.BaseFunction.get_call_type,
        InlineClosureLikes.run_pass,
        NopythonRewrites.run_pass,
        CUDACodeLibrary.modules,
        linalg.ensure_blas,
        gc.isenabled(),
    )


def test_numba_is_left_as_it_was_even_after_an_error():
    before = replaceable()
    assert frontend.translate(cuda.jit(lambda count: None), (0,), (32, 1), 90)
    assert replaceable() == before
    with pytest.raises(Exception, match="no_such_field"):
        frontend.translate(cuda.jit(lambda count: count.no_such_field), (0,), (32, 1), 90)
    assert replaceable() == before
