"""In other processes, which each test starts for itself."""

import contextlib
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import numba_scan
from tests.dask.checks import da, dask
from tests.sort.inputs import assert_same_bits, awkward, expected_order

distributed = pytest.importorskip("distributed")
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("dask_cluster")]

PATIENCE = 300  # seconds, so that a cluster that is stuck fails its test


@contextlib.contextmanager
def local_cluster(directory, workers, memory_limit=0):
    with (
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            memory_limit=memory_limit,
            local_directory=str(directory),
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def gather(client, *arrays):
    return [future.result(PATIENCE) for future in client.compute(list(arrays))]


def check_all_functions(client, size, send, fetch):
    """`send` makes a Dask array of a NumPy one, and `fetch` a NumPy array of a result."""
    rng = np.random.default_rng(0)
    keys, counts = awkward("float32", size), rng.integers(0, 9, size, "int32")
    weights = (rng.random(size) * (counts > 4)).astype("float32")
    order = expected_order(keys)
    exact = [
        (numba_scan.sort(send(keys)), keys[order]),
        (numba_scan.argsort(send(keys)), order),
        (numba_scan.sort_by_key(send(keys), send(-order))[1], -order[order]),
        (numba_scan.scan(send(counts), exclusive=True), counts.cumsum() - counts),
        (numba_scan.linear_recurrence(1.0, send(counts)), counts.cumsum(dtype="float64")),
        (numba_scan.scan(send(counts), lambda a, b: a), np.full_like(counts, counts[0])),
    ]
    sums, *results = gather(client, numba_scan.cumsum(send(weights)), *(a for a, _ in exact))
    for result, (_, expected) in zip(results, exact, strict=True):
        assert_same_bits(fetch(result), expected)
    np.testing.assert_allclose(fetch(sums), weights.cumsum(dtype="float64"), rtol=1e-4)
    rises = np.diff(fetch(sums))
    assert rises.min() == 0 and not rises[weights[1:] == 0].any()


def test_query_planning_is_refused():
    program = "import dask.array, numba_scan; numba_scan.cumsum(dask.array.ones(4, chunks=2))"
    environment = os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    assert b"does not support Dask's array.query-planning" in done.stderr


def test_numpy_chunks(tmp_path):
    with local_cluster(tmp_path, 2) as client:
        check_all_functions(client, 6_000, lambda x: da.from_array(x, 1_100), lambda x: x)


@pytest.mark.cuda
def test_cupy_chunks(tmp_path):
    import cupy

    def send(x):
        return da.from_array(x, 9_000).map_blocks(
            cupy.asarray, meta=cupy.empty((0,) * x.ndim, x.dtype)
        )

    def fetch(result):
        assert isinstance(result, cupy.ndarray)
        return result.get()

    with local_cluster(tmp_path, 2) as client:
        check_all_functions(client, 100_000, send, fetch)


CHUNK, CHUNKS, MEMORY_LIMIT = 1 << 22, 34, 500 << 20


def shuffled_chunk(block_id):
    """Together, the chunks hold each of `range(CHUNKS * CHUNK // 4)` four times."""
    places = np.arange(block_id[0] * CHUNK, (block_id[0] + 1) * CHUNK)
    places *= 2_654_435_761
    places %= CHUNKS * CHUNK
    return places.astype("int32") >> 2


def is_in_place(chunk, number):
    expected = np.arange(number * CHUNK, (number + 1) * CHUNK, dtype="int32") >> 2
    return np.array_equal(chunk, expected)


def test_a_sort_larger_than_a_worker_survives_the_loss_of_one(tmp_path):
    x = da.map_blocks(shuffled_chunk, chunks=((CHUNK,) * CHUNKS,), meta=np.empty(0, "int32"))
    assert x.nbytes > MEMORY_LIMIT
    chunks = numba_scan.sort(x).to_delayed()
    with local_cluster(tmp_path, 3, MEMORY_LIMIT) as client:
        nannies = list(client.cluster.workers.values())
        pids = [nanny.pid for nanny in nannies]
        verdicts = client.compute([dask.delayed(is_in_place)(c, i) for i, c in enumerate(chunks)])
        distributed.wait(verdicts, PATIENCE, return_when="FIRST_COMPLETED")

        held = client.has_what()
        victim = max(nannies, key=lambda nanny: len(held[nanny.worker_address]))
        assert any("sort" in str(key) for key in held[victim.worker_address])
        os.kill(victim.pid, signal.SIGKILL)
        assert not all(verdict.done() for verdict in verdicts)

        assert [verdict.result(PATIENCE) for verdict in verdicts] == [True] * CHUNKS
        # No other worker was restarted for going over its limit.
        assert [n.pid == pid for n, pid in zip(nannies, pids, strict=True)] == [
            nanny is not victim for nanny in nannies
        ]
