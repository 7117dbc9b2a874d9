"""Bad input raises an error that names the cause, writes nothing, and leaves the library usable."""

import numpy as np
import pytest

import numba_scan
from numba_scan import cumsum, scan
from numba_scan.dispatch import planning
from tests.processes import run_python
from tests.scan.reference import assert_same

BAD = [
    ({"op": "subtract"}, ValueError, "op must be one of"),
    ({"op": np.subtract}, ValueError, "op must be one of"),
    ({"op": 3}, TypeError, "op must be a name"),
    ({"op": "bitwise_or"}, TypeError, "bitwise_or"),
    ({"op": max, "exclusive": True}, ValueError, "needs initial"),
    ({"axis": 1}, np.exceptions.AxisError, "out of bounds"),
    ({"axis": 0.0}, TypeError, "integer"),
    ({"method": "fastest"}, ValueError, "method must be"),
    ({"device": "tpu"}, ValueError, "device must be"),
    ({"stream": "default"}, TypeError, "stream must be"),
    ({"dtype": "nonsense"}, TypeError, "nonsense"),
    ({"exclusive": True, "include_initial": True}, ValueError, "exclusive"),
    ({"include_initial": True}, ValueError, r"out has shape \(6,\)"),
    ({"initial": [1, 2]}, ValueError, r"initial has shape \(2,\)"),
    ({"initial": "one"}, TypeError, "initial must be numeric"),
    ({"initial": 1j}, ValueError, "does not fit"),
    ({"initial": 0.5, "dtype": "i4"}, ValueError, "does not fit"),
    ({"initial": 300, "dtype": "u1"}, ValueError, "does not fit"),
    ({"offsets": [0, 4, 2, 6]}, ValueError, "must not decrease"),
    ({"offsets": [0, 7]}, ValueError, "from 0 to the length"),
    ({"offsets": [1, 6]}, ValueError, "from 0 to the length"),
    ({"offsets": [0.0, 6.0]}, TypeError, "integers"),
    ({"offsets": [0, 6], "keys": [0] * 6}, ValueError, "cannot be combined"),
    ({"offsets": [0, 2, 6], "initial": [1, 2, 3]}, ValueError, "initial has shape"),
    ({"keys": [0, 1]}, ValueError, "keys has shape"),
]


@pytest.mark.parametrize(("options", "error", "message"), BAD, ids=lambda value: str(value)[:40])
def test_bad_options(place, options, error, message):
    x, out = place.put(np.ones(6, "f4")), place.put(np.zeros(6, "f4"))
    with pytest.raises(error, match=message):
        scan(x, out=out, **{**place.where, **options})
    assert not place.get(out).any()
    assert place.get(scan(x, out=out, **place.where))[-1] == 6


def test_bad_out(place):
    x = place.put(np.ones(6, "f4"))
    for out, error, message in [
        ([0] * 6, TypeError, "must be an array"),
        (place.put(np.zeros((), "f4")), ValueError, "out has shape"),
        (place.put(np.zeros((2, 3), "f4")), ValueError, "out has shape"),
        (
            place.put(np.lib.stride_tricks.as_strided(np.zeros(1, "f4"), (6,), (0,))),
            ValueError,
            "broadcast",
        ),
        (np.frombuffer(bytes(24), "f4"), ValueError, "read-only"),
    ]:
        for function in (scan, cumsum):
            with pytest.raises(error, match=message):
                function(x, out=out, **place.where)


def test_arrays_in_different_places(gpu):
    x = gpu.put(np.ones(6, "f4"))
    with pytest.raises(ValueError, match="different devices"):
        scan(x, out=np.zeros(6, "f4"))
    with pytest.raises(ValueError, match="different devices"):
        scan((x, np.zeros(6, "f4")), lambda left, right: right)
    with pytest.raises(TypeError, match="keys of dtype <U1"):
        scan(x, keys=list("aaabbb"))
    assert gpu.get(scan(x, keys=[7, 7, 7, 7, 1, 1], initial=[0, 9])).tolist() == [
        1,
        2,
        3,
        4,
        10,
        11,
    ]
    with pytest.raises(ValueError, match="copy the GPU array"):
        scan(x, device="cpu")


def test_unsupported_device_input_is_never_copied_to_the_host(interpreter):
    for dtype in (np.longdouble, "S3"):
        for function in (scan, cumsum):
            with pytest.raises(TypeError, match=str(np.dtype(dtype)).replace("|", ".")):
                function(interpreter.put(np.zeros(3, dtype)))


def test_bad_tuples():
    x, pair = np.ones(3), lambda a, b: b
    for arrays, options, error, message in [
        ((x, np.ones(4)), {}, ValueError, "one shape"),
        ((x, x), {"initial": 0}, TypeError, "tuple of 2"),
        ((x, x), {"out": (x, x)}, ValueError, "overlap"),
        ((), {}, ValueError, "empty"),
    ]:
        with pytest.raises(error, match=message):
            scan(arrays, pair, **options)


def test_no_gpu():
    if planning.has_gpu():
        pytest.skip("needs a machine without a GPU")
    with pytest.raises(RuntimeError, match="needs a GPU"):
        scan(np.ones(3), device="cuda")


def test_the_environment_sets_the_default_method():
    script = """
        import numba_scan

        print(numba_scan.scan([1, 2], method="two_pass"))
        try:
            numba_scan.scan([1, 2])
        except ValueError as error:
            print(error)
    """
    said = run_python(script, NUMBA_SCAN_METHOD="three_pass")
    assert said.startswith("[1 3]\nNUMBA_SCAN_METHOD must be")


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["scan", "sort"])
def test_no_memory_left(name):
    import cupy

    function = getattr(numba_scan, name)
    with pytest.raises(MemoryError, match=r"(?i)out of memory"):
        function(cupy.broadcast_to(cupy.ones(1, "f4"), 2**36))
    assert_same(function(cupy.zeros(3, "f4")).get(), np.zeros(3, "f4"))
