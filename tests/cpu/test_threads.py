import contextlib
import os
import signal
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from numba import config

import numba_scan
from numba_scan.core import threads
from tests.cpu.harness import assert_same_bits, scan

needs_affinity = pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="Linux only")


def on_every_thread(work, count):
    """The results of `work`, from `count` tasks that can only finish on as many threads."""
    barrier, results = threading.Barrier(count), []

    def task():
        barrier.wait(30)
        results.append(work())

    threads.run([task] * count, count)
    return results


def test_tasks_run_side_by_side():
    assert len(set(on_every_thread(threading.get_ident, 4))) == 4


def test_no_more_threads_than_asked_for():
    on_every_thread(int, 4)
    seen = set()
    threads.run([lambda: (seen.add(threading.get_ident()), time.sleep(0.002))] * 20, 2)
    assert len(seen) <= 2


def test_numba_num_threads_is_obeyed(monkeypatch):
    monkeypatch.setattr(config, "NUMBA_NUM_THREADS", 1)
    assert threads.worthwhile(1 << 40, 1) == 1


@pytest.mark.parametrize(("most", "expected"), [(8, [6, 3, 2, 1, 1, 1, 1]), (2, [2] * 3 + [1] * 4)])
def test_the_tasks_of_another_scheduler_share_the_cores(monkeypatch, most, expected):
    monkeypatch.setattr(config, "NUMBA_NUM_THREADS", most)
    monkeypatch.setattr(threads, "_allowed_cpus", lambda: set(range(6)))
    with contextlib.ExitStack() as tasks:
        for share in expected:
            tasks.enter_context(threads.sharing_cores())
            assert threads.available() == share
    assert threads.available() == expected[0]


def test_only_a_long_task_of_another_scheduler_wakes_threads(monkeypatch):
    monkeypatch.setattr(threads, "available", lambda: 4)
    assert threads.worthwhile(400, 100) == 4
    with threads.sharing_cores():
        assert [threads.worthwhile(work, 100) for work in (400, 4000)] == [1, 4]


@needs_affinity
def test_affinity_is_obeyed_even_by_threads_that_already_run():
    on_every_thread(int, 2)
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(before)})
    try:
        assert threads.available() == 1
        assert on_every_thread(partial(os.sched_getaffinity, 0), 2) == [{min(before)}] * 2
    finally:
        os.sched_setaffinity(0, before)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_is_raised_only_once_no_task_is_running(error):
    started, finished = threading.Event(), []

    def slow():
        started.set()
        time.sleep(0.05)
        finished.append(True)

    def failing():
        started.wait(30)
        raise error

    with pytest.raises(error):
        threads.run([failing, slow], 2)
    assert finished


def test_calls_from_many_threads(use_threads):
    use_threads(3)
    inputs = np.random.default_rng(0).integers(0, 100, (24, 100_000), np.int32)
    with ThreadPoolExecutor(8) as callers:
        assert_same_bits(np.stack(list(callers.map(scan, inputs))), inputs.cumsum(1, np.int32))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_threads_of_its_own(use_threads):
    use_threads(3)
    x = np.ones(100_000, np.int32)
    expected = scan(x)
    child = os.fork()
    if not child:
        status = 1
        try:
            signal.alarm(60)
            status = int(len(on_every_thread(int, 3)) != 3 or (scan(x) != expected).any())
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_calls_from_many_threads_leave_the_warning_filters_alone():
    x, initial = np.ones((2, 8), "i2"), np.array([1, 2])

    def call(_):
        return numba_scan.scan(x, lambda a, b: a + b, dtype="i4", initial=initial)[:, -1].tolist()

    call(0)
    before, interval = list(warnings.filters), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(call, range(2000))) == [[9, 10]] * 2000
    finally:
        sys.setswitchinterval(interval)
    assert warnings.filters == before
