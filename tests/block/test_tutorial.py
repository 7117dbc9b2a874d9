"""The tutorial's kernels give NumPy's answers, in any order of blocks."""

import csv
import io
import re

import numpy as np
import pytest
from numba import cuda

from tests.block.launching import EXAMPLES, example
from tests.interpreter import ORDERS, HangError, Schedule

HOSTILE = [
    Schedule(seed, order, resident, races="lanes")
    for seed, (order, resident) in enumerate((o, r) for o in ORDERS for r in (1, 3))
]


def call(device, name, function, array):
    module = example(name, device.xp)
    return device.to_numpy(getattr(module, function)(device.xp.array(array)))


def spread_floats(size):
    """Non-negative, with many zeros and many sizes, so that a seam in the sum would show."""
    rng = np.random.default_rng(size)
    return (10 ** rng.uniform(-4, 2, size) * (rng.random(size) < 0.5)).astype(np.float32)


@pytest.mark.slow
def test_row_sums(device):
    x = np.random.default_rng(0).integers(-9, 9, (3, 1300)).astype(np.float32)
    assert np.array_equal(call(device, "block_scan", "row_sums", x), x.cumsum(1))


@pytest.mark.parametrize("tiles", [0, 0.0002, 1, 3.3])
def test_scan(device, tiles):
    size = int(tiles * example("single_pass_scan", device.xp).TILE)
    x = np.random.default_rng(0).integers(-9, 9, size).astype(np.float32)
    assert np.array_equal(call(device, "single_pass_scan", "cumsum", x), x.cumsum())


def test_scan_is_monotone_and_repeatable_under_hostile_schedules(interpreted):
    module = example("single_pass_scan", np)
    x = spread_floats(5 * module.TILE + 77)
    first = module.cumsum(x)
    np.testing.assert_allclose(first, x.cumsum(dtype=np.float64), rtol=1e-6)
    assert (np.diff(first) >= 0).all()
    assert (np.diff(first)[x[1:] == 0] == 0).all()
    for schedule in HOSTILE:
        interpreted.machine.use(schedule)
        in_place = x.copy()
        module.cumsum(in_place, in_place)
        assert in_place.tobytes() == module.cumsum(x).tobytes() == first.tobytes()


@pytest.mark.parametrize(("tiles", "mask"), [(0, 0), (0.0002, ~0), (1, ~0), (2.3, 0xFF0003FF)])
def test_sort(device, tiles, mask):
    size = int(tiles * example("onesweep_sort", device.xp).TILE)
    keys = (np.random.default_rng(0).integers(0, 2**32, size) & mask).astype(np.uint32)
    assert np.array_equal(call(device, "onesweep_sort", "sort", keys), np.sort(keys))


@pytest.mark.parametrize(
    "schedule",
    [s if s.seed == 2 else pytest.param(s, marks=pytest.mark.slow) for s in HOSTILE],
    ids=lambda schedule: f"{schedule.order}-{schedule.resident}",
)
def test_sort_under_hostile_schedules(interpreted, schedule):
    module = example("onesweep_sort", np)
    keys = np.random.default_rng(1).integers(0, 2**32, 3 * module.TILE + 5, np.uint32)
    interpreted.machine.use(schedule)
    assert np.array_equal(module.sort(keys), np.sort(keys))


@pytest.mark.slow
def test_sort_hangs_without_its_fallback(interpreted):
    module = example.__wrapped__("onesweep_sort", np)
    module.SPIN_LIMIT = 2**62
    interpreted.machine.use(Schedule(order="reverse", resident=1, budget=200_000))
    with pytest.raises(HangError):
        module.sort(np.zeros(module.TILE + 1, np.uint32))


@pytest.mark.slow
def test_csv_fields(device):
    rng = np.random.default_rng(2)
    fields = ["".join(rng.choice(list('ab,"\n'), size)) for size in rng.integers(0, 9, 2000)]
    fields[700] = "," * 5000  # whole tiles lie inside these quotes
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows(np.reshape(fields, (-1, 4)).tolist())
    text = file.getvalue()
    ends = call(device, "csv_fields", "field_ends", np.frombuffer(text.encode(), np.uint8))
    found = [text[start:end] for start, end in zip([0, *ends[:-1] + 1], ends, strict=True)]
    assert [f[1:-1].replace('""', '"') if f[:1] == '"' else f for f in found] == fields


@pytest.mark.cuda
def test_long_arrays():
    import cupy as cp

    x = cp.asarray(spread_floats(2**24 + 5))
    cumsum = example("single_pass_scan", cp).cumsum
    first = cumsum(x)
    assert cp.allclose(first, x.cumsum(dtype=cp.float64), rtol=1e-4)
    assert (cp.diff(first) >= 0).all()
    assert (cumsum(x, x) == first).all()
    keys = cp.random.RandomState(0).randint(0, 2**32, 2**24 + 5, cp.uint32)
    assert (example("onesweep_sort", cp).sort(keys) == cp.sort(keys)).all()


@pytest.mark.cuda
@pytest.mark.parametrize(
    "options", [{}, {"lto": False}, {"fastmath": True}, {"debug": True, "opt": False}]
)
def test_numbas_own_arrays_and_options(options):
    module = example("single_pass_scan", np)
    kernel = cuda.jit(module.single_pass_scan.py_func, **options)
    x = cuda.to_device(np.ones(9 * module.TILE - 3, np.float32))
    kernel[9, module.THREADS](x, x, module.look_back.new_states(9))
    assert np.array_equal(x.copy_to_host(), np.arange(1, len(x) + 1))


def test_the_page_quotes_the_tested_files():
    files = "".join(path.read_text() for path in EXAMPLES.glob("*.py"))
    page = (EXAMPLES.parents[1] / "tutorial.md").read_text()
    quoted = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert quoted
    assert [code for code in quoted if code not in files] == []
