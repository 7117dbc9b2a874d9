import re
import warnings

import pytest

from numba_scan.api.sort import numpy_sorts, run
from tests.numpy_suite.redirect import DEVICES, WHERE, load, only

NAMES = ("sort", "argsort")

# These give us nothing but empty arrays, bad arguments, or keys that go on to NumPy.
WITHOUT_KERNELS = re.compile(
    "string|object|structured|void|size_0|bad_ordering|raises|sort_order|unicode_kind|ZeroSize"
)


@pytest.fixture(autouse=True, params=DEVICES)
def sorts(request, monkeypatch):
    """Runs each test on each device, and checks that NumPy got no keys that our kernels take."""
    sorts, sort, answer = [], run.do_whole, numpy_sorts.answer

    def checked_answer(function, keys, *arguments):
        assert numpy_sorts.wrap_keys(keys) is None
        return answer(function, keys, *arguments)

    monkeypatch.setattr(run, "do_whole", lambda *call: sorts.append(sort(*call)))
    monkeypatch.setattr(numpy_sorts, "answer", checked_answer)
    monkeypatch.setitem(WHERE, "device", request.param)
    yield sorts
    is_long_double = re.search(r"longdouble|[-\[][gG][-\]]", request.node.name)
    assert sorts or is_long_double or WITHOUT_KERNELS.search(request.node.nodeid.split("[")[0])


def sort_tests(owner):
    return [name for name in dir(owner) if re.match(r"test\w*_(arg)?sort(_|$)", name)]


def only_sorts(cls):
    return only(cls, *[name for name in sort_tests(cls) if not re.search("search|unique", name)])


def with_sizes_in_a_loop(test):
    """NumPy has 500 sizes `N` for each dtype, and pytest takes longer over a case than we do."""
    marks = getattr(test, "pytestmark", [])
    sizes = next((mark for mark in marks if mark.args[:1] == ("N",)), None)
    if sizes is None:
        return test

    def every_size(dtype, sorts):
        for size in sizes.args[1]:
            sorts.clear()
            test(size, dtype)
            assert sorts, f"no kernel ran for {size} keys"

    every_size.pytestmark = [mark for mark in marks if mark is not sizes]
    return every_size


with warnings.catch_warnings(action="ignore", category=pytest.PytestUnknownMarkWarning):
    _multiarray = load("_core.tests.test_multiarray", NAMES)
    _datetime = load("_core.tests.test_datetime", NAMES)
    _regression = load("_core.tests.test_regression", NAMES)

TestMethods = only_sorts(_multiarray.TestMethods)
TestZeroSizeFlexible = only_sorts(_multiarray.TestZeroSizeFlexible)
for _name in sort_tests(_multiarray):
    globals()[_name] = with_sizes_in_a_loop(getattr(_multiarray, _name))

TestDateTime = only_sorts(_datetime.TestDateTime)
TestRegression = only_sorts(_regression.TestRegression)
