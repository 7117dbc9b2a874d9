"""The CPU scans awkward arrays where they lie. What must be flattened is copied into the result."""

from unittest import mock

import numpy as np
import pytest

import numba_scan
from numba_scan.api.cpu_call import CpuCall
from numba_scan.core import threads
from numba_scan.cpu.scan_kernels import TILE
from tests.cpu.harness import assert_same_bits, swapped, unaligned


@pytest.fixture
def temporaries(monkeypatch):
    made, make = [], CpuCall.temporary
    monkeypatch.setattr(CpuCall, "temporary", lambda call, it: made.append(it) or make(call, it))
    return made


def sample(dtype, shape=(3 * TILE + 5, 2)):
    return (100 * np.random.default_rng(0).random(shape) - 20).astype(dtype)


@pytest.mark.parametrize("dtype", ["i2", "u8", "f2", "f4", "c16", "m8[s]"])
@pytest.mark.parametrize(
    ("awkward", "axis"), [(swapped, 0), (swapped, None), (unaligned, 1), (np.asfortranarray, None)]
)
def test_cumsum_needs_no_other_memory(dtype, awkward, axis, temporaries, use_threads):
    use_threads(3)
    plain = sample(dtype)
    x = awkward(plain)
    result = numba_scan.cumsum(x, axis, device="cpu")
    assert not temporaries
    assert_same_bits(result, numba_scan.cumsum(plain, axis, device="cpu"))
    np.testing.assert_array_equal(x, plain)


@pytest.mark.parametrize(
    "options",
    [
        {"exclusive": True, "initial": 7},
        {"reverse": True, "offsets": np.array([0, 3, 3, TILE + 9, 2 * TILE])},
        {"dtype": "i1"},
        {"op": lambda a, b: a ^ b, "dtype": "u8"},
    ],
    ids=lambda options: ", ".join(options),
)
def test_options_of_scan(options, temporaries):
    x = sample("i4", 2 * TILE) * 1000
    result = numba_scan.scan(swapped(x), device="cpu", **options)
    assert not temporaries
    assert_same_bits(result, numba_scan.scan(x, device="cpu", **options))


@pytest.mark.parametrize("awkward", [swapped, unaligned])
@pytest.mark.parametrize(("source", "target"), [("f2", "f8"), ("c8", "c16"), ("f4", "i2")])
def test_a_cast_into_an_awkward_out_needs_no_other_memory(source, target, awkward, temporaries):
    x, out = sample(source, (9, 40)), np.ones((10, 40), target)
    x += x[::-1] * 1j if x.dtype.kind == "c" else 0
    options = {"axis": 0, "dtype": target, "include_initial": True, "device": "cpu"}
    result = numba_scan.cumulative_sum(awkward(x), out=awkward(out), **options)
    assert not temporaries
    assert_same_bits(result.astype(target), numba_scan.cumulative_sum(x, out=out, **options))


@pytest.mark.parametrize("swaps_back", [False, True])
def test_the_other_byte_order_in_place(swaps_back, temporaries, use_threads):
    use_threads(3)
    plain = sample("u8", 5 * TILE)
    x = swapped(plain)
    result = numba_scan.cumsum(x, out=x.view("u8") if swaps_back else x, device="cpu")
    assert not temporaries
    np.testing.assert_array_equal(result, np.cumsum(plain))


@pytest.mark.parametrize("a", [np.array(0.5), np.linspace(0, 1, 50)], ids=["scalar", "array"])
def test_each_array_has_its_own_byte_order(a):
    b = sample("f8", 50)
    result = numba_scan.linear_recurrence(swapped(a), b, device="cpu")
    assert_same_bits(result, numba_scan.linear_recurrence(a, b, device="cpu"))


@pytest.mark.parametrize("dtype", ["?", "f4"])
def test_a_large_array_is_flattened_into_the_result(dtype, monkeypatch):
    x, targets, copy = sample(dtype, (1025, 1024)).T, [], CpuCall.copy
    monkeypatch.setattr(
        CpuCall, "copy", lambda call, to, source: targets.append(to) or copy(call, to, source)
    )
    result = numba_scan.cumsum(x, device="cpu")
    assert [target.address for target in targets] == [result.ctypes.data]
    assert_same_bits(result, numba_scan.cumsum(x.ravel(), device="cpu"))


@pytest.mark.parametrize("shape", [(2, 3, 2**17 + 1), (2**18 + 1, 3)])
def test_threads_share_the_flattening(shape, use_threads):
    use_threads(3)
    x = sample("i2", shape).T[::-1]
    assert_same_bits(numba_scan.cumsum(x, device="cpu"), np.cumsum(x))


@pytest.mark.parametrize(("count", "is_shared"), [(3, False), (4, True)])
def test_a_few_threads_leave_a_short_copy_to_one(count, is_shared, monkeypatch):
    for_shares = mock.Mock(wraps=threads.for_shares)
    monkeypatch.setattr(threads, "for_shares", for_shares)
    monkeypatch.setattr(threads, "available", lambda: count)
    x = sample("i8", (1025, 32, 32)).T
    assert_same_bits(numba_scan.cumsum(x), np.cumsum(x))
    assert for_shares.called == is_shared


def test_nan_is_skipped_before_a_cast():
    x = swapped(np.array([1.5, np.nan, 2.5]))
    assert numba_scan.nancumsum(x, dtype="i4", device="cpu").tolist() == [1, 1, 3]
    assert numba_scan.nancumsum(x, device="cpu").tolist() == [1.5, 1.5, 4]
