import pytest


@pytest.fixture(autouse=True)
def small_folds(monkeypatch):
    """So that even a short array needs several tasks to fold its totals."""
    monkeypatch.setattr("numba_scan.dask.scan.FOLD_CHUNKS", 3)
