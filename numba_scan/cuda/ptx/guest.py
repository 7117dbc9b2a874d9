"""What our device functions need inside a user's kernel, which is not compiled with our options."""

import functools
from typing import Any

from llvmlite import ir
from numba import int64, types
from numba.cuda import cgutils

from numba_scan.core.lowering import Code, Kind
from numba_scan.cuda.ptx.assembly import emit, intrinsic
from numba_scan.cuda.ptx.words import WORD

_FLOAT_TYPES = {"float": "f32", "double": "f64"}


@intrinsic()
def forbid_contraction(code: Code) -> None:
    """Round every float sum and product in the rest of the calling function on its own.

    The compiler otherwise fuses them where it sees fit, so two copies of the function may differ.
    It never fuses an instruction that names its rounding mode.
    """

    def rounded(name: str, left: ir.Value, right: ir.Value, *_: Any, **__: Any) -> ir.Value:
        text = f"{name}.rn.{_FLOAT_TYPES[str(left.type)]} $0, $1, $2;"
        return emit(code.builder, text, [left.type], [left, right], pure=True)[0]

    for name in ("add", "sub", "mul"):
        setattr(code.builder, f"f{name}", functools.partial(rounded, name))


@intrinsic()
def require(code: Code, condition: types.boolean, message: str) -> None:
    """CUDA C's `assert`. Numba's own does nothing unless the kernel is compiled for debugging."""
    builder = code.builder
    with builder.if_then(builder.not_(condition), likely=False):
        text = code.context.insert_string_const_addrspace(builder, message)
        origin = code.context.insert_string_const_addrspace(builder, "numba_scan.block")
        operands = [text, origin, WORD(0), origin, ir.IntType(64)(1)]
        kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "__assertfail"), operands)
        builder.unreachable()


@intrinsic(lambda array: int64 if isinstance(array, types.Array) and array.ndim == 1 else None)
def element_address(code: Code, array: ir.Value, index: int64) -> ir.Value:
    """The address of `array[index]`, for an array in global memory with one dimension."""
    context, builder, kind = code.context, code.builder, code.types["array"]
    fields = context.make_array(kind)(context, builder, array)
    pointer = cgutils.get_item_pointer(context, builder, kind, fields, [index])
    return builder.ptrtoint(pointer, ir.IntType(64))


@intrinsic(types.boolean)
def has_dtype(code: Code, array: ir.Value, kind: Kind) -> ir.Value:
    """Whether the elements of `array` are of type `kind`."""
    return code.context.get_constant(types.boolean, code.types["array"].dtype == kind)
