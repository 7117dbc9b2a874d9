import warnings

import pytest

import numba_scan
from tests.numpy_suite.redirect import WHERE, load, only

NAMES = ("bincount", "repeat")


with warnings.catch_warnings(action="ignore", category=pytest.PytestUnknownMarkWarning):
    _functions = load("lib.tests.test_function_base", NAMES)
    _multiarray = load("_core.tests.test_multiarray", NAMES)
    _numeric = load("_core.tests.test_numeric", NAMES)


class TestBincount(_functions.TestBincount):
    def test_dtype_reference_leaks(self):
        """The first calls make plans, which hold on to their dtypes."""
        for weights in [None, [4, 5, 6]] * 10:
            numba_scan.bincount([1, 2, 3], weights, **WHERE)
        super().test_dtype_reference_leaks()


TestRepeat = _multiarray.TestRepeat
TestMethods = only(_multiarray.TestMethods, "test_repeat")
TestNonarrayArgs = only(_numeric.TestNonarrayArgs, "test_repeat")
