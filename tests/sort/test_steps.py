"""Calls that go in steps give the same bits. `test_scratch.py` counts what that saves."""

import re

import numpy as np
import pytest

import numba_scan
from numba_scan.cuda.kernels import sort_merge
from numba_scan.cuda.runtime.queue import Queue
from tests.sort.checks import check_argsort, check_pairs, check_sort, offsets_of
from tests.sort.inputs import (
    DISTRIBUTIONS,
    assert_same_bits,
    awkward,
    expected_order,
    random_bits,
)
from tests.sort.test_topk import check_topk


@pytest.fixture
def stepped(on_gpu):
    """Both GPUs, on which every call takes three steps."""
    device = on_gpu.device
    device.tune("sort", free_scratch=0, step_counts=(3,))
    yield on_gpu
    for launch in getattr(device, "launches", ()):
        if launch.build in (sort_merge.build_cut, sort_merge.build_merge):
            assert not re.search(r"\.f(32|64)\b", launch.ptx), launch.name


def assert_merged(place, times):
    if not place.device.is_real:
        assert sum(run.build is sort_merge.build_cut for run in place.device.launches) >= times


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_pieces_of_a_row(stepped, distribution):
    keys = DISTRIBUTIONS[distribution]("float32", stepped.long)
    check_pairs(stepped, keys, descending=True)
    check_argsort(stepped, keys[::-1], dtype=np.int32)
    assert_merged(stepped, 4)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64", "complex128"])
def test_awkward_keys(stepped, dtype, descending):
    keys = awkward(dtype, stepped.tile + 300)[::-1]
    check_sort(stepped, keys, descending=descending)
    check_argsort(stepped, keys, descending=descending, dtype=np.int32)
    assert_merged(stepped, 4)


@pytest.mark.parametrize("length", [1, 2, 3, 4, 127])
def test_short_rows_and_narrow_indices(stepped, length):
    keys = awkward("float32", length)
    check_pairs(stepped, keys)
    check_argsort(stepped, keys, dtype=np.int8)


def test_bits(stepped):
    check_pairs(stepped, random_bits("int32", stepped.long), bits=(3, 9))
    assert_merged(stepped, 2)


# In ninths of the keys, so pieces end after three and after six.
SEGMENTS = {
    "one across both cuts": [1, 7, 1],
    "one across each cut": [2, 3, 2, 2],
    "ending at the cuts": [3, 3, 3],
    "empty ones at the cuts": [0, 3, 0, 0, 1, 2, 0, 3, 0],
    "only one": [9],
}


