"""Small host scans go to NumPy, but only where it gives what our kernels would."""

import ml_dtypes
import numpy as np
import pytest

import numba_scan
from numba_scan import cumsum, cumulative_prod, cumulative_sum, nancumsum, scan
from numba_scan.api.scan import cumulative
from numba_scan.cpu.scan import Scanner
from numba_scan.cpu.scan_kernels import TILE
from tests.cpu.harness import assert_same_bits, swapped, unaligned

BFLOAT16 = ml_dtypes.bfloat16


@pytest.fixture
def kernel_runs(monkeypatch):
    runs, run, on_objects = [], Scanner.run, Scanner.on_objects.func
    counted = property(lambda scanner: runs.append("objects") or on_objects(scanner))
    monkeypatch.setattr(Scanner, "on_objects", counted)
    monkeypatch.setattr(Scanner, "run", lambda *given: runs.append(given[1]) or run(*given))
    return runs


def sample(dtype, shape=(10, 64)):
    return (3 * np.random.default_rng(0).random(shape)).astype(dtype)


CALLS = {
    "flattened": cumsum,
    "transposed": lambda x, **where: cumsum(x.T, **where),
    "scalar": lambda x, **where: cumsum(x[0, 0], **where),
    "empty": lambda x, **where: cumsum(x[:0], **where),
    "NumPy axis": lambda x, **where: cumsum(x, np.intp(1), **where),
    "sliced": lambda x, **where: cumsum(x.reshape(128, 1, 5)[:, :, :3], 0, **where),
    "two elements": lambda x, **where: cumsum(x.reshape(-1, 2), 1, **where),
    "big-endian": lambda x, **where: cumsum(swapped(x), 1, **where),
    "dtype": lambda x, **where: cumsum(x, 1, x.dtype, **where),
    "in place": lambda x, **where: cumsum(x, 1, out=x, **where),
    "initial": lambda x, **where: cumulative_sum(x, axis=-1, include_initial=True, **where),
    "initial of columns": lambda x, **where: cumulative_prod(
        x[:3], axis=-2, include_initial=True, **where
    ),
    "initial and out": lambda x, **where: cumulative_sum(
        x, axis=1, out=np.ones((10, 65), x.dtype), include_initial=True, **where
    ),
    "NaN": lambda x, **where: nancumsum(np.where(x > 2, np.nan, x).astype(x.dtype), 1, **where),
}


@pytest.mark.parametrize("dtype", ["i4", "f2", "f4"])
@pytest.mark.parametrize("form", CALLS)
def test_only_16_bit_floats_need_a_kernel(form, dtype, kernel_runs):
    result = CALLS[form](sample(dtype))
    numpy_would_round = dtype == "f2" and form not in ("scalar", "empty", "two elements")
    assert kernel_runs == ["objects"] * numpy_would_round
    assert_same_bits(result, CALLS[form](sample(dtype), device="cpu"))


@pytest.mark.parametrize(
    ("source", "dtype", "out"),
    [
        ("f2", None, "f4"),
        ("f2", "f2", "f8"),
        ("f4", None, "f2"),
        ("f8", "f2", None),
        ("i1", None, "f2"),
        (BFLOAT16, None, None),
        (BFLOAT16, None, "f2"),
        (BFLOAT16, None, "i4"),
        ("f2", BFLOAT16, "f4"),
        ("i1", None, BFLOAT16),
    ],
    ids=str,
)
@pytest.mark.parametrize("length", [2, 700])
def test_casts_with_16_bit_floats_round_as_the_kernels_do(source, dtype, out, length, kernel_runs):
    x = sample(source, length)
    result = cumsum(x, 0, dtype, out and np.empty(len(x), out))
    assert length > 2 or not kernel_runs
    assert_same_bits(result, cumsum(x, 0, dtype, out and np.empty(len(x), out), device="cpu"))


def test_float16_does_not_stick_where_the_kernels_lack_a_dtype(kernel_runs):
    result = cumsum(np.ones(3000, np.longdouble), dtype="f2")
    assert_same_bits(result, np.arange(1, 3001).astype("f2"))
    assert not kernel_runs


@pytest.mark.parametrize("source", ["f2", "f4"])
def test_a_broadcast_axis_of_16_bit_floats_keeps_its_place(source):
    x = np.broadcast_to(sample(source, 5), (4, 5))
    assert cumsum(x, 1, "f2").strides == np.cumsum(x, 1, "f2").strides


@pytest.mark.parametrize(
    ("shape", "runs"), [((200, 3), 1), ((3, 200), 1), ((2, 300), 0), ((2, 900), 1)], ids=str
)
def test_many_short_rows_of_16_bit_floats_go_to_the_kernels(shape, runs, kernel_runs):
    cumsum(sample("f2", shape), 0)
    assert len(kernel_runs) == runs


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "f2"])
@pytest.mark.parametrize("length", [700, 3000, 9000])
def test_what_is_scanned_as_float16_does_not_stick(dtype, length):
    result = scan(np.ones(length, dtype), "logaddexp")
    assert result.dtype == np.float16
    np.testing.assert_allclose(result, 1 + np.log(np.arange(1, length + 1)), rtol=1e-3)


