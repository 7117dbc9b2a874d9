"""A user's function, frozen together with everything that it reads.

Numba bakes closure variables and globals into the code. So two lambdas with equal snapshots can
share a kernel, and a function whose surroundings have changed must not keep its old one.

Freezing turns a value into a tree of the nodes below, which are equal only if they would compile
to the same code. A node's `thaw(jit)` rebuilds the value, with each function in it compiled.
"""

import dis
import enum
import functools
import hashlib
import importlib.util
import marshal
import struct
import sys
import uuid
import weakref
from collections.abc import Callable, Hashable, Iterable
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from numba import types

from numba_scan.core import _compat

# Numba knows these packages' functions by identity, and they do not change.
_LIBRARIES = {"builtins", "cmath", "math", "numba", "numba_cuda", "numpy", "operator", "_operator"}
_DEEPEST = 32

Jit = Callable[[Any], Any]


class Snapshot:
    """An operator that no longer changes. Equal ones are one object: get it from `snapshot`."""

    def __init__(self, name: str, frozen: "_Function", digest: str) -> None:
        self.name, self._frozen, self._digest = name, frozen, digest
        self._compiled: dict[Jit, Any] = {}

    def compile_with(self, jit: Jit) -> Any:
        """The function, for compiled code to call."""
        if jit not in self._compiled:
            self._compiled[jit] = self._frozen.thaw(jit)
        return self._compiled[jit]

    @functools.cached_property
    def reads_arrays(self) -> bool:
        def has_array(node: Any) -> bool:
            return type(node) is _Array or (isinstance(node, tuple) and any(map(has_array, node)))

        return has_array(self._frozen)

    def __repr__(self) -> str:
        """This goes into the key of the disk cache."""
        return f"Snapshot({self._digest})"

    def __dask_tokenize__(self) -> str:
        return repr(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _intern, (self.name, self._frozen, self._digest)


# Each snapshot that is in use, under its frozen function and under its digest.
_interned: weakref.WeakValueDictionary[Hashable, Snapshot] = weakref.WeakValueDictionary()


def snapshot(function: Any) -> Snapshot:
    """`function` as it is now. It may be a snapshot already."""
    if type(function) is Snapshot:
        return function
    if isinstance(function, MethodType | functools.partial):
        raise TypeError(
            "an operator or a transform must be a plain function, not a method or a partial; "
            "write a def or a lambda, and pass the arrays that it needs in the tuple"
        )
    frozen = _freeze(function, (), 0)
    if not isinstance(frozen, _Function):
        frozen = _freeze_function(lambda left, right: function(left, right), 0)
    known = _interned.get(frozen)
    if known is not None:
        return known
    name = getattr(function, "__qualname__", None) or repr(function)
    return _intern(name, frozen, _digest(frozen))


def _intern(name: str, frozen: "_Function", digest: str) -> Snapshot:
    known = _interned.get(frozen) or _interned.get(digest)
    if known is None:
        known = _interned[frozen] = _interned[digest] = Snapshot(name, frozen, digest)
    return known


# The nodes. Named tuples of different classes can be equal, so each has a field that names it.


class _Constant:
    """A value that is kept as it is. `key` describes it in every process, or is None."""

    __slots__ = ("key", "value")

    def __init__(self, value: Any, key: Hashable) -> None:
        self.value, self.key = value, key

    def __hash__(self) -> int:
        return id(self.value) if self.key is None else hash(self.key)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Constant) or self.key != other.key:
            return False
        return self.key is not None or self.value is other.value

    def thaw(self, jit: Jit) -> Any:
        return self.value


class _Code(_Constant):
    def __reduce__(self) -> tuple[Any, ...]:
        return _load_code, (marshal.dumps(self.value), self.key)


def _load_code(dumped: bytes, key: str) -> _Code:
    return _Code(marshal.loads(dumped), key)


class _Array(NamedTuple):
    dtype: _Constant
    shape: tuple[int, ...]
    content: bytes
    node: str = "array"

    def thaw(self, jit: Jit) -> np.ndarray:
        return np.ndarray(self.shape, self.dtype.value, self.content)


