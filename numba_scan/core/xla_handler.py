"""The function that XLA calls for our custom calls. It is compiled, so that it needs no GIL.

It reads XLA's *call frame*, and runs the compiled plan that is listed for the call. Python gets
the rest: a plan's first run, the CPU, and errors. The structures are the leading fields of those in
XLA's `xla/ffi/api/c_api.h`, whose binary interface is stable.
"""

import ctypes
from ctypes import c_int, c_int64, c_uint32
from typing import Any

from llvmlite import binding as llvm
from numba import int32, int64

from numba_scan.core import locks
from numba_scan.core.host_compiler import Kernel, c_function
from numba_scan.core.plan import ALIGNMENT, DECLINED, FIRST_ARRAY, Plan, Slot
from numba_scan.core.pointers import address_of, call, new_words, viewer, words_at
from numba_scan.core.reuse import inline_on_cpu

Address = c_int64
_BUCKETS = 1024


def _plain(**fields: Any) -> Any:
    return type("Structure", (ctypes.Structure,), {"_fields_": [*fields.items()]})


def _structure(**fields: Any) -> Any:
    """A structure that starts, as nearly all of XLA's do, with its size and its extensions."""
    return _plain(size=c_int64, extension=Address, **fields)


Version = _structure(major=c_int, minor=c_int)
Metadata = _plain(size=c_int64, version=Version, traits=c_uint32)
Extension = _plain(size=c_int64, type=c_int, next=Address, metadata=Address)
NewError = _structure(message=ctypes.c_char_p, code=c_int)
Api = _structure(
    version=Version,
    internal=Address,
    new_error=Address,
    unused=Address * 3,
    get_stream=Address,
    also_unused=Address * 12,
    get_device=Address,
)
_Buffer = _structure(dtype=c_int, address=Address)
_Buffers = _structure(count=c_int64, types=Address, items=Address)
_Scalar = _plain(dtype=c_int, value=Address)
_Attributes = _structure(count=c_int64, types=Address, names=Address, items=Address)
CallFrame = _structure(
    api=Address,
    context=Address,
    stage=c_int,
    arguments=_Buffers,
    results=_Buffers,
    attributes=_Attributes,
)

# Ours. A call's key has the `ON_GPU` bit if it is for one, and its last buffer is the scratch.
ON_GPU = 1
Request = _plain(key=c_int64, device=c_int64, stream=Address, count=c_int64, buffers=Address)
# `absent` has a bit for each of the plan's inputs that is left out. Entries form linked lists.
_Entry = _plain(
    key=c_int64, device=c_int64, function=Address, program=Address, absent=c_int64, next=Address
)
_Shared = _plain(in_python=Address, lock=Address, buckets=Address * _BUCKETS)
_SHARED, _SYMBOL = _Shared(), "numba_scan_xla_handler"
llvm.add_symbol(_SYMBOL, ctypes.addressof(_SHARED))  # LLVM aborts if it compiles an unknown name
_ENTRIES: dict[tuple[int, int], Any] = {}  # keeps them and their plans alive


def address(in_python: int) -> int:
    """The handler's. It calls `in_python(frame, request, status)` for what it does not finish."""
    _SHARED.in_python, _SHARED.lock = in_python, locks.new()
    return c_function(build)


def enlist(request: Any, plan: Plan, absent: int) -> None:
    """Let the handler itself run the next such calls, with a `plan` that is compiled."""
    key, bucket = request.key, (request.key >> 1) % _BUCKETS
    try:
        locks.take(_SHARED.lock, True)
        if plan.compiled and (key, request.device) not in _ENTRIES:
            entry = _Entry(key, request.device, *plan.compiled, absent, _SHARED.buckets[bucket])
            _ENTRIES[key, request.device] = entry, plan
            _SHARED.buckets[bucket] = ctypes.addressof(entry)
    finally:
        locks.let_go(_SHARED.lock)


def build() -> Kernel:
    frame_at, api_at, buffer_at, scalar_at = map(viewer, (CallFrame, Api, _Buffer, _Scalar))
    request_at, entry_at, shared_at = map(viewer, (Request, _Entry, _Shared))
    PROGRAM, STREAM, SCRATCH = Slot.PROGRAM, Slot.STREAM, Slot.SCRATCH

    @inline_on_cpu
    def ask(function: int64, context: int64) -> int64:
        """XLA's answer to a query about the call's context, or -1."""
        start = new_words(4)
        query = words_at(start)
        query[0], query[1], query[2], query[3] = 32, 0, context, 0
        return -1 if call(function, (start,)) else query[3]

    @inline_on_cpu
    def list_buffers(buffers: Any, addresses: int64) -> None:
        for index in range(buffers.count):
            words_at(addresses)[index] = buffer_at(words_at(buffers.items)[index]).address

    @inline_on_cpu
    def run(entry: Any, request: Any) -> int64:
        start, buffers = new_words(FIRST_ARRAY + 64 + request.count), words_at(request.buffers)
        bindings, slot, misaligned = words_at(start), FIRST_ARRAY, 0
        for index in range(FIRST_ARRAY):
            bindings[index] = 0
        for index in range(request.count - 1):
            while slot < FIRST_ARRAY + 63 and entry.absent >> slot - FIRST_ARRAY & 1:
                bindings[slot], slot = 0, slot + 1
            bindings[slot], slot = buffers[index], slot + 1
            misaligned |= buffers[index] & 15
        bindings[PROGRAM], bindings[STREAM] = entry.program, request.stream
        bindings[SCRATCH] = buffers[request.count - 1] + ALIGNMENT - 1 & -ALIGNMENT
        return DECLINED if misaligned else call(entry.function, (start,))

    def handle(address: int64) -> int64:
        frame, shared = frame_at(address), shared_at(address_of(_SYMBOL))
        if frame.extension and call(shared.in_python, (address, 0, DECLINED)):
            return 0
        start, status = new_words(5), DECLINED
        request, api = request_at(start), api_at(frame.api)
        request.key = words_at(scalar_at(words_at(frame.attributes.items)[0]).value)[0]
        request.count = frame.arguments.count + frame.results.count
        request.buffers = new_words(request.count)
        list_buffers(frame.arguments, request.buffers)
        list_buffers(frame.results, request.buffers + 8 * frame.arguments.count)
        request.device, request.stream = -1, 0
        if request.key & ON_GPU:
            request.device = int32(ask(api.get_device, frame.context))
            request.stream = ask(api.get_stream, frame.context)
        locks.compiled_take(shared.lock, True)  # an entry never changes once it is listed
        listed = shared.buckets[(request.key >> 1) % _BUCKETS]
        locks.compiled_let_go(shared.lock)
        while listed and status == DECLINED:
            entry = entry_at(listed)
            if entry.key == request.key and entry.device == request.device and request.stream != -1:
                status = run(entry, request)
            listed = entry.next
        return call(shared.in_python, (address, start, status)) if status else 0

    return handle
