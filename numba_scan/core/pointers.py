"""What compiled code on the host needs in order to use memory and functions by their addresses."""

import ctypes
import functools
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending, int64, types

from numba_scan.core._compat import cgutils
from numba_scan.core.lowering import Code, Kind, lowered

intrinsic = functools.partial(lowered, extending.intrinsic)
_WORD = ir.IntType(64)


@intrinsic(lambda address, kind: types.CPointer(kind))
def pointer(code: Code, address: int64, kind: Kind) -> ir.Value:
    """A pointer to the values of type `kind` at an integer address."""
    return code.builder.inttoptr(address, code.llvm(code.result))


@intrinsic(types.CPointer(int64))
def words_at(code: Code, address: int64) -> ir.Value:
    return code.builder.inttoptr(address, code.llvm(code.result))


@intrinsic(lambda value, kind: kind)
def reinterpret(code: Code, value: ir.Value, kind: Kind) -> ir.Value:
    """The bits of `value`, read as the type `kind` of the same size."""
    return code.builder.bitcast(value, code.llvm(kind))


def viewer(structure: type[ctypes.Structure]) -> Any:
    """Make `structure.from_address` for compiled code. Its fields must be numbers or structures."""

    @intrinsic(numba.from_dtype(np.dtype(structure)))
    def view(code: Code, address: int64) -> ir.Value:
        return code.builder.inttoptr(address, code.llvm(code.result))

    return view


@functools.cache
def local_array(kind: Any, count: int) -> Any:
    """A function that gives a pointer to `count` uninitialised values on its caller's stack.

    LLVM keeps an array of one value in registers.
    """

    @intrinsic(types.CPointer(kind))
    def allocate(code: Code) -> ir.Value:
        element = code.context.get_data_type(kind)
        with code.builder.goto_entry_block():
            space = code.builder.alloca(ir.ArrayType(element, count))
        return code.builder.bitcast(space, element.as_pointer())

    return allocate


@intrinsic(int64)
def new_words(code: Code, count: int64) -> ir.Value:
    """The address of `count` uninitialised words, which last until the caller returns."""
    return code.builder.ptrtoint(code.builder.alloca(_WORD, count), _WORD)


@intrinsic(int64)
def address_of(code: Code, name: str) -> ir.Value:
    """The address of one of the process's symbols, such as a function of CPython's."""
    kind = ir.FunctionType(ir.VoidType(), [])
    symbol = cgutils.get_or_insert_function(code.builder.module, kind, name)
    return code.builder.ptrtoint(symbol, _WORD)


@intrinsic(int64)
def call(code: Code, function: int64, arguments: ir.Value) -> ir.Value:
    """Call a C function with a tuple of integers. If it returns an `int`, cast that to int32."""
    pairs = zip(code.members(arguments), code.types["arguments"], strict=True)
    words = [code.context.cast(code.builder, value, kind, int64) for value, kind in pairs]
    kind = ir.FunctionType(_WORD, [_WORD] * len(words))
    return code.builder.call(code.builder.inttoptr(function, kind.as_pointer()), words)
