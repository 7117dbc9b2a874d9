"""Fixtures that give a test a GPU, real or interpreted. `devices.py` has their methods."""

import functools
import gc
import importlib.util
import os

import pytest

from numba_scan.dispatch import eager
from tests.places import Cpu, Place

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # other tests need the GPU too


@functools.cache
def _why_no_gpu():
    if not importlib.util.find_spec("numba_cuda"):
        return "numba-cuda is not installed"
    from numba_scan.cuda.runtime import driver

    try:
        driver.current_gpu()
    except driver.NoGpuError as error:
        return str(error)
    return None if importlib.util.find_spec("cupy") else "CuPy is not installed"


@pytest.hookimpl(tryfirst=True)  # before `-m` selects by marker
def pytest_collection_modifyitems(items):
    for item in items:
        if "real_gpu" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.cuda)
        # A file's tests mostly use the same kernels, which two workers would both compile.
        is_grouped = item.get_closest_marker("xdist_group")
        if not (is_grouped or (item.get_closest_marker("cuda") and not _why_no_gpu())):
            item.add_marker(pytest.mark.xdist_group(f"{item.path.parent.name}-{item.path.stem}"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and _why_no_gpu():
        pytest.skip(f"needs a real GPU: {_why_no_gpu()}")


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown():
    """Numba keeps millions of objects for the kernels so far. Spare later collections those."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def interpreter(monkeypatch):
    """The PTX interpreter, which also serves `device="cuda"`."""
    pytest.importorskip("numba_cuda", reason="compiling kernels needs numba-cuda")
    from tests.devices import Interpreter

    device = Interpreter(monkeypatch)
    yield device
    eager.forget_plans()
    device.launches.clear()
    device.machine.memory.release()


@pytest.fixture
def real_gpu(monkeypatch):
    from tests.devices import RealGpu

    device = RealGpu(monkeypatch)
    first = device.gpu
    yield device
    if device.gpu is not first:  # it has been retuned
        eager.forget_plans()


@pytest.fixture(params=["interpreter", pytest.param("cuda", marks=pytest.mark.cuda)])
def gpu(request):
    """Each of the two devices in turn."""
    return request.getfixturevalue("real_gpu" if request.param == "cuda" else "interpreter")


@pytest.fixture(params=["cpu", "interpreter", pytest.param("real_gpu", marks=pytest.mark.cuda)])
def place(request):
    """The CPU, the interpreter and the real GPU in turn."""
    return Place(Cpu() if request.param == "cpu" else request.getfixturevalue(request.param))
