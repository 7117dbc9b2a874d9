"""The wall time of calls back to back on small GPU arrays, allocation of the result included."""

import functools
import itertools

import numpy as np
import pytest

import numba_scan as ns
from bench import gpu
from bench.inputs import show
from bench.references import agree, by_doubling, recurrence, running_sum, segmented_sum
from bench.results import US

PLACE = gpu.WALL
TABLE = "Small calls"
SIZE = 10_000
cp = gpu.cp


def after_zero(sums):
    return cp.concatenate([cp.zeros(1), sums])


def by_segments(x, _, offsets, __):
    return segmented_sum(cp, x, offsets)


# Each form's call and its right answer. Both take x, factors, offsets and keys.
FORMS = {
    "cumsum": (lambda x, *_: ns.cumsum(x), lambda x, *_: running_sum(x)),
    "reduce": (lambda x, *_: ns.reduce(x), lambda x, *_: running_sum(x)[-1:]),
    "scan with reverse": (
        lambda x, *_: ns.scan(x, reverse=True),
        lambda x, *_: running_sum(x[::-1])[::-1],
    ),
    "scan with exclusive": (
        lambda x, *_: ns.scan(x, exclusive=True),
        lambda x, *_: running_sum(x) - x,
    ),
    "scan with include_initial": (
        lambda x, *_: ns.scan(x, include_initial=True),
        lambda x, *_: after_zero(running_sum(x)),
    ),
    "scan with initial": (lambda x, *_: ns.scan(x, initial=2.0), lambda x, *_: running_sum(x) + 2),
    "scan with a ufunc": (
        lambda x, *_: ns.scan(x, np.maximum),
        lambda x, *_: by_doubling(cp.maximum, x),
    ),
    "scan with a lambda": (
        lambda x, *_: ns.scan(x, lambda a, b: max(a, b)),
        lambda x, *_: by_doubling(cp.maximum, x),
    ),
    "scan with offsets": (lambda x, _, offsets, __: ns.scan(x, offsets=offsets), by_segments),
    "scan with keys": (lambda x, _, __, keys: ns.scan(x, keys=keys), by_segments),
    "linear_recurrence": (
        lambda x, a, *_: ns.linear_recurrence(a, x),
        lambda x, a, *_: recurrence(a, x),
    ),
    "linear_recurrence, scalar a": (
        lambda x, *_: ns.linear_recurrence(0.5, x),
        lambda x, *_: recurrence(cp.full_like(x, 0.5), x),
    ),
}
LISTED = {
    "tensors": (
        "cumsum",
        "reduce",
        "scan with initial",
        "scan with a lambda",
        "scan with offsets",
        "linear_recurrence, scalar a",
    ),
    "CuPy arrays": ("cumsum", "scan with initial"),
}


@pytest.fixture(params=["tensors", "CuPy arrays"])
def library(request):
    """The name, and the function that views a CuPy array as one of the library's."""
    torch = pytest.importorskip("torch")
    return request.param, torch.from_dlpack if request.param == "tensors" else cp.asarray


def cheapest_call():
    """The yardstick: PyTorch's cheapest kind of call, which allocates and launches once."""
    torch = pytest.importorskip("torch")
    return {"torch.neg": functools.partial(torch.neg, torch.ones(1000, device="cuda"))}


@pytest.mark.parametrize("form", FORMS)
def test_scan(race, library, form):
    (name, convert), (ours, expected) = library, FORMS[form]
    x, offsets = race.make.uniform("float32", SIZE), race.make.offsets(SIZE, 100)
    inputs = x, race.make.fractions(SIZE), offsets, cp.arange(SIZE, dtype="int32") // 100
    call = functools.partial(ours, *map(convert, inputs))
    for _ in range(3):  # a call takes another way once it has been repeated
        assert agree(cp, cp.asarray(call()).ravel(), expected(*inputs), 1e-4)
    listed = form in LISTED[name]
    (plain,) = gpu.with_torch("sum" if form == "reduce" else "cumsum", 0)
    peers = {"PyTorch": plain.bind(x), **cheapest_call()}
    race.side_by_side(TABLE, f"{form}, of 10,000, {name}", call, peers, listed=listed)


