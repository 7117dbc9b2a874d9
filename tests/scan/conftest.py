import numpy as np
import pytest

from tests.places import Cpu, Place


@pytest.fixture
def on_gpu(gpu):
    """`place` without the CPU."""
    return Place(gpu)


@pytest.fixture
def rng():
    return np.random.default_rng(2)


@pytest.fixture(params=["cpu", pytest.param("real_gpu", marks=pytest.mark.cuda)])
def hardware(request):
    """`place` without the interpreter, for wide tables in which each row is a kernel to compile."""
    return Place(Cpu() if request.param == "cpu" else request.getfixturevalue(request.param))
