"""The examples in the docs and docstrings run, and give what they say."""

import doctest
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import numba_scan

ROOT = Path(__file__).parents[1]
PAGES = [
    page for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if ">>>" in page.read_text()
]
FUNCTIONS = [name for name in numba_scan.__all__ if not name.startswith("_")]


@pytest.mark.parametrize("script", sorted(ROOT.glob("docs/examples/*.py")), ids=lambda p: p.stem)
def test_example_script(script, capsys):
    """Each script asserts its own result."""
    assert "assert " in script.read_text()
    for framework in re.findall(r"^import (jax|torch|pandas)\b", script.read_text(), re.MULTILINE):
        pytest.importorskip(framework)
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out


def check_examples(text, name):
    names = {"np": np} | {name: getattr(numba_scan, name) for name in FUNCTIONS}
    examples = doctest.DocTestParser().get_doctest(text.replace("```", ""), names, name, name, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert (failed, attempted > 0) == (0, True)


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.stem)
def test_page(page):
    check_examples(page.read_text(), page.name)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_docstring(name):
    check_examples(getattr(numba_scan, name).__doc__, name)
