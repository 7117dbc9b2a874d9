"""Plans: the steps of a call, recorded once and replayed with each call's own addresses.

Planning code reads as if it ran at once: it adds offsets to addresses, takes scratch memory and
launches kernels. But its addresses are *symbolic*. Each is `(slot << 64) + offset`, which no real
argument can be, and stands for `bindings[slot] + offset`. A call fills in its list of bindings and
replays the steps. So all checking and choosing is done once for each plan, not for each call.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

FIRST_ARRAY = 9  # the slot of the first input. The other arrays follow, and then what steps derive.
ALIGNMENT = 256  # of each piece of scratch, within its allocation
# Integers from here up are symbolic. It is below slot 1, because an offset may be negative.
SYMBOLIC = 1 << 63
DECLINED = -1  # what a compiled replay returns if it leaves a call to Python
Bindings = list[Any]
# Makes a new array, and returns it with its address.
Allocator = Callable[[], tuple[Any, int]]


class Slot:
    """The bindings start with these."""

    PROGRAM, MODE = 0, 1  # for `cuda/runtime/player.py`
    STREAM, SCRATCH, HOST_SCRATCH, TILE_STATES, EPOCH, COUNTERS, LENGTH = range(2, FIRST_ARRAY)


def symbol(slot: int) -> int:
    return slot << 64


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def is_worth_a_view(count: int, shape: tuple[int, ...]) -> bool:
    """Whether the first `count` entries of an array fill at least half of its memory."""
    return count == shape[0] or (2 * count >= shape[0] and 0 not in shape)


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
    # Once it needs no Python: the address of a C function that runs it, given the address of the
    # bindings, and the word to bind to `Slot.PROGRAM`. It returns 0, `DECLINED` or an error's code.
    compiled: tuple[int, int] | None = None
    has_run: bool = False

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

    def raise_error(self, code: int) -> None:
        """For a code that the `compiled` function has returned."""
        raise NotImplementedError

    def allocate(self, bindings: Bindings) -> list[Any]:
        results = []
        for allocator in self.allocators:
            result, address = allocator()
            results.append(result)
            bindings.append(address)
        return results
