"""PyTorch's tensors and gradients, and host arrays that are larger than the GPU."""

import functools
import importlib

import numpy as np
import pytest

import numba_scan
from bench import gpu, timing
from bench.inputs import Maker, show
from bench.race import Peer, Place, direct
from bench.references import agree
from numba_scan.cuda.runtime import driver

PLACE = gpu.DEVICE


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="PyTorch is not installed")


@pytest.fixture
def torch_race(race, stage):
    if stage == "peers":
        pytest.skip("PyTorch has no kernels to cache")
    # Autograd hands over to another thread and back, which takes some hosts milliseconds.
    race.place = PLACE._replace(timer=functools.partial(gpu.device_time, host_seconds=2e-3))
    return race


def both_ways(torch, function, upstream, *inputs):
    result = function(*inputs)
    return result.detach(), *torch.autograd.grad(result, inputs, upstream)


def by_steps(torch, a, b, upstream, offsets):
    """`h` and the gradients of `a` and `b` in float32, for sequences packed along axis 0.

    All sequences take their first step together, then their second, and so on.
    """
    starts, lengths = offsets[:-1], offsets.diff()
    rows = [starts[lengths > step] + step for step in range(1, int(lengths.max()))]
    a, h, to_b = a.detach().float(), b.detach().float(), upstream.to(torch.float32, copy=True)
    to_a = torch.zeros_like(h)
    for row in rows:
        h[row] += a[row] * h[row - 1]
    for row in reversed(rows):
        to_b[row - 1] += a[row] * to_b[row]
        to_a[row] = to_b[row] * h[row - 1]
    return h, to_a, to_b


def recurrence_inputs(torch, make, shape, dtype):
    """`a`, `b` and the gradient of `h`."""
    arrays = [1 - make.fractions(shape) / 16, *[make.uniform("float32", shape) for _ in range(2)]]
    a, b, upstream = [torch.from_dlpack(array).to(dtype) for array in arrays]
    return a.requires_grad_(), b.requires_grad_(), upstream


def as_float32(tensor):
    return gpu.cp.from_dlpack(tensor.float())


def as_bytes(torch, *tensors):
    """What `race` takes as a case's inputs."""
    return [gpu.cp.from_dlpack(tensor.detach().view(torch.uint8)) for tensor in tensors]


def small_cumsums(torch, make):
    """A training step on our `cumsum`, and one on PyTorch's."""
    x = torch.from_dlpack(make.uniform("float32", (32, 1000))).requires_grad_()
    return [
        functools.partial(both_ways, torch, lambda x, f=f: f(x, 1), torch.ones_like(x), x)
        for f in (numba_scan.cumsum, torch.cumsum)
    ]


def test_cumsum_step(torch_race, torch):
    torch_race.place = gpu.WALL
    ours, theirs = small_cumsums(torch, torch_race.make)
    torch.testing.assert_close(ours(), theirs(), atol=1e-3, rtol=1e-5)
    case = "cumsum, float32, (32, 1000), axis 1"
    torch_race.side_by_side("PyTorch", case, ours, {"PyTorch": theirs})


def test_recurrence_step(torch_race, torch, stage):
    race, (_, theirs) = torch_race, small_cumsums(torch, torch_race.make)
    race.place = gpu.WALL
    shape = 8, 2048, 1024
    a, b, upstream = recurrence_inputs(torch, race.make, shape, torch.bfloat16)
    solve = functools.partial(numba_scan.linear_recurrence, axis=1)
    step = functools.partial(both_ways, torch, solve, upstream, a, b)
    if stage == "timed":
        offsets = torch.arange(a.shape[0] + 1, device="cuda") * a.shape[1]
        expected = by_steps(torch, *[x.flatten(0, 1) for x in (a, b, upstream)], offsets)
        got = tuple(as_float32(x.flatten(0, 1)) for x in step())
        assert agree(gpu.cp, got, tuple(map(as_float32, expected)), 2e-2)
    case = f"linear_recurrence, with gradients, bfloat16, {show(shape)}, axis 1"
    case += ", beside PyTorch's cumsum of (32, 1000)"
    race.side_by_side("PyTorch", case, step, {"PyTorch": theirs}, listed=False)


def test_packed_recurrence_with_gradients(torch_race, torch):
    shape = 65536, 1024
    a, b, upstream = recurrence_inputs(torch, torch_race.make, shape, torch.bfloat16)
    ends = np.random.default_rng(0).integers(1, 4097, len(a)).cumsum()
    offsets = torch.tensor([0, *ends[ends < len(a)], len(a)], device="cuda")
    solve = functools.partial(numba_scan.linear_recurrence, axis=0, offsets=offsets)
    torch_race(
        "PyTorch",
        f"linear_recurrence, with gradients, bfloat16, {show(shape)}, sequences of 1 to 4,096",
        as_bytes(torch, a, b, upstream),
        lambda *_: both_ways(torch, solve, upstream, a, b),
        lambda *_: by_steps(torch, a, b, upstream, offsets),
        [],
        tolerance=2e-2,
        moved=8 * a.nbytes,
        export=as_float32,
    )


@pytest.mark.parametrize(
    ("name", "shape"), [("cumprod", (2**19, 192)), ("logcumsumexp", (8, 4096, 2048))]
)
def test_scan_with_gradients(torch_race, torch, name, shape):
    x = torch.from_dlpack(1 - torch_race.make.fractions(shape) / 16).float().requires_grad_()
    upstream = torch.from_dlpack(torch_race.make.uniform("float32", shape))
    ours, theirs = [
        functools.partial(both_ways, torch, lambda x, f=f: f(x, 1), upstream, x)
        for f in (getattr(importlib.import_module("numba_scan.torch"), name), getattr(torch, name))
    ]
    torch_race(
        "PyTorch",
        f"{name}, float32, {show(shape)}, axis 1",
        as_bytes(torch, x, upstream),
        lambda *_: ours(),
        None,
        [Peer("PyTorch", lambda *_: theirs)],
        tolerance=1e-3,
        moved=6 * x.nbytes,  # forward: x and y. Backward: x, y and two gradients
        export=as_float32,
    )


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
        if sum(held.values()) + size > budget:
            raise MemoryError("over the budget")
        address = allocate(size, stream)
        held[address] = size
        peaks.append(sum(held.values()))
        return address

    monkeypatch.setattr(device, "allocate", metered)
    monkeypatch.setattr(device, "free", lambda a, stream: (held.pop(a, 0), free(a, stream)))
    race(
        "Host arrays",
        f"sort, {dtype}, {show(keys.size)}, on a GPU that holds a quarter",
        [keys],
        lambda x: numba_scan.sort(x, device="cuda"),
        lambda _: expected,
        [direct("NumPy", np.sort)],
    )
    assert 0 < max(peaks) <= budget
