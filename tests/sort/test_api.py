"""Arguments, errors, and the host input that goes to NumPy."""

import numpy as np
import pytest

import numba_scan
from numba_scan import argsort, sort, sort_by_key, topk
from tests.sort.inputs import assert_same_bits, awkward, expected_order, random_bits


def zeros(*shape, dtype=np.int32):
    return np.zeros(shape, dtype)


KEYS = np.arange(600, 0, -1, dtype=np.int32)
AxisError = np.exceptions.AxisError
BAD_CALLS = [
    (sort, [KEYS], {"axis": 1}, AxisError, "axis 1"),
    (argsort, [KEYS], {"axis": -2}, AxisError, "axis -2"),
    (sort, [KEYS], {"axis": 0.0}, TypeError, "integer"),
    (sort, [KEYS], {"kind": "bogosort"}, ValueError, "sort kind"),
    (sort, [KEYS], {"kind": 3}, TypeError, "sort kind"),
    (argsort, [KEYS], {"kind": "stable", "stable": True}, ValueError, "same time"),
    (sort, [KEYS], {"order": "x"}, ValueError, "no fields"),
    (sort, [KEYS], {"method": "fast"}, ValueError, "method"),
    (sort, [KEYS], {"bits": (0, 33)}, ValueError, "out of range"),
    (sort, [KEYS], {"bits": (-1, 8)}, ValueError, "out of range"),
    (sort, [KEYS], {"bits": (8, 8)}, ValueError, "out of range"),
    (sort, [KEYS], {"bits": 8}, TypeError, "pair of integers"),
    (sort, [KEYS.astype("f4")], {"bits": (0, 8)}, TypeError, "integer keys"),
    (sort, [KEYS], {"out": zeros(599)}, ValueError, "shape"),
    (sort, [KEYS], {"out": zeros(600, dtype="i8")}, TypeError, "dtype int64"),
    (sort, [KEYS], {"out": [0] * 600}, TypeError, "must be an array"),
    (sort, [KEYS.astype("f4")], {"offsets": [0, 700, 600]}, ValueError, "decrease"),
    (sort, [KEYS.astype("f4")], {"offsets": [0, 601]}, ValueError, "from 0 to the length"),
    (sort, [KEYS], {"offsets": [0.0, 600.0]}, TypeError, "integers"),
    (sort, [KEYS.reshape(2, 300)], {"offsets": [0, 600]}, ValueError, "one-dimensional keys"),
    (argsort, [KEYS], {"dtype": np.uint8}, ValueError, "too small"),
    (argsort, [KEYS], {"out": zeros(600, dtype="i1")}, ValueError, "too small"),
    (argsort, [KEYS], {"dtype": np.float32}, TypeError, "integer dtype"),
    (argsort, [KEYS], {"dtype": np.int64, "out": zeros(600)}, TypeError, "dtype int32"),
    (sort_by_key, [KEYS, zeros(599)], {}, ValueError, "must start with"),
    (sort_by_key, [KEYS, (KEYS, zeros(3, 600))], {}, ValueError, "must start with"),
    (sort_by_key, [KEYS, KEYS], {"out": zeros(600)}, TypeError, "pair"),
    (sort_by_key, [KEYS, (KEYS,)], {"out": (zeros(600), zeros(600))}, TypeError, "tuple of 1"),
    (sort_by_key, [KEYS, KEYS], {"out": (zeros(600), zeros(601))}, ValueError, r"out\[1\]"),
    (topk, [KEYS, 601], {}, ValueError, "k must be"),
    (topk, [KEYS, -1], {}, ValueError, "k must be"),
    (topk, [KEYS, 1.0], {}, TypeError, "integer"),
]


@pytest.mark.parametrize(("function", "arguments", "options", "error", "cause"), BAD_CALLS)
def test_errors_name_their_cause(place, function, arguments, options, error, cause):
    with pytest.raises(error, match=cause):
        place(function, *arguments, **options)
    assert not getattr(place.device, "launches", None)


def test_outs_that_overlap_or_are_read_only():
    out = zeros(601)
    with pytest.raises(ValueError, match="overlap"):
        sort_by_key(KEYS, KEYS, out=(out[1:], out[:-1]))
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        sort(KEYS, out=out[1:])


def test_interleaved_outs():
    records = np.zeros(600, [("key", "i4"), ("value", "i4")])
    sort_by_key(KEYS, -KEYS, out=(records["key"], records["value"]))
    assert records.tolist() == [(key, -key) for key in range(1, 601)]


def test_arrays_on_different_devices(on_gpu):
    with pytest.raises(ValueError, match="different devices"):
        sort_by_key(on_gpu.put(KEYS), KEYS)


