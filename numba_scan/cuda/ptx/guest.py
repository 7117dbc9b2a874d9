"""What our device functions need inside a user's kernel, which is not compiled with our options."""

import functools
from typing import Any

from llvmlite import ir
from numba import types
from numba.cuda import cgutils
from numba.cuda.extending import intrinsic

from numba_scan.cuda.ptx.assembly import emit
from numba_scan.cuda.ptx.words import WORD

_FLOAT_TYPES = {"float": "f32", "double": "f64"}


@intrinsic
def forbid_contraction(_: Any) -> Any:
    """Round every float sum and product in the rest of the calling function on its own.

    The compiler otherwise fuses them where it sees fit, so two copies of the function may differ.
    It never fuses an instruction that names its rounding mode.
    """

    def generate(context: Any, builder: ir.IRBuilder, *_: Any) -> ir.Value:
        def rounded(name: str, left: ir.Value, right: ir.Value, *_: Any, **__: Any) -> ir.Value:
            text = f"{name}.rn.{_FLOAT_TYPES[str(left.type)]} $0, $1, $2;"
            return emit(builder, text, [left.type], [left, right], pure=True)[0]

        for name in ("add", "sub", "mul"):
            setattr(builder, f"f{name}", functools.partial(rounded, name))
        return context.get_dummy_value()

    return types.void(), generate


@intrinsic
def require(_: Any, condition: Any, message: Any) -> Any:
    """CUDA C's `assert`. Numba's own does nothing unless the kernel is compiled for debugging."""
    if not isinstance(message, types.StringLiteral):
        return None

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        with builder.if_then(builder.not_(arguments[0]), likely=False):
            text, place = (
                context.insert_string_const_addrspace(builder, string)
                for string in (message.literal_value, "numba_scan.block")
            )
            operands = [text, place, WORD(0), place, ir.IntType(64)(1)]
            kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
            report = cgutils.get_or_insert_function(builder.module, kind, "__assertfail")
            builder.call(report, operands)
            builder.unreachable()
        return context.get_dummy_value()

    return types.void(types.boolean, message), generate


@intrinsic
def element_address(_: Any, array: Any, index: Any) -> Any:
    """The address of `array[index]`, for an array in global memory with one dimension."""
    if not isinstance(array, types.Array) or array.ndim != 1:
        return None

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        fields = context.make_array(array)(context, builder, arguments[0])
        pointer = cgutils.get_item_pointer(context, builder, array, fields, [arguments[1]])
        return builder.ptrtoint(pointer, ir.IntType(64))

    return types.int64(array, types.int64), generate


@intrinsic
def has_dtype(_: Any, array: Any, kind: Any) -> Any:
    """Whether the elements of `array` are of type `kind`."""

    def generate(context: Any, *_: Any) -> ir.Value:
        return context.get_constant(types.boolean, array.dtype == kind.instance_type)

    return types.boolean(array, kind), generate
