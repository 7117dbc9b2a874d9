import pytest

from tests.numpy_suite.redirect import DEVICES, WHERE


@pytest.fixture(autouse=True, params=DEVICES)
def device(request, monkeypatch):
    """Naming a device sends even the smallest arrays to our kernels there."""
    monkeypatch.setitem(WHERE, "device", request.param)
