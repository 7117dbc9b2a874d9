"""Values of any type (numbers, complex numbers and tuples of them) as 32-bit words."""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.cuda.extending import intrinsic

from numba_scan.cuda.ptx.assembly import emit

WORD = ir.IntType(32)


def _width(scalar: ir.Type) -> int:
    if isinstance(scalar, ir.IntType):
        return scalar.width
    return 32 if isinstance(scalar, ir.FloatType) else 64


def _scalars(builder: ir.IRBuilder, value: ir.Value) -> Iterator[ir.Value]:
    if isinstance(value.type, ir.Aggregate):
        for index in range(len(value.type.elements)):
            yield from _scalars(builder, builder.extract_value(value, index))
    else:
        yield value


def pack(builder: ir.IRBuilder, value: ir.Value) -> list[ir.Value]:
    """The words of `value`. Each scalar in it starts at a multiple of its width, up to 32 bits."""
    words: list[ir.Value] = []
    used = 32
    for scalar in _scalars(builder, value):
        width = _width(scalar.type)
        bits = builder.bitcast(scalar, ir.IntType(width))
        used += -used % width
        if width == 64:
            high = builder.lshr(bits, bits.type(32))
            words += [builder.trunc(bits, WORD), builder.trunc(high, WORD)]
        elif used >= 32:
            words.append(builder.zext(bits, WORD))
            used = 0
        else:
            words[-1] = builder.or_(words[-1], builder.shl(builder.zext(bits, WORD), WORD(used)))
        used += width
    return words


def unpack(builder: ir.IRBuilder, words: list[ir.Value], kind: ir.Type) -> ir.Value:
    """The inverse of `pack`."""
    remaining = iter(words)
    word, used = None, 32

    def take(part: ir.Type) -> ir.Value:
        nonlocal word, used
        if isinstance(part, ir.Aggregate):
            value = part(ir.Undefined)
            for index, element in enumerate(part.elements):
                value = builder.insert_value(value, take(element), index)
            return value
        width = _width(part)
        integer = ir.IntType(width)
        used += -used % width
        if width == 64:
            low, high = (builder.zext(next(remaining), integer) for _ in range(2))
            bits = builder.or_(low, builder.shl(high, integer(32)))
        else:
            if used >= 32:
                word, used = next(remaining), 0
            bits = builder.trunc(builder.lshr(word, WORD(used)), integer)
        used += width
        return builder.bitcast(bits, part)

    return take(kind)


def _widths(kind: types.Type) -> list[int]:
    if isinstance(kind, types.BaseTuple):
        return [width for element in kind for width in _widths(element)]
    return [kind.bitwidth // 2] * 2 if isinstance(kind, types.Complex) else [kind.bitwidth]


def word_count(kind: types.Type) -> int:
    """How many words `pack` makes of a Numba type."""
    bits = 0
    for width in _widths(kind):
        bits += -bits % min(width, 32) + width
    return -(-bits // 32)


def register_count(kind: types.Type) -> int:
    """How many registers a value of a Numba type fills, unpacked."""
    return sum(-(-width // 32) for width in _widths(kind))


@intrinsic
def to_words(_: Any, value: Any) -> Any:
    """`value` as a tuple of uint32."""
    result = types.UniTuple(types.uint32, word_count(value))

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        return context.make_tuple(builder, result, pack(builder, arguments[0]))

    return result(value), generate


@intrinsic
def from_words(_: Any, words: Any, kind: Any) -> Any:
    """The value of type `kind` whose words lie at the pointer `words`."""
    result = kind.instance_type

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        places = [builder.gep(arguments[0], [WORD(i)]) for i in range(word_count(result))]
        return unpack(builder, [builder.load(p) for p in places], context.get_value_type(result))

    return result(words, kind), generate


@intrinsic
def reinterpret(_: Any, value: Any, kind: Any) -> Any:
    """The leading bits of `value`, read as type `kind`."""
    result = kind.instance_type

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        return unpack(builder, pack(builder, arguments[0]), context.get_value_type(result))

    return result(value, kind), generate


@intrinsic
def same_type(_: Any, value: Any, like: Any) -> Any:
    """`value` cast to the type of `like`, which undoes Numba's widening of integers."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        return context.cast(builder, arguments[0], value, like)

    return like(value, like), generate


@intrinsic
def shuffle(_: Any, value: Any, lane: Any) -> Any:
    """The `value` of lane `lane % 32`. Every lane must take part."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        text = "shfl.sync.idx.b32 $0, $1, $2, 31, -1;"
        words = pack(builder, arguments[0])
        moved = [emit(builder, text, [WORD], [word, arguments[1]])[0] for word in words]
        return unpack(builder, moved, arguments[0].type)

    return value(value, types.int32), generate


@intrinsic
def opaque(_: Any, value: Any) -> Any:
    """`value`, hidden from the optimiser, which would keep what it derives from it in registers."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        words = pack(builder, arguments[0])
        hidden = [emit(builder, "mov.b32 $0, $1;", [WORD], [word])[0] for word in words]
        return unpack(builder, hidden, arguments[0].type)

    return value(value), generate


@intrinsic
def blend(_: Any, plain: Any, chosen: Any, bits: Any) -> Any:
    """A tuple with the entries of `chosen` where `bits` are set, and of `plain` elsewhere."""
    if not isinstance(bits, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
        fields = range(len(plain))
        values = [builder.extract_value(arguments[bits.literal_value >> i & 1], i) for i in fields]
        return context.make_tuple(builder, plain, values)

    return plain(plain, plain, bits), generate
