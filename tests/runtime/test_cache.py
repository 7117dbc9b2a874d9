"""The disk cache of compiled kernels."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from numba_scan.core import cache
from numba_scan.cuda.move import elementwise
from numba_scan.cuda.runtime import compiler

SPEC = elementwise.MapSpec(None, (np.dtype("f4"),), np.dtype("f8"), 0, 1, 90)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_SCAN_CACHE_DIR", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


@pytest.fixture
def compilations(monkeypatch):
    calls, original = [], compiler._translate
    monkeypatch.setattr(compiler, "_translate", lambda *a: calls.append(a) or original(*a))
    return calls


def fetch(architecture=90):
    return compiler.compile_kernel(elementwise.build, SPEC, architecture)


def test_a_kernel_compiles_once_for_each_architecture(folder, compilations):
    assert fetch() == fetch()
    assert len(compilations) == 1
    assert fetch(80).code != fetch().code
    assert len(compilations) == len(list(folder.iterdir())) == 2


@pytest.mark.slow
def test_kernels_that_compile_together_are_cached_apart(folder, compilations):
    kernels = [(elementwise.build, SPEC._replace(axes=axes)) for axes in (1, 2, 3)]
    together = compiler.compile_together(kernels, compiler.Target(90))
    assert together == [compiler.compile_kernel(*kernel, 90) for kernel in kernels]
    assert len(compilations) == len({binary.code for binary in together}) == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:-1] + b"?"]
)
def test_a_damaged_entry_is_compiled_again_and_mended(folder, compilations, damage):
    fetch()
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert fetch() == fetch()
    assert len(compilations) == 2


@pytest.mark.slow
def test_another_versions_entries_are_ignored(folder, compilations, monkeypatch):
    fetch()
    monkeypatch.setitem(cache._SOURCES, elementwise.__name__, "# as another release has it")
    monkeypatch.setattr(cache, "source_digest", cache.source_digest.__wrapped__)
    fetch()
    assert len(compilations) == 2


def test_a_cache_that_cannot_be_written_is_no_error(folder):
    folder.write_text("a file is in the way")
    assert fetch().registers > 0
    assert cache.read("anything") is None


@pytest.mark.skipif(sys.platform == "win32", reason="needs owners and modes")
class TestTrust:
    @pytest.fixture
    def entry(self, folder):
        before = os.umask(0)
        cache.write("key", b"code")
        os.umask(before)
        assert cache.read("key") == b"code"
        (path,) = folder.iterdir()
        return path

    @pytest.mark.parametrize(("mode", "found"), [(0o644, b"code"), (0o664, None), (0o646, None)])
    def test_an_entry_that_others_may_write_is_ignored_and_replaced(self, entry, mode, found):
        entry.chmod(mode)
        assert cache.read("key") == found
        cache.write("key", b"new")
        assert cache.read("key") == b"new"

    @pytest.mark.parametrize(("owner", "found"), [(1000, b"code"), (0, b"code"), (1001, None)])
    def test_only_our_own_and_roots_entries_are_used(self, entry, monkeypatch, owner, found):
        status = SimpleNamespace(st_uid=owner, st_mode=entry.stat().st_mode)
        with monkeypatch.context() as patch:
            patch.setattr(os, "geteuid", lambda: 1000)
            patch.setattr(os, "fstat", lambda _: status)
            assert cache.read("key") == found


SCRIPT = """
import numpy as np, numba_scan
x = np.arange(100_000, dtype="i4")
assert np.array_equal(numba_scan.scan(x, device="{device}"), np.cumsum(x))
"""


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_two_processes_fill_an_empty_cache_and_a_third_finds_it_truncated(folder, device):
    command = [sys.executable, "-c", SCRIPT.format(device=device)]
    assert [p.wait() for p in [subprocess.Popen(command) for _ in range(2)]] == [0, 0]
    entries = list(folder.iterdir())
    assert {entry.suffix for entry in entries} == {".kernel"}
    for entry in entries:
        os.truncate(entry, 100)
    subprocess.run(command, check=True)
    assert all(entry.stat().st_size > 100 for entry in entries)


def test_a_packages_own_source_is_part_of_the_digest(monkeypatch):
    digest = cache.source_digest.__wrapped__
    before, package = digest("numba_scan.cuda.scan.kernel"), "numba_scan.cuda.ptx"
    monkeypatch.setitem(cache._SOURCES, package, cache._SOURCES[package] + "# a change")
    assert digest("numba_scan.cuda.scan.kernel") != before
