"""Registers, shared memory and global memory, for values of any type.

Numba's own arrays cannot hold tuples, and index with 64-bit wrap-around arithmetic. These
functions return bare pointers, which index like C's.
"""

import itertools
from typing import Any

from llvmlite import ir
from numba import int32, int64, types, uint32
from numba.cuda import cgutils

from numba_scan.core.lowering import Code, Kind
from numba_scan.cuda.ptx.assembly import emit, intrinsic
from numba_scan.cuda.ptx.words import WORD, pack, unpack
from numba_scan.operators.casts import POSITION_TYPES

_GLOBAL, _SHARED = 1, 3  # NVVM's address spaces
_serial = itertools.count()


@intrinsic(lambda kind: types.CPointer(kind))
def registers(code: Code, kind: Kind, count: int) -> ir.Value:
    """An array for one thread. It stays in registers if every index is known when compiling."""
    with code.builder.goto_entry_block():
        array = code.builder.alloca(ir.ArrayType(code.llvm(kind), count))
    return code.builder.gep(array, [WORD(0), WORD(0)])


@intrinsic(lambda kind: types.CPointer(kind))
def shared(code: Code, kind: Kind, count: int) -> ir.Value:
    """An array for one block, aligned to 16. A count of 0 gives the launch's dynamic memory."""
    array = ir.ArrayType(code.llvm(kind), count)
    variable = ir.GlobalVariable(code.builder.module, array, f"shared_{next(_serial)}", _SHARED)
    variable.align = 16
    if count:
        variable.initializer = array(ir.Undefined)
        variable.linkage = "weak_odr"  # in a user's kernel, Numba may link a module twice
    return code.builder.addrspacecast(variable, code.llvm(code.result))


@intrinsic(lambda pointer: pointer)
def offset(code: Code, pointer: ir.Value, count: int32) -> ir.Value:
    """The pointer to `pointer[count]`."""
    return code.builder.gep(pointer, [count], inbounds=True)


@intrinsic(lambda memory, start, kind: types.CPointer(kind))
def shared_view(code: Code, memory: ir.Value, start: int32, kind: Kind) -> ir.Value:
    """An array of `kind` that begins `start` bytes into the shared array `memory`."""
    first = code.builder.bitcast(memory, ir.IntType(8).as_pointer())
    moved = code.builder.gep(first, [start], inbounds=True)
    return code.builder.bitcast(moved, code.llvm(code.result))


@intrinsic()
def copy_to_shared(code: Code, pointer: ir.Value, address: int64) -> None:
    """Start copying 16 aligned bytes from a global `address`, past the registers. Needs sm_80."""
    target = code.builder.addrspacecast(pointer, pointer.type.pointee.as_pointer(_SHARED))
    operands = [code.builder.ptrtoint(target, WORD), address]
    emit(code.builder, "cp.async.cg.shared.global [$0], [$1], 16;", [], operands)


def _shared_atomic(operation: str) -> Any:
    @intrinsic(lambda array: array.dtype)
    def shared_atomic(code: Code, array: ir.Value, index: int32, value: ir.Value) -> ir.Value:
        element = code.builder.gep(array, [index], inbounds=True)
        value = code.context.cast(code.builder, value, code.types["value"], code.result)
        return code.builder.atomic_rmw(operation, element, value, "monotonic")

    return shared_atomic


# `shared_add(array, index, value)` updates `array[index]` atomically, and returns what it held.
shared_add = _shared_atomic("add")
shared_or = _shared_atomic("or")
shared_max = _shared_atomic("max")
shared_unsigned_max = _shared_atomic("umax")


@intrinsic(lambda array: array.dtype)
def shared_claim(code: Code, array: ir.Value, index: int32, value: uint32) -> ir.Value:
    """Set `array[index]` to `value` if it is 0, atomically. Returns what it holds afterwards."""
    builder, element = code.builder, code.builder.gep(array, [index], inbounds=True)
    address = builder.ptrtoint(builder.addrspacecast(element, WORD.as_pointer(_SHARED)), WORD)
    text = (
        "{ .reg .pred p; .reg .b32 t; ld.volatile.shared.u32 t, [$1]; setp.eq.u32 p, t, 0; "
        "@p atom.shared.cas.b32 t, [$1], 0, $2; setp.eq.u32 p, t, 0; selp.b32 $0, $2, t, p; }"
    )
    return emit(builder, text, [WORD], [address, value])[0]


def _global_pointer(builder: ir.IRBuilder, address: ir.Value, element: ir.Type) -> ir.Value:
    return builder.inttoptr(address, element.as_pointer(_GLOBAL))