@pytest.mark.parametrize("shape", [(1200,), (600, 2)], ids=str)
def test_no_memory_leaves_the_output_untouched(interpreted, monkeypatch, shape):
    host = np.arange(1200, 0, -1, dtype=np.float32).reshape(shape)
    keys = interpreted.put(host)

    def refuse(*arguments):
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(interpreted.device.gpu, "allocate", refuse)
        with pytest.raises(MemoryError):
            sort(keys, axis=0, out=keys)
    assert_same_bits(interpreted.get(keys), host)
    sort(keys, axis=0, out=keys)
    assert_same_bits(interpreted.get(keys), np.sort(host, 0))


@pytest.mark.parametrize("device", [None, "cpu"])
def test_scalars_follow_numpy(device):
    with pytest.raises(AxisError):
        sort(3, device=device)
    assert sort(3, axis=None, device=device).tolist() == [3]
    assert argsort(3, device=device).tolist() == [0]


@pytest.mark.parametrize("size", [5, 600, 5000])
def test_host_input_in_odd_forms(size):
    keys = awkward(np.float32, size)
    unaligned = np.zeros(keys.nbytes + 1, np.uint8)[1:].view(np.float32)
    unaligned[:] = keys
    for form in (keys.astype(">f4"), unaligned, np.frombuffer(keys.tobytes(), np.float32)):
        for device in (None, "cpu"):
            assert_same_bits(sort(form, device=device), np.sort(form, kind="stable"))
            assert_same_bits(argsort(form, device=device), expected_order(keys))


@pytest.mark.slow
def test_host_arrays_through_the_gpu(on_gpu):
    keys = random_bits(">i4", (40, 50)).T[::2]
    names = np.arange(keys.size).astype("U3").reshape(keys.shape)
    order = expected_order(keys, axis=0)
    found = sort_by_key(keys, names, axis=0, device="cuda")
    for actual, array in zip(found, (keys, names), strict=True):
        assert_same_bits(actual, np.take_along_axis(array, order, 0))
    assert_same_bits(argsort(keys, 0, device="cuda"), order)
    assert_same_bits(sort(keys, None, device="cuda"), np.sort(keys, None))
    assert_same_bits(topk(keys, 3, axis=0, largest=False, device="cuda")[1], order[:3])


@pytest.mark.parametrize(
    "keys",
    [
        np.array(["pear", "fig", "apple"]),
        np.array([3, 1.5, 2], object),
        np.array([3, 1, 2], np.longdouble),
        np.array([(2, 1), (1, 2), (1, 1)], [("a", "i4"), ("b", "i4")]),
        np.ma.array([3, 1, 2], mask=[0, 1, 0]),
    ],
    ids=["strings", "objects", "longdouble", "structured", "masked"],
)
def test_what_the_kernels_do_not_take_goes_to_numpy(keys):
    if keys.dtype == np.longdouble and keys.itemsize == 8:
        pytest.skip("longdouble is double here")
    found = sort(keys)
    assert type(found) is type(keys)
    assert found.tolist() == np.sort(keys).tolist()
    assert argsort(keys, dtype=np.int32).tolist() == np.argsort(keys).tolist()
    with pytest.raises(TypeError, match=r"cannot sort|missing values"):
        sort(keys, offsets=[0, 3])
    with pytest.raises(TypeError, match=r"cannot sort|missing values"):
        numba_scan.topk(keys, 1)


def test_object_values_are_refused():
    with pytest.raises(TypeError, match="argsort"):
        sort_by_key(KEYS, KEYS.astype(object))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_tensors(where, dtype):
    torch = pytest.importorskip("torch")
    keys = torch.randn(3, 40_000, generator=torch.Generator().manual_seed(0))
    keys = keys.to(where, getattr(torch, dtype))
    values, indices = torch.sort(keys, descending=True, stable=True)
    assert torch.equal(sort(keys, descending=True), values)
    assert torch.equal(argsort(keys, descending=True), indices)
    assert torch.equal(topk(keys, 9)[1], indices[:, :9])


def test_graph_capture(real_gpu):
    import cupy

    keys, stream = cupy.zeros(4_200_001, np.int64), cupy.cuda.Stream(non_blocking=True)
    out = cupy.empty_like(keys)
    sort(keys, out=out)
    cupy.cuda.Device().synchronize()
    with stream:
        stream.begin_capture()
        sort(keys, out=out)
        graph = stream.end_capture()
        for shift in (0, 44, 63, 8):  # each replay makes its own plan
            host = random_bits(np.int64, len(keys), shift) >> shift
            keys.set(host)
            graph.launch()
            assert_same_bits(out.get(), np.sort(host))
