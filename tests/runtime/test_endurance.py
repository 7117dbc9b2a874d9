"""Very large arrays, and very many calls, on a real GPU."""

import gc
import random
import sys

import pytest

from numba_scan import scan, sort
from numba_scan.cuda.runtime import driver

pytestmark = [pytest.mark.cuda, pytest.mark.xdist_group("whole GPU")]

HUGE = 2**32 + 5


@pytest.fixture
def cp():
    import cupy

    yield cupy
    cupy.get_default_memory_pool().free_all_blocks()


@pytest.fixture
def ones(cp):
    gc.collect()
    cp.get_default_memory_pool().free_all_blocks()
    if cp.cuda.Device().mem_info[0] < 10 * HUGE:
        pytest.skip("needs 40 GiB of free GPU memory")
    return cp.ones(HUGE, "u1")


def counts_up(cp, array, period=HUGE, first=1):
    """Whether `array[i] == first + i % period`, in pieces that need little memory."""
    pieces = ((array[at : at + 2**27], at) for at in range(0, len(array), 2**27))
    return all(
        (piece == (first + cp.arange(at, at + len(piece)) % period).astype(piece.dtype)).all()
        for piece, at in pieces
    )


@pytest.mark.parametrize("method", ["lookback", "two_pass"])
def test_a_huge_scan(cp, ones, method):
    assert counts_up(cp, scan(ones, method=method))


def test_huge_segments_and_rows(cp, ones):
    period = 2**32 - 3
    out = cp.zeros(HUGE, "u4")
    assert counts_up(cp, scan(ones, offsets=[0, period, HUGE], out=out), period)
    for length in (3, HUGE // 3):
        scan(ones.reshape(-1, length), out=out.reshape(-1, length))
        assert counts_up(cp, out, length)


@pytest.mark.parametrize("width", [3, 321, HUGE // 3])
def test_huge_columns(cp, ones, width):
    shape = HUGE // width, width
    sums = scan(ones[: shape[0] * width].reshape(shape), axis=0, dtype="u4")
    for column in (0, width // 2, width - 1):
        assert counts_up(cp, sums[:, column])
    assert sums[-1].min() == sums[-1].max() == shape[0]


def test_a_soak_of_mixed_calls(cp):
    choose, generator = random.Random(0), cp.random.default_rng(0)
    sizes = [1, 100, 5000, 16385, 100_000, 1_000_003]
    inputs = [generator.integers(0, 9, size, dtype="i4").astype("f4") for size in sizes]
    answers = {scan: [cp.cumsum(x) for x in inputs], sort: [cp.sort(x) for x in inputs]}
    streams = [None, None, cp.cuda.Stream(), cp.cuda.Stream()]
    count_wrong = cp.ElementwiseKernel(
        "T got, T want",
        "raw int32 wrong",
        "if (got != want) atomicAdd(&wrong[0], 1)",
        "count_wrong",
    )
    wrong = cp.zeros(1, "i4")

    def memory_after(calls):
        for _ in range(calls):
            function, case = choose.choice([scan, scan, sort]), choose.randrange(len(sizes))
            method = choose.choice(["lookback", "lookback", "two_pass"])
            got = function(inputs[case], method=method, stream=choose.choice(streams))
            count_wrong(got, answers[function][case], wrong)
        del got
        cp.cuda.Device().synchronize()
        scan(inputs[0])
        gc.collect()
        return cp.get_default_memory_pool().used_bytes(), our_pool_bytes(), sys.getallocatedblocks()

    before, after = memory_after(2_000), memory_after(100_000)
    assert wrong[0] == 0
    assert not driver.current_gpu().resources.held
    assert after[:2] == before[:2]
    assert after[2] < before[2] + 2000


def our_pool_bytes():
    from cuda.bindings import driver as bindings

    in_use = bindings.CUmemPool_attribute.CU_MEMPOOL_ATTR_USED_MEM_CURRENT
    return int(
        driver.check(bindings.cuMemPoolGetAttribute(driver.current_gpu()._own_pool(), in_use))
    )
