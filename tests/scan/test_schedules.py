"""The look-back under hostile schedules, and proof that these tests catch a broken one."""

import itertools
import re

import numpy as np
import pytest
from numba import cuda

from numba_scan import scan
from numba_scan.cuda.scan import lookback, protocol, tile_state
from numba_scan.dispatch import apply
from numba_scan.functions.adjoint import ADJOINT
from numba_scan.functions.recurrence import RecurrenceOptions
from tests.interpreter import HangError, RaceError
from tests.scan.reference import matrix_product, matrix_products, slow, unimodular_matrices

ORDERS = ("forward", "reverse", "random")


def wrong_schedules(interpreter, arrays, want, seeds, in_place, **options):
    """How many of the seeded schedules give anything but the bits of `want`."""
    wrong = 0
    for seed in range(seeds):
        interpreter.schedule(seed=seed, order=ORDERS[seed % 3], resident=(2, 4, 7, 1)[seed % 4])
        x = tuple(map(interpreter.put, arrays))
        x = x if len(x) > 1 else x[0]
        result = scan(x, out=x if in_place else None, **options)
        got = map(interpreter.get, result if len(arrays) > 1 else [result])
        wrong += any(a.tobytes() != b.tobytes() for a, b in zip(got, want, strict=True))
    return wrong


CASES = {
    "one word": ("f4", (21 * 512 + 3,), {}),
    "two words": ("f8", (21 * 256 + 3,), {}),
    "rows": ("f4", (3, 2900), {}),
    "segments": ("f4", (9000,), {"offsets": [0, 5, 512, 7000, 7001, 9000]}),
    "columns": ("f4", (500, 40), {"axis": 0}),
    "narrow columns": ("f4", (3000, 3), {"axis": 0}),
    "columns in shared memory": ("f2", (400, 41), {"axis": 0}),
    "interleaved batches": ("f4", (3, 1000, 3), {"axis": 1}),
    "segmented columns": ("f4", (500, 40), {"axis": 0, "offsets": [0, 5, 64, 300, 301, 500]}),
}
QUICK = ("one word", "two words", "segments", "columns", "columns in shared memory")


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("case", [*QUICK, *slow(*[case for case in CASES if case not in QUICK])])
def test_no_schedule_changes_a_bit(interpreter, rng, case, in_place):
    dtype, shape, options = CASES[case]
    x = rng.random(shape).astype(dtype)
    want = interpreter.get(scan(interpreter.put(x), **options))
    np.testing.assert_allclose(
        want, scan(x, device="cpu", **options), rtol=max(1e-5, np.finfo(dtype).eps)
    )
    assert wrong_schedules(interpreter, [x], [want], 24, in_place, **options) == 0


@pytest.mark.parametrize("shape", slow(((21 * 256,),), ((400, 40),)), ids=str)
def test_no_schedule_changes_a_bit_of_a_recurrences_gradients(interpreter, rng, shape):
    """Its tiles publish less than their state: no weight, and factors that are rounded."""
    a, g, h = (interpreter.put(rng.uniform(0.99, 1.01, shape).astype("f4")) for _ in range(3))
    options, seen = RecurrenceOptions(0, False, None, "lookback"), set()
    for seed in range(12):
        interpreter.schedule(seed=seed, order=ORDERS[seed % 3], resident=(2, 4, 7, 1)[seed % 4])
        results = apply(ADJOINT, (a, g, h, None, None, None), options, (), None, None)
        seen.add(b"".join(interpreter.get(result).tobytes() for result in results))
    assert len(seen) == 1


@pytest.mark.parametrize("method", ["lookback", *slow("two_pass")])
def test_no_schedule_swaps_operands(interpreter, rng, method):
    entries = unimodular_matrices(rng, 3000)
    options = {"op": matrix_product, "method": method}
    assert wrong_schedules(interpreter, entries, matrix_products(entries), 24, True, **options) == 0


