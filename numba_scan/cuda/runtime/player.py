"""Replays a plan's launches from compiled code, which calls the driver itself and needs no GIL.

A *program* is a table of 64-bit words: a `Header`, and then the steps. Each step has

    its kind, the number of its words, the number of its patches,
    its words,
    and for each patch a position among those words, a slot of the bindings, an offset, and a cast.

A patch makes an address from the slot and the offset. With no cast, that is the new word. With one,
it is where a Python number lies, whose bits go into the word, or into one half of it.
The player is given the bindings, of which the first two say which program to run and how. Unless
they are `BOUND` already, it checks that the call is an ordinary one and binds its memory. If it is
not, the player does nothing, and `replay.py` sees to whatever is unusual.
"""

import ctypes
from typing import NamedTuple

from numba import float32, float64, int32, int64, types, uint32

from numba_scan.core import locks
from numba_scan.core.host_compiler import Kernel
from numba_scan.core.plan import DECLINED, Slot
from numba_scan.core.pointers import call, new_words, pointer, reinterpret, viewer, words_at
from numba_scan.core.reuse import inline_on_cpu

LAUNCH, MEMSET, COPY = range(3)
AS_IT_IS, INT_TO_DOUBLE, INT_TO_FLOAT, DOUBLE_TO_FLOAT = range(1, 5)
UPPER_HALF = 8  # added to a cast
BOUND = 1
LAST_EPOCH = 2**29 - 1
LEGACY = -1  # the identity of the primary context's default stream

# A launch's words: its function in the primary context and in any other, whether it may start
# early, the driver's `CUlaunchConfig`, and the kernel's arguments.
_FUNCTION, _ANYWHERE, _STARTS_EARLY, _CONFIG, _STREAM, _ATTRIBUTES = 0, 1, 2, 3, 7, 8
_ARGUMENTS = 10
_PROGRAMMATIC_STREAM_SERIALIZATION, _ATTRIBUTE_WORDS = 6, 9
_PARAMETER_BUFFER, _PARAMETER_BYTES, _END = 1, 2, 0


class Driver(NamedTuple):
    """The addresses of the driver's functions, and what one GPU's calls are checked against."""

    launch: int
    memset: int
    copy: int
    context_id: int
    stream_id: int
    is_capturing: int
    primary_context: int  # its id
    least_legacy: int  # the handles from this to 1 mean a context's default stream
    report: int = 0  # the address of a word that is not 0 if an earlier call has failed
    workspaces: int = 0  # the address of an array of them, which a lock of 0 ends


class Needs(NamedTuple):
    """A plan's memory on the GPU, in bytes, and how many epochs of tile states it uses."""

    scratch: int
    states: int
    epochs: int
    counters: int
    total: int
    may_be_kept: int  # whether a workspace supplies the tile states and the counters
    is_all_kept: int  # whether it supplies the scratch as well


class Header(NamedTuple):
    driver: int  # its address
    length: int  # of the program, in words
    needs: Needs


HEADER_WORDS = 2 + len(Needs._fields)


class Buffer(ctypes.Structure):
    _fields_ = (("address", ctypes.c_int64), ("size", ctypes.c_int64))


class Workspace(ctypes.Structure):
    """One stream's memory for small calls, which saves them an allocation and a memset.

    Every word of its tile states carries the epoch of the launch that wrote it, and a kernel
    ignores the words of other epochs. So the states need clearing only when the epoch wraps around.
    The lock keeps two threads' launches from mixing, and makes epochs rise along the stream.
    """

    _fields_ = (
        *[(name, ctypes.c_int64) for name in ("stream", "lock", "epoch")],
        *[(name, Buffer) for name in ("states", "counters", "scratch")],
    )


def launch_words(function: int, anywhere: int, early: bool, threads: int, shared: int) -> list[int]:
    """Those before a kernel's arguments, for no blocks. Sizes have 32 bits, and y and z are 1."""
    return [function, anywhere, early, 1 << 32, threads << 32 | 1, 1 << 32 | 1, shared, 0, 0, 0]


BLOCKS = _CONFIG  # the position of the word to which a launch adds its number of blocks


