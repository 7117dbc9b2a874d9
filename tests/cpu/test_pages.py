"""On a machine whose host takes free pages back, the caller faults in what a few threads write."""

import gc
import mmap
import platform
import re
import sys

import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds

from numba_scan import cumprod, cumsum, linear_recurrence
from numba_scan.api.scan import host
from numba_scan.core import threads
from numba_scan.core.layout import dense
from numba_scan.cpu import pages
from tests.cpu.harness import assert_same_bits

BYTE = np.dtype("u1")
CAN_POPULATE = sys.platform == "linux" and tuple(
    map(int, re.findall(r"\d+", platform.release())[:2])
) >= (5, 14)


@pytest.fixture
def ballooned(monkeypatch):
    monkeypatch.setattr(pages, "_host_takes_free_pages", lambda: True)
    monkeypatch.setattr(threads, "available", lambda: 2)


@pytest.fixture
def claims(ballooned, monkeypatch):
    made = []
    monkeypatch.setattr(pages, "_populate", lambda start, stop: made.append((start, stop)))
    return made


def pages_of(array):
    low, high = byte_bounds(array)
    return low - low % mmap.PAGESIZE, high


def small_pages(count):
    memory = mmap.mmap(-1, count * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    return memory


def sample(shape, dtype="f8"):
    return np.random.default_rng(0).integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize(
    ("features", "expected"), [([], False), (["01101010"], False), (["0110", "01100100"], True)]
)
def test_only_a_balloon_that_reports_free_pages_counts(features, expected, tmp_path, monkeypatch):
    for index, bits in enumerate(features):
        device = tmp_path / "balloons" / f"virtio{index}"
        device.mkdir(parents=True)
        (device / "features").write_text(bits + "\n")
    monkeypatch.setattr(pages, "_BALLOONS", tmp_path / "balloons")
    assert pages._host_takes_free_pages.__wrapped__() == expected


@pytest.mark.skipif(not CAN_POPULATE, reason="needs Linux 5.14")
def test_claimed_pages_keep_their_bytes_and_fault_no_more(ballooned):
    import resource

    def faults_of_writing(array):
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        array += 1
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    unclaimed, values = (np.frombuffer(small_pages(400), BYTE)[5:-5] for _ in range(2))
    values[:9] = 7
    pages.claim(values.ctypes.data, dense(BYTE, values.shape), 2)
    # After a fork in another test, the heap faults too. These two lines get that over with.
    gc.collect()
    assert faults_of_writing(unclaimed) >= 400
    assert faults_of_writing(values) < 40
    assert (values[:9] == 8).all()
    assert (values[9:] == 1).all()


@pytest.mark.skipif(not CAN_POPULATE, reason="needs Linux 5.14")
@pytest.mark.parametrize("written", [0, 3, 8])
def test_pages_that_are_present_are_passed_over(written):
    values = np.frombuffer(small_pages(8), BYTE)
    values[: written * mmap.PAGESIZE] = 1
    start, stop = pages_of(values[:-5])
    assert pages._first_absent(start, stop) == start + written * mmap.PAGESIZE


@pytest.mark.parametrize(
    "make",
    [
        lambda: sample((1024, 1024)),
        lambda: sample(2**22, "i1"),
        lambda: sample((2**16 + 5, 3, 3, 5))[:, :2, :2, :4],
    ],
    ids=["whole lines", "a shared row", "parts"],
)
def test_a_result_is_claimed_once(make, claims):
    x = make()
    result = cumsum(x, 0)
    assert claims == [pages_of(result)]
    assert_same_bits(result, np.cumsum(x, 0))


def test_a_copy_is_claimed(claims):
    result = cumsum(sample((2048, 2048), "f4").T)
    assert claims[0] == pages_of(result)


def test_only_the_target_of_two_sources_is_claimed(claims):
    result = linear_recurrence(np.ones((1024, 1024)), sample((1024, 1024)), axis=1, reverse=True)
    assert claims == [pages_of(result)]


@pytest.mark.parametrize("count", [1, 4])
def test_one_thread_or_many_claim_nothing(count, claims, monkeypatch):
    monkeypatch.setattr(threads, "available", lambda: count)
    cumsum(sample((1024, 1024)), 0)
    assert not claims


def test_a_row_that_threads_cannot_share_is_not_claimed(claims):
    cumprod(np.ones(2**20))
    assert not claims


def test_a_sparse_out_is_not_claimed(claims):
    cumsum(sample((1024, 1024)), 1, out=np.empty((3072, 1024))[::3])
    assert not claims


@pytest.mark.parametrize("takes_pages", [False, True])
def test_numpy_gets_a_row_on_which_threads_only_share_faults(takes_pages, ballooned, monkeypatch):
    monkeypatch.setattr(pages, "_host_takes_free_pages", lambda: takes_pages)
    reached, scan_lines = [], host.scan_lines
    monkeypatch.setattr(host, "scan_lines", lambda *args: reached.append(1) or scan_lines(*args))
    x = sample(2**23 + 1, "i4")
    assert_same_bits(cumsum(x, dtype="i4"), np.cumsum(x, dtype="i4"))
    assert bool(reached) != takes_pages
