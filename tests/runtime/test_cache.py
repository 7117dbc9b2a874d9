"""The disk cache of compiled kernels."""

import os
import subprocess
import sys

import numpy as np
import pytest

from numba_scan.core import cache
from numba_scan.cuda.kernels import copy
from numba_scan.cuda.runtime import compiler

SPEC = copy.CopySpec(np.dtype("f4"), np.dtype("f8"), 1, False, 90)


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
    return compiler.compile_kernel(copy.build, SPEC, architecture)


def test_a_kernel_compiles_once_for_each_architecture(folder, compilations):
    assert fetch() == fetch()
    assert len(compilations) == 1
    assert fetch(80).code != fetch().code
    assert len(compilations) == len(list(folder.iterdir())) == 2


def test_kernels_that_compile_together_are_cached_apart(folder, compilations):
    kernels = [(copy.build, SPEC._replace(axes=axes)) for axes in (1, 2, 3)]
    together = compiler.compile_together(kernels, 90)
    assert together == [compiler.compile_kernel(*kernel, 90) for kernel in kernels]
    assert len(compilations) == len({binary.code for binary in together}) == 3


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:-1] + b"?"]
)
def test_a_damaged_entry_is_compiled_again_and_mended(folder, compilations, damage):
    fetch()
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert fetch() == fetch()
    assert len(compilations) == 2


def test_another_versions_entries_are_ignored(folder, compilations, monkeypatch):
    fetch()
    monkeypatch.setattr(compiler, "VERSION", "0.0.1")
    monkeypatch.setattr(compiler, "_toolchain", compiler._toolchain.__wrapped__)
    fetch()
    assert len(compilations) == 2


def test_a_cache_that_cannot_be_written_is_no_error(folder):
    folder.write_text("a file is in the way")
    assert fetch().registers > 0
    assert cache.read("anything") is None


SCRIPT = """
import numpy as np, numba_scan
x = np.arange(100_000, dtype="i4")
assert np.array_equal(numba_scan.scan(x, device="{device}"), np.cumsum(x))
"""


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
