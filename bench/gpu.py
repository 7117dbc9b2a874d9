"""The GPU's timers and peers. A benchmark file that imports this is skipped without a GPU."""

import ctypes
import functools
import importlib.util
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

from bench import cub, timing
from bench.inputs import Maker
from bench.race import Peer, Place, direct

cp = pytest.importorskip("cupy", reason="the GPU benchmarks need CuPy")
if not cp.cuda.is_available():
    pytest.skip("the GPU benchmarks need a GPU", allow_module_level=True)

PROPERTIES = cp.cuda.runtime.getDeviceProperties(cp.cuda.Device().id)
ARCHITECTURE = 10 * PROPERTIES["major"] + PROPERTIES["minor"]
DRIVER_VERSION = "{}.{}".format(*divmod(cp.cuda.runtime.driverGetVersion() // 10, 100))
CUB_VERSIONS: set[str] = set()  # those that this run has used

_IDLE = cp.RawKernel(
    """extern "C" __global__ void idle(long long cycles) {
        for (long long start = clock64(); clock64() - start < cycles;) {}
    }""",
    "idle",
)
_CYCLES_PER_SECOND = 2e9  # about


def synchronize() -> None:
    cp.cuda.Device().synchronize()


def device_time(call: timing.Call, repeats: int, host_seconds: float = 1e-4) -> float:
    """Events around the calls. The GPU first idles `host_seconds` for each, while they queue up."""
    start, stop = cp.cuda.Event(), cp.cuda.Event()
    _IDLE((1,), (1,), (np.int64(_CYCLES_PER_SECOND * host_seconds * (repeats + 2)),))
    start.record()
    for _ in range(repeats):
        call()
    stop.record()
    stop.synchronize()
    return cp.cuda.get_elapsed_time(start, stop) / 1e3


def wall_time(call: timing.Call, repeats: int) -> float:
    """The host's clock, from an idle GPU until it is idle again."""
    synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    synchronize()
    return time.perf_counter() - start


def _copy(make: Maker, moved: int) -> timing.Call:
    source = make.bits("uint64", moved // 16)
    target = cp.empty_like(source)

    def copy() -> None:
        kind = cp.cuda.runtime.memcpyDeviceToDevice
        cp.cuda.runtime.memcpyAsync(target.data.ptr, source.data.ptr, source.nbytes, kind, 0)

    copy()
    assert not int((target != source).view("uint8").max())
    return copy


DEVICE = Place(cp, device_time, 16, cache_bytes=4 * PROPERTIES["l2CacheSize"], copy=_copy)
WALL = Place(cp, wall_time, 200)


def release_memory(keep_bytes: int) -> None:
    """Empty the pools that have grown large, so that one library cannot starve the next."""
    synchronize()
    if cp.get_default_memory_pool().total_bytes() > keep_bytes:
        cp.get_default_memory_pool().free_all_blocks()
    if "torch" in sys.modules and _torch().cuda.memory_reserved() > keep_bytes // 2:
        _torch().cuda.empty_cache()


# Each function below gives a list of peers, which is empty if the library is not installed.


def with_cupy(function: Callable[..., Any]) -> list[Peer]:
    return [direct("CuPy", function, warm_in="peers")]


@functools.cache
def _torch() -> Any:
    return importlib.import_module("torch")


def with_torch(method: str, *arguments: Any, pick: str = "", **options: Any) -> list[Peer]:
    """`tensor.method(*arguments, **options)`, or its attribute `pick`. `dtype` is a name."""

    def bind(x: Any) -> timing.Call:
        torch = _torch()
        typed = {k: getattr(torch, v) if k == "dtype" else v for k, v in options.items()}
        call = functools.partial(getattr(torch.from_dlpack(x), method), *arguments, **typed)
        return (lambda: getattr(call(), pick)) if pick else call

    setting = "stable" if options.get("stable") else ""
    peer = Peer("PyTorch", bind, setting, export=cp.asarray)
    return [peer] if importlib.util.find_spec("torch") else []


@functools.cache
def import_jax() -> Any:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jax = importlib.import_module("jax")
    jax.config.update("jax_compilation_cache_dir", str(cub.SOURCE.parents[1] / "build" / "jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    return jax


Outputs = Callable[..., list[tuple[Any, Any]]]  # from the inputs to each result's shape and dtype


class CubCall:
    """An entry point of cub.cu, with its results and scratch allocated."""

    def __init__(self, entry: Any, outputs: Outputs, *inputs: Any) -> None:
        self._entry, self._inputs = entry, inputs
        self._results = tuple(cp.empty(shape, dtype) for shape, dtype in outputs(*inputs))
        self._job = job = cub.Job(output_size=self._results[0].size)
        for index, array in enumerate(inputs):
            job.inputs[index], job.sizes[index] = array.data.ptr, array.size
        for index, array in enumerate(self._results):
            cp.cuda.runtime.memsetAsync(array.data.ptr, 0xA5, array.nbytes, 0)
            job.outputs[index] = array.data.ptr
        self._reference = ctypes.byref(job)
        self()
        self.scratch = cp.empty(max(job.scratch_bytes, 1), "uint8")
        job.scratch = self.scratch.data.ptr

    def __call__(self) -> tuple[Any, ...]:
        if status := self._entry(self._reference):
            raise RuntimeError(f"CUB returned CUDA error {status}")
        return self._results


def with_cub(
    name: str,
    results: int = 1,
    dtype: str | None = None,
    outputs: Outputs | None = None,
    label: str = "CUB",
) -> list[Peer]:
    """Every build of `name` in cub.cu. By default its results are shaped like the first inputs."""

    def like_inputs(*inputs: Any) -> list[tuple[Any, Any]]:
        return [(x.shape, dtype or x.dtype) for x in inputs[:results]]

    peers: list[Peer] = []
    if "PYTEST_XDIST_WORKER" in os.environ:  # these only fill caches, and must not all run nvcc
        return peers
    for version, library in cub.libraries(ARCHITECTURE).items():
        for width in (32, 64):
            if entry := getattr(library, f"{name}_{width}", None):
                bind = functools.partial(CubCall, entry, outputs or like_inputs)
                peers.append(Peer(label, bind, f"{version}, {width}-bit offsets"))
                CUB_VERSIONS.add(version)
    return peers
