import warnings

import pytest

from tests.numpy_suite.redirect import load, only

NAMES = ("compress",)


with warnings.catch_warnings(action="ignore", category=pytest.PytestUnknownMarkWarning):
    _multiarray = load("_core.tests.test_multiarray", NAMES)
    _numeric = load("_core.tests.test_numeric", NAMES)

TestCompress = _multiarray.TestCompress
TestMethods = only(_multiarray.TestMethods, "test_compress")
TestNonarrayArgs = only(_numeric.TestNonarrayArgs, "test_compress")