@intrinsic(lambda address, kind: types.Array(kind, 1, "C"))
def atomic_reference(code: Code, address: int64, kind: Kind) -> ir.Value:
    """The global memory at `address` as an array of one element, for `cuda.atomic`."""
    context, builder, element = code.context, code.builder, code.llvm(kind)
    data = builder.addrspacecast(_global_pointer(builder, address, element), element.as_pointer())
    size = context.get_constant(types.intp, kind.bitwidth // 8)
    array = context.make_array(code.result)(context, builder)
    context.populate_array(
        array, data=data, shape=[size.type(1)], strides=[size], itemsize=size, meminfo=None
    )
    return array._getvalue()


@intrinsic()
def global_add(code: Code, address: int64, value: ir.Value) -> None:
    """Add an integer of 32 or 64 bits atomically, with no reply from memory.

    `cuda.atomic.add` compiles to the same if its result is unused, but not where a fence follows.
    """
    text = f"red.relaxed.gpu.global.add.u{value.type.width} [$0], $1;"
    emit(code.builder, text, [], [address, value])


# Loads and stores of global memory. Each moves a number, or a tuple of integers that fills 16
# bytes, at an address that is a multiple of its size.


def size_of(kind: types.Type) -> int:
    if isinstance(kind, types.UniTuple):
        return kind.count * size_of(kind.dtype)
    return kind.bitwidth // 8


def _operands(size: int, first: int) -> tuple[str, str, list[ir.Type]]:
    """The type suffix, the register list and the register types of an access of 1 to 16 bytes."""
    if size == 16:
        return "v4.u32", "{" + ", ".join(f"${first + i}" for i in range(4)) + "}", [WORD] * 4
    return f"u{8 * size}", f"${first}", [ir.IntType(64) if size == 8 else WORD]


def _from_registers(builder: ir.IRBuilder, registers: list[ir.Value], kind: ir.Type) -> ir.Value:
    return registers[0] if registers[0].type == kind else unpack(builder, registers, kind)


def _to_registers(builder: ir.IRBuilder, value: ir.Value) -> list[ir.Value]:
    return [value] if value.type == ir.IntType(64) else pack(builder, value)


def emit_load(code: Code, address: ir.Value, kind: Kind, qualifiers: str = "") -> ir.Value:
    builder, element = code.builder, code.llvm(kind)
    if kind in POSITION_TYPES.values():
        return builder.trunc(builder.udiv(address, address.type(size_of(kind))), element)
    if not qualifiers and not isinstance(kind, types.UniTuple):  # the optimiser understands this
        return builder.load(_global_pointer(builder, address, element), align=size_of(kind))
    suffix, names, outputs = _operands(size_of(kind), 0)
    text = f"ld{qualifiers or '.global'}.{suffix} {names}, [${len(outputs)}];"
    return _from_registers(builder, emit(builder, text, outputs, [address]), element)


def _store(
    code: Code, address: ir.Value, value: ir.Value, kind: Kind, qualifiers: str = ""
) -> None:
    builder = code.builder
    if not qualifiers and not isinstance(kind, types.UniTuple):
        builder.store(value, _global_pointer(builder, address, value.type), align=size_of(kind))
        return
    suffix, names, _ = _operands(size_of(kind), 1)
    text = f"st{qualifiers or '.global'}.{suffix} [$0], {names};"
    emit(builder, text, [], [address, *_to_registers(builder, value)])


def _loader(qualifiers: str = "") -> Any:
    @intrinsic(lambda address, kind: kind)
    def load(code: Code, address: int64, kind: Kind) -> ir.Value:
        return emit_load(code, address, kind, qualifiers)

    return load


def _storer(qualifiers: str = "") -> Any:
    @intrinsic()
    def store(code: Code, address: int64, value: ir.Value) -> None:
        _store(code, address, value, code.types["value"], qualifiers)

    return store


load, store = _loader(), _storer()
# For integers that are read only once, and so should not displace others from the caches.
load_once = _loader(".global.L1::no_allocate")
# For integers that another block may be using meanwhile. A plain load could be hoisted, or stale.
load_relaxed = _loader(".relaxed.gpu.global")
store_relaxed = _storer(".relaxed.gpu.global")


@intrinsic(lambda wanted, address, otherwise: otherwise)
def load_if(code: Code, wanted: types.boolean, address: int64, otherwise: ir.Value) -> ir.Value:
    """The value at `address` if `wanted`, or else `otherwise`.

    It needs no branch, which would keep a thread's loads from being in flight together.
    """
    suffix, names, outputs = _operands(size_of(code.result), 0)
    builder, count = code.builder, len(outputs)
    moves = "".join(f"mov.b{kind.width} ${n}, ${count + 2 + n}; " for n, kind in enumerate(outputs))
    text = (
        f"{{ .reg .pred p; .reg .b64 a; setp.ne.u32 p, ${count}, 0; "
        f"mov.b64 a, ${count + 1}; {moves}@p ld.global.{suffix} {names}, [a]; }}"
    )
    inputs = [builder.zext(wanted, WORD), address, *_to_registers(builder, otherwise)]
    return _from_registers(builder, emit(builder, text, outputs, inputs), otherwise.type)


@intrinsic()
def store_if(code: Code, wanted: types.boolean, address: int64, value: ir.Value) -> None:
    """`store(address, value)` if `wanted`, likewise with no branch."""
    suffix, names, _ = _operands(size_of(code.types["value"]), 2)
    text = f"{{ .reg .pred p; setp.ne.u32 p, $0, 0; @p st.global.{suffix} [$1], {names}; }}"
    inputs = [code.builder.zext(wanted, WORD), address, *_to_registers(code.builder, value)]
    emit(code.builder, text, [], inputs)


# A scan of several arrays works on tuples. The functions below take one address for each array.


@intrinsic(lambda addresses: types.UniTuple(int64, len(addresses)))
def advance(code: Code, addresses: ir.Value, strides: ir.Value, count: int64) -> ir.Value:
    """Each address moved on by `count` times its stride."""
    builder = code.builder
    pairs = zip(code.members(addresses), code.members(strides), strict=True)
    return code.as_result([builder.add(start, builder.mul(step, count)) for start, step in pairs])


@intrinsic(lambda addresses, kinds: kinds)
def load_each(code: Code, addresses: ir.Value, kinds: Kind) -> ir.Value:
    """One element of each array, as a tuple of type `kinds`."""
    pairs = zip(code.members(addresses), kinds, strict=True)
    return code.as_result([emit_load(code, address, kind) for address, kind in pairs])


@intrinsic()
def store_each(code: Code, addresses: ir.Value, values: ir.Value) -> None:
    """The inverse of `load_each`."""
    members = code.members(addresses), code.members(values), code.types["values"]
    for address, value, kind in zip(*members, strict=True):
        _store(code, address, value, kind)


def _vector_operands(size: int, first: int) -> tuple[str, str]:
    """The type suffix and the register list of an access of 1 to 16 bytes."""
    if size <= 4:
        return f"u{8 * size}", f"${first}"
    names = ", ".join(f"${first + index}" for index in range(size // 4))
    return f"v{size // 4}.u32", f"{{{names}}}"


@intrinsic()
def load_vectors(
    code: Code,
    addresses: ir.Value,
    tuples: ir.Value,
    count: int,
    skipped: int,
    cached: int,
    policy: ir.Value,
) -> None:
    """Fill `tuples[:count]` with one load from each array, of at most 16 aligned bytes.

    The data bypasses L1 unless `cached`. An array whose bit is set in `skipped` is not read.
    `policy` is None, or one for L2.
    """
    builder, has_policy = code.builder, code.types["policy"] != types.none
    hints = ".L1::no_allocate" * (not cached) + ".L2::cache_hint" * has_policy
    for field, kind in enumerate(code.types["tuples"].dtype):
        if skipped >> field & 1:
            continue
        address, size = builder.extract_value(addresses, field), count * kind.bitwidth // 8
        if kind in POSITION_TYPES.values():
            first = emit_load(code, address, kind)
            values = [builder.add(first, first.type(index)) for index in range(count)]
        else:
            (suffix, names), outputs = _vector_operands(size, 0), [WORD] * -(-size // 4)
            operands = f"{names}, [${len(outputs)}]" + f", ${len(outputs) + 1}" * has_policy
            inputs = [address] + [policy] * has_policy
            words = emit(builder, f"ld.global{hints}.{suffix} {operands};", outputs, inputs)
            values = code.members(unpack(builder, words, ir.ArrayType(code.llvm(kind), count)))
        for index, value in enumerate(values):
            builder.store(value, builder.gep(tuples, [WORD(index), WORD(field)]))


@intrinsic()
def store_vectors(code: Code, addresses: ir.Value, tuples: ir.Value, count: int) -> None:
    """The inverse of `load_vectors`. L2 evicts the data first, and keeps what was prefetched."""
    builder = code.builder
    for field, kind in enumerate(code.types["tuples"].dtype):
        values = [builder.load(builder.gep(tuples, [WORD(n), WORD(field)])) for n in range(count)]
        words = pack(builder, cgutils.pack_array(builder, values))
        suffix, names = _vector_operands(count * kind.bitwidth // 8, 1)
        address = builder.extract_value(addresses, field)
        emit(builder, f"st.global.cs.{suffix} [$0], {names};", [], [address, *words])