@pytest.mark.parametrize("function", ["searchsorted", "sort"])
def test_a_short_sort_or_search(race, library, function):
    (name, convert), x = library, race.make.normal("float32", 1000)
    inputs = (x,) if function == "sort" else (cp.sort(x), x)
    call = functools.partial(getattr(ns, function), *map(convert, inputs))
    for _ in range(3):
        assert agree(cp, cp.asarray(call()), getattr(cp, function)(*inputs), 0)
    case = f"{function}, of 1,000, {name}"
    torch = pytest.importorskip("torch")
    theirs = functools.partial(getattr(torch, function), *map(torch.from_dlpack, inputs))
    race.side_by_side(
        TABLE, case, call, {"PyTorch": theirs, **cheapest_call()}, listed=name == "tensors"
    )


@pytest.mark.parametrize("size", [1000, 10**5, 10**7])
@pytest.mark.parametrize("share", [0.25, 0.75])  # below a half, the result is copied to its length
@pytest.mark.parametrize("function", ["compress", "flatnonzero", "unique"])
def test_unknown_length(race, library, function, share, size):
    torch = pytest.importorskip("torch")
    (name, convert), x = library, race.make.uniform("float32", size)
    inputs, theirs = {
        "compress": ((x < share, x), lambda mask, x: torch.masked_select(x, mask)),
        "flatnonzero": ((x < share,), torch.nonzero),
        "unique": (((x * size * share * (1 + share)).astype("int32"),), torch.unique),
    }[function]
    call = functools.partial(getattr(ns, function), *map(convert, inputs))
    peer = functools.partial(theirs, *map(torch.from_dlpack, inputs))
    for _ in range(3):
        assert agree(cp, cp.asarray(call()), cp.asarray(peer()).ravel(), 0)
    case = f"{function} of {size:,}, {'a quarter' if share < 0.5 else 'most'} kept, {name}"
    listed = name == "tensors" and share < 0.5 and size != 10**5
    race.side_by_side(TABLE, case, call, {"PyTorch": peer}, listed=listed)


@pytest.mark.parametrize("size", [4096, 10**5, 10**6])
def test_argsort(race, library, size):
    (name, convert), x = library, race.make.normal("float32", size)
    call = functools.partial(ns.argsort, convert(x))
    assert agree(cp, cp.asarray(call()), cp.argsort(x), 0)
    peers = {"PyTorch": gpu.with_torch("sort")[0].bind(x), "CuPy": x.argsort}
    case = f"argsort of {show(size)}, {name}"
    race.side_by_side(TABLE, case, call, peers, listed=name == "tensors")


@pytest.mark.parametrize("size", [2**12, 2**16, 2**20])
@pytest.mark.parametrize("name", ["scan", "sort"])
def test_beside_cub(race, name, size):
    """CUB is called from C with nothing to allocate, so this is what Python costs us."""
    race(
        TABLE,
        f"{name} of {show(size)}, CuPy arrays",
        [race.make.uniform("float32", size)],
        getattr(ns, name),
        running_sum if name == "scan" else cp.sort,
        gpu.with_cub("sum_float32" if name == "scan" else "sort_float32"),
        tolerance=1e-4 * (name == "scan"),
        listed=size == 2**16,
    )


@pytest.mark.parametrize("name", ["cumsum", "argsort"])
def test_a_new_length(race, name):
    function, x = getattr(ns, name), race.make.uniform("float32", 16_000)
    function(x[:10_000]), function(x)
    if race.stage == "timed":
        views = [x[:length] for length in range(10_001, 16_000)]
        fresh, repeated = iter(views), itertools.repeat(x)
        race.once(lambda: function(x))
        times = [
            min(PLACE.timer(lambda source=source: function(next(source)), 200) for _ in range(5))
            for source in (fresh, repeated)
        ]
        race.record(TABLE, f"{name}, extra for a new length", {US: (times[0] - times[1]) / 200})
