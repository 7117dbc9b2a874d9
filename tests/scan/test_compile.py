"""Full-size kernels compile for every architecture, fit it, and do not spill or slip into f64."""

import re

import numpy as np
import pytest

from numba_scan import cumprod, linear_recurrence, reduce, scan
from numba_scan.cuda import tuning
from numba_scan.cuda.runtime import compiler
from numba_scan.cuda.scan import kernel
from tests.machine_code import abandoned_barriers, disassemble
from tests.scan.reference import slow

LONG = 99_999
EXCLUSIVE_PRODUCT = {"op": "multiply", "exclusive": True, "initial": np.ones(999)}


def recurrence(x, **options):
    return linear_recurrence(x, x, **options)


# The function, its input's dtype and shape, its options, and the bytes that a thread may spill.
CALLS = {
    "float32": (scan, "f4", LONG, {}, 0),
    "int32 to int64": (scan, "i4", LONG, {}, 0),
    "narrow columns": (scan, "f4", (LONG, 3), {"axis": 0}, 0),
    "float16 columns": (scan, "f2", (9999, 1001), {"axis": 0}, 0),
    "float64": (scan, "f8", LONG, {}, 0),
    "exclusive int64": (scan, "i8", LONG, {"exclusive": True}, 0),
    "float16": (scan, "f2", LONG, {}, 0),
    "two-pass": (scan, "f4", 10 * LONG, {"method": "two_pass"}, 0),
    # Its last step has branches within branches, which reuse earlier convergence barriers.
    "two-pass rows": (scan, "f8", (999, 31), EXCLUSIVE_PRODUCT | {"method": "two_pass"}, 0),
    "exclusive rows": (scan, "f8", (999, 31), EXCLUSIVE_PRODUCT, 0),
    "columns": (scan, "f4", (999, 512), {"axis": 0}, 0),
    "segments": (scan, "f4", LONG, {"offsets": [0, LONG]}, 8),
    "product": (cumprod, "f4", LONG, {}, 0),
    "logaddexp": (scan, "f4", LONG, {"op": "logaddexp"}, 0),
    "recurrence": (recurrence, "f4", LONG, {}, 0),
    "recurrence down columns": (recurrence, "f4", (999, 512), {"axis": 0}, 0),
    "packed sequences": (recurrence, "f2", (999, 512), {"axis": 0, "offsets": [0, 999]}, 8),
    "a warp for each row": (recurrence, "f4", (2048, 1024), {}, 0),
    "a thread for each row": (cumprod, "f4", (12288, 96), {"axis": 1}, 0),
    "a thread for each column": (recurrence, "f4", (96, 12288), {"axis": 0}, 0),
    "indices": (scan, "f4", LONG, {"op": "maximum", "return_indices": True}, 0),
    "reduction down columns": (reduce, "f4", (999, 512), {"axis": 0}, 0),
}
EVERYWHERE = [*list(CALLS)[:4], "two-pass rows", "a warp for each row", "a thread for each column"]
CASES = [(name, 90) for name in CALLS]
CASES += [(name, other) for name in EVERYWHERE for other in tuning.ARCHITECTURES if other != 90]


def kernels_of(interpreter, monkeypatch, name, architecture):
    """Each (builder, spec) that the call asks for. None is run."""
    interpreter.use_full_tiles()
    interpreter.pretend(architecture=architecture)
    kernels = []

    def record(build, spec):
        kernels.append((build, spec))
        return lambda *arguments: None

    monkeypatch.setattr(interpreter.gpu, "kernel", record)
    function, dtype, shape, options, _ = CALLS[name]
    function(interpreter.put(np.ones(shape, dtype)), **options)
    assert kernels
    return kernels


@pytest.mark.parametrize(("name", "architecture"), [CASES[0], *slow(*CASES[1:])])
def test_fits(interpreter, monkeypatch, name, architecture):
    for build, spec in kernels_of(interpreter, monkeypatch, name, architecture):
        binary = compiler.compile_kernel(build, spec, architecture)
        assert binary.registers > 0
        assert binary.local_bytes <= CALLS[name][-1]
        needed = binary.static_shared_bytes + binary.dynamic_shared_bytes
        assert needed <= tuning.hardware(architecture).shared_bytes
        assert abandoned_barriers(disassemble(binary.code)) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["float32", "float64", "two-pass", "product", "logaddexp", "packed sequences"]
)
def test_what_only_the_ptx_can_show(interpreter, monkeypatch, name):
    for build, spec in kernels_of(interpreter, monkeypatch, name, 90):
        binary = compiler.compile_kernel(build, spec, 90, "ptx")
        ptx = binary.code[binary.code.index(b".entry") :].decode()
        assert (".f64" in ptx) == (name == "float64")
        # A kernel that starts early must wait for the stream before it touches memory.
        first = re.search(r"griddepcontrol\.wait|\.global\b[^;]*\[|atom\.", ptx)
        assert (first[0] == "griddepcontrol.wait") == binary.starts_early
        assert "launch_dependents" not in ptx
        if build is kernel.build and name.startswith("float"):
            # A load with no policy would leave its line pinned in L2, at later kernels' cost.
            loads = re.findall(r"ld\.global\S*", ptx)
            assert "evict_last" in ptx and loads
            assert all("L2::cache_hint" in load for load in loads)


@pytest.mark.parametrize(("leaving", "want"), [("NOP", ["0000"]), ("@P0 BREAK B1", [])])
def test_a_jump_past_a_convergence_barrier_is_found(leaving, want):
    listing = f"""
        /*0000*/ BSSY B1, `(.L_joined) ;
        /*0010*/ {leaving} ;
        /*0020*/ @P0 BRA `(.L_outside) ;
        /*0030*/ BSYNC B1 ;
    .L_joined:
        /*0040*/ EXIT ;
    .L_outside:
        /*0050*/ BSSY B1, `(.L_end) ;
        /*0060*/ BSYNC B1 ;
    """
    assert abandoned_barriers(listing) == want
