import pytest

from numba_scan.core import threads
from numba_scan.cpu import radix, scan, sort


@pytest.fixture
def use_threads(monkeypatch):
    """Sets the number of threads, whatever the machine has, and uses them on small inputs."""
    monkeypatch.setattr(scan, "ELEMENTS_PER_THREAD", 1)
    monkeypatch.setattr(radix, "KEYS_PER_THREAD", 100)
    monkeypatch.setattr(sort, "_QUICKSORT_KEYS_PER_THREAD", 100)
    return lambda count: monkeypatch.setattr(threads, "available", lambda: count)


@pytest.fixture(params=[1, -1], ids=["first task first", "last task first"])
def task_order(request, monkeypatch):
    """Runs tasks one by one, as if the other threads came very late or very early."""
    monkeypatch.setattr(threads, "run", lambda tasks, _: [t() for t in tasks[:: request.param]])
