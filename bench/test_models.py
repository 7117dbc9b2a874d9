"""The shapes that models run: many lines, segments of features, and the drop-ins for PyTorch."""

import importlib
import math
from functools import partial

import numpy as np
import pytest

import numba_scan
from bench import gpu
from bench.inputs import show
from tests.tunings import retuned

PLACE = gpu.DEVICE
TABLE = "Models"
torch = pytest.importorskip("torch")
drop_ins = importlib.import_module("numba_scan.torch")

RECURRENCES = [((8, 1536, 4096), 2), ((8, 4096, 1536), 1), ((64, 1024, 2048), 1)]
TOLERANCES = {"float32": 1e-4, "bfloat16": 3e-2}
_NO_OWNERS = {"fewest_walked_rows": 1 << 60, "fewest_serial_lines": (1 << 60,) * 3}


@pytest.fixture(autouse=True)
def seeded(stage):
    if stage == "peers":
        pytest.skip("PyTorch has no kernels to cache")
    torch.manual_seed(0)


def normal(shape, dtype="float32"):
    return torch.randn(shape, device="cuda").to(getattr(torch, dtype))


def factors(shape, dtype="float32"):
    return (1 - torch.rand(shape, device="cuda") / 16).to(getattr(torch, dtype))


def assert_near(found, expected, tolerance):
    for got, want in zip(found, expected, strict=True):
        error = (got.reshape(want.shape).double() - want).abs().max()
        assert error <= tolerance * want.abs().max()


def in_double_precision(a, b, axis):
    """`h`, by a loop."""
    a, h = a.movedim(axis, 0), b.movedim(axis, 0).to(torch.float64, copy=True)
    for step in range(1, len(h)):
        h[step] += a[step] * h[step - 1]
    return h.movedim(0, axis)


