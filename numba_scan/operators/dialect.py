"""The little that differs between compiling an operator for the GPU and for the CPU."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

Compiled = Any  # a function that compiled code can call


class Dialect(NamedTuple):
    jit: Callable[[Callable[..., Any]], Compiled]
    reinterpret: Compiled  # (value, Numba type of the same size) -> the same bits in that type
    from_float16: Compiled  # uint16 -> float32
    to_float16: Compiled  # float32 -> uint16, rounding to nearest even
    to_bfloat16: Compiled | None = None  # likewise, if the hardware has an instruction for it
    fma: Compiled | None = None  # float32 a * b + c, rounded once. Regrouped products need it.
    has_one_nan: bool = False  # whether every result in double precision that is NaN has one form

    def chain(self, *steps: Compiled | None) -> Compiled:
        """The function of one argument that applies `steps` in order. None is no step."""
        present = [step for step in steps if step is not None]
        if not present:
            return self.jit(lambda value: value)
        if len(present) == 1:
            return present[0]
        earlier, last = self.chain(*present[:-1]), present[-1]
        return self.jit(lambda value: last(earlier(value)))

    def each(self, functions: Sequence[Compiled]) -> Compiled:
        """The function that maps a tuple, each element through its own function."""
        only, HALF = functions[0], len(functions) // 2
        if len(functions) == 1:
            return self.jit(lambda values: (only(values[0]),))
        # By halves, since Numba recurses through each call as it compiles.
        first, second = self.each(functions[:HALF]), self.each(functions[HALF:])
        return self.jit(lambda values: first(values[:HALF]) + second(values[HALF:]))
