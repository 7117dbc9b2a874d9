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
        return builder.addrspacecast(variable, element.as_pointer())

    return types.CPointer(kind.instance_type)(kind, count), generate


@intrinsic
def offset(_: Any, pointer: Any, count: Any) -> Any:
    """The pointer to `pointer[count]`."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        return builder.gep(arguments[0], [arguments[1]], inbounds=True)

    return pointer(pointer, types.int32), generate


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


def _emit_load(context: Any, builder: ir.IRBuilder, address: ir.Value, kind: Any) -> ir.Value:
    element = context.get_value_type(kind)
    return builder.load(_global_pointer(builder, address, element), align=kind.bitwidth // 8)


def _emit_store(builder: ir.IRBuilder, address: ir.Value, value: ir.Value, kind: Any) -> None:
    builder.store(value, _global_pointer(builder, address, value.type), align=kind.bitwidth // 8)


@intrinsic
def load(_: Any, address: Any, kind: Any) -> Any:
    """The number of type `kind` at a global `address`, which is a multiple of its size."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return _emit_load(context, builder, arguments[0], signature.return_type)

    return kind.instance_type(types.int64, kind), generate


@intrinsic
def store(_: Any, address: Any, value: Any) -> Any:
    """Write a number, in its own type, to a global `address`."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        _emit_store(builder, arguments[0], arguments[1], value)
        return context.get_dummy_value()

    return types.void(types.int64, value), generate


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
