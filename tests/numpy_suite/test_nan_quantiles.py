import warnings

import pytest

from tests.numpy_suite.redirect import load

NAMES = ("nanmedian", "nanquantile")


with warnings.catch_warnings(action="ignore", category=pytest.PytestUnknownMarkWarning):
    _functions = load("lib.tests.test_nanfunctions", NAMES)

TestMedian = _functions.TestNanFunctions_Median
TestQuantile = _functions.TestNanFunctions_Quantile
