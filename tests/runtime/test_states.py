"""Look-back state that is kept between calls, and the streams that it is kept for."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from numba_scan import scan, sort
from numba_scan.cuda.runtime import resources


def check_scans(gpu, count, **options):
    rng = np.random.default_rng(0)
    for _ in range(count):
        x = rng.integers(0, 9, rng.integers(2, 9) * (16384 if gpu.is_real else 512)).astype("f4")
        assert np.array_equal(gpu.get(scan(gpu.put(x), **options)), np.cumsum(x))


def test_the_epoch_wraps_around(gpu):
    check_scans(gpu, 1)
    kept = gpu.gpu.resources.workspaces[-1]
    kept.epoch = resources.LAST_EPOCH - 3
    check_scans(gpu, 8)
    assert kept.epoch == 5


def test_the_memory_grows_and_is_cleared(interpreter, monkeypatch):
    monkeypatch.setattr(resources, "_LEAST_BYTES", 8)
    for tiles in (2, 40, 3):
        x = np.ones(tiles * 512, "f4")
        assert np.array_equal(interpreter.get(scan(interpreter.put(x))), np.cumsum(x))
    assert interpreter.gpu.resources.workspaces[-1].states.size >= 40 * 8


def test_an_interrupt_while_the_memory_grows_spoils_no_later_call(interpreter, monkeypatch):
    def interrupt(address, size, stream):
        ctypes.memset(address, 0xFF, size)  # which would pass for tile states of a later epoch
        raise KeyboardInterrupt

    monkeypatch.setattr(resources, "_LEAST_BYTES", 8)
    short, long = (interpreter.put(np.ones(tiles * 512, "f4")) for tiles in (3, 40))
    scan(short)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(interpreter.gpu, "zero", interrupt)
        scan(long)
    assert np.array_equal(interpreter.get(scan(short)), np.arange(3 * 512) + 1)


def test_threads_that_start_together_share_one_gpus_resources(interpreter, monkeypatch):
    """Otherwise some plans would never see a late error, nor drop what the others hold."""
    allocate = interpreter.gpu.allocate_on_host

    def slowly(size):
        time.sleep(0.05)
        return allocate(size)

    monkeypatch.setattr(interpreter.gpu, "allocate_on_host", slowly)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(resources.resources_of, [interpreter.gpu] * 2)
    assert first is second


def test_a_graph_and_late_streams_bring_their_own(interpreter, monkeypatch):
    monkeypatch.setattr(resources, "MOST_STREAMS", 1)
    interpreter.gpu.capturing.add(70)
    for stream in (70, 80, 90):
        check_scans(interpreter, 2, stream=stream)
    assert len(interpreter.gpu.resources.workspaces) == 1


def test_a_graph_may_not_read_host_arrays(interpreter):
    interpreter.gpu.capturing.add(70)
    with pytest.raises(RuntimeError, match="before capturing"):
        scan(interpreter.put(np.ones(4, "f4")), offsets=[0, 4], stream=70)


def test_a_named_stream_waits_for_the_librarys_and_keeps_the_arrays(interpreter):
    scan(interpreter.put(np.ones(4, "f4")), stream=70)
    assert interpreter.gpu.waits == [(70, 0)]
    held = interpreter.machine.memory.allocated_bytes
    interpreter.gpu.resources.catch_up()
    assert interpreter.machine.memory.allocated_bytes == held - 2 * 16


@pytest.mark.parametrize("function", [scan, sort])
@pytest.mark.parametrize("offsets", [[0, 2], [1, 5], [0, 4, 2, 5], [0, 9], [0, -1, 5]], ids=str)
def test_bad_offsets_on_the_gpu_fail_the_next_call(gpu, function, offsets):
    x = gpu.put(np.float32([5, 4, 3, 2, 1]))
    scan(x)
    gpu.get(function(x, offsets=gpu.put(np.int64(offsets))))
    with pytest.raises(ValueError, match=f"an earlier {function.__name__} .* offsets"):
        scan(x)
    assert gpu.get(scan(x)).tolist() == [5, 9, 12, 14, 15]
