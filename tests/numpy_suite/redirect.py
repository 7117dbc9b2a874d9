"""Loads one of NumPy's test modules so that its calls reach us.

`ndarray`'s methods cannot be patched, and many tests bind a function on import. So the module's
syntax tree is rewritten instead: `np.cumsum`, `a.cumsum` and an imported `cumsum` all become ours.
"""

import ast
import functools
import importlib.util
import types
from pathlib import Path

import numpy as np
import pytest

import numba_scan

WHERE = {}  # the keywords that the running test adds to each call


@functools.cache
def _ours(name):
    def function(*arguments, **options):
        return getattr(numba_scan, name)(*arguments, **options, **WHERE)

    function.__name__ = name
    return function


def _sort_in_place(array, *arguments, **options):
    _ours("sort")(array, *arguments, out=array, **options)


def _lookup(owner, name):
    if owner is np:
        return _ours(name)
    if type(owner) is np.ndarray and name == "compress":
        return lambda condition, **options: _ours(name)(condition, owner, **options)
    if type(owner) is np.ndarray:
        return functools.partial(_sort_in_place if name == "sort" else _ours(name), owner)
    return getattr(owner, name)


class _Redirect(ast.NodeTransformer):
    def __init__(self, names):
        self.names = names

    def visit_Attribute(self, node):
        self.generic_visit(node)
        if node.attr not in self.names or not isinstance(node.ctx, ast.Load):
            return node
        call = ast.Call(ast.Name("_lookup", ast.Load()), [node.value, ast.Constant(node.attr)], [])
        return ast.copy_location(call, node)

    def visit_ImportFrom(self, node):
        bound = [alias for alias in node.names if alias.name in self.names]
        rebind = "\n".join(f"{a.asname or a.name} = _ours({a.name!r})" for a in bound)
        return [node, *ast.parse(rebind).body]


@functools.cache
def load(module, names):
    """The test module `numpy.{module}`, with the functions `names` redirected."""
    path = importlib.util.find_spec(f"numpy.{module}").origin
    tree = _Redirect(names).visit(ast.parse(Path(path).read_text(encoding="utf-8")))
    loaded = types.ModuleType(f"numpy.{module}")
    vars(loaded).update(__file__=path, _lookup=_lookup, _ours=_ours)
    exec(compile(ast.fix_missing_locations(tree), path, "exec"), vars(loaded))
    return loaded


def only(cls, *methods):
    """A test class like `cls`, with just these of its tests."""
    assert all(hasattr(cls, method) for method in methods)
    others = {name: None for name in dir(cls) if name.startswith("test") and name not in methods}
    return type(cls.__name__, (cls,), others)


DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
