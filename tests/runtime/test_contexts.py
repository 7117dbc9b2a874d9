"""Calls in a context that the program made, and errors that only its end can report."""

import subprocess
import sys

import pytest

from tests.processes import ROOT, run_python


@pytest.mark.cuda
def test_calls_keep_the_order_of_a_green_context():
    pytest.importorskip("torch.cuda.green_contexts")
    script = """
        import torch, numba_scan as ns

        x = torch.zeros(300_000, device="cuda")
        both = lambda: (ns.cumsum(x)[-1].item(), ns.sort(x)[0].item())
        both(), x.add_(0), torch.cuda._sleep(1), torch.cuda.synchronize()
        green = torch.cuda.green_contexts.GreenContext.create(num_sms=16, device_id=0)
        with torch.cuda.stream(green.Stream()):
            assert both() == (0, 0)
        green.set_context()
        for _ in range(2):
            torch.cuda._sleep(10**8), x.add_(1)
            print(*both())
        green.pop_context()
        print(*both())
    """
    assert run_python(script).split() == ["300000.0", "1.0", *["600000.0", "2.0"] * 2]


@pytest.mark.parametrize("device", ["Interpreter", pytest.param("RealGpu", marks=pytest.mark.cuda)])
def test_bad_offsets_in_the_last_call_are_reported_at_exit(device):
    pytest.importorskip("numba_cuda")
    script = f"""if True:
        import numpy as np, pytest, numba_scan, tests.devices

        gpu = tests.devices.{device}(pytest.MonkeyPatch())
        numba_scan.scan(gpu.put(np.ones(5, "f4")), offsets=gpu.put(np.array([0, 9])))
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert "ValueError: an earlier scan on this GPU was given offsets" in done.stderr
