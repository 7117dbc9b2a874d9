"""Every use of numba-cuda's private parts. `setup.cfg` allows only the releases that were tested.

Most are context managers that replace a part while one of our kernels compiles. Hold
`compiler_lock` around them, so that no other kernel sees the replacement.
"""

import contextlib
import importlib
import importlib.util
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba import types

from numba_scan.core._compat import local_types

try:
    from numba.cuda.core import config

    if config.ENABLE_CUDASIM:
        raise ImportError("NUMBA_ENABLE_CUDASIM has put the simulator in its place")
    from numba.cuda import compiler, dispatcher
    from numba.cuda.codegen import CUDACodeLibrary
    from numba.cuda.core.compiler_lock import global_compiler_lock as compiler_lock
    from numba.cuda.core.typed_passes import NopythonRewrites
    from numba.cuda.core.untyped_passes import InlineClosureLikes
    from numba.cuda.np import ufunc_db
    from numba.cuda.target import CUDATargetContext
except ImportError as error:
    raise ImportError(f"numba-cuda 0.30 cannot be loaded: {error}") from error

__all__ = ["compiler_lock"]


def import_array_support() -> None:
    """numba-cuda 0.30 reads `numpy.row_stack` on import, and NumPy 2.5 has removed it."""
    if hasattr(np, "row_stack"):
        return
    vars(np)["row_stack"] = np.vstack
    try:
        importlib.import_module("numba.cuda.np.arrayobj")
    finally:
        del vars(np)["row_stack"]


@contextlib.contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    if name not in vars(owner):
        raise RuntimeError(
            f"this release of Numba or numba-cuda has no {owner.__name__}.{name}; "
            "install numba_scan again, so that pip picks releases that it supports"
        )
    original = vars(owner)[name]
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def targeting(capability: tuple[int, int]) -> AbstractContextManager[None]:
    """Numba asks the current GPU what to compile device functions for. Answer in its place."""
    gpu = SimpleNamespace(compute_capability=capability)
    return _replaced(dispatcher, "get_current_device", lambda: gpu)


def without_nrt() -> AbstractContextManager[None]:
    """Kernels are linked without Numba's run-time library, whatever its settings say."""
    return _replaced(CUDATargetContext, "enable_nrt", False)


def more_ufuncs(
    real: Mapping[Any, Callable[..., Any]], complex: Mapping[Any, Callable[..., Any]]
) -> AbstractContextManager[None]:
    """A GPU has only some ufuncs. Take others from these tables, or else from the CPU's code."""
    own = CUDATargetContext.get_ufunc_info

    def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda context, builder, *call: context.compile_internal(builder, function, *call)

    def get_ufunc_info(context: Any, ufunc: np.ufunc) -> dict[str, Any]:
        with contextlib.suppress(KeyError):
            return own(context, ufunc)
        loops = dict(ufunc_db.get_ufunc_info(ufunc))  # by their types, such as "ff->f"
        for codes, table in (("fd", real), ("FD", complex)):
            names = [name for name in loops if name[0] in codes and ufunc in table]
            loops |= {name: compiled(table[ufunc]) for name in names}
        return loops

    return _replaced(CUDATargetContext, "get_ufunc_info", get_ufunc_info)


def local_types_obeyed() -> AbstractContextManager[None]:
    """`cuda.jit` has no `locals` option, but the compiler below it has, and an operator may too."""
    original = compiler.compile_extra

    def compile_extra(*arguments: Any, **options: Any) -> Any:
        if declared := local_types(options.get("func")):
            options["locals"] = declared
        return original(*arguments, **options)

    return _replaced(compiler, "compile_extra", compile_extra)


def integer_calls_typed_once() -> AbstractContextManager[None]:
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


@contextlib.contextmanager
def passes_skipped() -> Iterator[None]:
    """Spare this package's functions two passes for features that only a user's operator has."""
    with _skipping(InlineClosureLikes), _skipping(NopythonRewrites):
        yield


def _skipping(compiler_pass: Any) -> AbstractContextManager[None]:
    run: Callable[[Any, Any], bool] = compiler_pass.run_pass

    def run_pass(self: Any, state: Any) -> bool:
        return not state.func_id.modname.startswith("numba_scan.") and run(self, state)

    return _replaced(compiler_pass, "run_pass", run_pass)


def modules_in_order() -> AbstractContextManager[None]:
    """Numba gives NVVM a function once for each path of calls to it, in order of memory address.

    That order changes the machine code a little from run to run. Go by name, and give only the last
    copy of each: NVVM drops a function that comes before its callers.
    """

    def modules(library: Any) -> list[Any]:
        callees = sorted(library._linking_libraries, key=lambda called: [*called._module.globals])
        repeated = [library._module, *(module for callee in callees for module in modules(callee))]
        return [*dict.fromkeys(reversed(repeated))][::-1]

    return _replaced(CUDACodeLibrary, "modules", property(modules))


def scipy_unloaded() -> AbstractContextManager[None]:
    """On first use, Numba imports SciPy only to learn whether it is installed."""

    def ensure_blas() -> None:
        if importlib.util.find_spec("scipy") is None:
            raise ImportError("SciPy is not installed")

    return _replaced(importlib.import_module("numba.cuda.np.linalg"), "ensure_blas", ensure_blas)