def build() -> Kernel:
    needs_type = types.NamedUniTuple(int64, len(Needs._fields), Needs)
    header_type = types.NamedTuple([int64, int64, needs_type], Header)
    driver_type = types.NamedUniTuple(int64, len(Driver._fields), Driver)
    workspace_at, WORKSPACE_BYTES = viewer(Workspace), ctypes.sizeof(Workspace)
    PROGRAM, MODE, STREAM, SCRATCH = Slot.PROGRAM, Slot.MODE, Slot.STREAM, Slot.SCRATCH
    TILE_STATES, EPOCH, COUNTERS = Slot.TILE_STATES, Slot.EPOCH, Slot.COUNTERS

    @inline_on_cpu
    def bits_of_number(address: int64, cast: int64) -> int64:
        integer, double = words_at(address)[0], pointer(address, float64)[0]
        if cast == AS_IT_IS:
            return integer
        if cast == INT_TO_DOUBLE:
            return reinterpret(float64(integer), int64)
        single = float32(integer) if cast % UPPER_HALF == INT_TO_FLOAT else float32(double)
        return int64(reinterpret(single, uint32)) << 32 * (cast // UPPER_HALF)

    @inline_on_cpu
    def launch(driver: Driver, step: int64, count: int64, is_primary: bool, early: bool) -> int32:
        words, attribute, extra = words_at(step), new_words(_ATTRIBUTE_WORDS), new_words(6)
        words_at(attribute)[0], words_at(attribute)[1] = _PROGRAMMATIC_STREAM_SERIALIZATION, 1
        words[_ATTRIBUTES], words[_ATTRIBUTES + 1] = attribute, words[_STARTS_EARLY] & early
        extras = words_at(extra)
        extras[0], extras[1] = _PARAMETER_BUFFER, step + 8 * _ARGUMENTS
        extras[2], extras[3], extras[5] = _PARAMETER_BYTES, extra + 40, 8 * (count - _ARGUMENTS)
        extras[4] = _END
        function = words[_FUNCTION if is_primary else _ANYWHERE]
        return int32(call(driver.launch, (step + 8 * _CONFIG, function, 0, extra)))

    @inline_on_cpu
    def run_step(driver: Driver, step: int64, bindings: int64, primary: bool, early: bool) -> int32:
        table, slots = words_at(step), words_at(bindings)
        kind, count, stream = table[0], table[1], slots[STREAM]
        patched = new_words(count)
        words = words_at(patched)
        for index in range(count):
            words[index] = table[3 + index]
        for patch in range(3 + count, 3 + count + 4 * table[2], 4):
            address, cast = slots[table[patch + 1]] + table[patch + 2], table[patch + 3]
            words[table[patch]] |= bits_of_number(address, cast) if cast else address
        if kind == MEMSET:
            return int32(call(driver.memset, (words[0], 0, words[1], stream)))
        if kind == COPY:
            return int32(call(driver.copy, (words[0], words[1], words[2], stream)))
        words[_STREAM] = stream
        return launch(driver, patched, count, primary, early)

    @inline_on_cpu
    def run_steps(driver: Driver, bindings: int64, is_primary: bool, early: bool) -> int32:
        program = words_at(bindings)[PROGRAM]
        step, status = program + 8 * HEADER_WORDS, int32(0)
        end = program + 8 * pointer(program, header_type)[0].length
        while step < end and status == 0:
            status = run_step(driver, step, bindings, is_primary, early)
            step += 8 * (3 + words_at(step)[1] + 4 * words_at(step)[2])
        return status

    @inline_on_cpu
    def run_in_workspace(driver: Driver, needs: Needs, identity: int64, bindings: int64) -> int32:
        address, slots = driver.workspaces, words_at(bindings)
        while workspace_at(address).lock and workspace_at(address).stream != identity:
            address += WORKSPACE_BYTES
        kept, status = workspace_at(address), int32(DECLINED)
        if not kept.lock or not locks.compiled_take(kept.lock, False):
            return status
        fits = needs.states <= kept.states.size and needs.counters <= kept.counters.size
        if needs.is_all_kept:
            fits, slots[SCRATCH] = fits and needs.scratch <= kept.scratch.size, kept.scratch.address
        if fits and kept.epoch + needs.epochs <= LAST_EPOCH:
            slots[TILE_STATES], slots[COUNTERS] = kept.states.address, kept.counters.address
            slots[EPOCH] = kept.epoch + 1
            kept.epoch += needs.epochs
            status = run_steps(driver, bindings, True, True)
            if status:  # the call may have left the counters above zero, so they are renewed
                kept.counters.size = 0
        locks.compiled_let_go(kept.lock)
        return status

    def play(bindings: int64) -> int64:
        """Returns 0, `DECLINED`, or the driver's error."""
        slots, answer = words_at(bindings), new_words(3)
        header, stream = pointer(slots[PROGRAM], header_type)[0], slots[STREAM]
        answers = words_at(answer)
        driver, needs = pointer(header.driver, driver_type)[0], header.needs
        answers[0], answers[1], answers[2] = -1, 0, LEGACY
        call(driver.context_id, (0, answer))
        is_primary = answers[0] == driver.primary_context
        is_legacy = driver.least_legacy <= stream <= 1
        status = int32(0) if is_legacy else int32(call(driver.is_capturing, (stream, answer + 8)))
        is_captured = answers[1] != 0
        if slots[MODE] == BOUND:
            # A captured launch does not start early. That would put a special edge in the graph,
            # which the driver's older functions for reading graphs refuse.
            return status or run_steps(driver, bindings, is_primary, not is_captured)
        if status or is_captured or not is_primary or words_at(driver.report)[0]:
            return DECLINED
        if needs.may_be_kept and needs.total:
            if not is_legacy and int32(call(driver.stream_id, (stream, answer + 16))):
                return DECLINED
            return run_in_workspace(driver, needs, answers[2], bindings)
        slots[TILE_STATES], slots[EPOCH] = slots[SCRATCH] + needs.scratch, 1
        slots[COUNTERS] = slots[SCRATCH] + needs.total - needs.counters
        if needs.total > needs.scratch:
            cleared = slots[TILE_STATES], 0, needs.total - needs.scratch, stream
            status = int32(call(driver.memset, cleared))
        return status or run_steps(driver, bindings, True, True)

    return play
