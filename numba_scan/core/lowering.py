"""Intrinsics: functions for compiled code that we write as LLVM instructions, on either back end.

An intrinsic is a Python function that takes the `Code` being built and then its own arguments.
Each parameter's annotation says what the caller passes, and what the function gets:

- a Numba type, such as `int32`: an LLVM value, cast to that type;
- `ir.Value`: an LLVM value of any type;
- `Kind`: the Numba type that the caller names;
- `int` or `str`: the Python value of a constant.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from llvmlite import ir
from numba import types

Kind: TypeAlias = types.Type


class Code(NamedTuple):
    context: Any
    builder: ir.IRBuilder
    types: dict[str, Any]  # the Numba type of each argument
    result: Kind

    def llvm(self, kind: Kind) -> ir.Type:
        return self.context.get_value_type(kind)

    def members(self, aggregate: ir.Value) -> list[ir.Value]:
        return [self.builder.extract_value(aggregate, n) for n in range(len(aggregate.type))]

    def as_result(self, values: list[ir.Value]) -> ir.Value:
        """The tuple of these values."""
        return self.context.make_tuple(self.builder, self.result, values)


def lowered(register: Any, result: Any = types.void) -> Callable[[Callable[..., Any]], Any]:
    """The decorator for an intrinsic. `register` is a back end's own `intrinsic`.

    `result` is a Numba type, or a function that finds it from the types of the first arguments.
    That gives None if the intrinsic does not take them.
    """

    def decorate(build: Callable[..., Any]) -> Any:
        declared = inspect.signature(build)
        wanted = {name: each.annotation for name, each in list(declared.parameters.items())[1:]}
        known = [each in (int, str, Kind) for each in wanted.values()]

        def define(_: Any, *given: Any) -> Any:
            pairs = list(zip(wanted.values(), given, strict=True))
            if any(want in (int, str) and not isinstance(x, types.Literal) for want, x in pairs):
                return None  # so Numba tries again, with the values of constants
            signature = [want if isinstance(want, types.Type) else x for want, x in pairs]
            facts = [_fact(want, x) for want, x in zip(wanted.values(), signature, strict=True)]
            kind = result
            if not isinstance(result, types.Type):
                kind = result(*facts[: result.__code__.co_argcount])

            def generate(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> ir.Value:
                code = Code(context, builder, dict(zip(wanted, facts, strict=True)), kind)
                arguments = zip(known, facts, values, strict=True)
                value = build(code, *[fact if is_known else x for is_known, fact, x in arguments])
                return context.get_dummy_value() if value is None else value

            return None if kind is None else (kind(*signature), generate)

        vars(define)["__signature__"] = declared
        define.__name__, define.__doc__ = build.__name__, build.__doc__
        return register(define)

    return decorate


def _fact(annotation: Any, given: Any) -> Any:
    """What is known about an argument when compiling."""
    if annotation is Kind:
        return given.instance_type
    return given.literal_value if annotation in (int, str) else given
