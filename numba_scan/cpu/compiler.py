"""Turns a kernel, a function of integers and addresses, into one that runs without the GIL.

Numba's own disk cache cannot tell one closure from another, and misses changes in other files.
So we keep each kernel's machine code ourselves.
"""

import ctypes
import functools
import json
from collections.abc import Callable, Hashable
from typing import Any

import numba
from llvmlite import binding as llvm
from numba import config

from numba_scan.core import _compat, cache

Kernel = Callable[..., None]

# A builder makes a kernel from a spec, whose `repr` must show everything that changes the code.
Builder = Callable[[Any], Kernel]


# Numba's settings that change the code. A debugging run must not leave slow kernels for later ones.
_SETTINGS = "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "BOUNDSCHECK", "DEBUGINFO_DEFAULT"

# What stored code may call, besides LLVM's intrinsics: any process has these.
_C_LIBRARY = {"exp", "expf", "log1p", "log1pf"}

# Numba's functions first take where to put a result and an exception. Kernels have neither.
_UNREAD = (ctypes.c_int64 * 2)()


@functools.lru_cache(512)
def compile_kernel(build: Builder, spec: Hashable, is_custom: bool = False) -> Kernel:
    """The compiled form of `build(spec)`.

    A kernel that `is_custom` holds a user's code, which may raise or use any of Numba's run-time
    library. It is called through Numba, and is not kept on disk.
    """
    if is_custom:
        return _compile(build(spec))
    with _compat.compiler_lock:
        settings = [getattr(config, name) for name in _SETTINGS]
        toolchain = numba.__version__, _compat.processor(), settings
        source = cache.source_digest(__name__, build.__module__)
        key = repr((source, toolchain, build.__module__, build.__qualname__, spec))
        stored = cache.read(key)
        if stored is None:
            stored = _machine_code(_compile(build(spec), no_cpython_wrapper=True))
            if stored is None:
                return _compile(build(spec))
            cache.write(key, stored)
        return _load(stored)


def has_features(*names: str) -> bool:
    """Whether kernels may use all these extensions of the instruction set, by LLVM's names."""
    return {f"+{name}" for name in names} <= set(_compat.processor().features.split(","))


def _compile(function: Kernel, **options: bool) -> Any:
    signature = numba.void(*[numba.int64] * function.__code__.co_argcount)
    return _compat.jit(function, signature, nogil=True, **options)


def _machine_code(compiled: Any) -> bytes | None:
    """What `_load` takes, or None if the code needs something that another process may lack."""
    (parameters,) = compiled.signatures
    module = llvm.parse_assembly(compiled.inspect_llvm(parameters))
    symbols = *module.functions, *module.global_variables
    needed = {symbol.name for symbol in symbols if symbol.is_declaration}
    if not all(name.startswith("llvm.") for name in needed - _C_LIBRARY):
        return None
    facts = json.dumps([_compat.symbol_name(compiled), len(parameters)])
    return facts.encode() + b"\n" + _machine().emit_object(module)


def _load(stored: bytes) -> Kernel:
    facts, _, code = stored.partition(b"\n")
    name, parameter_count = json.loads(facts)
    # An engine for each kernel, because Numba's names are unique only within one process.
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * (2 + parameter_count))
    function: Any = prototype(engine.get_function_address(name))
    function.engine = engine  # which owns the code
    return functools.partial(function, *[ctypes.addressof(_UNREAD)] * 2)


def _machine() -> llvm.TargetMachine:
    triple, name, features = _compat.processor()
    return llvm.Target.from_triple(triple).create_target_machine(
        name, features, opt=3, codemodel="jitdefault", jit=True
    )
