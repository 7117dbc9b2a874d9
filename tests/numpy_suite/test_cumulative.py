from tests.numpy_suite.redirect import load, only

NAMES = ("cumsum", "cumprod", "cumulative_sum", "cumulative_prod", "nancumsum", "nancumprod")


_base = load("lib.tests.test_function_base", NAMES)
TestCumsum, TestCumprod = _base.TestCumsum, _base.TestCumprod
test_cumulative_include_initial = _base.test_cumulative_include_initial

TestNanFunctions = load("lib.tests.test_nanfunctions", NAMES).TestNanFunctions_CumSumProd
TestUfunc = only(
    load("_core.tests.test_ufunc", NAMES).TestUfunc, "test_cumsum", "test_axis_argument"
)
TestRegression = only(load("_core.tests.test_regression", NAMES).TestRegression, "test_attributes")
