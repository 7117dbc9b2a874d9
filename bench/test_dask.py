"""Dask arrays with NumPy chunks, from memory to memory. Building the graph is timed too."""

import statistics
import time

import numpy as np
import pytest

import numba_scan
from bench.inputs import show
from bench.race import Place
from bench.references import agree, running_sum
from bench.results import US
from bench.timing import Rounds, host_time

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

PLACE = Place(np, host_time, most_repeats=1)
pytestmark = pytest.mark.usefixtures("timed_only")
TABLE = "Host arrays"
WORKERS = 2


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with (
        distributed.LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            memory_limit=0,
            local_directory=str(tmp_path_factory.mktemp("dask")),
            env={"NUMBA_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""},
        ) as workers,
        distributed.Client(workers) as client,
    ):
        yield client


def persisted(array, client):
    if client is None:
        return array.persist(scheduler="threads")
    array = client.persist(array)
    distributed.wait(distributed.futures_of(array))
    return array


def fetched(array, client):
    return np.concatenate(dask.compute(*array.blocks.ravel(), scheduler=client or "threads"))


def random_array(dtype, size, chunks, client):
    rng, chunk = da.random.default_rng(0), -(-size // chunks)
    if dtype == "int32":
        return persisted(rng.integers(0, 2**31, size, dtype, chunks=chunk), client)
    return persisted(rng.random(size, dtype, chunks=chunk), client)


def take_turns(race, calls, client, rounds):
    """The median time of each call. They alternate, so that other load falls on all alike."""
    seconds = {name: [] for name in calls}

    def run_round():
        for name, call in calls.items():
            held = client and set(client.who_has())
            start = time.perf_counter()
            result = persisted(call(), client)
            seconds[name].append(time.perf_counter() - start)
            del result
            wait_for_release(client, held)
        return seconds[US][-1]

    race.clock(Rounds(run_round, rounds))
    return {name: statistics.median(times) for name, times in seconds.items()}


def wait_for_release(client, held):
    """Or else the next round might find its results already there."""
    deadline = time.monotonic() + 30
    while client and any(key not in held for key in client.who_has()):
        assert time.monotonic() < deadline, "the cluster kept a result that was dropped"
        time.sleep(0.02)


@pytest.mark.parametrize("dtype", ["int32", "float32", "float64"])
@pytest.mark.parametrize("scheduler", ["threads", "processes"])
def test_cumsum(race, request, scheduler, dtype):
    client = request.getfixturevalue("cluster") if scheduler == "processes" else None
    size = min(2**25, race.make.most_elements)
    x = random_array(dtype, size, 64, client)
    calls = {
        US: lambda: numba_scan.cumsum(x),
        "Dask sequential": lambda: da.cumsum(x, 0, method="sequential"),
        "Dask Blelloch": lambda: da.cumsum(x, 0, method="blelloch"),
    }
    expected = (
        np.cumsum(fetched(x, client)) if dtype == "int32" else running_sum(fetched(x, client))
    )
    held = client and set(client.who_has())
    for call in calls.values():
        assert agree(np, fetched(persisted(call(), client), client), expected, 1e-4)
    wait_for_release(client, held)
    figures = take_turns(race, calls, client, 11 if client else 41)
    where = f"{WORKERS} worker processes" if client else "threads"
    race.record(TABLE, f"Dask cumsum, {dtype}, {show(size)}, {where}", figures)


@pytest.mark.parametrize(
    ("size", "chunks", "more_chunks"), [(2**24, 8, 8), (2**24, 4, 40), (2**22, 8, 80)], ids=str
)
def test_sort_of_ten_times_the_data(race, request, size, chunks, more_chunks):
    cluster = request.getfixturevalue("cluster")  # not before the test may have been skipped
    size = min(size, race.make.most_elements)
    small = random_array("int32", size, chunks, cluster)
    large = random_array("int32", 10 * size, more_chunks, cluster)
    held = set(cluster.who_has())
    for x in (small, large):
        expected = fetched(x, cluster)
        expected.sort()
        assert agree(np, fetched(persisted(numba_scan.sort(x), cluster), cluster), expected, 0)
    wait_for_release(cluster, held)
    calls = {US: lambda: numba_scan.sort(large), "small": lambda: numba_scan.sort(small)}
    figures = take_turns(race, calls, cluster, 5)
    tenth = figures.pop("small")
    race.record(
        TABLE,
        f"Dask sort, int32, {show(size)} in {chunks} chunks to ten times as many in {more_chunks}",
        figures | {"ten sorts of a tenth": 10 * tenth},
    )