@pytest.mark.slow
def test_the_two_pass_method_never_waits(interpreter, rng):
    interpreter.tune("scan", spin_limit=2**30, short_spin_limit=2**30)
    interpreter.schedule(order="reverse", resident=1)
    x = rng.integers(0, 9, 150 * 512, np.int32)
    got = scan(interpreter.put(x), dtype="i4", method="two_pass")
    assert np.array_equal(interpreter.get(got), np.cumsum(x))


def test_lanes_race_only_without_syncwarp(interpreter, rng):
    """An unaligned result passes through shared memory, from one lane to another."""
    interpreter.schedule(races="lanes")
    x = rng.integers(0, 9, 1500).astype("f4")
    out = interpreter.put(np.zeros(1501, "f4"))[1:]
    assert np.array_equal(interpreter.get(scan(interpreter.put(x), out=out)), np.cumsum(x))
    assert "bar.warp.sync" in interpreter.launches[-1].ptx
    interpreter.rewrite_ptx(lambda ptx: re.sub(r"bar\.warp\.sync[^;]*;", "", ptx))
    with pytest.raises(RaceError):
        scan(interpreter.put(x), out=out)


class TestSeededFaults:
    """Each fault is patched into the real kernel, and the checks above must notice."""

    @pytest.fixture
    def count_wrong(self, interpreter, rng):
        interpreter.tune("scan", spin_limit=0, short_spin_limit=0)
        x = rng.integers(1, 9, 8 * 512).astype("f4")
        return lambda: wrong_schedules(interpreter, [x], [np.cumsum(x)], 60, in_place=True)

    def test_none(self, count_wrong):
        assert count_wrong() == 0

    def test_the_owners_fence_removed(self, interpreter, monkeypatch, count_wrong):
        monkeypatch.setattr(
            protocol, "fence_before_overwriting", cuda.jit(lambda: None, device=True)
        )
        interpreter.recompile()
        assert count_wrong() > 0

    @pytest.mark.slow
    def test_the_ranks_swapped(self, interpreter, monkeypatch, count_wrong):
        """A fallback's aggregate now outranks the owner's."""
        monkeypatch.setattr(protocol, "BY_FALLBACK", tile_state.BY_OWNER)
        monkeypatch.setattr(protocol, "BY_OWNER", tile_state.BY_FALLBACK)
        interpreter.recompile()
        assert count_wrong() > 0

    @pytest.mark.slow
    def test_the_spin_unbounded(self, interpreter, count_wrong):
        interpreter.tune("scan", spin_limit=2**30, short_spin_limit=2**30)
        with pytest.raises(HangError):
            count_wrong()

    @pytest.mark.slow
    @pytest.mark.parametrize("broken", [False, True])
    def test_the_epoch_ignored(self, interpreter, monkeypatch, rng, broken):
        if broken:
            any_epoch = cuda.jit(lambda states, word: word != 0, device=True)
            for module in (tile_state, lookback):
                monkeypatch.setattr(module, "is_valid", any_epoch)
            interpreter.recompile()
        inputs = [rng.integers(1, 9, 8 * 512).astype("f4") for _ in range(3)]
        wrong = sum(wrong_schedules(interpreter, [x], [np.cumsum(x)], 3, False) for x in inputs)
        assert (wrong > 0) == broken


@pytest.mark.slow
def test_the_fallbacks_fence_is_in_the_ptx(interpreter, monkeypatch):
    """The interpreter's loads are never stale, so only the code can show this fence."""

    def fences_around_the_first_word():
        scan(interpreter.put(np.ones(2000, "f4")))
        events = re.findall(
            r"membar\.gl|fence\.sc\.gpu|bar\.sync|atom\.global\.max", interpreter.launches[-1].ptx
        )
        runs = [event[:4] for event, _ in itertools.groupby(events)]
        return runs[: runs.index("atom") + 2]

    assert fences_around_the_first_word() == ["bar.", "memb", "atom", "memb"]
    monkeypatch.setattr(protocol, "fence_after_reading", cuda.jit(lambda: None, device=True))
    interpreter.recompile()
    assert fences_around_the_first_word()[:2] == ["bar.", "atom"]
