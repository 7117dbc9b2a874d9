"""The scratch that large calls ask of an H100, as a share of their keys and values or indices."""

import itertools
import math
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numba_scan

pytest.importorskip("numba_cuda", reason="the GPU back end needs numba-cuda")
from numba_scan.api.sort import split
from numba_scan.cuda.kernels import sort_histogram, sort_merge
from tests.sort.counting import CountingGpu

SIZE, LIMIT, FREE_BYTES = 2**26, 1.1, 64 << 20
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
LAYOUTS = [FLAT, STRIDED, SEGMENTS, SHORT_SEGMENTS, *ROWS, STRIDED_ROWS]
OUTS = None, "dense", "strided"


@pytest.fixture
def counter(monkeypatch):
    return CountingGpu(monkeypatch)


def measure(
    gpu, keys, shape, *, step=1, segments=0, values=(), index=None, k=0, out=None, **options
):
    """The bytes of scratch and of data.

    `values` are widths. `out` is None, "dense", "strided" or "in place".
    """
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
    return gpu.requested - before - (0 if out else sum(a.nbytes for a in found)), size


def share(gpu, keys, **call):
    return operator.truediv(*measure(gpu, keys, **call))


def assert_within(gpu, keys, layouts, outs=(None,), **call):
    for layout, out, method in itertools.product(layouts, outs, ("lookback", "two_pass")):
        found = share(gpu, keys, out=out, method=method, **layout, **call)
        assert found <= LIMIT, (layout, out, method)


@pytest.mark.parametrize(
    "values", [(), (1,), (3,), (4,), (8,), (16,), (4, 4), (4, 12), (64,)], ids=str
)
@pytest.mark.parametrize("keys", KEYS)
def test_sorts(counter, keys, values):
    assert_within(counter, keys, LAYOUTS, (*OUTS, "in place"), values=values)


@pytest.mark.parametrize("index", ["i4", "i8"])
@pytest.mark.parametrize("keys", KEYS)
def test_argsort(counter, keys, index):
    assert_within(counter, keys, LAYOUTS, OUTS, index=index)


@pytest.mark.parametrize("keys", KEYS)
def test_topk(counter, keys):
    layouts = [FLAT, *ROWS[2:], {"shape": (2**16, 1024), "axis": 1}, STRIDED_ROWS]
    assert_within(counter, keys, layouts, k=50)
    assert_within(counter, keys, [FLAT], k=SIZE + 1)
    assert_within(counter, keys, [{"shape": (16, 2**22), "axis": 1}], k=2**21)


# One step would take from 1.101 to 2.51 times the data. The last field is the most merges.
IN_STEPS = [
    ("f4", SEGMENTS | {"index": "i4"}, 1),
    ("f8", SEGMENTS | {"index": "i4"}, 1),
    ("f4", STRIDED | {"index": "i4"}, 2),
    ("f8", STRIDED | {"index": "i4"}, 3),
    ("c16", FLAT | {"index": "i8"}, 1),
    ("c16", FLAT | {"index": "i4"}, 1),
    ("f4", STRIDED | {"out": "in place"}, 1),
    ("f4", {"shape": (4, 2**24), "axis": 1, "out": "strided"}, 0),
    ("f4", FLAT | {"values": (3,)}, 2),
    ("f2", FLAT | {"values": (12,), "out": "in place"}, 1),
    ("f8", SHORT_SEGMENTS | {"method": "two_pass"}, 1),
    ("f2", SHORT_SEGMENTS, 1),
    ("f4", {"shape": (2**30,), "segments": 2**20}, 1),
    ("u1", SHORT_SEGMENTS | {"out": "in place"}, 1),
    ("u8", {"shape": (2**30,)}, 1),
    ("f4", FLAT | {"k": SIZE // 2}, 7),
    ("c16", FLAT | {"k": 50}, 2),
    ("f4", STRIDED | {"k": SIZE // 8}, 5),
    ("u1", FLAT | {"k": SIZE // 8}, 11),
    ("f4", {"shape": (8192, 8192), "k": 4096}, 0),
]


@pytest.mark.parametrize(("keys", "call", "merges"), IN_STEPS, ids=str)
def test_calls_that_need_steps(counter, keys, call, merges):
    assert share(counter, keys, **call) <= LIMIT
    assert launches_of(counter, sort_merge.build_cut) <= merges


@st.composite
def calls(draw):
    """The arguments of `measure`, for any function on 2^18 to 2^33 keys."""
    size = int(2 ** draw(st.floats(18, 33)))
    rows = draw(
        st.sampled_from([(), (), (), (2,), (3,), (2, 5), (100,), (size // 20000,), (size // 9,)])
    )
    length, axis = size // math.prod(rows), draw(st.integers(0, len(rows)))
    call = {"keys": draw(st.sampled_from(KEYS)), "shape": (*rows[:axis], length, *rows[axis:])}
    call |= {"axis": axis, "step": draw(st.sampled_from([1, 2]))}
    call["method"] = draw(st.sampled_from(["lookback", "two_pass"]))
    function = draw(st.sampled_from(["sort", "argsort", "topk"]))
    if function == "topk":
        return call | {"k": max(int(length * draw(st.floats(0, 1))), 1)}
    if not rows:
        call["segments"] = draw(st.sampled_from([0, 0, 1, 67, size // 10000, size]))
    outs = [None, "dense", "strided"]
    if function == "argsort":
        index = draw(st.sampled_from([f"u{n}" for n in (1, 2, 4, 8) if length <= 256**n]))
        return call | {"index": index, "out": draw(st.sampled_from(outs))}
    values = draw(st.lists(st.sampled_from([1, 2, 3, 4, 8, 12, 16, 100]), max_size=3))
    return call | {"values": tuple(values), "out": draw(st.sampled_from([*outs, "in place"]))}


@settings(max_examples=600, deadline=None)
@given(calls())
def test_any_call(call):
    with pytest.MonkeyPatch.context() as patch:
        scratch, data = measure(CountingGpu(patch), **call)
    assert scratch <= max(LIMIT * data, FREE_BYTES)


def launches_of(gpu, build):
    return sum(launch[0] is build for launch in gpu.launches)


@pytest.mark.parametrize("index", [None, "i8"])
@pytest.mark.parametrize("shape", [(2**22, 16), (2**24, 4)], ids=str)
def test_long_columns_of_32_bit_keys_need_only_one_round(counter, shape, index):
    assert share(counter, "f4", shape=shape, index=index) <= LIMIT
    assert launches_of(counter, sort_histogram.build) == 1


def test_small_calls_are_not_split(counter):
    measure(counter, "f4", (2**22,), index="i4")
    measure(counter, "f4", (16, 2**18), axis=1, index="i4")
    assert launches_of(counter, sort_histogram.build) == 2
    assert launches_of(counter, sort_merge.build_merge) == 0


def test_wide_values_are_merged_by_many_blocks(counter):
    measure(counter, "f4", (2000,), step=2, values=(1 << 19,), out="in place")
    merges = [blocks for build, _, blocks in counter.launches if build is sort_merge.build_merge]
    assert max(merges) > 8 * counter.multiprocessors


def test_other_addresses_need_no_new_rehearsal(counter):
    for _ in range(3):
        before = split._plan.cache_info().misses
        measure(counter, "f4", **SEGMENTS, index="i4")
    assert split._plan.cache_info().misses == before
