"""Turns an annotated Python stub into a device function that is one piece of inline PTX."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.cuda import extending

from numba_scan.core.lowering import Code, lowered

intrinsic = functools.partial(lowered, extending.intrinsic)
_CONSTRAINTS = {"i16": "h", "i32": "r", "i64": "l", "float": "f", "double": "d"}


def emit(
    builder: ir.IRBuilder,
    text: str,
    outputs: Sequence[ir.Type],
    inputs: Sequence[ir.Value],
    pure: bool = False,
) -> list[ir.Value]:
    """Emit `text`, in which $0, $1... are the outputs and then the inputs.

    Unless it is `pure`, the compiler keeps it, and keeps it in order with memory accesses.
    """
    rules = [f"={_CONSTRAINTS[str(kind)]}" for kind in outputs]
    rules += [_CONSTRAINTS[str(value.type)] for value in inputs]
    rules += [] if pure else ["~{memory}"]
    several = len(outputs) > 1
    result = ir.LiteralStructType(outputs) if several else outputs[0] if outputs else ir.VoidType()
    signature = ir.FunctionType(result, [value.type for value in inputs])
    call = builder.call(ir.InlineAsm(signature, text, ",".join(rules), not pure), inputs)
    if several:
        return [builder.extract_value(call, index) for index in range(len(outputs))]
    return [call] if outputs else []


def instruction(text: str, pure: bool = False) -> Callable[[Callable[..., Any]], Any]:
    """Decorate a stub whose annotations are Numba types. Arguments are cast to those types."""

    def decorate(stub: Callable[..., Any]) -> Any:
        declared = inspect.signature(stub)
        result = declared.return_annotation or types.void
        is_tuple = isinstance(result, types.BaseTuple)
        parts = list(result) if is_tuple else [] if result == types.void else [result]

        @functools.wraps(stub)
        def build(code: Code, *arguments: ir.Value) -> ir.Value | None:
            values = emit(code.builder, text, [code.llvm(part) for part in parts], arguments, pure)
            return code.as_result(values) if is_tuple else next(iter(values), None)

        first = inspect.Parameter("code", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        vars(build)["__signature__"] = inspect.Signature([first, *declared.parameters.values()])
        return intrinsic(result)(build)

    return decorate
