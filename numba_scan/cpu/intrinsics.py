"""What the CPU kernels need below Numba's level."""

import functools
from collections.abc import Sequence
from typing import Any

from llvmlite import binding, ir
from numba import float32, int64, types, uint16

from numba_scan.core._compat import cgutils
from numba_scan.core.lowering import Code, Kind
from numba_scan.core.pointers import intrinsic

COMPARED = 32
_BYTE, _WORD = ir.IntType(8), ir.IntType(32)


def _typed(code: Code, pointer: ir.Value, kind: Kind) -> ir.Value:
    return code.builder.bitcast(pointer, code.context.get_data_type(kind).as_pointer())


@intrinsic(float32)
def extend_half(code: Code, bits: uint16) -> ir.Value:
    """The float32 that equals the float16 with these bits."""
    return code.builder.fpext(code.builder.bitcast(bits, ir.HalfType()), ir.FloatType())


@intrinsic(float32)
def extend_one_half(code: Code, bits: uint16) -> ir.Value:
    """`extend_half` for loops that are not vectorised.

    LLVM would load the bits into part of a register that holds a running sum, and so wait for it.
    """
    binding.initialize_native_asmparser()
    signature, word = ir.FunctionType(ir.FloatType(), [_WORD]), code.builder.zext(bits, _WORD)
    return code.builder.asm(signature, "vmovd $1, $0; vcvtph2ps $0, $0", "=x,r", [word], False)


@intrinsic(uint16)
def round_to_half(code: Code, value: float32) -> ir.Value:
    """The bits of the float16 that is nearest to a float32."""
    return code.builder.bitcast(code.builder.fptrunc(value, ir.HalfType()), ir.IntType(16))


@intrinsic(types.boolean)
def seldom(code: Code, condition: types.boolean) -> ir.Value:
    """`condition`, with a hint to branch on it, since it is nearly always false."""
    signature = ir.FunctionType(condition.type, [condition.type] * 2)
    expect = code.builder.module.declare_intrinsic("llvm.expect", [condition.type], signature)
    return code.builder.call(expect, [condition, cgutils.false_bit])


@intrinsic()
def prefetch(code: Code, address: int64) -> None:
    """Start fetching the cache line at `address`, which need not exist."""
    line = code.builder.inttoptr(address, cgutils.voidptr_t)
    signature = ir.FunctionType(ir.VoidType(), [line.type, _WORD, _WORD, _WORD])
    fetch = cgutils.get_or_insert_function(code.builder.module, signature, "llvm.prefetch.p0")
    code.builder.call(fetch, [line, _WORD(0), _WORD(3), _WORD(1)])  # to read, into every cache


def _elements(
    code: Code, kinds: Any, steps: Sequence[int | None], views: ir.Value, *indices: ir.Value
) -> list[ir.Value]:
    """A pointer to one element of each view. A view is an address and three strides in bytes.

    A step that is not None is that view's last stride, as a constant.
    """
    builder, pointers = code.builder, []
    for view, kind, step in zip(code.members(views), kinds, steps, strict=True):
        address, *strides = code.members(view)
        if step is not None:
            strides[2] = address.type(step)
        element = builder.inttoptr(address, _BYTE.as_pointer())
        for index, stride in zip(indices, strides, strict=True):
            element = builder.gep(element, [builder.mul(index, stride)], inbounds=True)
        pointers.append(_typed(code, element, kind))
    return pointers


@functools.cache
def element_reader(kinds: Any, steps: tuple[int | None, ...]) -> Any:
    """Make `read`, which gives a tuple of type `kinds`."""

    @intrinsic(kinds)
    def read(code: Code, views: ir.Value, outer: int64, position: int64, column: int64) -> ir.Value:
        pointers = _elements(code, kinds, steps, views, outer, position, column)
        return code.as_result([code.builder.load(each, align=1) for each in pointers])

    return read


@functools.cache
def element_writer(kinds: Any, steps: tuple[int | None, ...]) -> Any:
    """Make `write`, the counterpart of `element_reader`."""

    @intrinsic()
    def write(
        code: Code, views: ir.Value, outer: int64, position: int64, column: int64, values: kinds
    ) -> None:
        pointers = _elements(code, kinds, steps, views, outer, position, column)
        for value, each in zip(code.members(values), pointers, strict=True):
            code.builder.store(value, each, align=1)

    return write


@intrinsic(int64)
def trailing_zeros(code: Code, word: int64) -> ir.Value:
    """The position of the lowest set bit of a word that is not 0."""
    return code.builder.cttz(word, cgutils.true_bit)


@intrinsic(int64)
def leading_zeros(code: Code, word: int64) -> ir.Value:
    """How many of 64 bits lie above the highest set bit of a word that is not 0."""
    return code.builder.ctlz(word, cgutils.true_bit)


@intrinsic(int64)
def count_ones(code: Code, word: int64) -> ir.Value:
    return code.builder.ctpop(word)


@intrinsic(types.UniTuple(int64, 2))
def compare_all(code: Code, values: ir.Value, value: ir.Value) -> ir.Value:
    """Bit masks of the `COMPARED` unsigned `values` that are below `value`, and equal to it."""
    builder, vector = code.builder, ir.VectorType(value.type, COMPARED)
    loaded = builder.load(builder.bitcast(values, vector.as_pointer()), align=1)
    single = builder.insert_element(vector(None), value, _WORD(0))
    repeated = builder.shuffle_vector(single, single, ir.VectorType(_WORD, COMPARED)(None))
    tests = [builder.icmp_unsigned(test, loaded, repeated) for test in ("<", "==")]
    masks = [builder.bitcast(test, ir.IntType(COMPARED)) for test in tests]
    return code.as_result([builder.zext(mask, ir.IntType(64)) for mask in masks])
