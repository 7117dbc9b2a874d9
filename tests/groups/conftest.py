import numpy as np
import pytest

from tests.places import Cpu, Place


@pytest.fixture
def rng():
    return np.random.default_rng(19)


@pytest.fixture(
    params=["cpu", "numpy", "interpreter", pytest.param("real_gpu", marks=pytest.mark.cuda)]
)
def place(request):
    """As elsewhere, but also on the host with no `device`, which lets NumPy do the work."""
    is_host = request.param in ("cpu", "numpy")
    place = Place(_Host() if is_host else request.getfixturevalue(request.param))
    if request.param == "numpy":
        place.where = {}
    return place


@pytest.fixture(params=["cpu", "numpy", pytest.param("real_gpu", marks=pytest.mark.cuda)])
def native(request):
    """`place` without the interpreter, for tests that compile many kernels."""
    place = Place(request.getfixturevalue("real_gpu") if request.param == "real_gpu" else _Host())
    if request.param == "numpy":
        place.where = {}
    return place


class _Host(Cpu):
    def get(self, array):
        return np.asarray(array)
