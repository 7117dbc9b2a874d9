import warnings

import pytest

from tests.numpy_suite.redirect import DEVICES, WHERE, load

NAMES = ("nanmedian", "nanquantile")


@pytest.fixture(autouse=True, params=DEVICES)
def device(request, monkeypatch):
    monkeypatch.setitem(WHERE, "device", request.param)


with warnings.catch_warnings(action="ignore", category=pytest.PytestUnknownMarkWarning):
    _functions = load("lib.tests.test_nanfunctions", NAMES)

TestMedian = _functions.TestNanFunctions_Median
TestQuantile = _functions.TestNanFunctions_Quantile
