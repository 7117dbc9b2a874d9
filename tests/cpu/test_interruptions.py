"""Ctrl-C loses no data, and a fork leaves no lock held."""

import itertools
import os
import signal
import sys

import numpy as np
import pytest

from numba_scan.core import threads
from tests.cpu.harness import sort
from tests.processes import run_python


def interrupted_at(moment, function):
    """Press Ctrl-C at the given line that `function` runs. Returns whether it got that far."""
    lines = itertools.count()

    def trace(frame, event, _):
        if "numba_scan" not in frame.f_globals.get("__name__", ""):
            return None
        if event == "line" and next(lines) == moment:
            signal.raise_signal(signal.SIGINT)
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        function()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    assert next(lines) <= moment, "Ctrl-C was swallowed"
    return False


@pytest.fixture(autouse=True)
def default_handler():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


@pytest.mark.parametrize(
    ("dtype", "size", "values", "numpy_allowed"),
    [
        ("i8", 3000, 0, True),
        ("f4", 3000, 0, True),
        ("f4", 100, 2, True),
        ("f4", 3000, 1, False),
        ("f4", 3000, 2, False),
    ],
)
def test_a_sort_in_place_keeps_every_record(dtype, size, values, numpy_allowed, use_threads):
    use_threads(2)
    keys = np.random.default_rng(0).permutation(size).astype(dtype)
    for moment in itertools.count(0, 3):
        arrays = [keys.copy(), *[keys.astype("f8") for _ in range(values)]]

        def work(arrays=arrays):
            options = {"descending": True, "numpy_allowed": numpy_allowed, "copies": False}
            sort(arrays[0], arrays[1:], in_place=range(3), **options)

        if not moment:
            work()  # which compiles
        was_interrupted = interrupted_at(moment, work)
        assert np.array_equal(np.sort(arrays[0]), np.arange(size))
        assert all(np.array_equal(moved, arrays[0]) for moved in arrays[1:])
        if not was_interrupted:
            break
    assert moment > 20


def test_the_programs_own_handler_runs_afterwards():
    events = []
    before = signal.signal(signal.SIGINT, lambda *_: events.append("handled"))
    with threads.uninterrupted(), threads.uninterrupted():
        signal.raise_signal(signal.SIGINT)
        events.append("done")
    signal.signal(signal.SIGINT, before)
    assert events == ["done", "handled"]


FORK_WHILE_COMPILING = """
import os, signal, threading
import numpy as np
from numba_scan import cumsum
from numba_scan.core._compat import compiler_lock

x = np.ones(100_000, "i8")

def is_compiling():
    if compiler_lock._lock.acquire(blocking=False):
        return compiler_lock._lock.release()
    return True

def on_the_cpu():
    cumsum(x, device="cpu")

def for_a_gpu():
    from numba_scan.cuda.runtime import compiler
    compiler._check_linker(90)

other = threading.Thread(target={work})
other.start()
while not is_compiling():
    assert other.is_alive()
    other.join(0.01)
if not (child := os.fork()):
    signal.alarm(100)
    os._exit(int(cumsum(x, device="cpu")[-1] != len(x)))
print(os.waitpid(child, 0)[1])
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("work", ["on_the_cpu", pytest.param("for_a_gpu", marks=pytest.mark.slow)])
def test_a_fork_during_another_threads_compile(work, tmp_path):
    if work == "for_a_gpu":
        pytest.importorskip("numba_cuda")
    script = FORK_WHILE_COMPILING.format(work=work)
    assert run_python(script, NUMBA_SCAN_CACHE_DIR=str(tmp_path)) == "0\n"