class _Tuple(NamedTuple):
    kind: _Constant  # `tuple`, or the class of a named tuple
    parts: tuple["_Node", ...]
    node: str = "tuple"

    def thaw(self, jit: Jit) -> tuple[Any, ...]:
        return tuple.__new__(self.kind.value, _thaw_each(self.parts, jit))


class _Library(NamedTuple):
    name: str
    node: str = "library"

    def thaw(self, jit: Jit) -> ModuleType:
        return importlib.import_module(self.name)


class _Module(NamedTuple):
    """Any other module, of which only the attributes that may be read are kept."""

    attributes: "_Names"
    node: str = "module"

    def thaw(self, jit: Jit) -> ModuleType:
        module = ModuleType("frozen")
        vars(module).update(_thaw_names(self.attributes, jit))
        return module


class _Function(NamedTuple):
    code: _Code
    globals: "_Names"
    closure: tuple["_Node", ...]
    defaults: tuple["_Node", ...]
    keyword_defaults: "_Names"
    # The rest is what a jitted function was declared with: see `_compat.Declaration`.
    signatures: tuple["_Node", ...] = ()
    local_types: "_Names" = ()
    is_ufunc: bool = False
    node: str = "function"

    def thaw(self, jit: Jit) -> Any:
        function = FunctionType(
            self.code.value,
            _thaw_names(self.globals, jit),
            argdefs=_thaw_each(self.defaults, jit) or None,
            closure=tuple(map(CellType, _thaw_each(self.closure, jit))),
        )
        function.__kwdefaults__ = _thaw_names(self.keyword_defaults, jit) or None
        signatures = _thaw_each(self.signatures, jit)
        local_types = _thaw_names(self.local_types, jit)
        declared = _compat.Declaration(function, signatures, (*local_types.items(),), self.is_ufunc)
        return _compat.compile_as_declared(declared, jit)


class _Overloaded(NamedTuple):
    """A function that stands for its `overload`s. Numba finds them by its identity."""

    function: _Constant
    overloads: int
    node: str = "overloaded"

    def thaw(self, jit: Jit) -> FunctionType:
        return self.function.value


_Node = _Constant | _Array | _Tuple | _Library | _Module | _Function | _Overloaded
_Names = tuple[tuple[str, _Node], ...]


def _thaw_each(nodes: tuple[_Node, ...], jit: Jit) -> tuple[Any, ...]:
    return tuple(node.thaw(jit) for node in nodes)


def _thaw_names(names: _Names, jit: Jit) -> dict[str, Any]:
    return {name: node.thaw(jit) for name, node in names}


def _digest(node: Any) -> str:
    """Equal for equal trees in every process, unless they hold something known only by identity."""
    if isinstance(node, _Constant):
        content = repr(node.key or uuid.uuid4()).encode()
    elif isinstance(node, tuple):
        content = repr([_digest(part) for part in node]).encode()
    else:
        content = node if isinstance(node, bytes) else repr(node).encode()
    return hashlib.sha256(content).hexdigest()


# Freezing. `attributes` are the names that the function being frozen may read from a module.


def _freeze(value: Any, attributes: tuple[str, ...], depth: int) -> _Node:
    if depth > _DEEPEST:
        raise TypeError("an operator cannot be recursive")
    if isinstance(value, FunctionType) and not _is_from_library(value):
        if overloads := _compat.count_overloads(value):
            return _Overloaded(_Constant(value, None), overloads)
        return _freeze_function(value, depth)
    if isinstance(value, ModuleType):
        name = value.__name__
        if name.partition(".")[0] in _LIBRARIES and sys.modules.get(name) is value:
            return _Library(name)
        read = [name for name in attributes if vars(value).get(name) is not value]
        return _Module(_freeze_names(read, vars(value), attributes, depth))
    if isinstance(value, tuple):
        kind = _Constant(type(value), _describe(type(value)))
        return _Tuple(kind, _freeze_each(value, attributes, depth))
    if type(value) in (np.ndarray, np.memmap, np.recarray) and not value.dtype.hasobject:
        return _Array(_Constant(value.dtype, _describe(value.dtype)), value.shape, value.tobytes())
    key = _describe(value)
    if key is None and _is_learnt(value):
        raise TypeError(
            "an operator or a transform cannot read a tensor that needs a gradient, or a traced "
            "value, since it is compiled with what it reads; pass that in the tuple of arrays"
        )
    if key is None and (declared := _compat.declaration(value)):
        local_types = dict(declared.local_types)
        return _freeze_function(declared.function, depth)._replace(
            signatures=_freeze_each(declared.signatures, (), depth),
            local_types=_freeze_names(local_types, local_types, (), depth),
            is_ufunc=declared.is_ufunc,
        )
    return _Constant(value.copy() if type(value) is np.void else value, key)


