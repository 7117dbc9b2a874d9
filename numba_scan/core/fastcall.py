"""Calls a C function from Python at the cost of a built-in one, which is a tenth of ctypes'."""

import ctypes
from collections.abc import Callable

from numba import int64

from numba_scan.core.host_compiler import Kernel, c_function
from numba_scan.core.pointers import address_of, call, new_words, words_at

_FASTCALL = 0x80  # CPython's METH_FASTCALL
_NAME = ctypes.create_string_buffer(b"call_with_words")


def build() -> Kernel:
    def call_with_words(_: int64, objects: int64, count: int64) -> int64:
        start = new_words(count)
        words = words_at(start)
        for index in range(count):
            words[index] = call(address_of("PyLong_AsLongLong"), (words_at(objects)[index],))
        # The function may wait for work that needs the GIL, as a launch into a full queue does.
        state = call(address_of("PyEval_SaveThread"), ())
        result = call(words[0], (start + 8,))
        call(address_of("PyEval_RestoreThread"), (state,))
        return call(address_of("PyLong_FromLongLong"), (result,))

    return call_with_words


def caller() -> Callable[..., int]:
    """The built-in `(address, *words)`, which calls that C function with an array of `words`."""
    definition = (ctypes.c_size_t * 4)(ctypes.addressof(_NAME), c_function(build), _FASTCALL, 0)
    prototype = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    # That `PyMethodDef` must outlive the function, so it is also the function's `self`.
    return prototype(("PyCFunction_NewEx", ctypes.pythonapi))(definition, definition, None)
