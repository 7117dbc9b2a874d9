"""Values of any type (numbers, complex numbers and tuples of them) as 32-bit words."""

from collections.abc import Iterator

from llvmlite import ir
from numba import int32, types

from numba_scan.core.lowering import Code, Kind
from numba_scan.cuda.ptx.assembly import emit, intrinsic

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


@intrinsic(lambda value: types.UniTuple(types.uint32, word_count(value)))
def to_words(code: Code, value: ir.Value) -> ir.Value:
    """`value` as a tuple of uint32."""
    return code.as_result(pack(code.builder, value))


@intrinsic(lambda words, kind: kind)
def from_words(code: Code, words: ir.Value, kind: Kind) -> ir.Value:
    """The value of type `kind` whose words lie at the pointer `words`."""
    pointers = [code.builder.gep(words, [WORD(index)]) for index in range(word_count(kind))]
    return unpack(code.builder, [code.builder.load(each) for each in pointers], code.llvm(kind))


@intrinsic(lambda value, kind: kind)
def reinterpret(code: Code, value: ir.Value, kind: Kind) -> ir.Value:
    """The leading bits of `value`, read as type `kind`."""
    return unpack(code.builder, pack(code.builder, value), code.llvm(kind))


@intrinsic(lambda value, like: like)
def same_type(code: Code, value: ir.Value, like: ir.Value) -> ir.Value:
    """`value` cast to the type of `like`, which undoes Numba's widening of integers."""
    return code.context.cast(code.builder, value, code.types["value"], code.result)


def _each_word(builder: ir.IRBuilder, text: str, value: ir.Value, *others: ir.Value) -> ir.Value:
    words = [emit(builder, text, [WORD], [word, *others])[0] for word in pack(builder, value)]
    return unpack(builder, words, value.type)


@intrinsic(lambda value: value)
def shuffle(code: Code, value: ir.Value, lane: int32) -> ir.Value:
    """The `value` of lane `lane % 32`. Every lane must take part."""
    return _each_word(code.builder, "shfl.sync.idx.b32 $0, $1, $2, 31, -1;", value, lane)


@intrinsic(lambda value: value)
def opaque(code: Code, value: ir.Value) -> ir.Value:
    """`value`, hidden from the optimiser, which would keep what it derives from it in registers."""
    return _each_word(code.builder, "mov.b32 $0, $1;", value)


@intrinsic(lambda plain: plain)
def blend(code: Code, plain: ir.Value, chosen: ir.Value, bits: int) -> ir.Value:
    """A tuple with the entries of `chosen` where `bits` are set, and of `plain` elsewhere."""
    pairs = zip(code.members(plain), code.members(chosen), strict=True)
    return code.as_result([pair[bits >> field & 1] for field, pair in enumerate(pairs)])
