import numpy as np
import pytest

from tests.places import Place


@pytest.fixture
def on_gpu(gpu):
    """`place` without the CPU."""
    return Place(gpu)


@pytest.fixture
def rng():
    return np.random.default_rng(2)
