"""Streams, threads and graphs on a real GPU."""

import ctypes
import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from numba_scan import scan, sort
from numba_scan.cuda.runtime import driver

pytestmark = pytest.mark.cuda


@pytest.fixture
def cp():
    import cupy

    return cupy


@pytest.fixture
def busy(cp):
    """`busy(milliseconds, blocks)` keeps part of the GPU spinning on the current stream."""
    kernel = cp.RawKernel(
        """extern "C" __global__ void spin(long long cycles) {
            for (long long start = clock64(); clock64() - start < cycles;) {}
        }""",
        "spin",
    )
    return lambda milliseconds, blocks=1: kernel(
        (blocks,), (1024,), (np.int64(milliseconds * 2e6),)
    )


@pytest.fixture
def work(cp):
    """Inputs of several sizes, each with its scan and its sort."""
    rng = cp.random.default_rng(0)
    inputs = [rng.integers(0, 2**31, 1000 + 700_001 * n, dtype="i4") for n in range(8)]
    cases = [(x, cp.cumsum(x), cp.sort(x)) for x in inputs]
    assert all(is_right(case, both(case[0])) for case in cases)
    return cases


def both(x, **options):
    return scan(x, **options), sort(x, **options)


def is_right(case, results):
    return all((got == want).all() for got, want in zip(results, case[1:], strict=True))


@pytest.mark.parametrize("how", ["current", "argument", "handle"])
def test_eight_streams(cp, work, how):
    streams, results = [cp.cuda.Stream(non_blocking=True) for _ in work], []
    for _ in range(20):
        for stream, case in zip(streams, work, strict=True):
            if how == "current":
                with stream:
                    results.append((case, both(case[0])))
            else:
                results.append(
                    (case, both(case[0], stream=stream.ptr if how == "handle" else stream))
                )
    cp.cuda.Device().synchronize()
    assert all(is_right(*result) for result in results)


@pytest.mark.parametrize("kind", ["null", "ptds", "own"])
def test_eight_threads(cp, work, kind):
    def repeat(case):
        with cp.cuda.Stream(non_blocking=True) if kind == "own" else getattr(cp.cuda.Stream, kind):
            return all(is_right(case, results) for results in [both(case[0]) for _ in range(40)])

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(repeat, work))


def test_a_gpu_that_another_kernel_keeps_busy(cp, work, busy):
    other = cp.cuda.Stream(non_blocking=True)
    for blocks in (60, 200, 260):
        with other:
            for _ in range(50):
                busy(1, blocks)
        results = [(case, both(case[0])) for case in work * 3]
        assert all(is_right(*result) for result in results)
        other.synchronize()


@pytest.mark.parametrize("method", ["lookback", "two_pass"])
def test_a_graph_replayed_on_changing_data_beside_eager_calls(cp, work, method):
    stream, other = (cp.cuda.Stream(non_blocking=True) for _ in range(2))
    x = work[1][0].copy()
    sums, ordered = both(x, method=method)
    cp.cuda.Device().synchronize()
    with stream:
        stream.begin_capture()
        scan(x, out=sums, method=method)
        sort(x, out=ordered, method=method)
        graph = stream.end_capture()
        for replay in range(1000):
            x *= 69069
            x += replay
            graph.launch(stream)
            with other if replay % 2 else stream:
                assert is_right(work[2], both(work[2][0]))
            assert is_right((x, cp.cumsum(x), cp.sort(x)), (sums, ordered))


class Foreign:
    """An array of some other library, which says on which stream it is being written."""

    def __init__(self, array, stream):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | {"stream": stream.ptr}


@pytest.mark.parametrize("foreign", [False, True])
def test_input_that_another_stream_is_still_writing(cp, work, busy, foreign):
    writer, ours = (cp.cuda.Stream(non_blocking=True) for _ in range(2))
    x = cp.zeros_like(work[3][0])
    both(Foreign(x, writer), stream=ours)
    cp.cuda.Device().synchronize()
    with writer:
        busy(300)
        x[:] = work[3][0]
        results = both(Foreign(x, writer) if foreign else x, stream=ours)
    assert not writer.done, "the calls must not wait for the GPU"
    ours.synchronize()
    assert is_right(work[3], map(cp.asarray, results))


