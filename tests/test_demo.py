"""`python -m numba_scan`. It runs on the GPU where there is one, and else on the CPU."""

import collections
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import numba_scan
from numba_scan.__main__ import main
from numba_scan.cli import demo
from numba_scan.dispatch import planning


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content)
        return str(tmp_path / name)

    return write


def test_sequences_overlap_but_do_not_span_files(write):
    keys = demo.read_sequences([Path(write("a", b"abcde")), Path(write("b", b"\xff\0\0\1"))])
    assert keys.dtype == np.uint32
    assert keys.tolist() == [0x61626364, 0x62636465, 0xFF000001]


@pytest.mark.parametrize("size", [4, 5, 300_000])
def test_counts_match_a_plain_count(write, capsys, size):
    content = np.random.default_rng(size).choice(list(b"ab \n\xff"), size).astype("u1").tobytes()
    counts = collections.Counter(content[at : at + 4] for at in range(size - 3))
    commonest = min(counts, key=lambda sequence: (-counts[sequence], sequence))

    assert main([write("text", content)]) == 0
    printed = capsys.readouterr().out
    assert f"{size - 3:,} sequences" in printed
    assert f"Distinct sequences: {len(counts):,}." in printed
    assert f"{counts[commonest]:,}  {commonest!r}" in printed
    assert ("with both transfers" if planning.has_gpu() else "on the CPU") in printed


def test_default_input_is_the_standard_library_and_needs_no_cupy():
    script = "import runpy, sys; sys.modules['cupy'] = None; "
    script += "runpy.run_module('numba_scan', run_name='__main__')"
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=Path(numba_scan.__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "from Python's standard library" in done.stdout
    assert "Both results equal NumPy's" in done.stdout
    assert "b'    '" in done.stdout


@pytest.mark.parametrize(("content", "cause"), [(b"", "is empty"), (b"abc", "is too short")])
def test_a_file_with_no_sequence_is_an_error(write, capsys, content, cause):
    path = write("small", content)
    assert main([path]) == 1
    assert capsys.readouterr() == (
        "",
        f"numba_scan: {path} {cause}; name a file of at least 4 bytes\n",
    )


def test_a_short_file_among_others_is_left_out(write, capsys):
    empty = write("empty", b"")
    assert main([empty, write("text", b"abcdabcd")]) == 0
    printed = capsys.readouterr()
    assert f"{empty} is empty, and is left out" in printed.err
    assert "Distinct sequences: 4." in printed.out


@pytest.mark.parametrize(("name", "cause"), [("absent", "No such file"), (".", "Is a directory")])
def test_an_unreadable_file_is_an_error(write, tmp_path, capsys, name, cause):
    assert main([write("text", b"abcdef"), str(tmp_path / name)]) == 1
    printed = capsys.readouterr()
    assert printed.out == ""
    assert f"cannot read {tmp_path / name}: {cause}" in printed.err


@pytest.mark.parametrize("name", ["sort", "scan"])
def test_a_wrong_result_is_an_error(write, capsys, monkeypatch, name):
    monkeypatch.setattr(numba_scan, name, lambda x, **where: x)
    assert main([write("text", b"the quick brown fox")]) == 1
    printed = capsys.readouterr()
    assert f"the {name} differs from NumPy's" in printed.err
    assert "equal NumPy's" not in printed.out


def test_check_gives_its_exit_status(monkeypatch):
    monkeypatch.setattr("numba_scan.cli.check.main", lambda: 7)
    assert main(["check"]) == 7


def test_check_takes_no_files(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["check", "file"])
    assert "./check" in capsys.readouterr().err
