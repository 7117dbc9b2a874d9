"""NVIDIA's compute-sanitizer finds nothing in a run of each kind of kernel."""

import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
@pytest.mark.parametrize("workload", ["runtime", "block"])
def test_clean(tool, workload):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("compute-sanitizer is not installed")
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9"]
    if tool == "memcheck":
        # The driver's bindings look for functions, and expect some to be absent.
        command += ["--report-api-errors", "no"]
    command += [sys.executable, "-m", f"tests.{workload}.workload"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, (done.stdout + done.stderr)[:3000]
    assert "workload done" in done.stdout
    assert "SUMMARY: 0 " in done.stdout
