"""What a float32 running sum is worth: repeatable, monotone and accurate, or not."""

import pytest

import numba_scan
from bench import gpu
from bench.race import direct
from bench.references import parts, running_sum
from bench.results import US

PLACE = gpu.DEVICE
RUNS = 100
cp = gpu.cp

# What `flaws` returns: the row's name, and its unit.
FLAWS = [
    (f"runs of {RUNS} whose bits differ from the first", "count"),
    ("steps down", "count"),
    ("largest relative error", "error"),
    ("changes on adding 0, with every other input 0", "count"),
]


def count(mask):
    return int(cp.count_nonzero(mask))


def flaws(peer, x, exact, sparse):
    def summer(x):
        call = peer.bind(x)
        return lambda: peer.export(parts(call())[0])

    run = summer(x)
    first = run().copy()
    differing = sum(int((run() != first).view("uint8").max()) for _ in range(RUNS - 1))
    error = float((cp.abs(first - exact) / cp.maximum(exact, 1e-30)).max())
    sums = summer(sparse)()
    return differing, count(first[1:] < first[:-1]), error, count(sums[1::2] != sums[0::2])


def test_float32_sum(race):
    x = race.make.fractions(2**28)
    if race.stage == "ours":
        pytest.skip("the scan benchmarks cache this kernel")
    exact, sparse = running_sum(x), x.copy()
    sparse[1::2] = 0
    peers = gpu.with_cupy(cp.cumsum)
    if race.stage == "timed":
        newest_cub = gpu.with_cub("sum_float32")[-1:]
        newest_cub += gpu.with_cub("repeatable_sum_float32", label="CUB run_to_run")
        peers = [direct(US, numba_scan.scan), *newest_cub, *peers, *gpu.with_torch("cumsum", 0)]
        race.once(lambda: numba_scan.scan(x))
    found = {peer.name: flaws(peer, x, exact, sparse) for peer in peers}
    for index, (case, unit) in enumerate(FLAWS):
        figures = {name: values[index] for name, values in found.items()}
        race.record("Float quality", case, figures, unit=unit)