@pytest.mark.parametrize("method", ["lookback", "two_pass"])
@pytest.mark.parametrize("order", ["stream", "copy", "graph", "event", "default stream"])
def test_input_from_a_kernel_that_lets_the_next_start_before_it_writes(cp, busy, order, method):
    fill_late = cp.RawKernel(
        """extern "C" __global__ void fill_late(int* x, int size) {
        #if __CUDA_ARCH__ >= 900
            asm volatile("griddepcontrol.launch_dependents;");
        #endif
            for (long long start = clock64(); clock64() - start < 2e7;) {}
            for (int i = threadIdx.x; i < size; i += blockDim.x) x[i] += 1;
        }""",
        "fill_late",
    )
    x, sums = cp.zeros(300_000, "i4"), cp.empty(300_000, "i8")
    source = cp.empty_like(x) if order == "copy" else x
    writer = cp.cuda.Stream(non_blocking=order != "default stream")
    readers = {"event": cp.cuda.Stream(non_blocking=True), "default stream": cp.cuda.Stream.null}
    reader = readers.get(order, writer)
    cp.cuda.Device().synchronize()

    def queue_both():
        with reader:
            busy(1)  # so that the scan has a kernel before it on its own stream
        with writer:
            fill_late((1,), (256,), (x, np.int32(x.size)))
            if order == "copy":
                source.data.copy_from_device_async(x.data, x.nbytes, writer)
        if order == "event":
            reader.wait_event(writer.record())
        with reader:
            scan(source, out=sums, method=method)

    queue_both()
    if order == "graph":
        writer.begin_capture()
        queue_both()
        graph = writer.end_capture()
    for count in range(2, 6):
        cp.cuda.Device().synchronize()
        graph.launch(writer) if order == "graph" else queue_both()
        cp.cuda.Device().synchronize()
        assert np.array_equal(sums.get(), count * np.arange(1, x.size + 1))


def test_a_captured_scan_makes_only_plain_edges(cp, busy):
    x, stream = cp.ones(300_000, "f4"), cp.cuda.Stream(non_blocking=True)
    busy(0), scan(x, out=x, method="two_pass")
    with stream:
        stream.begin_capture()
        busy(0), scan(x, out=x, method="two_pass")
        graph = stream.end_capture()
    count, starts, ends = ctypes.c_size_t(64), (ctypes.c_void_p * 64)(), (ctypes.c_void_p * 64)()
    get_edges = ctypes.CDLL("libcuda.so.1").cuGraphGetEdges  # which refuses any other edge
    assert get_edges(ctypes.c_void_p(graph.graph), starts, ends, ctypes.byref(count)) == 0
    assert count.value >= 2


def test_scans_that_read_and_overwrite_each_others_results(cp, busy):
    for size in (1000, 300_000, 5_000_001):
        want = np.random.default_rng(size).integers(0, 2**31, size, "u4")
        arrays = cp.asarray(want), cp.empty(size, "u4")
        busy(20)  # so that they queue up
        for step in range(40):
            scan(arrays[step % 2], dtype="u4", out=arrays[1 - step % 2])
        for _ in range(40):
            want = want.cumsum(dtype="u4")
        assert np.array_equal(arrays[0].get(), want)


def test_inputs_that_are_dropped_right_after_the_call(cp, work, busy):
    stream = cp.cuda.Stream(non_blocking=True)
    with stream:
        busy(200)
    results = both(work[3][0].copy(), stream=stream)
    gc.collect()
    overwriting = [cp.zeros_like(work[3][0]) for _ in range(8)]
    cp.cuda.Device().synchronize()
    assert is_right(work[3], results)
    assert not any(array.any() for array in overwriting)
    scan(work[0][0])
    assert not driver.current_gpu().resources.held


def test_pinned_host_offsets_may_change_once_the_call_returns(cp, busy):
    import cupyx

    x, offsets = cp.ones(6, "f4"), cupyx.empty_pinned(3, "i8")
    for wait in (0, 200):
        offsets[:] = 0, 2, 6
        busy(wait)
        sums = scan(x, offsets=offsets)
        offsets[1] = 4
        assert sums.tolist() == [1, 2, 1, 2, 3, 4]


def test_a_graph_with_an_initial_for_each_run_of_keys_owns_all_that_it_writes(cp):
    with cp.cuda.Stream(non_blocking=True) as stream:
        x, keys, initial = cp.ones(9, "i8"), cp.arange(9) // 3, cp.arange(3) * 10
        out = scan(x, keys=keys, initial=initial)
        stream.begin_capture()
        scan(x, keys=keys, initial=initial, out=out)
        graph = stream.end_capture()
        bystanders = [cp.full(32, -1) for _ in range(50)]
        keys[2] = 1
        graph.launch(stream)
        assert out.tolist() == [1, 2, 11, 12, 13, 14, 21, 22, 23]
        assert cp.stack(bystanders).max() == -1
