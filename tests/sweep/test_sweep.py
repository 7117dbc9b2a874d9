import functools
import random
import zlib
from itertools import combinations, product

import numpy as np
import pytest

import numba_scan
from numba_scan.dispatch import eager
from tests.places import Cpu, Place

pytest.importorskip("numba_cuda", reason="the sizes come from the GPU's tunings")

from numba_scan.cuda.runtime import compiler, driver
from tests.machine_code import abandoned_barriers, disassemble
from tests.sweep import groups, indices, ragged, scans, sorts, totals, vectors
from tests.sweep.stage import Stage
from tests.sweep.tables import Table, cases

TABLES = scans.TABLES | groups.TABLES | indices.TABLES | sorts.TABLES | vectors.TABLES
TABLES |= ragged.TABLES | totals.TABLES
# A GPU runs them all. Compiling takes seconds for each, so the other two run only one in so many.
_ONE_IN = {"real_gpu": 1, "interpreter": 25, "cpu": 10}


def _title(name, case):
    return " ".join([name, *[f"{option}={value}" for option, value in case.items()]])


def _parameters():
    for name, table in TABLES.items():
        every = list(cases(table))
        random.Random(name).shuffle(every)  # so that a slice keeps no step with an option's values
        for device, step in _ONE_IN.items():
            for case in every[::step] if device == "real_gpu" or name != "hybrid sort" else ():
                title = f"{device} {_title(name, case)}"
                group = pytest.mark.xdist_group(f"sweep-{zlib.crc32(title.encode())}")
                marks = [pytest.mark.slow, group] + [pytest.mark.cuda] * (device == "real_gpu")
                yield pytest.param(device, name, case, marks=marks, id=title)


@functools.cache
def _lost_barriers(code):
    return abandoned_barriers(disassemble(code))


def _compile_and_read(kernels, target):
    """A lost barrier shows only under some data and timing, so look for it in the code as well."""
    binaries = compiler.compile_together(kernels, target)
    for (build, spec), binary in zip(kernels, binaries, strict=True):
        assert _lost_barriers(binary.code) == [], (build, spec)
    return binaries


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, in the references
@pytest.mark.parametrize(("device", "name", "case"), list(_parameters()))
def test_case(device, name, case, request, monkeypatch):
    place = Place(Cpu() if device == "cpu" else request.getfixturevalue(device))
    if device == "real_gpu":
        monkeypatch.setattr(driver, "compile_together", _compile_and_read)
    # A plan holds on to its allocators, and the stage has its own.
    eager.forget_plans()
    request.addfinalizer(eager.forget_plans)
    rng = np.random.default_rng(zlib.crc32(_title(name, case).encode()))
    TABLES[name].check(Stage(place, monkeypatch), rng, **case)


def test_every_public_function_is_swept():
    swept = {*TABLES, *TABLES["cumulative"].choices["name"], "argsort", "sort_by_key", "median"}
    swept |= {"nanmedian", "nanquantile"}
    assert set(numba_scan.__all__) - swept == {"__version__"}


def test_the_cases_hold_every_pair_and_every_complete_mix():
    choices = {"a": [1, 2, 3], "b": [1, 2, 3], "c": [1, 2], "d": [1, 2, 3, 4], "e": [1, 2]}
    found = cases(Table(None, choices, lambda case: case.a == case.d == 1, ("a", "b", "c")))
    for names in [*combinations(choices, 2), ("a", "b", "c")]:
        wanted = set(product(*[choices[name] for name in names]))
        wanted -= {(1, 1)} if names == ("a", "d") else set()
        assert {tuple(case[name] for name in names) for case in found} == wanted
    assert len(found) < 25