def copier(*tensors):
    """A copy that moves the bytes of these."""
    source = torch.ones(sum(x.nbytes for x in tensors) // 8, device="cuda")
    return partial(torch.empty_like(source).copy_, source)


def fastest_triton(name, axis, tensors, expected, tolerance):
    """The call with the best tile, once each has given the expected results."""
    pytest.importorskip("triton")
    peer, shape = importlib.import_module("bench.triton_recurrence"), tensors[0].shape
    lines = [x.detach().reshape(math.prod(shape[:axis]), shape[axis], -1) for x in tensors]
    calls = [partial(getattr(peer, name), *lines, tile) for tile in peer.tiles(lines[0].shape[2])]
    for call in calls:
        assert_near([call()] if name == "forward" else call(), expected, tolerance)
    return min(calls, key=lambda call: gpu.device_time(call, 3))


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(("shape", "axis"), RECURRENCES, ids=str)
def test_recurrence(race, shape, axis, dtype):
    a, b, tolerance = factors(shape, dtype), normal(shape, dtype), TOLERANCES[dtype]
    ours = partial(numba_scan.linear_recurrence, a, b, axis=axis)
    expected = [in_double_precision(a, b, axis)]
    assert_near([ours()], expected, tolerance)
    triton = fastest_triton("forward", axis, (a, b), expected, tolerance)
    case = f"linear_recurrence, {dtype}, {show(shape)}, axis {axis}"
    race.side_by_side(TABLE, case, ours, {"Triton": triton, "a * b": lambda: a * b})


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(("shape", "axis"), [*RECURRENCES[:2], ((16, 8192, 1024), 1)], ids=str)
def test_recurrence_with_gradients(race, shape, axis, dtype):
    # Autograd hands over to another thread and back, which takes some hosts milliseconds.
    race.place = PLACE._replace(timer=partial(gpu.device_time, host_seconds=2e-3))
    a, b, g = factors(shape, dtype), normal(shape, dtype), normal(shape, dtype)
    h = in_double_precision(a, b, axis)
    to_b = in_double_precision(a.flip(axis).roll(1, axis), g.flip(axis), axis).flip(axis)
    to_a = to_b * h.roll(1, axis)
    to_a.select(axis, 0).zero_()
    triton = fastest_triton("both_ways", axis, (a, b, g), (h, to_a, to_b), TOLERANCES[dtype])
    inputs = a.requires_grad_(), b.requires_grad_()

    def ours():
        result = numba_scan.linear_recurrence(*inputs, axis=axis)
        return result.detach(), *torch.autograd.grad(result, inputs, g)

    assert_near(ours(), (h, to_a, to_b), TOLERANCES[dtype])
    case = f"linear_recurrence, with gradients, {dtype}, {show(shape)}, axis {axis}"
    # The least that must move. Forward: a, b, h. Backward: a, h and three gradients.
    race.side_by_side(TABLE, case, ours, {"Triton": triton, "copy": copier(*[g] * 8)})


def offsets_of(lengths, total):
    ends = np.cumsum(lengths)
    return torch.tensor([0, *ends[ends < total], total], device="cuda")


@pytest.mark.parametrize("lengths", ["sequences of 1 to 4,096", "one long sequence and 31 short"])
def test_packed_recurrence(race, lengths):
    shape = 65536, 1024
    a, b = factors(shape, "bfloat16"), normal(shape, "bfloat16")
    is_even = lengths.startswith("sequences")
    offsets = offsets_of(
        np.random.default_rng(0).integers(1, 4097, 99) if is_even else [9] * 31, len(a)
    )
    ours = partial(numba_scan.linear_recurrence, a, b, axis=0, offsets=offsets)
    assert_near([ours()], [in_double_precision(a.index_fill(0, offsets[:-1], 0), b, 0)], 3e-2)
    case = f"linear_recurrence, bfloat16, {show(shape)}, {lengths}"
    race.side_by_side(TABLE, case, ours, {"a * b": lambda: a * b})


@pytest.mark.parametrize(
    ("name", "dtype", "shape"),
    [
        ("cumprod", "float32", (2**19, 192)),
        ("cumprod", "float32", (8, 4096, 2048)),
        ("cumsum", "bfloat16", (8, 4096, 2048)),
        ("cumsum", "float32", (8, 4096, 2048)),
    ],
    ids=str,
)
def test_scan(race, name, dtype, shape):
    x = 1 + normal(shape) / 100 if name == "cumprod" else normal(shape, dtype)
    ours, theirs = partial(getattr(numba_scan, name), x, 1), partial(getattr(torch, name), x, 1)
    assert_near([ours()], [getattr(torch, name)(x.double(), 1)], TOLERANCES[dtype])
    case = f"{name}, {dtype}, {show(shape)}, axis 1"
    race.side_by_side(TABLE, case, ours, {"PyTorch": theirs, "copy": copier(x, x)})


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("lines", [1, 32, 992, 1024, 4096, 6112, 6144, 12_288, 32_768, 100_000])
def test_any_number_of_lines(race, lines, axis):
    """On both sides of where lines get owners, beside the look-back on the same arrays."""
    length = 2**26 // lines // 1024 * 1024 or 1024
    shape = (length, lines) if axis == 0 else (lines, length)
    a, b = factors(shape), normal(shape)
    ours = partial(numba_scan.linear_recurrence, a, b, axis=axis)
    h = ours()
    steps = a * h.roll(1, axis) + b
    assert_near([h.narrow(axis, 1, length - 1)], [steps.narrow(axis, 1, length - 1)], 1e-4)
    with retuned(scan=_NO_OWNERS):
        assert_near([ours()], [h], 1e-4)
        looking_back = min(gpu.device_time(ours, 8) for _ in range(3)) / 8
    case, notes = (
        f"linear_recurrence, {show(shape)}, axis {axis}",
        [f"look-back {looking_back:.3g} s"],
    )
    race.side_by_side(TABLE, case, ours, {"a * b": lambda: a * b}, listed=False, notes=notes)


def test_sum_down_columns(race):
    x = normal((8192, 8192))
    ours = partial(numba_scan.reduce, x, axis=0)
    assert_near([ours()], [x.double().sum(0)], 1e-5)
    case = "reduce, float32, (8192, 8192), axis 0"
    race.side_by_side(TABLE, case, ours, {"PyTorch": partial(x.sum, 0), "read": x.sum})


@pytest.mark.parametrize(
    ("shape", "length"),
    [
        ((2_000_000, 128), 20),
        ((65536, 1024), 500),
        ((10**7, 3), 8),
        ((2_000_000, 128), "power law"),
        ((2_000_000, 128), 1),
        ((2_000_000, 128), 2_000_000),
    ],
    ids=str,
)
def test_segment_sums(race, shape, length):
    x = normal(shape)
    if length == "power law":
        lengths = np.minimum(np.random.default_rng(0).zipf(1.5, len(x)), 10**5)
    else:
        lengths = np.full(len(x) // length + 1, length)
    offsets = offsets_of(lengths, len(x))
    ours = partial(numba_scan.reduce, x, axis=0, offsets=offsets)
    theirs = partial(torch.segment_reduce, reduce="sum", offsets=offsets, unsafe=True)
    assert_near([ours()], [theirs(x.double())], 1e-5)
    cuts = "a power law of segments" if length == "power law" else f"segments of {length:,}"
    case = f"reduce, float32, {show(shape)}, {cuts}"
    peers = {"PyTorch": partial(theirs, x), "read": x.sum}
    race.side_by_side(TABLE, case, ours, peers, listed=length not in (1, len(x)))


@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [
        ("topk", (1, 151936), {"k": 50}),
        ("topk", (4096, 64), {"k": 8}),
        ("sort", (1, 151936), {"descending": True}),
        ("sort", (64, 1000), {"descending": True}),
        ("sort", (10**7,), {"descending": True}),
        ("cummax", (8192, 8192), {"dim": 1}),
        ("cummax", (32, 1000), {"dim": 1}),
        ("cumsum", (32, 1000), {"dim": 1}),
    ],
    ids=str,
)
def test_drop_in(race, name, shape, options):
    race.place, x = gpu.WALL, normal(shape)
    ours, theirs = [partial(getattr(module, name), x, **options) for module in (drop_ins, torch)]
    if name == "cumsum":
        assert_near([ours()], [x.double().cumsum(1)], 1e-5)
    else:  # PyTorch may give any index of equal values
        assert torch.equal(ours().values, theirs().values)
        assert torch.equal(x.gather(-1, ours().indices), theirs().values)
    given = ", ".join(f"{key}={value}" for key, value in options.items())
    case = f"numba_scan.torch.{name}({given}), {show(shape)}, wall"
    race.side_by_side(TABLE, case, ours, {"PyTorch": theirs})
