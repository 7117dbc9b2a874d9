"""Numba's part of compiling: from a `@cuda.jit` function to LTO-IR, with no GPU needed.

It takes most of a first call. While it runs, a few parts of Numba are replaced, mostly by ones that
do less work for the same result. Numba's compiler lock keeps other kernels from seeing them.
"""

import contextlib
import gc
import importlib.util
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any

import numba
from numba import cuda, types
from numba.cuda import dispatcher
from numba.cuda.codegen import CUDACodeLibrary
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.core.typed_passes import NopythonRewrites
from numba.cuda.core.untyped_passes import InlineClosureLikes
from numba.cuda.target import CUDATargetContext


def translate(
    function: Any, parameters: tuple[Any, ...], launch_bounds: tuple[int, int], architecture: int
) -> bytes:
    """Going through LTO-IR lets the linker be older than NVVM, whose PTX it would reject."""
    capability = divmod(architecture, 10)
    with (
        global_compiler_lock,
        _targeting(capability),
        _replaced(CUDATargetContext, "enable_nrt", False),  # kernels are linked without it
        _collector_paused(),
        _integer_calls_typed_once(),
        _skipping(InlineClosureLikes),
        _skipping(NopythonRewrites),
        _modules_in_order(),
        _scipy_unloaded(),
    ):
        ir, _ = cuda.compile(
            function.py_func,
            numba.void(*map(numba.typeof, parameters)),
            device=False,
            debug=False,
            opt=True,
            abi="numba",
            cc=capability,
            output="ltoir",
            launch_bounds=launch_bounds,
        )
    return ir


@contextlib.contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = vars(owner)[name]
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _targeting(capability: tuple[int, int]) -> AbstractContextManager[None]:
    """Numba asks the current GPU what to compile device functions for. Answer in its place."""
    gpu = SimpleNamespace(compute_capability=capability)
    return _replaced(dispatcher, "get_current_device", lambda: gpu)


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Numba makes millions of objects, and looking for cycles among them adds about a tenth."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _integer_calls_typed_once() -> AbstractContextManager[None]:
    """Numba types each `a + b` several times, and searches NumPy's array loops first every time.

    Only Python's own functions of integers are remembered, as no compiler option changes them.
    """
    resolve = types.BaseFunction.get_call_type
    known: dict[tuple[Any, ...], Any] = {}

    def get_call_type(function: Any, context: Any, arguments: Any, keywords: Any) -> Any:
        is_pythons = getattr(function.typing_key, "__module__", None) in ("_operator", "builtins")
        integers = all(isinstance(kind, types.Integer | types.Boolean) for kind in arguments)
        if keywords or not (is_pythons and integers):
            return resolve(function, context, arguments, keywords)
        call = function, context, *arguments
        if call not in known:
            known[call] = resolve(function, context, arguments, keywords)
        return known[call]

    return _replaced(types.BaseFunction, "get_call_type", get_call_type)


def _skipping(compiler_pass: Any) -> AbstractContextManager[None]:
    """Spare this package's functions a pass for features that only a user's operator may have."""
    run: Callable[[Any, Any], bool] = compiler_pass.run_pass

    def run_pass(self: Any, state: Any) -> bool:
        return not state.func_id.modname.startswith("numba_scan.") and run(self, state)

    return _replaced(compiler_pass, "run_pass", run_pass)


def _modules_in_order() -> AbstractContextManager[None]:
    """Numba gives NVVM a function once for each path of calls to it, in order of memory address.

    That order changes the machine code a little from run to run. Go by name, and give only the last
    copy of each: NVVM drops a function that comes before its callers.
    """

    def modules(library: Any) -> list[Any]:
        callees = sorted(library._linking_libraries, key=lambda called: [*called._module.globals])
        repeated = [library._module, *(module for callee in callees for module in modules(callee))]
        return [*dict.fromkeys(reversed(repeated))][::-1]

    return _replaced(CUDACodeLibrary, "modules", property(modules))


def _scipy_unloaded() -> AbstractContextManager[None]:
    """On first use, Numba imports SciPy only to learn whether it is installed."""

    def ensure_blas() -> None:
        if importlib.util.find_spec("scipy") is None:
            raise ImportError("SciPy is not installed")

    return _replaced(importlib.import_module("numba.cuda.np.linalg"), "ensure_blas", ensure_blas)
