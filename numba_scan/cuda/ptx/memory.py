"""Registers, shared memory and global memory, for values of any type.

Numba's own arrays cannot hold tuples, and index with 64-bit wrap-around arithmetic. These
functions return bare pointers, which index like C's.
"""

import itertools
from typing import Any

from llvmlite import ir
from numba import types
from numba.cuda import cgutils
from numba.cuda.extending import intrinsic

from numba_scan.cuda.ptx.assembly import emit
from numba_scan.cuda.ptx.words import WORD, pack, unpack

_GLOBAL, _SHARED = 1, 3  # NVVM's address spaces
_serial = itertools.count()


@intrinsic
def registers(_: Any, kind: Any, count: Any) -> Any:
    """An array for one thread. It stays in registers if every index is known when compiling."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: ir.IRBuilder, *_: Any) -> ir.Value:
        element = context.get_value_type(kind.instance_type)
        with builder.goto_entry_block():
            array = builder.alloca(ir.ArrayType(element, count.literal_value))
        return builder.gep(array, [WORD(0), WORD(0)])

    return types.CPointer(kind.instance_type)(kind, count), generate


@intrinsic
def shared(_: Any, kind: Any, count: Any) -> Any:
    """An array for one block, aligned to 16. A count of 0 gives the launch's dynamic memory."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: ir.IRBuilder, *_: Any) -> ir.Value:
        element = context.get_value_type(kind.instance_type)
        array = ir.ArrayType(element, count.literal_value)
        variable = ir.GlobalVariable(builder.module, array, f"shared_{next(_serial)}", _SHARED)
        variable.align = 16
        if count.literal_value:
            variable.initializer = array(ir.Undefined)
            variable.linkage = "weak_odr"  # in a user's kernel, Numba may link a module twice
        return builder.addrspacecast(variable, element.as_pointer())

    return types.CPointer(kind.instance_type)(kind, count), generate


@intrinsic
def offset(_: Any, pointer: Any, count: Any) -> Any:
    """The pointer to `pointer[count]`."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        return builder.gep(arguments[0], [arguments[1]], inbounds=True)

    return pointer(pointer, types.int32), generate


@intrinsic
def shared_view(_: Any, memory: Any, start: Any, kind: Any) -> Any:
    """An array of `kind` that begins `start` bytes into the shared array `memory`."""
    result = types.CPointer(kind.instance_type)

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        first = builder.bitcast(arguments[0], ir.IntType(8).as_pointer())
        moved = builder.gep(first, [arguments[1]], inbounds=True)
        return builder.bitcast(moved, context.get_value_type(result))

    return result(memory, types.int32, kind), generate


@intrinsic
def copy_to_shared(_: Any, pointer: Any, address: Any) -> Any:
    """Start copying 16 aligned bytes from a global `address`, past the registers. Needs sm_80."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        place = builder.addrspacecast(arguments[0], arguments[0].type.pointee.as_pointer(_SHARED))
        operands = [builder.ptrtoint(place, WORD), arguments[1]]
        emit(builder, "cp.async.cg.shared.global [$0], [$1], 16;", [], operands)
        return context.get_dummy_value()

    return types.void(pointer, types.int64), generate


