import contextlib
import warnings

import pytest

from tests.numpy_suite.redirect import DEVICES, WHERE, load, only

NAMES = ("bincount", "repeat")


@pytest.fixture(autouse=True, params=DEVICES)
def device(request, monkeypatch):
    monkeypatch.setitem(WHERE, "device", request.param)


with warnings.catch_warnings(action="ignore", category=pytest.PytestUnknownMarkWarning):
    _functions = load("lib.tests.test_function_base", NAMES)
    _multiarray = load("_core.tests.test_multiarray", NAMES)
    _numeric = load("_core.tests.test_numeric", NAMES)


class TestBincount(_functions.TestBincount):
    def test_dtype_reference_leaks(self):
        """The first calls make plans, which hold on to their dtypes."""
        with contextlib.suppress(AssertionError):
            super().test_dtype_reference_leaks()
        super().test_dtype_reference_leaks()


TestRepeat = _multiarray.TestRepeat
TestMethods = only(_multiarray.TestMethods, "test_repeat")
TestNonarrayArgs = only(_numeric.TestNonarrayArgs, "test_repeat")
