"""A user's function as an operator."""

import contextlib
import re
import traceback
from collections.abc import Iterator
from typing import Any

from numba import types, uint8
from numba.extending import overload

from numba_scan.core.dtypes import DType
from numba_scan.operators.casts import working_type
from numba_scan.operators.dialect import Compiled, Dialect
from numba_scan.operators.snapshot import Snapshot


class WrongResultError(TypeError):
    """Raised while compiling, when the function returns something that cannot be a state."""


def _like(result: Any, operand: Any) -> Any:
    """`result`, once the compiler has seen that it has the same form as `operand`."""


@overload(_like)
def _check_like(result, operand):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    def form(kind: Any) -> str:
        if isinstance(kind, types.BaseTuple):
            is_flat = all(form(part) == "a number" for part in kind)
            return f"a tuple of {len(kind)} numbers" if is_flat else str(kind)
        return "a number" if isinstance(kind, types.Number | types.Boolean) else str(kind)

    if form(result) != form(operand):
        raise WrongResultError(f"it returns {form(result)}, but must return {form(operand)}")
    return lambda result, operand: result


def shown(dtype: DType, dialect: Dialect) -> Compiled:
    """A working value as a user's function sees it."""
    return dialect.jit(lambda byte: byte != 0) if dtype.kind == "b" else dialect.chain()


def cast_back(dtype: DType, dialect: Dialect) -> Compiled:
    """A number that a user's function returns, as a working value."""
    to = working_type(dtype)
    return dialect.jit(
        (lambda value: uint8(value != 0)) if dtype.kind == "b" else lambda value: to(value)
    )


def combiner(function: Snapshot, of: tuple[DType, ...], tuples: bool, dialect: Dialect) -> Compiled:
    """`combine` for states that are tuples of working values, one for each dtype in `of`."""
    jit, call = dialect.jit, function.compile_with(dialect.jit)
    if tuples:
        show, keep = (
            dialect.each([make(dtype, dialect) for dtype in of]) for make in (shown, cast_back)
        )
    else:
        only, back = shown(of[0], dialect), cast_back(of[0], dialect)
        show, keep = jit(lambda state: only(state[0])), jit(lambda value: (back(value),))
    return jit(lambda left, right: keep(_like(call(show(left), show(right)), show(left))))


@contextlib.contextmanager
def short_errors(function: Snapshot | None, role: str = "operator") -> Iterator[None]:
    """Raise a short error in place of the compiler's long one about a user's function."""
    try:
        yield
    except Exception as error:
        if function is None or not _is_the_compilers(error):
            raise
        if isinstance(error, WrongResultError):
            raise TypeError(f"cannot use {function.name} as an operator: {error}") from None
        lines = [line.strip() for line in re.sub(r"\x1b\[\d*m", "", str(error)).splitlines()]
        lines = [x for x in lines if x and not x.startswith("Failed in ")] or [repr(error)]
        cause = " ".join(lines[: 2 if lines[0].endswith(":") else 1])
        cause = cause[:240]
        if "Cannot determine Numba type" in cause:
            cause += (
                ". It can read numbers and NumPy's arrays. Pass a tensor in the tuple of arrays"
            )
        raise TypeError(f"Numba cannot compile the {role} {function.name}: {cause}") from None


def _is_the_compilers(error: Exception) -> bool:
    from_numba = any(base.__module__.startswith("numba.") for base in type(error).__mro__)
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    in_numba = any(frame.f_globals.get("__name__", "").startswith("numba.") for frame in frames)
    return from_numba or (in_numba and isinstance(error, TypeError | NotImplementedError))
