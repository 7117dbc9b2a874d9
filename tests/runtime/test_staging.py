"""Copies between host memory and the GPU, through pinned buffers on many threads."""

import ctypes
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import count

import numpy as np
import pytest

pytest.importorskip("cuda.bindings")


from numba_scan.core import threads
from numba_scan.cuda.runtime import driver, staging

SIZE = (21 << 20) + 13


@pytest.fixture
def use_threads(monkeypatch):
    return lambda count: monkeypatch.setattr(threads, "available", lambda: count)


def random_bytes(seed, size=SIZE):
    return np.frombuffer(np.random.default_rng(seed).bytes(size), np.uint8)


class LazyGpu:
    """Host memory as a GPU whose streams do nothing until they are waited for."""

    def __init__(self):
        self.queued = defaultdict(list)
        self.buffers = []
        self.streams = count(1)

    current = beside_captures = nullcontext

    def is_capturing(self, stream):
        return False

    def copy(self, target, source, size, stream):
        self.queued[stream].append((target, source, size))

    def synchronize(self, stream):
        for arguments in self.queued.pop(stream, []):
            ctypes.memmove(*arguments)

    def allocate_on_host(self, size):
        self.buffers.append(buffer := np.empty(size, np.uint8))
        return buffer.ctypes.data

    def new_stream(self):
        return next(self.streams)


def refuse_to_pin(size):
    raise MemoryError


@pytest.mark.parametrize("can_pin", [True, False])
def test_chunks_keep_the_streams_order(can_pin, use_threads, monkeypatch):
    use_threads(3)
    gpu = LazyGpu()
    monkeypatch.setattr(staging, "_idle", {})
    if not can_pin:
        gpu.allocate_on_host = refuse_to_pin
    monkeypatch.setattr(staging, "is_pinned", lambda *_: False)
    stale, fresh = random_bytes(0), random_bytes(1)
    first, second, result = np.zeros((3, SIZE + 1), np.uint8)

    gpu.copy(first.ctypes.data, stale.ctypes.data, SIZE, 0)
    staging.upload(gpu, 0, first.ctypes.data, fresh.ctypes.data, SIZE)
    gpu.copy(second.ctypes.data, first.ctypes.data, SIZE, 0)
    second[-1] = 1
    staging.download(gpu, 0, result.ctypes.data, second.ctypes.data, SIZE)

    assert np.array_equal(result, np.append(fresh, 0))
    assert 1 <= len(gpu.buffers) <= 3 if can_pin else not gpu.buffers


def round_trip(source, target, stream=0):
    """Upload and download, with work on the stream before and between."""
    gpu, size = driver.get_gpu(0), source.nbytes
    with gpu.current():
        first, second = gpu.allocate(size, stream), gpu.allocate(size, stream)
        gpu.zero(first, size, stream), gpu.zero(second, size, stream)
        staging.upload(gpu, stream, first, source.ctypes.data, size)
        gpu.copy(second, first, size, stream)
        staging.download(gpu, stream, target.ctypes.data, second, size)
        gpu.free(first, stream), gpu.free(second, stream)
    return target


@pytest.mark.cuda
@pytest.mark.parametrize("stream", [0, 2], ids=["legacy stream", "per-thread stream"])
def test_pageable_memory_from_many_threads(stream, use_threads):
    use_threads(4)

    def check(seed):
        source = random_bytes(seed)[seed:]
        return np.array_equal(round_trip(source, np.zeros_like(source), stream), source)

    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(check, range(8)))
    assert staging._idle[driver.get_gpu(0)]


@pytest.mark.cuda
def test_memory_maps(tmp_path, use_threads):
    use_threads(4)
    random_bytes(0).tofile(tmp_path / "source")
    source = np.memmap(tmp_path / "source", mode="r")
    target = np.memmap(tmp_path / "target", mode="w+", shape=SIZE)
    assert np.array_equal(round_trip(source, target), source)


@pytest.mark.cuda
def test_pinned_memory_is_recognised(use_threads):
    from numba import cuda

    use_threads(4)
    source, target = cuda.pinned_array(SIZE, np.uint8), cuda.pinned_array(SIZE, np.uint8)
    source[:], target[:] = random_bytes(0), 0
    pageable = random_bytes(1)
    with driver.get_gpu(0).current():
        assert staging.is_pinned(source.ctypes.data + 1, SIZE - 1)
        assert not staging.is_pinned(pageable.ctypes.data, SIZE)
    assert np.array_equal(round_trip(source, target), source)