@pytest.mark.parametrize("ninths", SEGMENTS.values(), ids=SEGMENTS)
def test_segments(stepped, ninths):
    offsets = offsets_of(np.array(ninths) * (stepped.long // 8))
    keys = awkward("float32", offsets[-1])
    check_pairs(stepped, keys, offsets=offsets, descending=True)
    check_argsort(stepped, keys, offsets=offsets.astype(np.int32), dtype=np.int32)
    assert_merged(stepped, 4)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_tiny_segments(stepped, dtype):
    offsets = offsets_of(random_bits("uint8", stepped.long // 8) % 17)
    check_argsort(stepped, awkward(dtype, offsets[-1]), offsets=offsets, dtype=np.int32)
    assert_merged(stepped, 2)


@pytest.mark.parametrize("bad", [[0, 700, 600, 900], [0, 100, 899], [1, 900], [0, 2**40, 900]])
def test_bad_offsets_on_the_gpu_make_one_segment(stepped, bad):
    host = awkward("float32", 900)
    found = stepped(numba_scan.argsort, host, offsets=np.array(bad), dtype=np.int32)
    assert_same_bits(found, expected_order(host).astype(np.int32))


def test_one_offset_is_never_read(interpreted, monkeypatch):
    """Whatever the scratch holds: in zeros, the offsets would seem to have passed their check."""
    interpreted.device.tune("sort", free_scratch=0, step_counts=(3,))
    scratch = Queue.scratch

    def cleared(queue, size):
        address = scratch(queue, size)
        queue.gpu.zero(address, size, queue.stream)
        return address

    monkeypatch.setattr(Queue, "scratch", cleared)
    host = awkward("float32", 900)
    found = interpreted(numba_scan.argsort, host, offsets=np.array([0]), dtype=np.int32)
    assert_same_bits(found, expected_order(host).astype(np.int32))


def test_wide_values(stepped):
    keys, values = awkward("float32", 1000), random_bits("uint8", (1000, 21))
    found = stepped(numba_scan.sort_by_key, keys, values)
    assert_same_bits(found[1], values[expected_order(keys)])


def test_offsets_in_the_out(stepped):
    host, offsets = random_bits("int32", 900), offsets_of([100, 700, 100])
    out = stepped.put(np.resize(offsets, 900).astype(np.int32))
    numba_scan.sort(stepped.put(host), offsets=stepped.view(out, lambda a: a[:4]), out=out)
    assert_same_bits(stepped.get(out), host[expected_order(host, offsets=offsets)])


@pytest.mark.parametrize(
    ("shape", "axis"), [((7, 90), 1), ((90, 7), 0), ((2, 300), 1), ((2, 50, 2), 1)], ids=str
)
def test_rows(stepped, shape, axis):
    keys = awkward("float32", shape)
    check_pairs(stepped, keys, axis=axis)
    check_argsort(stepped, keys, axis=axis, dtype=np.int32)
    check_topk(stepped, keys, 40, axis)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_topk(stepped, dtype):
    keys = awkward(dtype, stepped.long)
    for k in (1, 50, len(keys) // 2, len(keys)):
        check_topk(stepped, keys, k, 0)
    assert_merged(stepped, 8)


def test_flattening(stepped):
    keys = awkward("float32", (300, 4))[:, :3].T
    check_sort(stepped, keys, axis=None)
    check_argsort(stepped, keys, axis=None, dtype=np.int32)
    assert_merged(stepped, 4)


def test_columns_of_a_table_in_place(stepped):
    host = random_bits("int32", (stepped.long, 9))
    table, columns = stepped.put(host), [np.s_[:, 0], np.s_[:, 1:4], np.s_[:, 8:4:-2]]
    keys, *values = (stepped.view(table, lambda a, part=part: a[part]) for part in columns)
    numba_scan.sort_by_key(keys, tuple(values), out=(keys, tuple(values)))
    expected = host[expected_order(host[:, 0])]
    expected[:, [4, 5, 7]] = host[:, [4, 5, 7]]
    assert_same_bits(stepped.get(table), expected)
    assert_merged(stepped, 2)


@pytest.mark.parametrize("part", [np.s_[-6::-1], np.s_[5:], np.s_[:-5]], ids=str)
@pytest.mark.parametrize("function", ["sort", "argsort"])
def test_an_out_over_the_keys(stepped, function, part):
    host = random_bits("int32", 905)
    whole = stepped.put(host)
    keys, out = (stepped.view(whole, lambda a, s=s: a[s]) for s in (np.s_[:-5], part))
    getattr(numba_scan, function)(keys, out=out)
    expected = host.copy()
    expected[part] = getattr(np, function)(host[:-5], kind="stable")
    assert_same_bits(stepped.get(whole), expected)


def test_keys_and_values_trade_places(stepped):
    hosts = random_bits("int32", (2, 900))
    keys, values = (stepped.put(host.copy()) for host in hosts)
    numba_scan.sort_by_key(keys, values, out=(values, keys))
    for array, host in zip((values, keys), hosts, strict=True):
        assert_same_bits(stepped.get(array), host[expected_order(hosts[0])])


def test_unaligned_keys_and_indices(stepped):
    def unaligned(array):
        return np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1)

    host = awkward("float32", 900)
    out = stepped.put(unaligned(np.zeros(900, np.int32)))
    numba_scan.argsort(stepped.put(unaligned(host)), out=out)
    assert_same_bits(stepped.get(out).copy(), expected_order(host).astype(np.int32))


def test_nothing_is_written_without_memory(interpreted, monkeypatch):
    interpreted.device.tune("sort", free_scratch=0, step_counts=(3,))
    host = random_bits("int32", 900)
    keys = interpreted.put(host)

    def refuse(*_):
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(interpreted.device.adapter, "empty", refuse)
        with pytest.raises(MemoryError):
            numba_scan.sort(keys, out=keys)
    assert not interpreted.device.launches
    numba_scan.sort(keys, out=keys)
    assert_same_bits(interpreted.get(keys), np.sort(host))
