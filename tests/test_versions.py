"""A framework that is too old for us must not get in the way of other arrays."""

import pytest

from tests.processes import run_python

# Such a release lacks names that we use. These stand-ins lack all but their class of arrays.
SCRIPT = """
    import sys, types
    import numpy as np

    library = sys.modules[{name!r}] = types.ModuleType({name!r})
    library.__version__ = {version!r}
    Array = type({kind!r}, (), {{"__module__": {name!r}}})
    setattr(library, {kind!r}, Array)
    if {name!r} == "torch":
        sys.modules["torch._dynamo"] = types.ModuleType("torch._dynamo")
    import numba_scan as ns

    x = np.array([2, 1, 2])
    print(*ns.cumsum(x), *ns.scan(x, lambda a, b: b), *ns.unique(x))
    for call in (lambda: ns.sort(Array()), lambda: ns.cumsum(x, out=Array())):
        try:
            call()
        except RuntimeError as error:
            print(error)
"""


@pytest.mark.parametrize(
    ("name", "kind", "version", "oldest"),
    [("torch", "Tensor", "2.7.1+cu126", "2.8"), ("jax", "Array", "0.4.38", "0.10")],
)
def test_only_its_own_arrays_are_refused(name, kind, version, oldest):
    results, *errors = run_python(SCRIPT.format(name=name, kind=kind, version=version)).splitlines()
    assert results == "2 3 5 2 1 2 1 2"
    wanted = f"numba_scan needs {name} {oldest} or later for its arrays, but {version} is installed"
    assert [error.partition(";")[0] for error in errors] == [wanted] * 2
