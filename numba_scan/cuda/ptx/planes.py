"""Several arrays in shared memory, each in a *plane* of its own, with one index for all.

A vector of any of them can then be moved whole, and is never taken apart in registers. In every
function, an array whose bit is set in `skipped` is left out.
"""

from typing import Any

from llvmlite import ir
from numba import int32, types

from numba_scan.core.lowering import Code, Kind
from numba_scan.cuda.ptx.assembly import intrinsic
from numba_scan.cuda.ptx.memory import emit_load, size_of
from numba_scan.cuda.ptx.words import WORD, pack, unpack


def plane_sizes(kinds: Kind, count: int, skipped: int = 0) -> list[int]:
    """The bytes of each plane, if it has `count` elements."""
    sizes = [-(-count * size_of(kind) // 16) * 16 for kind in kinds]
    return [0 if skipped >> field & 1 else size for field, size in enumerate(sizes)]


def vectors_of(kinds: Kind, count: int) -> Any:
    """The type of a tuple that has the bits of `count` elements of each array."""

    def bits(size: int) -> Any:
        return types.UniTuple(types.uint32, 4) if size == 16 else types.Integer(f"uint{8 * size}")

    return kinds if count == 1 else types.Tuple([bits(count * size_of(kind)) for kind in kinds])


@intrinsic(lambda memory, kinds: types.Tuple([types.CPointer(kind) for kind in kinds]))
def planes_in(code: Code, memory: ir.Value, kinds: Kind, count: int, skipped: int) -> ir.Value:
    """A pointer to each plane, if they lie one after another in the bytes at `memory`."""
    sizes, builder = plane_sizes(kinds, count, skipped), code.builder
    starts = [builder.gep(memory, [WORD(sum(sizes[:field]))]) for field in range(len(kinds))]
    return code.as_result(list(map(builder.bitcast, starts, map(code.llvm, code.result))))


def _pointer(code: Code, plane: ir.Value, index: ir.Value, kind: Kind) -> ir.Value:
    """LLVM moves 16 bytes in one instruction only if their type is one of its own vectors."""
    whole = ir.VectorType(WORD, 4) if isinstance(kind, types.UniTuple) else code.llvm(kind)
    return code.builder.bitcast(code.builder.gep(plane, [index], inbounds=True), whole.as_pointer())


@intrinsic(lambda planes, index, kinds: kinds)
def read_planes(code: Code, planes: ir.Value, index: int32, kinds: Kind, skipped: int) -> ir.Value:
    """What starts at element `index` of each plane, as a tuple of type `kinds`."""
    builder, values = code.builder, []
    for field, (plane, kind) in enumerate(zip(code.members(planes), kinds, strict=True)):
        if skipped >> field & 1:
            values.append(code.llvm(kind)(None))
            continue
        value = builder.load(_pointer(code, plane, index, kind), align=size_of(kind))
        if isinstance(kind, types.UniTuple):
            words = [builder.extract_element(value, WORD(word)) for word in range(4)]
            value = unpack(builder, words, code.llvm(kind))
        values.append(value)
    return code.as_result(values)


@intrinsic()
def write_planes(
    code: Code, planes: ir.Value, index: int32, values: ir.Value, skipped: int
) -> None:
    """The inverse of `read_planes`."""
    builder = code.builder
    members = code.members(planes), code.members(values), code.types["values"]
    for field, (plane, value, kind) in enumerate(zip(*members, strict=True)):
        if skipped >> field & 1:
            continue
        if isinstance(kind, types.UniTuple):
            words, value = pack(builder, value), ir.VectorType(WORD, 4)(ir.Undefined)
            for number, word in enumerate(words):
                value = builder.insert_element(value, word, WORD(number))
        builder.store(value, _pointer(code, plane, index, kind), align=size_of(kind))


@intrinsic(lambda addresses, kinds: kinds)
def load_for_planes(
    code: Code, addresses: ir.Value, kinds: Kind, skipped: int, hints: str
) -> ir.Value:
    """`load_each`, with no load of an array that is left out."""
    pairs = enumerate(zip(code.members(addresses), kinds, strict=True))
    return code.as_result(
        [
            code.llvm(kind)(None) if skipped >> field & 1 else emit_load(code, address, kind, hints)
            for field, (address, kind) in pairs
        ]
    )
