"""A compiler, linker and driver that do not fit each other are named, with the fix."""

import pytest

pytest.importorskip("numba_cuda")

from numba_scan.cuda.runtime import compiler


def test_any_driver_of_the_same_major_version_will_do():
    major, minor = compiler.nvjitlink.version()
    assert compiler.check_toolchain(1000 * major) is None
    assert f"nvJitLink {major}.{minor}" in compiler.describe_toolchain()


def test_a_driver_that_is_too_old(monkeypatch):
    monkeypatch.setattr(compiler.nvjitlink, "version", lambda: (13, 0))
    with pytest.raises(RuntimeError, match=r"supports CUDA 12\.8.*CUDA 13\.0.*cu12 extra"):
        compiler.check_toolchain(12080)


def test_a_linker_that_cannot_read_the_compilers_output(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_SCAN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiler.nvjitlink, "version", lambda: (12, 8))
    monkeypatch.setattr(compiler.frontend, "translate", lambda *_: b"from a later release")
    with pytest.raises(RuntimeError, match=r"nvJitLink 12\.8 .*nvidia-cuda-nvcc-cu12==12\.8\.\*"):
        compiler.check_toolchain(12080)
