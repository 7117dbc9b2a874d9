import re
import warnings

import pytest

from tests.numpy_suite.redirect import load, only

NAMES = ("sort", "argsort")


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

    def every_size(dtype):
        for size in sizes.args[1]:
            test(size, dtype)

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
