"""The look-back gives the same result in any order of blocks, and the tests can tell."""

import itertools
import re

import numpy as np
import pytest
from numba import int32

import numba_scan
from numba_scan.cuda.block import rank
from numba_scan.cuda.ptx import device
from numba_scan.cuda.ptx.instructions import count_bits
from numba_scan.cuda.sort.onesweep import histogram, kernel, lookback
from numba_scan.cuda.tuning import FaultInjection
from tests.interpreter import HangError, OutOfBoundsError, RaceError
from tests.sort.checks import check_argsort, check_pairs, hostile_schedules, offsets_of
from tests.sort.inputs import random_bits

KEYS = random_bits(np.int32, 3300) & 0x0F0F0F0F
STALLS = [FaultInjection(stall_every=every) for every in (2, 64, 1024)] + [
    FaultInjection(reverse=True)
]


@pytest.mark.parametrize("method", ["lookback", "two_pass"])
def test_hostile_schedules(interpreted, method):
    for _ in hostile_schedules(interpreted, 30):
        check_argsort(interpreted, KEYS, method=method)


def test_hostile_schedules_with_segments(interpreted):
    offsets = offsets_of([700, 3, 1100, 0, 90, 513, 894])
    for _ in hostile_schedules(interpreted, 5):
        check_pairs(interpreted, KEYS, offsets=offsets)


def counting_fallbacks(place, injection):
    """Make trouble. Returns a function that says how often a block has fallen back."""
    counter = place.put(np.zeros(1, np.uint64))
    place.device.tune("sort", injection=injection._replace(counter=place.device.address(counter)))
    return lambda: int(place.get(counter)[0])


@pytest.mark.parametrize(
    "injection",
    [pytest.param(STALLS[0], marks=pytest.mark.slow), STALLS[-1]],
    ids=["stalled", "reversed"],
)
def test_forced_fallbacks(interpreted, injection):
    fallbacks = counting_fallbacks(interpreted, injection._replace(stall_polls=2000))
    for _ in hostile_schedules(interpreted, 10):
        check_argsort(interpreted, KEYS)
    assert fallbacks() >= 10 * 4


@pytest.mark.parametrize("injection", STALLS, ids=["2", "64", "1024", "reversed"])
@pytest.mark.parametrize("dtype", ["uint32", "float64", "complex64"])
def test_forced_stalls_on_the_gpu(real_gpu, dtype, injection):
    import cupy

    keys = cupy.asarray(random_bits(dtype, 2**24 + 5))
    undisturbed = numba_scan.argsort(keys, method="two_pass")
    counter = cupy.zeros(1, np.uint64)
    real_gpu.tune("sort", injection=injection._replace(counter=counter.data.ptr))
    assert (numba_scan.argsort(keys) == undisturbed).all()
    assert counter[0] >= 2**24 // 20_000 // max(injection.stall_every, 1) + 1
    values = cupy.arange(len(keys))
    numba_scan.sort_by_key(keys, values, out=(keys, values))
    assert (values == undisturbed).all()


# Seeded faults

CORRUPTION = AssertionError, OutOfBoundsError  # a wrong count sends keys to the wrong place


@pytest.mark.slow
def test_an_unbounded_spin_is_caught(interpreted):
    interpreted.device.schedule(resident=1, budget=300_000)
    interpreted.device.tune("sort", injection=FaultInjection(reverse=True))
    check_argsort(interpreted, KEYS)
    interpreted.device.tune("sort", spin_limit=2**31 - 1)
    with pytest.raises(HangError):
        check_argsort(interpreted, KEYS)


@pytest.mark.slow
def test_an_unstable_ranking_is_caught(interpreted, monkeypatch):
    @device
    def rank_from_the_top(row, digit):
        lower, higher = rank.lanes_with_same_digit(digit)
        position = int32(row[digit] + count_bits(higher))
        rank.cuda.syncwarp()
        if lower == 0:
            row[digit] = position + 1
        rank.cuda.syncwarp()
        return position

    monkeypatch.setattr(rank, "take_rank", rank_from_the_top)
    interpreted.device.recompile()
    with pytest.raises(AssertionError, match="not equal"):
        check_argsort(interpreted, KEYS & 0xFF)


@pytest.mark.slow
def test_state_that_leaks_between_passes_is_caught(interpreted, monkeypatch):
    monkeypatch.setattr(lookback, "pass_parity", device(lambda step: 0))
    interpreted.device.recompile()
    with pytest.raises(CORRUPTION):
        for _ in hostile_schedules(interpreted, 30):
            check_argsort(interpreted, KEYS)


@pytest.mark.slow
def test_a_fallback_that_overwrites_the_owner_is_caught(interpreted):
    def store_instead_of_swapping(ptx):
        swap = r"atom\.global\.cas\.b32(\s+\S+, \[\S+\]), \S+,"
        return re.sub(swap, r"atom.global.exch.b32\1,", ptx)

    interpreted.device.tune("sort", spin_limit=1)
    for _ in hostile_schedules(interpreted, 20):
        check_argsort(interpreted, KEYS)
    interpreted.device.rewrite_ptx(store_instead_of_swapping)
    with pytest.raises(CORRUPTION):
        for _ in hostile_schedules(interpreted, 600):  # about one in sixty shows it
            check_argsort(interpreted, KEYS)


def test_a_schedule_made_without_a_fence_is_caught(interpreted):
    interpreted.device.rewrite_ptx(lambda ptx: re.sub(r"(membar|fence)\.[\w.]+;", "", ptx))
    with pytest.raises(CORRUPTION):
        for _ in hostile_schedules(interpreted, 100):
            check_argsort(interpreted, KEYS)


def test_a_missing_syncwarp_is_caught(interpreted):
    interpreted.device.rewrite_ptx(lambda ptx: re.sub(r"bar\.warp\.sync\s+\S+;", "", ptx))
    with pytest.raises(RaceError):
        for _ in hostile_schedules(interpreted, 1):
            check_argsort(interpreted, KEYS)


def test_what_the_interpreter_cannot_see_is_in_the_ptx(interpreted):
    """Its loads are never stale, so it would miss a plain poll, or a reader with no fence."""
    check_argsort(interpreted, KEYS)
    ptx = {launch.build: launch.ptx for launch in interpreted.device.launches}
    assert ptx[kernel.build].count("ld.relaxed.gpu.global.u32") >= 3
    assert ptx[kernel.build].count("st.relaxed.gpu.global.u32") >= 2
    accesses = re.findall(r"membar\.gl|fence\.\w+\.gpu|ld\.relaxed", ptx[histogram.build])
    kinds = [kind for kind, _ in itertools.groupby(access[:2] == "ld" for access in accesses)]
    assert kinds == [False, True]
    assert sum(access[:2] != "ld" for access in accesses) == 2
