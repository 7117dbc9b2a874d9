"""Plans: the steps of a call, recorded once and replayed with each call's own addresses.

Planning code reads as if it ran at once: it adds offsets to addresses, takes scratch memory and
launches kernels. But its addresses are *symbolic*. Each is `(slot << 64) + offset`, which no real
argument can be, and stands for `bindings[slot] + offset`. A call fills in its list of bindings and
replays the steps. So all checking and choosing is done once for each plan, not for each call.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

FIRST_ARRAY = 7  # the slot of the first input. The other arrays follow, and then what steps derive.
ALIGNMENT = 256  # of each piece of scratch, within its allocation
# Integers from here up are symbolic. It is below slot 1, because an offset may be negative.
SYMBOLIC = 1 << 63

Bindings = list[Any]
# Makes a new array, and returns it with its address.
Allocator = Callable[[], tuple[Any, int]]


class Slot:
    """The bindings start with these."""

    STREAM, SCRATCH, HOST_SCRATCH, TILE_STATES, EPOCH, COUNTERS = range(1, FIRST_ARRAY)


def symbol(slot: int) -> int:
    return slot << 64


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class HostCall(NamedTuple):
    """`function(*arguments)`. If it returns a tuple, that is appended to the bindings."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class ReadyStep(NamedTuple):
    """A step in the form that is quickest to replay."""

    function: Callable[..., Any]
    arguments: list[Any]
    patches: list[tuple[int, int, int]]  # the position, slot and offset of each symbolic argument


def replay(steps: Sequence[ReadyStep], bindings: Bindings) -> None:
    for function, template, patches in steps:
        arguments = template.copy()
        for position, slot, offset in patches:
            arguments[position] = bindings[slot] + offset
        derived = function(*arguments)
        if derived:
            bindings += derived


class Plan(ABC):
    """A checked call, ready to run on any arrays that have the layouts it was made for."""

    steps: Sequence[Any] = ()  # each is a `HostCall`, or one of `cuda/runtime/steps.py`
    # How to make each result, and which library it belongs to. Both are empty with `out`.
    allocators: Sequence[Allocator] = ()
    result_adapters: Sequence[Any] = ()
    scratch_bytes: int = 0  # the GPU memory that it needs beside the inputs and the results

    @abstractmethod
    def run(self, owners: list[Any], bindings: Bindings, stream: Any) -> list[Any]:
        """Make the call, and return the new arrays.

        `owners` has an object that keeps each input and `out` alive, and `bindings` their
        addresses from `FIRST_ARRAY` on. `stream` is the caller's argument.
        """

    def run_at(self, addresses: Sequence[int], stream: int = 0, scratch: int = 0) -> None:
        """Run on memory that the caller owns and orders: the inputs and then the outs.

        `scratch` has `scratch_bytes` bytes, and is aligned to `ALIGNMENT`.
        """
        self.run([], [0] * FIRST_ARRAY + list(addresses), stream or None)

    def allocate(self, bindings: Bindings) -> list[Any]:
        results = []
        for allocator in self.allocators:
            result, address = allocator()
            results.append(result)
            bindings.append(address)
        return results
