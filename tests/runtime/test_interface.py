"""The stream rules of the CUDA Array Interface, resets, forks and captures, on a real GPU."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from numba_scan import cumsum, sort
from tests.processes import run_python

pytestmark = pytest.mark.cuda
ONES = np.ones(1 << 20, "f4")


@pytest.fixture
def cuda():
    from numba import cuda

    return cuda


def keep_busy(handle):
    import cupy

    source = """extern "C" __global__ void spin() {
        for (long long start = clock64(); clock64() - start < 4e8;) {}
    }"""
    with cupy.cuda.ExternalStream(int(handle)):
        cupy.RawKernel(source, "spin")((1,), (1,), ())


@pytest.mark.parametrize("is_named", [False, True])
def test_the_stream_of_out_waits_for_the_write(cuda, is_named):
    ours, theirs = cuda.stream(), cuda.stream()
    x, out = cuda.to_device(ONES, stream=ours), cuda.to_device(0 * ONES, stream=theirs)
    seen = cuda.pinned_array(ONES.shape, "f4")
    cumsum(x, out=cuda.device_array_like(x)), cuda.synchronize(), keep_busy(ours)
    cumsum(x, out=out, stream=ours if is_named else None)
    out.copy_to_host(seen, stream=theirs)
    theirs.synchronize()
    assert seen[-1] == ONES.size


def test_the_stream_of_an_input_does_not_overwrite_it_too_soon(cuda):
    ours, theirs = cuda.stream(), cuda.stream()
    x, zeros = cuda.to_device(ONES, stream=theirs), cuda.to_device(0 * ONES)
    out = cumsum(x, stream=ours)
    cuda.synchronize(), keep_busy(ours)
    cumsum(x, out=out, stream=ours)
    x.copy_to_device(zeros, stream=theirs)
    cuda.synchronize()
    assert out[-1] == ONES.size


def test_a_result_keeps_its_stream_alive(cuda):
    import cupy

    class Owner:
        def __init__(self):
            self.stream = cupy.cuda.Stream()
            self.ptr = self.stream.ptr

    owner = Owner()
    alive = weakref.ref(owner)
    result = cumsum(cuda.to_device(ONES), stream=owner)
    del owner
    cuda.synchronize(), cumsum(cuda.to_device(ONES)), gc.collect()
    assert alive()
    assert result.__cuda_array_interface__["stream"] == alive().ptr
    assert result.copy_to_host()[-1] == ONES.size


def test_a_dropped_result_outlasts_the_work_on_its_stream(cuda):
    import cupy

    stream = cupy.cuda.Stream(non_blocking=True)
    x = cuda.to_device(ONES, stream=cuda.external_stream(stream.ptr))
    zeros, seen, result = cuda.to_device(0 * ONES), cupy.empty(ONES.size, "f4"), cumsum(x)
    cuda.synchronize(), cumsum(zeros), keep_busy(stream.ptr)
    address = result.__cuda_array_interface__["data"][0]
    cupy.cuda.runtime.memcpyAsync(seen.data.ptr, address, ONES.nbytes, 3, stream.ptr)
    del result
    later = [cumsum(zeros) for _ in range(4)]
    cuda.synchronize()
    assert later[-1][-1] == 0
    assert seen[-1] == ONES.size


def test_calls_work_after_a_reset():
    script = """
        import numpy as np, numba_scan
        from numba import cuda

        x = np.ones(1 << 22, "f4")
        for _ in range(3):
            on_gpu = cuda.to_device(x)
            print(numba_scan.cumsum(on_gpu)[-1], numba_scan.cumsum(x, device="cuda")[-1])
            del on_gpu
            cuda.close()
            print(numba_scan.cumsum(x, device="cuda")[-1])
    """
    assert [*map(float, run_python(script).split())] == [1 << 22] * 9


def test_a_forked_child_sorts_host_arrays():
    script = """
        import os, numpy as np, numba_scan

        x = np.random.default_rng(0).random(1 << 21, "f4")
        numba_scan.sort(x)
        if not os.fork():
            is_right = [np.array_equal(numba_scan.sort(y), np.sort(y)) for y in (x, x[1:])]
            os._exit(0 if all(is_right) else 1)
        print(os.wait()[1])
    """
    assert run_python(script) == "0\n"


@pytest.mark.parametrize("is_blocking", [False, True])
def test_a_host_sort_leaves_another_threads_capture_alone(is_blocking):
    import cupy

    keys, x = np.random.default_rng(0).random(1 << 22, "f4"), cupy.zeros(8, "f4")
    sort(keys), x.__iadd__(1)
    with cupy.cuda.Stream(non_blocking=not is_blocking) as stream, ThreadPoolExecutor() as pool:
        stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
        x += 1
        ordered = pool.submit(sort, keys).result()
        stream.end_capture().launch()
        assert x.get().tolist() == [2] * 8
    assert np.array_equal(ordered, np.sort(keys))


def test_a_capture_on_a_gpu_without_memory_pools(real_gpu):
    import cupy

    real_gpu.tune("scan")  # for a `Gpu` of this test's own
    real_gpu.gpu.has_pools = False
    x, free = cupy.ones(1 << 22, "f4"), []
    sums, ordered = cumsum(x), sort(x)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for turn in range(2, 8):
            stream.begin_capture()
            cumsum(x, out=sums), sort(x, out=ordered)
            graph = stream.end_capture()
            x.fill(turn), graph.launch(), stream.synchronize()
            assert (sums[1].item(), ordered[-1].item()) == (2 * turn, turn)
            del graph
            free.append(len(real_gpu.gpu._graph_memory._locks))
    assert free[-1] <= 4, "the scratch of graphs that are gone must be freed"
