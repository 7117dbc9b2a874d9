"""What the CPU kernels need below Numba's level. Only this file writes LLVM IR."""

import functools
from collections.abc import Sequence
from typing import Any

from llvmlite import binding, ir
from numba import float32, int64, types, uint16
from numba.extending import intrinsic

from numba_scan.core._compat import cgutils

COMPARED = 32
_BYTE = ir.IntType(8)


def _typed(context: Any, builder: ir.IRBuilder, pointer: ir.Value, kind: Any) -> ir.Value:
    return builder.bitcast(pointer, context.get_data_type(kind).as_pointer())


@intrinsic
def reinterpret(_: Any, value: Any, kind: Any) -> Any:
    """The bits of `value`, read as the type `kind` of the same size."""
    result = kind.instance_type

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(value, kind), generate


@intrinsic
def extend_half(_: Any, bits: Any) -> Any:
    """The float32 that equals the float16 with these bits."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        return builder.fpext(builder.bitcast(arguments[0], ir.HalfType()), ir.FloatType())

    return float32(uint16), generate


@intrinsic
def extend_one_half(_: Any, bits: Any) -> Any:
    """`extend_half` for loops that are not vectorised.

    LLVM would load the bits into part of a register that holds a running sum, and so wait for it.
    """

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        binding.initialize_native_asmparser()
        word = builder.zext(arguments[0], ir.IntType(32))
        signature = ir.FunctionType(ir.FloatType(), [word.type])
        return builder.asm(signature, "vmovd $1, $0; vcvtph2ps $0, $0", "=x,r", [word], False)

    return float32(uint16), generate


@intrinsic
def round_to_half(_: Any, value: Any) -> Any:
    """The bits of the float16 that is nearest to a float32."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        return builder.bitcast(builder.fptrunc(arguments[0], ir.HalfType()), ir.IntType(16))

    return uint16(float32), generate


@intrinsic
def seldom(_: Any, condition: Any) -> Any:
    """`condition`, with a hint to branch on it, since it is nearly always false."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        bit = arguments[0].type
        expect = builder.module.declare_intrinsic(
            "llvm.expect", [bit], ir.FunctionType(bit, [bit, bit])
        )
        return builder.call(expect, [arguments[0], cgutils.false_bit])

    return types.boolean(types.boolean), generate


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Start fetching the cache line at `address`, which need not exist."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        place, word = builder.inttoptr(arguments[0], cgutils.voidptr_t), ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [place.type, word, word, word])
        fetch = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(fetch, [place, word(0), word(3), word(1)])  # data to read, into every cache
        return context.get_dummy_value()

    return types.void(int64), generate


@intrinsic
def pointer(_: Any, address: Any, kind: Any) -> Any:
    """A pointer to the values of type `kind` at an integer address."""
    result = types.CPointer(kind.instance_type)

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(int64, kind), generate


@functools.cache
def local_array(kind: Any, count: int) -> Any:
    """A function that gives a pointer to `count` uninitialised values on its caller's stack.

    LLVM keeps an array of one value in registers.
    """

    @intrinsic
    def allocate(_: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, *_: Any) -> ir.Value:
            with builder.goto_entry_block():
                space = builder.alloca(ir.ArrayType(context.get_data_type(kind), count))
            return _typed(context, builder, space, kind)

        return types.CPointer(kind)(), generate

    return allocate


def _elements(
    context: Any, builder: ir.IRBuilder, kinds: Any, steps: Sequence[int | None], arguments: Any
) -> list[ir.Value]:
    """A pointer to one element of each view. A view is an address and three strides in bytes.

    A step that is not None is that view's last stride, as a constant.
    """
    pointers = []
    views = cgutils.unpack_tuple(builder, arguments[0])
    for view, kind, step in zip(views, kinds, steps, strict=True):
        address, *strides = cgutils.unpack_tuple(builder, view)
        if step is not None:
            strides[2] = address.type(step)
        place = builder.inttoptr(address, _BYTE.as_pointer())
        for index, stride in zip(arguments[1:4], strides, strict=True):
            place = builder.gep(place, [builder.mul(index, stride)], inbounds=True)
        pointers.append(_typed(context, builder, place, kind))
    return pointers


@functools.cache
def element_reader(kinds: Any, steps: tuple[int | None, ...]) -> Any:
    """`read(views, outer, position, column)`, which gives a tuple of type `kinds`."""

    @intrinsic
    def read(_: Any, views: Any, outer: Any, position: Any, column: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
            places = _elements(context, builder, kinds, steps, arguments)
            values = [builder.load(place, align=1) for place in places]
            return context.make_tuple(builder, kinds, values)

        return kinds(views, int64, int64, int64), generate

    return read


@functools.cache
def element_writer(kinds: Any, steps: tuple[int | None, ...]) -> Any:
    """`write(views, outer, position, column, values)`, the counterpart of `element_reader`."""

    @intrinsic
    def write(_: Any, views: Any, outer: Any, position: Any, column: Any, values: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
            places = _elements(context, builder, kinds, steps, arguments)
            values = cgutils.unpack_tuple(builder, arguments[4])
            for value, place in zip(values, places, strict=True):
                builder.store(value, place, align=1)
            return context.get_dummy_value()

        return types.none(views, int64, int64, int64, kinds), generate

    return write


@intrinsic
def trailing_zeros(_: Any, word: Any) -> Any:
    """The place of the lowest set bit of a word that is not 0."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return int64(int64), generate


@intrinsic
def leading_zeros(_: Any, word: Any) -> Any:
    """How many of 64 bits lie above the highest set bit of a word that is not 0."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        return builder.ctlz(arguments[0], cgutils.true_bit)

    return int64(int64), generate


@intrinsic
def count_ones(_: Any, word: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        return builder.ctpop(arguments[0])

    return int64(int64), generate


@intrinsic
def compare_all(_: Any, values: Any, value: Any) -> Any:
    """Bit masks of the `COMPARED` unsigned `values` that are below `value`, and equal to it."""
    result = types.UniTuple(int64, 2)

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        vector, lane = ir.VectorType(arguments[1].type, COMPARED), ir.IntType(32)
        loaded = builder.load(builder.bitcast(arguments[0], vector.as_pointer()), align=1)
        single = builder.insert_element(vector(None), arguments[1], lane(0))
        repeated = builder.shuffle_vector(single, single, ir.VectorType(lane, COMPARED)(None))
        masks = [
            builder.bitcast(builder.icmp_unsigned(test, loaded, repeated), ir.IntType(COMPARED))
            for test in ("<", "==")
        ]
        return context.make_tuple(builder, result, [builder.zext(m, ir.IntType(64)) for m in masks])

    return result(values, values.dtype), generate
