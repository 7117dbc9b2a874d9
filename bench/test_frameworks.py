"""PyTorch's tensors and gradients, and host arrays that are larger than the GPU."""

import functools
import statistics

import numpy as np
import pytest

import numba_scan
from bench import gpu, timing
from bench.inputs import Maker, show
from bench.race import Peer, Place, direct
from bench.references import running_sum
from bench.results import US
from numba_scan.cuda.runtime import driver
from numba_scan.out_of_core import room

PLACE = gpu.DEVICE


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="PyTorch is not installed")


def by_loop(torch, a, b):
    states = [b[:, 0]]
    for factor, term in zip(a.unbind(1)[1:], b.unbind(1)[1:], strict=True):
        states.append(torch.addcmul(term, factor, states[-1]))
    return torch.stack(states, 1)


@pytest.mark.parametrize(("clock", "threaded"), [("device", True), ("wall", True), ("wall", False)])
def test_recurrence_with_gradients(race, torch, stage, clock, threaded):
    if stage == "peers":
        pytest.skip("PyTorch has no kernels to cache")

    def both_ways(solve, a, b, upstream):
        h = solve(a, b)
        return h.detach(), *torch.autograd.grad(h, (a, b), upstream)

    def ten_steps(call, repeats):
        return gpu.wall_time(call, 10 * repeats) / 10

    shape = 16, 8192, 1024
    arrays = [1 - race.make.fractions(shape) / 16]
    arrays += [race.make.uniform("float32", shape) for _ in range(2)]
    a, b, upstream = map(torch.from_dlpack, arrays)
    tensors = a.requires_grad_(), b.requires_grad_(), upstream
    ours = functools.partial(numba_scan.linear_recurrence, axis=1)
    loop = functools.partial(both_ways, functools.partial(by_loop, torch), *tensors)
    # Autograd hands over to another thread and back, which takes some hosts milliseconds.
    held_back = functools.partial(gpu.device_time, host_seconds=5e-3)
    race.place = PLACE._replace(timer=held_back if clock == "device" else ten_steps)
    race(
        "Operators and segments" if clock == "device" else "Wall time of a call",
        f"linear_recurrence, with gradients, float32, {show(shape)}, axis 1"
        + ("" if threaded else ", autograd's thread turned off"),
        arrays,
        lambda *_: both_ways(ours, *tensors),
        None,
        [Peer("PyTorch", lambda *_: loop, "loop", timer=gpu.wall_time)],
        during=functools.partial(torch.autograd.set_multithreading_enabled, threaded),
        tolerance=1e-4,
        # The least possible. Forward: a, b and h. Backward: a, h and three gradients.
        moved=8 * arrays[0].nbytes,
        export=gpu.cp.from_dlpack,
        targets={"copy": 0.7} if clock == "device" else {},
    )


@pytest.mark.parametrize("size", [2**10, 2**16])
def test_small_cumsum(race, torch, timed_only, size):
    array = race.make.uniform("float32", size)
    x = torch.from_dlpack(array)
    result = gpu.cp.from_dlpack(numba_scan.cumsum(x, 0))
    gpu.cp.testing.assert_allclose(result, running_sum(array), atol=1e-3)

    def rounds(function):
        call = functools.partial(function, x, 0)
        gpu.wall_time(call, 200)
        return timing.Rounds(lambda: gpu.wall_time(call, 200) / 200, 41)

    # The two take turns, since the host's speed drifts by more than they differ.
    ours, theirs, their_seconds = rounds(numba_scan.cumsum), rounds(torch.cumsum), []

    def both():
        their_seconds.append(theirs.measure())
        return ours.measure()

    figures = {
        US: race.clock(ours._replace(measure=both)),
        "PyTorch": statistics.median(their_seconds),
    }
    case = f"cumsum of a PyTorch tensor, float32, {show(size)}"
    race.record("Wall time of a call", case, figures, targets={"PyTorch": 1 / 1.25})


@pytest.mark.parametrize("dtype", ["float32"])
def test_sort_of_four_times_the_budget(race, timed_only, monkeypatch, dtype):
    race.place = Place(np, timing.host_time, most_repeats=1, slow_seconds=0.4)
    on_gpu = Maker(gpu.cp, race.make.seed, race.make.most_elements).uniform(dtype, 2**28)
    keys, expected = on_gpu.get(), gpu.cp.sort(on_gpu).get()
    del on_gpu
    budget, held, peaks = keys.nbytes // 4, {}, [0]
    device = driver.current_gpu()
    allocate, free = device.allocate, device.free

    def metered(size, stream):
        address = allocate(size, stream)
        held[address] = size
        peaks.append(sum(held.values()))
        return address

    monkeypatch.setattr(room, "BUDGET", budget)
    monkeypatch.setattr(device, "allocate", metered)
    monkeypatch.setattr(device, "free", lambda a, stream: (held.pop(a, 0), free(a, stream)))
    race(
        "Host arrays",
        f"sort, {dtype}, {show(keys.size)}, on a GPU that holds a quarter",
        [keys],
        lambda x: numba_scan.sort(x, device="cuda"),
        lambda _: expected,
        [direct("NumPy", np.sort)],
        targets={"NumPy": 5},
    )
    assert 0 < max(peaks) <= budget
