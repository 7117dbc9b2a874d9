"""The scratch that large calls ask of an H100, as a share of their keys and values or indices."""

import itertools

import numpy as np
import pytest

import numba_scan

pytest.importorskip("numba_cuda", reason="the GPU back end needs numba-cuda")
from numba_scan.cuda.kernels import sort_histogram, sort_merge
from tests.sort.counting import CountingGpu

SIZE, LIMIT = 2**26, 1.1
KEYS = ["u1", "i2", "f2", "f4", "f8", "M8[s]", "c8", "c16"]
FLAT = {"shape": (SIZE + 1,)}
STRIDED = {"shape": (SIZE,), "step": 2}
SEGMENTS = {"shape": (SIZE,), "segments": 67}
SHORT_SEGMENTS = {"shape": (SIZE,), "segments": SIZE // 10}
ROWS = [
    {"shape": shape[::order], "axis": axis}
    for shape in [(2**22, 16), (8192, 8192), (4096, 16385), (512, 2**17), (16, 2**22)]
    for order, axis in [(1, 1), (-1, 0)]
]
STRIDED_ROWS = {"shape": (64, 2**20), "step": 2, "axis": 1}


@pytest.fixture
def counter(monkeypatch):
    return CountingGpu(monkeypatch)


def share(gpu, keys, shape, *, step=1, segments=0, values=(), index=None, k=0, out=None, **options):
    """`values` are widths. `out` is None, "dense", "strided" or "in place"."""
    arrays = [gpu.array(dtype, shape, step) for dtype in (keys, *(f"V{n}" for n in values))]
    options.setdefault("axis", 0)
    if segments:
        options["offsets"] = gpu.array("i4", (segments + 1,))
    results = [index] if index else [array.layout.dtype for array in arrays]
    outs = arrays
    if out in ("dense", "strided"):
        outs = [gpu.array(dtype, shape, 1 + (out == "strided")) for dtype in results]
    size, before = sum(array.nbytes for array in arrays), gpu.requested
    if k:
        found = numba_scan.topk(arrays[0], k, **options)
        size += found[1].nbytes
    elif index:
        found = [numba_scan.argsort(arrays[0], dtype=index, out=out and outs[0], **options)]
        size += found[0].nbytes
    elif values:
        pair = out and (outs[0], tuple(outs[1:]))
        first, rest = numba_scan.sort_by_key(arrays[0], tuple(arrays[1:]), out=pair, **options)
        found = [first, *rest]
    else:
        found = [numba_scan.sort(arrays[0], out=out and outs[0], **options)]
    return (gpu.requested - before - (0 if out else sum(a.nbytes for a in found))) / size


def assert_within(gpu, keys, layouts, outs=(None,), **call):
    for layout, out, method in itertools.product(layouts, outs, ("lookback", "two_pass")):
        found = share(gpu, keys, out=out, method=method, **layout, **call)
        assert found <= LIMIT, (layout, out, method)


@pytest.mark.parametrize("values", [(), (1,), (4,), (8,), (16,), (4, 4)], ids=str)
@pytest.mark.parametrize("keys", KEYS)
def test_sorts(counter, keys, values):
    layouts = [FLAT, SEGMENTS, *ROWS, STRIDED_ROWS]
    if keys in ("f4", "c16") or sum(values) >= 4:  # the others are among the excesses below
        layouts.append(SHORT_SEGMENTS)
    assert_within(counter, keys, layouts, (None, "dense", "in place"), values=values)
    assert_within(counter, keys, [STRIDED], (None, "dense"), values=values)
    assert_within(counter, keys, ROWS, ("strided",), values=values)


@pytest.mark.parametrize("values", [(12,), (64,), (4, 12)], ids=str)
@pytest.mark.parametrize("keys", ["f4", "f8", "c16"])
def test_gathered_values(counter, keys, values):
    layouts = [FLAT, SEGMENTS, SHORT_SEGMENTS, *ROWS]
    assert_within(counter, keys, layouts, (None, "dense", "in place"), values=values)


@pytest.mark.parametrize("index", ["i4", "i8"])
@pytest.mark.parametrize("keys", KEYS)
def test_argsort(counter, keys, index):
    layouts, size = [*ROWS, STRIDED_ROWS], np.dtype(keys).itemsize
    if index == "i8" and size <= 8:
        layouts += [FLAT, STRIDED, SEGMENTS, SHORT_SEGMENTS]
    elif size <= 8:
        layouts += [FLAT] + [SEGMENTS, SHORT_SEGMENTS] * (size <= 2)
    assert_within(counter, keys, layouts, (None, "dense"), index=index)


@pytest.mark.parametrize("keys", KEYS[:-1])
def test_topk(counter, keys):
    layouts = [FLAT, *ROWS[2:], {"shape": (2**16, 1024), "axis": 1}, STRIDED_ROWS]
    assert_within(counter, keys, layouts, k=50)
    assert_within(counter, keys, [FLAT], k=SIZE + 1)
    assert_within(counter, keys, [{"shape": (16, 2**22), "axis": 1}], k=2**21)


# docs/sort.md lists these.
EXCESSES = [
    ("f4", SEGMENTS | {"index": "i4"}, 1.51),
    ("f8", SEGMENTS | {"index": "i4"}, 1.67),
    ("f4", STRIDED | {"index": "i4"}, 1.50),
    ("f8", STRIDED | {"index": "i4"}, 1.74),
    ("c16", FLAT | {"index": "i8"}, 1.67),
    ("c16", FLAT | {"index": "i4"}, 1.81),
    ("f4", STRIDED | {"out": "in place"}, 2.01),
    ("f4", {"shape": (4, 2**24), "axis": 1, "out": "strided"}, 1.25),
    ("f4", FLAT | {"values": (3,)}, 1.72),
    ("f2", FLAT | {"values": (12,), "out": "in place"}, 1.14),
    ("f8", SHORT_SEGMENTS, 1.099),
    ("f8", SHORT_SEGMENTS | {"method": "two_pass"}, 1.101),
    ("f2", SHORT_SEGMENTS, 1.12),
    ("f4", {"shape": (2**30,), "segments": 2**20}, 1.18),
    ("u1", SHORT_SEGMENTS | {"out": "in place"}, 1.18),
    ("u8", {"shape": (2**30,)}, 1.14),
    ("f4", FLAT | {"k": SIZE // 2}, 2.01),
    ("c16", FLAT | {"k": 50}, 2.51),
    ("f4", STRIDED | {"k": SIZE // 8}, 1.48),
    ("u1", FLAT | {"k": SIZE // 8}, 1.27),
    ("f4", {"shape": (8192, 8192), "k": 4096}, 1.25),
]


@pytest.mark.parametrize(("keys", "call", "expected"), EXCESSES, ids=str)
def test_what_takes_more(counter, keys, call, expected):
    assert share(counter, keys, **call) == pytest.approx(expected, abs=0.006)


def launches_of(gpu, build):
    return sum(launch[0] is build for launch in gpu.launches)


@pytest.mark.parametrize("index", [None, "i8"])
@pytest.mark.parametrize("shape", [(2**22, 16), (2**24, 4)], ids=str)
def test_long_columns_of_32_bit_keys_need_only_one_round(counter, shape, index):
    assert share(counter, "f4", shape, index=index) <= LIMIT
    assert launches_of(counter, sort_histogram.build) == 1


def test_small_calls_are_not_split(counter):
    share(counter, "f4", (2**22,), index="i4")
    share(counter, "f4", (16, 2**18), axis=1, index="i4")
    assert launches_of(counter, sort_histogram.build) == 2
    assert launches_of(counter, sort_merge.build_merge) == 0
