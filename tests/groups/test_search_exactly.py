"""`searchsorted` with keys and queries of two dtypes, and with a sorter that cannot be trusted."""

import bisect
import tracemalloc

import numpy as np
import pytest

from numba_scan import searchsorted
from tests.groups.reference import call

EDGES = [0, 2**24, 2**53, 2**60, 2**63, 2**64]
NUMBERS = sorted({s * (edge + d) for edge in EDGES for d in range(-3, 4) for s in (1, -1)})


def numbers_of(dtype):
    if np.dtype(dtype).kind == "f":
        return np.sort(np.array([*NUMBERS, -np.inf, 0.5, np.inf], "f8").astype(dtype))
    limits = np.iinfo(dtype)
    return np.array([each for each in NUMBERS if limits.min <= each <= limits.max], dtype)


@pytest.mark.parametrize(
    ("keys", "queries"),
    [
        ("u8", "i8"),
        *[
            pytest.param(*pair.split(), marks=pytest.mark.slow)
            for pair in ("i8 u8", "i8 f8", "f8 u8", "u8 f4", "f4 i8", "i4 f4", "i4 i8", "f4 f8")
        ],
    ],
)
def test_two_dtypes_compare_as_pythons_numbers_do(place, keys, queries):
    a, v = numbers_of(keys), numbers_of(queries)
    many = np.tile(v, 10_000 if place.device.is_real else 8)  # enough for a GPU's tree
    for side, find in (("left", bisect.bisect_left), ("right", bisect.bisect_right)):
        want = [find(a.tolist(), query) for query in v.tolist()]
        assert place(searchsorted, a, v, side).tolist() == want
        assert place(searchsorted, a, many, side).tolist() == want * (len(many) // len(v))


def test_a_python_integer_is_not_rounded(place):
    assert call(place, searchsorted, 2**62 + np.arange(9, dtype="u8"), 2**62 + 5) == 5


@pytest.mark.parametrize("dtype", ["i4", ">i8", "u8", "f4"])
@pytest.mark.parametrize("sorter", [None, "i4", "i8"])
def test_a_few_queries_copy_no_keys_on_the_host(dtype, sorter):
    keys = (np.arange(1 << 20) // 3).astype(dtype)
    order = sorter and np.arange(len(keys), dtype=sorter)
    queries = [-1, 0, 77_777.5, 77_777, 349_525, np.nan]
    tracemalloc.start()
    found = [searchsorted(keys, query, "right", order) for query in queries]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == [0, 3, 233_334, 233_334, len(keys), len(keys)]
    assert peak < keys.nbytes // 8


def test_a_few_queries_copy_no_keys_on_the_gpu(interpreter, monkeypatch):
    column = interpreter.view(interpreter.put(np.arange(9000, dtype="i4")), lambda a: a[::3])
    monkeypatch.setattr(interpreter.gpu, "allocate", lambda *_: pytest.fail("it took scratch"))
    assert interpreter.get(searchsorted(column, interpreter.put(np.array([7.5])))).tolist() == [3]


@pytest.mark.parametrize("bad", [-1, 3])
def test_a_sorter_out_of_range_is_an_error(place, bad):
    keys, sorter = np.int32([5, 6, 7]), np.array([0, bad, 2])
    with pytest.raises(ValueError, match=r"(?i)sorter.* out of range"):
        place(searchsorted, keys, keys, sorter=sorter)
        place(searchsorted, keys, keys)  # on a GPU, the next call raises it
