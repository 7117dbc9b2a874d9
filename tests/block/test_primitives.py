"""Each block function against NumPy, on whole and partial tiles, and twice in one kernel."""

import itertools

import numba
import numpy as np
import pytest
from numba import cuda, float32, int32

from numba_scan import block
from tests.block.launching import run
from tests.interpreter import ORDERS, Schedule
from tests.processes import ROOT

slow = pytest.mark.slow


def cases(quick, *others):
    return [quick, *(pytest.param(*case, marks=slow) for case in others)]


def sample(dtype, shape, op=None):
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    x = rng.uniform(0.9, 1.1, shape) if op == "multiply" else rng.integers(-40, 40, shape)
    return (x + 0.01j * rng.integers(-2, 3, shape) if dtype.kind == "c" else x).astype(dtype)


def counts_for(tile):
    return np.array([tile, tile + 9, tile - 1, tile // 2 + 1, min(tile, 33), 1, 0, -4])


def assert_agrees(got, expected):
    if got.dtype.kind in "fc":
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)
    else:
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize(
    ("dtype", "op", "threads", "items", "exclusive"),
    cases(
        (np.int32, "add", 96, 3, True),
        (np.float32, "maximum", 32, 1, True),
        (np.uint8, np.bitwise_xor, 1024, 2, False),
        (np.int64, "minimum", 1024, 1, True),
        (np.int64, "add", 1024, 1, True),
        (np.float32, "multiply", 64, 2, False),
        (np.float64, "logaddexp", 160, 2, False),
        (np.complex128, "add", 256, 2, False),
        (np.bool_, "logical_xor", 512, 1, True),
    ),
)
def test_scan_and_reduce(device, dtype, op, threads, items, exclusive):
    scan_tile = block.scan(dtype, op, threads=threads, items=items, exclusive=exclusive)
    reduce_tile = block.reduce(dtype, op, threads=threads, items=items)

    @cuda.jit
    def kernel(x, counts, plain, seeded, totals):
        row, thread = cuda.blockIdx.x, cuda.threadIdx.x
        first, second = cuda.local.array(items, dtype), cuda.local.array(items, dtype)
        block.load(x[row], 0, first)
        block.load(x[row], 0, second)
        totals[row, 0, thread] = reduce_tile(first, counts[row])
        totals[row, 1, thread] = scan_tile(first, counts[row])
        totals[row, 2, thread] = scan_tile(second, counts[row], x[0, 5])
        block.store(plain[row], 0, first)
        block.store(seeded[row], 0, second)

    counts, ufunc = counts_for(threads * items), getattr(np, op) if isinstance(op, str) else op
    x = sample(dtype, (len(counts), threads * items), op)
    totals = np.zeros((len(counts), 3, threads), dtype)
    _, _, plain, seeded, totals = run(device, kernel, len(x), threads, x, counts, x, x, totals)
    identity = {"maximum": -np.inf, "minimum": 2**63 - 1}.get(op, ufunc.identity)
    for row, count in enumerate(counts.clip(0, threads * items)):
        for got, initial in ((seeded, x[0, 5]), (plain, identity)):
            sums = ufunc.accumulate(np.append(dtype(initial), x[row, :count]), dtype=dtype)
            assert_agrees(got[row, :count], sums[:-1] if exclusive else sums[1:])
        assert_agrees(totals[row, 0, :1], sums[-1:])
        assert totals[row].tobytes() == totals[row, 0, 0].tobytes() * 3 * threads


def compose(left, right):
    return left[0] * right[0], left[1] * right[0] + right[1]


@pytest.mark.parametrize(("threads", "items"), cases((32, 2), (1024, 1)))
def test_look_back_rounds_alike_with_a_users_operator(device, threads, items):
    """The compiler would fuse the operator's product and sum in some of its copies only."""
    pair, size = (float32, float32), threads * items
    scan_tile = block.scan(pair, compose, threads=threads, items=items, exclusive=True)
    reduce_tile = block.reduce(pair, compose, threads=threads, items=items)

    def fallback(tile, arrays):
        maps = cuda.local.array(items, float32), cuda.local.array(items, float32)
        block.load(arrays[0], tile * size, maps[0])
        block.load(arrays[1], tile * size, maps[1])
        return reduce_tile(maps)

    look_back = block.lookback(pair, compose, threads=threads, fallback=fallback)

    @cuda.jit(launch_bounds=threads)
    def kernel(a, b, out, prefixes, aggregates, states):
        tile = cuda.gridDim.x - 1 - cuda.blockIdx.x  # the worst order for a real GPU
        maps = cuda.local.array(items, float32), cuda.local.array(items, float32)
        count = block.load(a, tile * size, maps[0])
        block.load(b, tile * size, maps[1])
        aggregate = reduce_tile(maps, count)
        prefix = look_back(states, tile, aggregate, (1, 7), (a, b))
        scan_tile(maps, count, prefix)
        block.store(out, tile * size, maps[1])
        if cuda.threadIdx.x == threads - 1:
            prefixes[tile] = prefix[1]
            aggregates[tile, 0], aggregates[tile, 1] = aggregate

    tiles = (70 if threads == 32 else 5) * (1 if device.xp is np else 100)
    a, b = np.random.default_rng(0).uniform(0.99, 1.005, (2, tiles * size - 9)).astype(np.float32)
    expected = [7.0]
    for factor, term in zip(a[:-1].tolist(), b[:-1].tolist(), strict=True):
        expected.append(expected[-1] * factor + term)
    results = set()
    for order in ORDERS:
        if device.xp is np:
            device.machine.use(Schedule(order=order, races="lanes"))
        outputs = b, np.zeros(tiles, np.float32), np.zeros((tiles, 2), np.float32)
        states = look_back.new_states(tiles, np)
        *_, out, prefixes, aggregates, _ = run(
            device, kernel, tiles, threads, a, b, *outputs, states
        )
        np.testing.assert_allclose(out, expected, rtol=1e-4)
        assert np.array_equal(prefixes[1:], (prefixes * aggregates[:, 0] + aggregates[:, 1])[:-1])
        results.add(out.tobytes())
    assert len(results) == 1


@pytest.mark.parametrize(
    ("threads", "items", "bits"), [(32, 3, 8), (96, 2, 8), (160, 1, 1), (256, 5, 6), (1024, 2, 8)]
)
@slow
def test_rank(device, threads, items, bits):
    rank_tile, bins = block.rank(threads=threads, items=items, bits=bits), 1 << bits

    @cuda.jit(launch_bounds=threads)
    def kernel(x, sizes, all_counts, all_starts):
        digits = cuda.local.array(items, int32)
        counts, starts = cuda.shared.array(bins, int32), cuda.shared.array(bins, int32)
        for row in range(len(x)):
            block.load(x[row], 0, digits)
            rank_tile(digits, counts, starts, sizes[row])
            block.store(x[row], 0, digits)
            for digit in range(threads - 1 - cuda.threadIdx.x, bins, threads):
                all_counts[row, digit], all_starts[row, digit] = counts[digit], starts[digit]

    sizes = counts_for(threads * items)
    x, table = sample(np.int32, (len(sizes), threads * items)), np.zeros((len(sizes), bins), int)
    ranks, _, counts, starts = run(device, kernel, 1, threads, x, sizes, table, table)
    for row, size in enumerate(sizes.clip(0, threads * items)):
        digits = x[row, :size] % bins
        assert np.array_equal(ranks[row, :size], digits.argsort(stable=True).argsort())
        assert np.array_equal(ranks[row, size:], np.arange(size, threads * items))
        assert np.array_equal(counts[row], np.bincount(digits, minlength=bins))
        assert np.array_equal(starts[row], counts[row].cumsum() - counts[row])


@pytest.mark.parametrize(
    ("key", "value", "threads", "items", "descending"),
    cases(
        (np.float32, np.int64, 64, 3, True),
        (np.int8, np.complex128, 32, 1, False),
        (np.int64, None, 1024, 2, False),
        (np.uint16, np.int16, 1024, 4, True),
        (np.float64, np.float32, 288, 2, False),
        (np.complex64, None, 96, 2, False),
        (np.bool_, np.int32, 512, 1, True),
    ),
)
def test_sort(device, key, value, threads, items, descending):
    sort_tile = block.sort(key, value, threads=threads, items=items, descending=descending)
    has_values, value = value is not None, value or np.int32

    @cuda.jit(launch_bounds=threads)
    def kernel(x, y, counts):
        keys, values = cuda.local.array(items, key), cuda.local.array(items, value)
        for row in range(len(x)):
            block.load(x[row], 0, keys)
            block.load(y[row], 0, values)
            if has_values:
                sort_tile(keys, values, counts[row])
            else:
                sort_tile(keys, counts[row])
            block.store(x[row], 0, keys)
            block.store(y[row], 0, values)

    counts = counts_for(threads * items)
    x = sample(key, (len(counts), threads * items))
    y = np.arange(x.size).reshape(x.shape).astype(value)
    if x.dtype.kind == "f":
        x[:, 1::9], x[:, 2::9], x[:, 3::19] = np.nan, -0.0, -np.inf
    keys, values, _ = run(device, kernel, 1, threads, x, y, counts)
    for row, count in enumerate(counts.clip(0, threads * items)):
        real = x[row, :count]
        rising = real if not descending else -real if x.dtype.kind == "f" else ~real
        order = np.append(rising.argsort(stable=True), np.arange(count, threads * items))
        assert keys[row].tobytes() == x[row, order].tobytes()
        assert np.array_equal(values[row], y[row, order] if has_values else y[row])


def euclid(a, b):
    while b:
        a, b = b, a % b
    return a


@cuda.jit(device=True)
def wrapped(value, modulus=1009):
    return value % modulus


@slow
@pytest.mark.parametrize(
    ("op", "plain"),
    [
        (euclid, np.gcd),
        (max, max),
        (lambda a, b: wrapped(a * b), lambda a, b: a * b % 1009),
        (cuda.jit(lambda a, b: b if b % 7 == 0 else a), lambda a, b: b if b % 7 == 0 else a),
        (numba.njit(lambda a, b: a + b), np.add),
    ],
    ids=["loop", "builtin", "helper", "cuda.jit", "njit"],
)
def test_users_operator(device, op, plain):
    scan_tile = block.scan(np.int64, op, threads=64, items=2)

    @cuda.jit
    def kernel(x):
        items = cuda.local.array(2, np.int64)
        count = block.load(x, 0, items)
        scan_tile(items, count=count)
        block.store(x, 0, items)

    x = np.random.default_rng(0).integers(1, 160, 101) * 6
    assert run(device, kernel, 1, 64, x)[0].tolist() == [*itertools.accumulate(x, plain)]


@slow
@pytest.mark.parametrize("exclusive", [False, True])
def test_users_operator_never_sees_padding(interpreted, exclusive):
    """It would loop for ever on a 0, which is what `load` pads with."""

    def add_positive(a, b):
        while a == 0 or b == 0:
            cuda.nanosleep(1)
        return a + b

    scan_tile = block.scan(int32, add_positive, threads=96, items=2, exclusive=exclusive)

    @cuda.jit
    def kernel(x):
        items = cuda.local.array(2, int32)
        count = block.load(x, 0, items)
        scan_tile(items, count, 5)
        block.store(x, 0, items)

    for size in (1, 32, 70, 128):
        (sums,) = run(interpreted, kernel, 1, 96, np.ones(size, np.int32))
        assert np.array_equal(sums, np.arange(size) + 6 - exclusive)


@slow
def test_the_manuals_example(device):
    names = {}
    exec((ROOT / "docs" / "block.md").read_text().split("```python")[1].split("```")[0], names)
    x = sample(np.int32, (3, 300))
    assert np.array_equal(run(device, names["sort_rows"], 3, 128, x)[0], np.sort(x))
