"""The memory ordering that the look-back relies on, and the command that checks it."""

import functools

import pytest

from numba_scan.cli import check
from numba_scan.cuda.scan import litmus


def test_the_gpu_shows_no_forbidden_outcome(real_gpu):
    fenced, control = (litmus.run(real_gpu.gpu, fenced) for fenced in (True, False))
    print(f"fenced: {fenced}; unfenced control: {control}")
    assert fenced.overwritten > 1_000_000
    assert (fenced.forbidden, fenced.torn) == (0, 0)


@pytest.mark.parametrize("fenced", [True, False])
def test_only_the_fences_prevent_it_in_the_interpreter(interpreter, fenced):
    interpreter.schedule(seed=1)
    outcomes = litmus.run(interpreter.gpu, fenced, launches=30, rounds=2)
    assert outcomes.overwritten > 100
    assert (outcomes.forbidden == 0) == fenced


def test_the_check_command(gpu, capsys, monkeypatch):
    if not gpu.is_real:
        monkeypatch.setattr(litmus, "run", functools.partial(litmus.run, launches=3, rounds=2))
    assert check.main(size=3_000_017 if gpu.is_real else 2000) == 0
    output = capsys.readouterr().out
    assert all(
        text in output
        for text in ("numba-cuda", gpu.gpu.name, "0 forbidden", "sort, two_pass: right")
    )


def test_the_check_command_reports_a_wrong_result(monkeypatch, capsys):
    def sort(values, **_):
        return values

    monkeypatch.setattr(check.numba_scan, "sort", sort)
    assert check.main(size=100) == 1
    assert "sort, lookback: WRONG" in capsys.readouterr().out
