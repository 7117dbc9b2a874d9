"""Turns a function of integers and addresses into machine code for the host, and keeps it on disk.

Numba's own disk cache cannot tell one closure from another, and misses changes in other files.
"""

import ctypes
import functools
import json
import time
from collections.abc import Callable, Hashable
from typing import Any

import numba
from llvmlite import binding as llvm
from numba import config

from numba_scan.core import _compat, cache

Kernel = Callable[..., Any]

# A builder makes a kernel from a spec, whose `repr` must show everything that changes the code.
Builder = Callable[[Any], Kernel]

# Numba's settings that change the code. A debugging run must not leave slow kernels for later ones.
_SETTINGS = "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "BOUNDSCHECK", "DEBUGINFO_DEFAULT"

# What a stored kernel may call, besides LLVM's intrinsics: any process has C's mathematics.
_MATHEMATICS = "exp exp2 expm1 log log2 log10 log1p pow sqrt cbrt hypot fmod erf erfc "
_MATHEMATICS += "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh"
_C_LIBRARY = {name + suffix for name in _MATHEMATICS.split() for suffix in ("", "f")}

# Numba's functions first take where to put a result and an exception. Kernels have neither.
_UNREAD = (ctypes.c_int64 * 2)()


@functools.lru_cache(512)
def compile_kernel(build: Builder, spec: Hashable) -> Kernel:
    """The compiled form of `build(spec)`, which returns nothing and runs without the GIL.

    A user's code in it may raise, use Numba's run-time library, or read a large array by its
    address. The kernel is then called through Numba, and is not kept on disk.
    """
    with _compat.compiler_lock:  # which a fork waits for, so LLVM's objects must end within it too
        return _kernel(build, spec)


def _kernel(build: Builder, spec: Hashable) -> Kernel:
    settings = [getattr(config, name) for name in _SETTINGS]
    key = _key(build, spec, numba.__version__, _compat.processor(), settings)
    stored, machine = cache.read(key), _machine(*_compat.processor())
    if stored is None:
        started, compiled = time.perf_counter(), _compile(build(spec))
        cache.log_compilation(build, "the CPU", started)
        (parameters,), name = compiled.signatures, _compat.symbol_name(compiled)
        module = llvm.parse_assembly(compiled.inspect_llvm(parameters))
        if _compat.holds_addresses(compiled) or not _stands_alone(module, name):
            return _compat.jit(compiled.py_func, numba.void(*parameters), nogil=True)
        stored = _store(key, machine, module, name, len(parameters))
    address, count, engine = _load(stored, machine)
    function: Any = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * (2 + count))(address)
    function.engine = engine  # which owns the code
    return functools.partial(function, *[ctypes.addressof(_UNREAD)] * 2)


_ENGINES: list[Any] = []  # of the C functions, which last as long as the process


@functools.cache
def c_function(build: Callable[[], Kernel]) -> int:
    """The address of `build()` as a C function of 64-bit integers, which returns one.

    The code suits any processor of this kind and any Python, so a wheel can carry it.
    """
    with _compat.compiler_lock:
        return _c_function(build)


def _c_function(build: Callable[[], Kernel]) -> int:
    triple = llvm.get_process_triple()
    key, machine = _key(build, triple), _machine(triple, "", "")
    stored = cache.read(key)
    if stored is None:
        started, function = time.perf_counter(), build()
        count = function.__code__.co_argcount
        signature = numba.int64(*[numba.int64] * count)
        compiled = numba.cfunc(signature, error_model="numpy", boundscheck=False)(function)
        module = llvm.parse_assembly(compiled.inspect_llvm())
        stored = _store(key, machine, module, compiled.native_name, count)
        cache.log_compilation(build, "the CPU", started)
    address, _, engine = _load(stored, machine)
    _ENGINES.append(engine)
    return address


def has_features(*names: str) -> bool:
    """Whether kernels may use all these extensions of the instruction set, by LLVM's names."""
    return {f"+{name}" for name in names} <= set(_compat.processor().features.split(","))


def _key(build: Callable[..., Kernel], *facts: Any) -> str:
    source = cache.source_digest(__name__, build.__module__)
    return repr((source, build.__module__, build.__qualname__, facts))


def _compile(function: Kernel) -> Any:
    signature = numba.void(*[numba.int64] * function.__code__.co_argcount)
    return _compat.jit(function, signature, no_cpython_wrapper=True)


def _stands_alone(module: llvm.ModuleRef, name: str) -> bool:
    """Whether the function `name` always succeeds, and needs nothing that a process may lack."""
    symbols = *module.functions, *module.global_variables
    needed = {symbol.name for symbol in symbols if symbol.is_declaration} - _C_LIBRARY
    lines = [line.strip() for line in str(module.get_function(name)).splitlines()]
    statuses = {line for line in lines if line.startswith("ret ")}
    return statuses <= {"ret i32 0"} and all(each.startswith("llvm.") for each in needed)


def _store(key: str, machine: Any, module: llvm.ModuleRef, name: str, count: int) -> bytes:
    stored = json.dumps([name, count]).encode() + b"\n" + machine.emit_object(module)
    cache.write(key, stored)
    return stored


def _load(stored: bytes, machine: Any) -> tuple[int, int, Any]:
    """The function's address, the number of its parameters, and the object that owns its code."""
    facts, _, code = stored.partition(b"\n")
    name, parameter_count = json.loads(facts)
    # An engine for each, because Numba's names are unique only within one process.
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine.get_function_address(name), parameter_count, engine


def _machine(triple: str, name: str, features: str) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(name, features, opt=3, codemodel="jitdefault", jit=True)
