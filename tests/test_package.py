"""The package as it is installed and imported, and the direction of its own imports."""

import ast
import os
import shutil
import zipfile
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from tests.processes import ROOT, run_python

PACKAGE = ROOT / "numba_scan"
MODULES = sorted(PACKAGE.rglob("*.py"))

# A part may import from itself and from lower layers. Every part not listed is in the lowest.
LAYERS = {"__main__": 9, "cli": 8, "torch": 8, "__init__": 7, "dask": 7, "functions": 6}
LAYERS |= {"dispatch": 5, "out_of_core": 4, "block": 4, "cuda": 3, "cpu": 3}
LAYERS |= {"operations": 2, "interop": 2}

SCAN_AND_SORT = """
    import numpy as np
    import numba_scan

    x = np.random.default_rng(0).integers(-1000, 1000, 300_000)
    for device in (None, "cpu"):
        assert np.array_equal(numba_scan.scan(x, device=device), np.cumsum(x))
        assert np.array_equal(numba_scan.sort(x, device=device), np.sort(x))
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    pytest.importorskip("setuptools", minversion="70.1")
    source = tmp_path_factory.mktemp("source")
    for folder in ("numba_scan", "tests", "bench"):
        shutil.copytree(ROOT / folder, source / folder, ignore=lambda *_: ["__pycache__"])
    for file in ("README.md", "pyproject.toml", "setup.cfg"):
        shutil.copy(ROOT / file, source)
    run_python("from setuptools import build_meta; build_meta.build_wheel('dist')", cwd=source)
    (path,) = (source / "dist").glob("*.whl")
    with zipfile.ZipFile(path) as archive:
        yield archive


def test_wheel_holds_the_package_and_nothing_else(wheel):
    held = {name for name in wheel.namelist() if ".dist-info/" not in name}
    wanted = [*MODULES, PACKAGE / "py.typed"]
    assert held == {path.relative_to(ROOT).as_posix() for path in wanted}


def test_wheel_works_outside_the_checkout(wheel, tmp_path):
    site = tmp_path / "site"
    wheel.extractall(site)
    places = """
        import sys
        for name, module in sys.modules.items():
            if name.split(".")[0] in ("numba_scan", "tests", "bench"):
                print(module.__file__)
    """
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    files = run_python(SCAN_AND_SORT, places, cwd=tmp_path, PYTHONPATH=path).splitlines()
    assert files
    assert all(Path(file).is_relative_to(site) for file in files)


def test_import_loads_no_array_library():
    loaded = run_python("import sys, numba_scan; print(*sys.modules)").split()
    assert "numba_scan" in loaded
    assert not {"cupy", "torch", "jax", "dask", "pandas"} & set(loaded)


def test_import_does_not_start_cuda():
    pytest.importorskip("cuda.bindings.driver")
    script = """
        from cuda.bindings import driver

        starts = []
        no_device = (driver.CUresult.CUDA_ERROR_NO_DEVICE,)
        driver.cuInit = lambda flags: starts.append(flags) or no_device
        import numba_scan

        print(len(starts))
        try:
            print(driver.cuDeviceGetCount()[0].name)
        except Exception:
            print("no-driver")
        try:
            numba_scan.scan([1], device="cuda")
        except RuntimeError:
            print(len(starts) > 0)
    """
    starts, status, seen_later = run_python(script).split()
    assert (starts, seen_later) == ("0", "True")
    assert status in ("CUDA_ERROR_NOT_INITIALIZED", "CUDA_ERROR_STUB_LIBRARY", "no-driver")


ASK_FOR_GPU = """
    try:
        numba_scan.scan(x, device="cuda")
    except RuntimeError as error:
        print(error)
"""


def test_works_without_numba_cuda():
    hide = """
        import sys

        for name in ("numba_cuda", "numba.cuda", "cuda"):
            sys.modules[name] = None
    """
    assert "needs numba-cuda" in run_python(hide, SCAN_AND_SORT, ASK_FOR_GPU)


def test_works_beside_numbas_simulator():
    pytest.importorskip("numba_cuda")
    said = run_python(SCAN_AND_SORT, ASK_FOR_GPU, NUMBA_ENABLE_CUDASIM="1")
    assert "NUMBA_ENABLE_CUDASIM" in said


def test_works_with_numbas_jit_disabled_and_leaves_it_so(tmp_path):
    own = """
        import numba

        assert np.array_equal(numba_scan.scan(x, lambda a, b: max(a, b)), np.maximum.accumulate(x))
        print(type(numba.njit(lambda: 0)).__name__)
    """
    said = run_python(SCAN_AND_SORT, own, NUMBA_DISABLE_JIT="1", NUMBA_SCAN_CACHE_DIR=str(tmp_path))
    assert said == "function\n"


def imported_names(path):
    """Every dotted name that a module imports, in its functions too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def part_of(name):
    """The top-level module or subpackage of ours that a dotted name is in."""
    part = (*name.split("."), "__init__")[1]
    return part if (PACKAGE / part).is_dir() or (PACKAGE / f"{part}.py").exists() else "__init__"


def test_imports_point_down():
    edges = {
        (path.relative_to(PACKAGE).with_suffix("").parts, part_of(name))
        for path in MODULES
        for name in imported_names(path)
        if name.split(".")[0] == "numba_scan"
    }
    used = {target for module, target in edges if module[0] == "functions"}
    assert "dispatch" in used
    assert not used & {"cuda", "cpu"}
    upward = [
        f"{'.'.join(module)} imports {target}"
        for module, target in edges
        if module[0] != target and 0 < LAYERS.get(target, 0) >= LAYERS.get(module[0], 0)
    ]
    assert upward == []


def test_no_imports_form_a_cycle():
    modules = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in MODULES
    }

    def module_of(name):
        return name if name in modules else name.rpartition(".")[0]

    graph = {
        module: {module_of(name) for name in imported_names(path)} & modules.keys()
        for module, path in modules.items()
    }
    assert "numba_scan.dispatch.torch.compiling" in graph["numba_scan.dispatch"]  # in a function
    assert len(list(TopologicalSorter(graph).static_order())) == len(modules)
