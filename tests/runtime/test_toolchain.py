"""A compiler, linker and driver that do not fit each other are named, with the fix."""

import numpy as np
import pytest

pytest.importorskip("numba_cuda")

from numba_scan.cuda.move import elementwise
from numba_scan.cuda.runtime import compiler, toolchain

KERNEL = elementwise.build, elementwise.MapSpec(None, (np.dtype("f4"),), np.dtype("f8"), 0, 1, 90)


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_SCAN_CACHE_DIR", str(tmp_path))


def for_driver(version):
    return compiler.compile_together([KERNEL], compiler.Target(90, driver=version))[0]


def test_any_driver_of_the_same_major_version_will_do():
    major, minor = toolchain.release()
    assert for_driver(1000 * major).release == major
    assert f"nvJitLink {major}.{minor}" in toolchain.describe()


def test_a_driver_that_is_too_old_gets_no_stored_kernel_either(monkeypatch):
    monkeypatch.setattr(toolchain.nvjitlink, "version", lambda: (13, 0))
    for_driver(13000)
    with pytest.raises(RuntimeError, match=r"supports CUDA 12\.8.*CUDA 13\.0.*cu12 extra"):
        for_driver(12080)


def test_a_linker_that_cannot_read_the_compilers_output(monkeypatch):
    monkeypatch.setattr(toolchain.nvjitlink, "version", lambda: (12, 8))
    monkeypatch.setattr(compiler.frontend, "translate", lambda *_: b"from a later release")
    with pytest.raises(RuntimeError, match=r"nvJitLink 12\.8 .*nvidia-cuda-nvcc-cu12==12\.8\.\*"):
        for_driver(12080)


def test_only_a_miss_needs_the_compilers(monkeypatch):
    stored = for_driver(99000)
    monkeypatch.setattr(toolchain, "_load_libraries", lambda: None)
    assert for_driver(99000) == stored
    with pytest.raises(RuntimeError, match="cu12 or cu13 extra"):
        compiler.compile_kernel(*KERNEL, 80)