def _shared_atomic(operation: str) -> Any:
    def define(_: Any, array: Any, index: Any, value: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
            element = builder.gep(arguments[0], [arguments[1]], inbounds=True)
            return builder.atomic_rmw(operation, element, arguments[2], "monotonic")

        return array.dtype(array, types.int32, array.dtype), generate

    define.__name__ = f"shared_{operation}"
    return intrinsic(define)


# `shared_add(array, index, value)` updates `array[index]` atomically, and returns what it held.
shared_add = _shared_atomic("add")
shared_or = _shared_atomic("or")
shared_max = _shared_atomic("max")
shared_unsigned_max = _shared_atomic("umax")


def _global_pointer(builder: ir.IRBuilder, address: ir.Value, element: ir.Type) -> ir.Value:
    return builder.inttoptr(address, element.as_pointer(_GLOBAL))


@intrinsic
def atomic_reference(_: Any, address: Any, kind: Any) -> Any:
    """The global memory at `address` as an array of one element, for `cuda.atomic`."""
    result = types.Array(kind.instance_type, 1, "C")

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        element = context.get_data_type(result.dtype)
        pointer = _global_pointer(builder, arguments[0], element)
        size = context.get_constant(types.intp, result.dtype.bitwidth // 8)
        array = context.make_array(result)(context, builder)
        data = builder.addrspacecast(pointer, element.as_pointer())
        context.populate_array(
            array, data=data, shape=[size.type(1)], strides=[size], itemsize=size, meminfo=None
        )
        return array._getvalue()

    return result(types.int64, kind), generate


# Loads and stores of global memory. Each moves a number, or a tuple of integers that fills 16
# bytes, at an address that is a multiple of its size.


def _size(kind: types.Type) -> int:
    if isinstance(kind, types.UniTuple):
        return kind.count * _size(kind.dtype)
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


def _emit_load(
    context: Any, builder: ir.IRBuilder, address: ir.Value, kind: types.Type, qualifiers: str = ""
) -> ir.Value:
    element = context.get_value_type(kind)
    if not qualifiers and not isinstance(kind, types.UniTuple):  # the optimiser understands this
        return builder.load(_global_pointer(builder, address, element), align=_size(kind))
    suffix, names, outputs = _operands(_size(kind), 0)
    text = f"ld{qualifiers or '.global'}.{suffix} {names}, [${len(outputs)}];"
    return _from_registers(builder, emit(builder, text, outputs, [address]), element)


def _emit_store(
    builder: ir.IRBuilder,
    address: ir.Value,
    value: ir.Value,
    kind: types.Type,
    qualifiers: str = "",
) -> None:
    if not qualifiers and not isinstance(kind, types.UniTuple):
        builder.store(value, _global_pointer(builder, address, value.type), align=_size(kind))
        return
    suffix, names, _ = _operands(_size(kind), 1)
    text = f"st{qualifiers or '.global'}.{suffix} [$0], {names};"
    emit(builder, text, [], [address, *_to_registers(builder, value)])


def _loader(qualifiers: str = "") -> Any:
    def define(_: Any, address: Any, kind: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
            return _emit_load(context, builder, arguments[0], kind.instance_type, qualifiers)

        return kind.instance_type(types.int64, kind), generate

    return intrinsic(define)


def _storer(qualifiers: str = "") -> Any:
    def define(_: Any, address: Any, value: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
            _emit_store(builder, arguments[0], arguments[1], value, qualifiers)
            return context.get_dummy_value()

        return types.void(types.int64, value), generate

    return intrinsic(define)


load = _loader()  # load(address, kind)
store = _storer()  # store(address, value), in the value's own type
# For integers that are read only once, and so should not displace others from the caches.
load_once = _loader(".global.L1::no_allocate")
# For integers that another block may be using meanwhile. A plain load could be hoisted, or stale.
load_relaxed = _loader(".relaxed.gpu.global")
store_relaxed = _storer(".relaxed.gpu.global")


@intrinsic
def load_if(_: Any, wanted: Any, address: Any, otherwise: Any) -> Any:
    """The value at `address` if `wanted`, or else `otherwise`.

    It needs no branch, which would keep a thread's loads from being in flight together.
    """

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        suffix, names, outputs = _operands(_size(otherwise), 0)
        count = len(outputs)
        moves = "".join(
            f"mov.b{kind.width} ${index}, ${count + 2 + index}; "
            for index, kind in enumerate(outputs)
        )
        text = (
            f"{{ .reg .pred p; .reg .b64 a; setp.ne.u32 p, ${count}, 0; "
            f"mov.b64 a, ${count + 1}; {moves}@p ld.global.{suffix} {names}, [a]; }}"
        )
        flag = builder.zext(arguments[0], WORD)
        inputs = [flag, arguments[1], *_to_registers(builder, arguments[2])]
        return _from_registers(builder, emit(builder, text, outputs, inputs), arguments[2].type)

    return otherwise(types.boolean, types.int64, otherwise), generate


@intrinsic
def store_if(_: Any, wanted: Any, address: Any, value: Any) -> Any:
    """`store(address, value)` if `wanted`, likewise with no branch."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        suffix, names, _ = _operands(_size(value), 2)
        text = f"{{ .reg .pred p; setp.ne.u32 p, $0, 0; @p st.global.{suffix} [$1], {names}; }}"
        flag = builder.zext(arguments[0], WORD)
        emit(builder, text, [], [flag, arguments[1], *_to_registers(builder, arguments[2])])
        return context.get_dummy_value()

    return types.void(types.boolean, types.int64, value), generate


# A scan of several arrays works on tuples. The functions below take one address for each array.


@intrinsic
def advance(_: Any, addresses: Any, strides: Any, count: Any) -> Any:
    """Each address moved on by `count` times its stride."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        starts, steps = (cgutils.unpack_tuple(builder, part) for part in arguments[:2])
        pairs = zip(starts, steps, strict=True)
        moved = [builder.add(start, builder.mul(step, arguments[2])) for start, step in pairs]
        return context.make_tuple(builder, addresses, moved)

    return addresses(addresses, addresses, types.int64), generate


@intrinsic
def load_each(_: Any, addresses: Any, kinds: Any) -> Any:
    """One element of each array, as a tuple of type `kinds`."""
    result = kinds.instance_type

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        pairs = zip(cgutils.unpack_tuple(builder, arguments[0]), result, strict=True)
        values = [_emit_load(context, builder, address, kind) for address, kind in pairs]
        return context.make_tuple(builder, result, values)

    return result(addresses, kinds), generate


@intrinsic
def store_each(_: Any, addresses: Any, values: Any) -> Any:
    """The inverse of `load_each`."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        places, parts = (cgutils.unpack_tuple(builder, part) for part in arguments)
        for address, part, kind in zip(places, parts, values, strict=True):
            _emit_store(builder, address, part, kind)
        return context.get_dummy_value()

    return types.void(addresses, values), generate


def _vector_operands(size: int, first: int) -> tuple[str, str]:
    """The type suffix and the register list of an access of 1 to 16 bytes."""
    if size <= 4:
        return f"u{8 * size}", f"${first}"
    names = ", ".join(f"${first + index}" for index in range(size // 4))
    return f"v{size // 4}.u32", f"{{{names}}}"


@intrinsic
def load_vectors(
    _: Any, addresses: Any, tuples: Any, count: Any, skipped: Any, cached: Any, policy: Any
) -> Any:
    """Fill `tuples[:count]` with one load from each array, of at most 16 aligned bytes.

    The data bypasses L1 unless `cached`. An array whose bit is set in `skipped` is not read.
    `policy` is None, or one for L2.
    """
    if not all(isinstance(constant, types.IntegerLiteral) for constant in (count, skipped, cached)):
        return None

    has_policy = policy != types.none

    def read(context: Any, builder: ir.IRBuilder, inputs: list[ir.Value], kind: Any) -> Any:
        size = count.literal_value * kind.bitwidth // 8
        suffix, names = _vector_operands(size, 0)
        outputs = [WORD] * -(-size // 4)
        hints = ".L1::no_allocate" * (not cached.literal_value) + ".L2::cache_hint" * has_policy
        operands = f"{names}, [${len(outputs)}]" + f", ${len(outputs) + 1}" * has_policy
        vector = ir.ArrayType(context.get_value_type(kind), count.literal_value)
        words = emit(builder, f"ld.global{hints}.{suffix} {operands};", outputs, inputs)
        return cgutils.unpack_tuple(builder, unpack(builder, words, vector))

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        for field, kind in enumerate(tuples.dtype):
            if skipped.literal_value >> field & 1:
                continue
            inputs = [builder.extract_value(arguments[0], field)] + [arguments[5]] * has_policy
            for index, value in enumerate(read(context, builder, inputs, kind)):
                builder.store(value, builder.gep(arguments[1], [WORD(index), WORD(field)]))
        return context.get_dummy_value()

    return types.void(addresses, tuples, count, skipped, cached, policy), generate


@intrinsic
def store_vectors(_: Any, addresses: Any, tuples: Any, count: Any) -> Any:
    """The inverse of `load_vectors`. L2 evicts the data first, and keeps what was prefetched."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        for field, kind in enumerate(tuples.dtype):
            values = [
                builder.load(builder.gep(arguments[1], [WORD(index), WORD(field)]))
                for index in range(count.literal_value)
            ]
            words = pack(builder, cgutils.pack_array(builder, values))
            suffix, names = _vector_operands(len(values) * kind.bitwidth // 8, 1)
            address = builder.extract_value(arguments[0], field)
            emit(builder, f"st.global.cs.{suffix} [$0], {names};", [], [address, *words])
        return context.get_dummy_value()

    return types.void(addresses, tuples, count), generate
