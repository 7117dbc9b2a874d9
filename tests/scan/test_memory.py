"""The scratch that a scan asks for, and the pieces that keep it small."""

import itertools
import re

import numpy as np
import pytest

from numba_scan import scan
from numba_scan.api.scan import rules
from numba_scan.api.scan.plan import plan
from numba_scan.core.layout import dense
from numba_scan.cuda.runtime import states
from numba_scan.cuda.scan import launch
from numba_scan.interop import NUMPY
from tests.scan.reference import assert_same, expected, whole_numbers

SIZE = 2**28


def kept_bytes(gpu, op, dtype, shape):
    """The state that a stream would keep after a scan along the middle axis. Nothing is run."""
    layout = dense(np.dtype(dtype), shape)
    request = rules.request(op, False, NUMPY, (layout,), (layout.dtype,), (None,), 1, "auto")
    problem = plan(request, request.results, (layout,)).problem
    return states.with_room_to_grow(launch.prepare(gpu, problem).state_bytes) / layout.nbytes


@pytest.fixture
def planner(interpreter, monkeypatch):
    interpreter.use_full_tiles()
    monkeypatch.setattr(interpreter.gpu, "kernel", lambda build, spec: None)
    return interpreter.gpu


@pytest.mark.parametrize("dtype", ["f4", "i4", "f8", "i8"])
def test_a_long_row_takes_under_a_thousandth(planner, dtype):
    assert 0 < kept_bytes(planner, "add", dtype, (1, SIZE, 1)) <= 0.001


@pytest.mark.parametrize("op", ["add", "multiply"])
@pytest.mark.parametrize("dtype", ["u1", "i2", "f2", "f4", "i8", "f8", "c8", "c16"])
def test_columns_take_under_a_hundredth(planner, op, dtype):
    widths = 2, 3, 9, 16, 17, 31, 32, 33, 64, 65, 129, 1001, 4097, 8192, 100_003
    for inner, length in itertools.product(widths, (129, 257, 513, 1025, 5000, None)):
        length = length or SIZE // inner
        shape = max(SIZE // (length * inner), 1), length, inner
        assert kept_bytes(planner, op, dtype, shape) <= 0.01, shape


@pytest.mark.parametrize("method", ["lookback", "two_pass"])
@pytest.mark.parametrize("outer", [1, 3])
def test_pieces_give_the_whole_result(gpu, on_gpu, rng, outer, method):
    gpu.tune("scan", state_share=0, free_state_bytes=3000)
    x = whole_numbers(rng, (outer, 2500 if gpu.is_real else 150, 201), "f4")
    options = {"axis": 1, "reverse": True, "initial": whole_numbers(rng, (outer, 201), "f4")}
    assert_same(on_gpu(scan, x, method=method, **options), expected(x, **options))
    assert gpu.is_real or len(gpu.launches) == 2 * outer * (2 if method == "two_pass" else 1)
    array = gpu.put(x)
    scan(array, axis=1, out=array, method=method)
    assert_same(gpu.get(array), np.cumsum(x, 1))


def test_pieces_get_fresh_epochs_across_a_wrap_around(interpreter, rng):
    interpreter.tune("scan", state_share=0, free_state_bytes=600)
    for attempt in range(3):
        x = whole_numbers(rng, (3, 70, 20), "f4")
        assert_same(interpreter.get(scan(interpreter.put(x), axis=1)), np.cumsum(x, 1))
        kept = states.KEPT[interpreter.gpu, -1]
        if attempt == 0:
            kept.epoch = states.LAST_EPOCH - 2
    assert kept.epoch == 6


@pytest.mark.parametrize("part", [np.s_[:], np.s_[1:], np.s_[::-2]], ids=str)
def test_every_load_of_a_long_scan_unpins_its_line(interpreter, rng, part):
    """A load with no policy would leave its line pinned in L2, at the cost of later kernels."""
    x = whole_numbers(rng, 20_001, "i8")[part]
    assert_same(interpreter.get(scan(interpreter.put(x))), np.cumsum(x))
    (run,) = interpreter.launches
    loads = re.findall(r"ld\.global\S*", run.ptx)
    assert "evict_last" in run.ptx and loads
    assert all("L2::cache_hint" in load for load in loads)