@pytest.mark.parametrize(
    ("source", "op", "out"),
    [
        ("f4", "add", None),
        ("i2", "logaddexp", None),
        ("i8", "logaddexp", None),
        ("i1", "add", "f4"),
    ],
)
def test_floats_of_over_one_tile_go_to_the_kernels(source, op, out, kernel_runs, use_threads):
    use_threads(1)
    scan(sample(source, TILE + 8), op, out=out and np.empty(TILE + 8, out))
    assert len(kernel_runs) == 1


@pytest.mark.parametrize(
    ("dtype", "shape", "threads", "runs"),
    [
        ("i8", (2**21,), 2, 0),
        ("i8", (2**21,), 4, 1),
        ("i4", (2**21,), 2, 1),
        ("i8", (2**20, 2), 2, 1),
        ("m8[s]", (2**20, 2), 2, 0),
        ("m8[s]", (2**20, 2), 4, 1),
        ("f2", (1, 2**17), 4, 0),
    ],
)
def test_numpy_gets_what_a_few_threads_cannot_beat(
    dtype, shape, threads, runs, kernel_runs, use_threads
):
    use_threads(threads)
    x = sample(dtype, shape)
    assert_same_bits(cumsum(x, 0), np.cumsum(x, 0))
    assert len(kernel_runs) == runs


@pytest.mark.parametrize(
    "call",
    [
        lambda x, **where: cumsum(swapped(x), **where),
        lambda x, **where: cumsum(unaligned(x), out=swapped(unaligned(x)), **where),
        lambda x, **where: cumulative_sum(x, include_initial=True, **where),
        lambda x, **where: cumulative_sum(
            x.reshape(-1, 2).T, axis=-1, include_initial=True, **where
        ),
        lambda x, **where: cumulative_prod(
            x[::-1], out=np.zeros(len(x) + 1, x.dtype)[::-1], include_initial=True, **where
        ),
        lambda x, **where: cumsum(x, dtype="f8", **where),
        lambda x, **where: cumsum(x, out=np.ones(len(x), "f8"), **where),
        lambda x, **where: cumsum(x, out=x, **where),
    ],
)
def test_these_need_no_general_path(call, monkeypatch):
    expected = call(sample("f4", 2 * TILE), device="cpu")
    monkeypatch.setattr(cumulative, "run", lambda *_: pytest.fail("took the general path"))
    assert_same_bits(call(sample("f4", 2 * TILE)), expected)


@pytest.mark.parametrize("kind", [object, np.longdouble])
def test_a_large_scan_in_a_type_that_kernels_lack_goes_to_numpy(kind):
    x = np.arange(2**20 + 8) % 3
    out, expected = np.zeros(len(x), kind), np.cumsum(x, dtype=kind)
    np.testing.assert_array_equal(cumsum(x, dtype=kind), expected, strict=True)
    assert cumsum(x, out=out) is out
    np.testing.assert_array_equal(out, expected)


def test_numpy_gets_more_when_there_is_an_out(kernel_runs, use_threads):
    use_threads(2)
    x = sample("i8", 2**23 + 8)
    result = cumsum(x, out=np.empty_like(x))
    assert not kernel_runs
    assert_same_bits(result, cumsum(x))
    assert len(kernel_runs) == 1


@pytest.mark.parametrize(
    ("dtype", "call"),
    [
        ("m8[s]", lambda xp, x: xp.cumulative_sum(x, include_initial=True)),
        ("i8", lambda xp, x: xp.cumulative_sum(x, include_initial=True)),
        ("m8[s]", lambda xp, x: xp.cumsum(unaligned(x))),
        ("f2", lambda xp, x: xp.nancumsum(x[None], 0)),
        ("f4", lambda xp, x: xp.cumsum(x[None], 0, "f2")),
    ],
)
def test_numpy_gets_no_large_scan_that_it_would_copy(dtype, call, kernel_runs, use_threads):
    use_threads(2)
    x = sample(dtype, 2**21)
    assert_same_bits(call(numba_scan, x), call(np, x))
    assert len(kernel_runs) == 1


@pytest.mark.parametrize("name", ["scan", "cumsum", "cumulative_sum"])
def test_a_broadcast_out_is_refused(name):
    memory = np.zeros(1)
    with pytest.raises(ValueError, match="broadcast"):
        getattr(numba_scan, name)(np.ones(3), out=np.ndarray(3, "f8", memory, strides=(0,)))
    assert not memory.any()