def _is_learnt(value: Any) -> bool:
    tracer = getattr(sys.modules.get("jax.core"), "Tracer", ())
    return getattr(value, "requires_grad", False) is True or isinstance(value, tracer)


def _freeze_each(
    values: Iterable[Any], attributes: tuple[str, ...], depth: int
) -> tuple[_Node, ...]:
    return tuple([_freeze(value, attributes, depth + 1) for value in values])


def _freeze_names(
    names: Iterable[str], values: dict[str, Any], attributes: tuple[str, ...], depth: int
) -> _Names:
    return tuple([(n, _freeze(values[n], attributes, depth + 1)) for n in names if n in values])


def _freeze_function(function: Callable[..., Any], depth: int) -> _Function:
    code, read, attributes = _inspect(function.__code__)
    cells, defaults, keywords = function.__closure__, function.__defaults__, function.__kwdefaults__
    return _Function(
        code,
        _freeze_names(read, function.__globals__, attributes, depth) if read else (),
        _freeze_each([cell.cell_contents for cell in cells], attributes, depth) if cells else (),
        _freeze_each(defaults, attributes, depth) if defaults else (),
        _freeze_names(keywords, keywords, attributes, depth) if keywords else (),
    )


@functools.lru_cache(1024)
def _inspect(code: CodeType) -> tuple[_Code, tuple[str, ...], tuple[str, ...]]:
    """The node for `code`, the globals that it reads, and all names that may be attributes."""
    read = {op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL"}
    names, constants = set(code.co_names), []
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner, inner_read, inner_names = _inspect(constant)
            read.update(inner_read)
            names.update(inner_names)
            constant = "code", inner.key
        constants.append(constant)
    # All that a code object holds, but for its own name and where it was written.
    body = code.co_code, code.co_exceptiontable, code.co_flags, constants
    variables = code.co_names, code.co_varnames, code.co_cellvars, code.co_freevars
    parameters = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    key = _digest(repr((importlib.util.MAGIC_NUMBER, body, variables, parameters)))
    return _Code(code, key), tuple(sorted(read)), tuple(sorted(names))


def _describe(value: Any) -> Hashable:
    """What tells `value` from every other in any process, or None if only its identity does."""
    kind = type(value)
    if value is None or kind in (bool, int, str, bytes):
        return kind.__name__, value
    if kind in (float, complex):  # by their bits, since 0.0 == -0.0
        return kind.__name__, struct.pack("2d", value.real, value.imag)
    if isinstance(value, np.generic):
        return "scalar", repr(value.dtype), value.tobytes()
    if isinstance(value, np.dtype | types.Number | types.Boolean):
        return kind.__name__, repr(value)
    if isinstance(value, types.UniTuple | types.Tuple):
        parts = tuple(map(_describe, value))
        return None if None in parts else (kind.__name__, parts)
    if isinstance(value, enum.Enum):
        return _describe(kind), value.name, repr(value.value)
    if isinstance(value, enum.EnumType):
        return "enum", value.__qualname__, repr((value.__bases__, value.__members__))
    if isinstance(value, type) and issubclass(value, tuple) and hasattr(value, "_fields"):
        defaults = getattr(value, "_field_defaults", None)
        return "named tuple", value.__qualname__, value._fields, repr(defaults)
    if _is_from_library(value):
        return "from", getattr(value, "__module__", "numpy"), value.__name__
    return None


def _is_from_library(value: Any) -> bool:
    """Whether one of the libraries really has `value`. Any function can claim one as its module."""
    module = getattr(value, "__module__", "numpy")  # a ufunc has none before NumPy 2.2
    if not isinstance(module, str) or module.partition(".")[0] not in _LIBRARIES:
        return False
    return getattr(sys.modules.get(module), getattr(value, "__name__", ""), None) is value
