import pytest

pytest.importorskip("numba_cuda", reason="block functions need numba-cuda")

from tests.block.launching import Interpreted, Real


@pytest.fixture
def interpreted(monkeypatch):
    device = Interpreted(monkeypatch)
    yield device
    device.machine.memory.release()


@pytest.fixture(params=["interpreted", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return Real() if request.param == "cuda" else request.getfixturevalue("interpreted")
