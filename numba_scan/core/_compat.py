"""Every use of Numba's private parts, except those of its CUDA target (see `cuda/_compat.py`).

`setup.cfg` allows only the releases of Numba that these were tested with.
"""

import inspect
import os
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numba
import numpy as np

try:
    from numba.core import cgutils, config
    from numba.core.compiler_lock import global_compiler_lock as compiler_lock
    from numba.core.registry import cpu_target
    from numba.np.numpy_support import as_dtype
    from numba.np.ufunc.dufunc import DUFunc
except ImportError as error:
    raise ImportError(
        f"numba_scan does not work with Numba {numba.__version__} ({error}); "
        "install numba_scan again, so that pip picks a release of Numba that it supports"
    ) from error

__all__ = ["cgutils", "compiler_lock"]

# A child has none of its parent's other threads, so a compile that one of them had begun would
# keep the lock for ever, and leave Numba half updated. A fork therefore waits for it to end.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compiler_lock.acquire,
        after_in_parent=compiler_lock.release,
        after_in_child=compiler_lock.release,
    )


# Compiling for the CPU


def jit(function: Callable[..., Any], *signature: Any, **options: bool) -> Any:
    """`numba.njit`, even under NUMBA_DISABLE_JIT: code that uses addresses cannot run as Python.

    Division by zero gives NumPy's result.
    """
    decorate = numba.njit(
        *signature,
        locals=local_types(function),
        error_model="numpy",
        no_cfunc_wrapper=True,
        **options,
    )
    with compiler_lock:
        disabled, config.DISABLE_JIT = config.DISABLE_JIT, 0
        try:
            return decorate(function)
        finally:
            config.DISABLE_JIT = disabled


class Processor(NamedTuple):
    """What Numba compiles for, in LLVM's terms."""

    triple: str
    name: str
    features: str


def processor() -> Processor:
    return Processor(*cpu_target.target_context.codegen().magic_tuple())


def symbol_name(compiled: Any) -> str:
    """What the LLVM module of a function with one signature calls it."""
    (result,) = compiled.overloads.values()
    return result.fndesc.mangled_name


def holds_addresses(compiled: Any) -> bool:
    """Whether the code points into this process, as to a C function or an array of over 1 MB."""
    (result,) = compiled.overloads.values()
    return result.library.has_dynamic_globals


# Users' jitted functions
class Declaration(NamedTuple):
    """A function, and what the user told Numba about its types."""

    function: Any  # a plain Python function
    signatures: tuple[tuple[Any, ...], ...] = ()  # each is the result's type, then the arguments'
    local_types: tuple[tuple[str, Any], ...] = ()
    is_ufunc: bool = False


def declaration(value: Any) -> Declaration | None:
    """What `jit`, `cuda.jit` or `vectorize` made `value` from, or None if none of them did."""
    is_ufunc = isinstance(value, DUFunc)
    dispatcher = value._dispatcher if is_ufunc else value
    function = getattr(dispatcher, "py_func", None)
    if not isinstance(function, FunctionType):
        return None
    is_fixed = value._frozen if is_ufunc else not getattr(dispatcher, "_can_compile", True)
    signatures = [result.signature for result in dispatcher.overloads.values()] if is_fixed else []
    return Declaration(
        function,
        tuple((signature.return_type, *signature.args) for signature in signatures),
        tuple(getattr(dispatcher, "locals", {}).items()),  # `cuda.jit` has no such option
        is_ufunc,
    )


def compile_as_declared(declared: Declaration, jit: Callable[[Any], Any]) -> Any:
    """`jit(declared.function)`, for the CPU or a GPU, held to the declared types.

    The function is changed, so it must be a copy.
    """
    function = declared.function
    _make_keywords_positional(function)
    vars(function)["local_types"] = dict(declared.local_types)
    dispatcher = jit(function)
    if not declared.signatures:
        return dispatcher
    signatures = [result(*arguments) for result, *arguments in declared.signatures]
    get_call_template = dispatcher.get_call_template

    def get_declared_template(arguments: Any, keywords: Any) -> Any:
        """Numba calls this to type a call. Only the signature that the call needs is compiled."""
        folder = getattr(dispatcher, "_compiler", dispatcher)
        _, given = folder.fold_argument_types(arguments, keywords)
        if declared.is_ufunc:
            chosen = _first_safe_loop(signatures, given)
        else:
            chosen = dispatcher.typingctx.resolve_overload(function, signatures, given, {})
        if chosen is None:
            raise numba.TypingError(f"{function.__name__} has no signature that takes {given}")
        if hasattr(dispatcher, "compile_device"):
            dispatcher.compile_device(chosen.args, chosen.return_type)
        else:
            dispatcher.compile(chosen)
        return get_call_template(chosen.args, {})

    dispatcher.get_call_template = get_declared_template
    return dispatcher


def local_types(function: object) -> dict[str, Any]:
    """The `locals` option that `compile_as_declared` wants for `function`."""
    return getattr(function, "local_types", {})


def _make_keywords_positional(function: FunctionType) -> None:
    """Numba ignores a keyword-only parameter's default, and gives it the last argument instead."""
    code, defaults = function.__code__, function.__kwdefaults__ or {}
    end = code.co_argcount + code.co_kwonlyargcount
    names = code.co_varnames[code.co_argcount : end]
    if names and set(names) == set(defaults) and not code.co_flags & inspect.CO_VARARGS:
        function.__code__ = code.replace(co_argcount=end, co_kwonlyargcount=0)
        function.__defaults__ = *(function.__defaults__ or ()), *map(defaults.get, names)


def _first_safe_loop(signatures: Sequence[Any], given: Sequence[Any]) -> Any:
    """The signature that NumPy's rule for ufuncs picks, or None."""
    dtypes = [as_dtype(numba.types.unliteral(kind)) for kind in given]
    for signature in signatures:
        if all(map(np.can_cast, dtypes, map(as_dtype, signature.args))):
            return signature
    return None


_REGISTRIES = "numba.core.typing.templates", "numba.cuda.typing.templates"
_entries_seen: Counter[str] = Counter()
_overloads: Counter[FunctionType] = Counter()


def count_overloads(function: FunctionType) -> int:
    """How many implementations `overload` has given `function`, to use in place of its body."""
    for name in _REGISTRIES:
        if name in sys.modules:
            entries = sys.modules[name].builtin_registry.globals
            if len(entries) > _entries_seen[name]:
                _note_overloads(name, entries)
    return _overloads.get(function, 0)


def _note_overloads(registry: str, entries: list[tuple[Any, Any]]) -> None:
    new = entries[_entries_seen[registry] :]
    for value, kind in new:
        if isinstance(value, FunctionType) and not _is_its_own_body(kind):
            _overloads[value] += 1
    _entries_seen[registry] += len(new)


def _is_its_own_body(kind: Any) -> bool:
    """Whether this is `register_jitable`'s overload, with no option that changes the result."""
    return all(
        hasattr(template, "_overload_func")
        and template._overload_func.__qualname__.startswith("register_jitable.")
        and "locals" not in template._jit_options
        for template in getattr(kind, "templates", [None])
    )
