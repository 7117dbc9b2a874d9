"""`python -m numba_scan compile`, and the kernels that a wheel carries."""

import logging
import os
import random
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

pytest.importorskip("numba_cuda")

import numba_scan as ns
from numba_scan.__main__ import main
from numba_scan.cli import common_calls
from numba_scan.cli.compile import _distinct
from numba_scan.core import cache
from numba_scan.cuda.runtime import compiler, toolchain
from tests.processes import run_python

FEW = ["compile", "flatnonzero", "--dtype", "int32", "--arch", "90"]


def test_every_function_can_be_named():
    assert set(common_calls.CALLS) == set(ns.__all__) - {"__version__"}


@pytest.mark.parametrize(
    ("arguments", "known"),
    [(["cumsun"], "cumsum"), (["--dtype", "f32"], "bfloat16"), (["--arch", "61"], "120")],
)
def test_an_unknown_name_gets_the_known_ones(arguments, known, capsys):
    with pytest.raises(SystemExit):
        main(["compile", *arguments])
    assert known in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", common_calls.DTYPES)
def test_each_call_can_be_planned_in_each_dtype(dtype, monkeypatch):
    monkeypatch.setattr(common_calls, "_LENGTHS", [1, 1000, 10**7, 2**31, 2**33])
    quantiles, recurrences = {"quantile", "nanquantile"}, {"linear_recurrence", "matrix_recurrence"}
    refused = {"bincount"} if "float" in dtype else {"sample"}
    refused |= {"bincount", *quantiles} if "complex" in dtype else set()
    refused |= recurrences if "int" in dtype or dtype == "bool" else set()
    refused |= quantiles if dtype == "bool" else set()
    planned = {name for name in common_calls.CALLS if common_calls.gpu_kernels(name, dtype, 80)}
    assert planned == common_calls.CALLS.keys() - refused


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64"])
@pytest.mark.parametrize(
    "name", ["cumsum", "sort", "argsort", "topk", "median", "unique", "linear_recurrence"]
)
def test_no_other_length_needs_another_kernel(name, dtype, monkeypatch):
    prepared = _distinct(common_calls.gpu_kernels(name, dtype, 90))
    draw = random.Random(0).uniform
    shapes = [((int(2 ** draw(0, 32)),), 0) for _ in range(400)]
    shapes += [((int(2 ** draw(0, 16)), int(2 ** draw(0, 17))), 1) for _ in range(400)]
    monkeypatch.setattr(common_calls, "_shapes", lambda: shapes)
    monkeypatch.setattr(common_calls, "_MULTIPROCESSORS", 132)
    assert set(_distinct(common_calls.gpu_kernels(name, dtype, 90))) - set(prepared) == set()


@pytest.mark.slow
def test_an_interrupted_run_leaves_whole_entries_that_need_no_compiler(tmp_path, monkeypatch):
    folder = tmp_path / "kernels"
    command = [sys.executable, "-m", "numba_scan", *FEW, "--into", str(folder)]
    with subprocess.Popen(command, start_new_session=True) as first:
        while not list(folder.glob("*.kernel")):
            assert first.poll() is None
            time.sleep(0.01)
        os.killpg(first.pid, signal.SIGINT)
    assert first.returncode == 130
    kept = {path: path.stat().st_mtime_ns for path in folder.iterdir()}
    subprocess.run(command, check=True)
    assert {path: path.stat().st_mtime_ns for path in kept} == kept
    assert len(kept) < len(list(folder.iterdir()))
    assert {(path.suffix, path.stat().st_mode & 0o777) for path in folder.iterdir()} == {
        (".kernel", 0o644)
    }

    monkeypatch.setenv("NUMBA_SCAN_CACHE_DIR", str(tmp_path / "empty"))
    monkeypatch.setattr(cache, "SHIPPED", folder)
    monkeypatch.setattr(toolchain, "_load_libraries", lambda: None)
    for kernel in common_calls.gpu_kernels("flatnonzero", "int32", 90):
        assert compiler.compile_kernel(*kernel, 90).code.startswith(b"\x7fELF")


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs to limit the cores")
def test_one_core_can_compile_everything(tmp_path):
    script = f"""
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        from numba_scan.__main__ import main
        raise SystemExit(main({FEW}))
    """
    printed = run_python(script, NUMBA_SCAN_CACHE_DIR=str(tmp_path))
    assert f"has {len(list(tmp_path.iterdir()))} entries" in printed


@pytest.mark.slow
def test_a_full_disk_is_an_error(tmp_path):
    resource = pytest.importorskip("resource")
    done = subprocess.run(
        [sys.executable, "-B", "-m", "numba_scan", *FEW, "--into", str(tmp_path)],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (512, 512)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "too large" in done.stderr) == (1, True)


def test_each_compilation_is_logged_with_its_time(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("NUMBA_SCAN_CACHE_DIR", str(tmp_path))
    kernels = common_calls.gpu_kernels("argsort", "int8", 90)
    kernel = next(kernel for kernel in kernels if "transpose" in kernel[0].__module__)
    with caplog.at_level(logging.INFO, "numba_scan"):
        compiler.compile_kernel(*kernel, 90), compiler.compile_kernel(*kernel, 90)
    (message,) = caplog.messages
    assert message.startswith("compiled cuda.move.transpose.build for sm_90 in ")


@pytest.mark.cuda
def test_a_kernel_that_the_driver_cannot_load_is_compiled_again(real_gpu, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_SCAN_CACHE_DIR", str(tmp_path))
    x, write = real_gpu.put(np.arange(5)), cache.write
    with monkeypatch.context() as patch:
        patch.setattr(cache, "write", lambda key, code: write(key, code.replace(b"ELF", b"FLE")))
        for kernel in common_calls.gpu_kernels("flatnonzero", "int64", real_gpu.gpu.architecture):
            compiler.compile_kernel(*kernel, real_gpu.gpu.architecture)
    real_gpu.use_full_tiles()
    assert real_gpu.get(ns.flatnonzero(x)).tolist() == [1, 2, 3, 4]


@pytest.mark.slow
def test_a_users_operator_is_kept_on_disk_for_the_cpu(tmp_path):
    script = """
        import logging, math, sys
        import numpy as np, numba_scan as ns
        logging.basicConfig(stream=sys.stdout)
        logging.getLogger("numba_scan").setLevel(logging.INFO)
        print(ns.scan(np.array([3.0, 4, 12]), lambda a, b: math.sqrt(a * a + b * b))[-1])
        print(ns.scan(np.array([1, 2]), transform=lambda x: math.cos(x - x))[-1])
    """
    first, second = (run_python(script, NUMBA_SCAN_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert "for the CPU" in first
    assert second.split() == ["13.0", "2.0"]


def test_an_eager_call_on_a_tensor_imports_no_compiler():
    pytest.importorskip("torch")
    script = """
        import sys, torch, numba_scan
        before = set(sys.modules)
        numba_scan.cumsum(torch.ones(3, requires_grad=True), 0).sum().backward()
        numba_scan.unique(torch.ones(3))
        print(*{"sympy", "torch._dynamo"} & set(sys.modules) - before)
    """
    assert run_python(script).split() == []
