"""A complex number in one vector register, so that one instruction does both of its parts.

Numba keeps the parts apart, and turns off the pass of LLVM that would pair them up.
"""

from typing import Any

from llvmlite import ir
from numba import complex64, types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

_SINGLES, _DOUBLES = ir.VectorType(ir.FloatType(), 2), ir.VectorType(ir.DoubleType(), 2)
_LANE = ir.IntType(32)


class _PairType(types.Type):
    """Two float64."""


@register_model(_PairType)
class _PairModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _DOUBLES)


Pair = _PairType("pair")


@intrinsic
def widen(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        parts = _SINGLES(None)
        for lane, part in enumerate(cgutils.unpack_tuple(builder, arguments[0], 2)):
            parts = builder.insert_element(parts, part, _LANE(lane))
        return builder.fpext(parts, _DOUBLES)

    return Pair(complex64), generate


@intrinsic
def add(_: Any, left: Any, right: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        return builder.fadd(*arguments)

    return Pair(Pair, Pair), generate


@intrinsic
def narrow(_: Any, pair: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        both = builder.fptrunc(arguments[0], _SINGLES)
        parts = [builder.extract_element(both, _LANE(lane)) for lane in range(2)]
        return cgutils.pack_struct(builder, parts)

    return complex64(Pair), generate
