import ctypes

import pytest
from numba import int64
from numba.core import config

from numba_scan.core import _compat
from numba_scan.core import host_compiler as compiler
from numba_scan.core.pointers import pointer
from tests.processes import run_python


def build_adder(amount):
    def add(address):
        pointer(address, int64)[0] += amount

    return add


def added_by(amount):
    """Compiles as a new process would."""
    cell = ctypes.c_int64(100)
    compiler.compile_kernel.__wrapped__(build_adder, amount)(ctypes.addressof(cell))
    return cell.value - 100


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_SCAN_CACHE_DIR", str(tmp_path))


def test_each_spec_comes_back_from_the_disk(monkeypatch):
    assert [added_by(1), added_by(2)] == [1, 2]
    monkeypatch.setattr(compiler, "_compile", lambda *_, **__: pytest.fail("compiled again"))
    assert [added_by(1), added_by(2)] == [1, 2]


def test_a_damaged_entry_is_compiled_again(tmp_path):
    added_by(3)
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert added_by(3) == 3


def test_another_processor_does_not_get_this_ones_code(tmp_path, monkeypatch):
    added_by(4)
    triple, name, features = _compat.processor()
    monkeypatch.setattr(
        _compat, "processor", lambda: _compat.Processor(triple, name, "" if features else ",")
    )
    assert added_by(4) == 4
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("name", ["LOOP_VECTORIZE", "SLP_VECTORIZE", "BOUNDSCHECK"])
def test_code_made_under_other_settings_is_kept_apart(tmp_path, monkeypatch, name):
    with monkeypatch.context() as patch:
        patch.setattr(config, name, int(not getattr(config, name)))
        assert added_by(5) == 5
    assert added_by(5) == 5
    assert len(list(tmp_path.iterdir())) == 2


READERS = {
    "a small array": "read = numba.njit(lambda i: small[i])",
    "a large array": "read = numba.njit(lambda i: large[i])",
    "a C function": "read = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_long)(lambda i: small[i])",
}


@pytest.mark.parametrize("reader", READERS)
def test_an_operator_reads_what_it_closes_over_in_every_process(reader):
    setup = """
        import ctypes, numba, numpy as np, numba_scan
        large = np.random.default_rng(0).random(200_000)
        small = large[:50].copy()
    """
    check = """
        best = lambda a, b: a if read(a) >= read(b) else b
        assert numba_scan.scan(np.arange(50), best)[-1] == small.argmax()
        assert numba_scan.reduce(np.arange(50), best) == small.argmax()
        totals = numba_scan.scan(np.arange(50), transform=lambda i: read(i))
        assert np.allclose(totals, small.cumsum())
    """
    for _ in range(2):  # the second finds what the first left on disk
        run_python(setup, READERS[reader], check)
