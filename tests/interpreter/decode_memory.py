"""Decodes loads, stores, atomics, fences and address conversions."""

import re

from tests.interpreter import state
from tests.interpreter.assembler import TYPES, Symbol
from tests.interpreter.decode_arithmetic import compute, rule, type_fields
from tests.interpreter.errors import UnsupportedPtxError
from tests.interpreter.parser import split_list

# Constants live in global memory, and the parameters of a call in local memory.
SPACES = {
    "global": state.GLOBAL,
    "const": state.GLOBAL,
    "shared": state.SHARED,
    "shared::cta": state.SHARED,
    "local": state.LOCAL,
    "param": state.LOCAL,
    "param::entry": state.LOCAL,
    "param::func": state.LOCAL,
}
UPDATES = {
    "exch": state.ASSIGN,
    "add": state.ADD,
    "min": state.MIN,
    "max": state.MAX,
    "and": state.AND,
    "or": state.OR,
    "xor": state.XOR,
    "inc": state.INCREMENT,
    "dec": state.DECREMENT,
    "cas": state.COMPARE_AND_SWAP,
}
_SCOPES = {"cta": state.BLOCK_SCOPE, "gl": state.GPU_SCOPE}
_SCOPES |= {"gpu": state.GPU_SCOPE, "sys": state.GPU_SCOPE}
_VECTORS = {"v2": 2, "v4": 4, "v8": 8}
_STRONG = {"volatile", "relaxed", "acquire", "release", "acq_rel"}
_HINT = re.compile(
    r"weak|nc|ca|cg|cs|lu|cv|wb|wt|noftz|L1::no_allocate|L2::(64|128|256)B|L2::cache_hint"
    r"|L[12]::evict_(normal|unchanged|first|last)"
)


def _address(assembler, text):
    """The base's row, the offset and the variable, if there is one, of `[base+offset]`."""
    match = re.fullmatch(r"\[([^+\-\]]+)\+?(-?\w+)?\]", text)
    if not match:
        raise UnsupportedPtxError(f"unknown address {text}")
    offset, symbol = int(match[2] or "0", 0), assembler.scope.get(match[1])
    if not isinstance(symbol, Symbol):
        return assembler.source(match[1]), offset, None
    base = symbol.address if symbol.space == "argument" else assembler.number(symbol.address)
    return base, offset, symbol


def _access_fields(assembler, modifiers, type_name, allowed=()):
    """Check an access's modifiers, emit the fence that a release implies, and describe it."""
    if type_name not in TYPES:
        raise UnsupportedPtxError(f"unknown type .{type_name}")
    fields = {"space": state.GENERIC, "count": 1, "flags": 0, **type_fields(type_name)}
    scope = state.GPU_SCOPE
    for modifier in modifiers:
        if modifier in SPACES:
            fields["space"] = SPACES[modifier]
        elif modifier in _VECTORS:
            fields["count"] = _VECTORS[modifier]
        elif modifier in _SCOPES:
            scope = _SCOPES[modifier]
        elif modifier in _STRONG:
            fields["flags"] = state.STRONG
        elif modifier not in allowed and not _HINT.fullmatch(modifier):
            raise UnsupportedPtxError(f"unknown modifier .{modifier}")
    if "release" in modifiers or "acq_rel" in modifiers:
        assembler.emit(state.FENCE, mode=scope)
    return fields


def _emit_access(assembler, kind, results, address, values, fields):
    base, offset, symbol = _address(assembler, address)
    if symbol:
        fields["space"] = SPACES[symbol.space]
    alignment = fields["count"] * fields["bits"] // 8
    assembler.emit(kind, results, [base, *values], offset=offset, alignment=alignment, **fields)


@rule(r"ldu?((?:\.[\w:]+)*)\.(\w+)")
def load(assembler, operands, modifiers, type_name):
    fields = _access_fields(assembler, modifiers.split(".")[1:], type_name)
    results = [assembler.result(name) for name in split_list(operands[0])]
    base, offset, symbol = _address(assembler, operands[1])
    if symbol and symbol.space == "argument":
        bits, opcode = fields["bits"], "bfe.s64" if fields["signed"] else "bfe.u64"
        for place, result in enumerate(results):
            compute(assembler, opcode, result, base, f"{8 * offset + place * bits}", f"{bits}")
    else:
        _emit_access(assembler, state.LOAD, results, operands[1], [], fields)


@rule(r"st((?:\.[\w:]+)*)\.(\w+)")
def store(assembler, operands, modifiers, type_name):
    fields = _access_fields(assembler, modifiers.split(".")[1:], type_name)
    fields["flags"] |= state.POSTED
    values = [assembler.source(value, type_name) for value in split_list(operands[1])]
    _emit_access(assembler, state.STORE, [], operands[0], values, fields)


@rule(r"cp\.async\.cg\.shared\.global")
def copy_to_shared(assembler, operands):
    """Sixteen bytes, copied at once."""
    words = [assembler.temporary() for _ in range(4)]
    for kind, space, results, address, values in [
        (state.LOAD, "global", words, operands[1], []),
        (state.STORE, "shared", [], operands[0], words),
    ]:
        fields = _access_fields(assembler, [space, "v4"], "u32")
        _emit_access(assembler, kind, results, address, values, fields)


@rule(r"(atom|red)((?:\.[\w:]+)*)\.(\w+)")
def atomic(assembler, operands, verb, modifiers, type_name):
    modifiers = modifiers.split(".")[1:]
    fields = _access_fields(assembler, modifiers, type_name, UPDATES)
    updates = [UPDATES[modifier] for modifier in modifiers if modifier in UPDATES]
    if len(updates) != 1 or fields["count"] > 1 or (fields["fraction"] and updates != [state.ADD]):
        raise UnsupportedPtxError("unknown atomic operation")
    fields["mode"] = updates[0]
    fields["flags"] = state.STRONG
    if type_name == "f32" and fields["space"] != state.SHARED:
        fields["flags"] |= state.FLUSH
    swaps = updates == [state.COMPARE_AND_SWAP]
    # The kernel takes this back if anything reads the result.
    if not swaps and "acquire" not in modifiers and "acq_rel" not in modifiers:
        fields["flags"] |= state.POSTED
    result, address, *values = operands if verb == "atom" else ["_", *operands]
    values = [assembler.source(value, type_name) for value in values[: 1 + swaps]]
    _emit_access(assembler, state.ATOMIC, [assembler.result(result)], address, values, fields)


@rule(r"(?:membar|fence(?:\.sc|\.acq_rel|\.release)?)\.(cta|gl|gpu|sys)")
def fence(assembler, _operands, scope):
    assembler.emit(state.FENCE, mode=_SCOPES[scope])


@rule(r"fence\.acquire\.(?:cta|gpu|sys)|griddepcontrol\.(?:wait|launch_dependents)")
@rule(r"cp\.async\.wait_all")
def no_effect(_assembler, _operands):
    """Loads are never stale, copies finish at once, and kernels never overlap."""


@rule(r"createpolicy\.fractional(?:\.L2::evict_\w+){1,2}\.b64")
def create_cache_policy(assembler, operands):
    compute(assembler, "mov.b64", operands[0], "0")


@rule(r"prefetch(?:\.global)?\.L[12](?:::evict_(?:last|normal))?")
def prefetch(assembler, operands):
    base, offset, _ = _address(assembler, operands[0])
    assembler.emit(state.PREFETCH, [], [base, assembler.number(1)], offset=offset, alignment=1)


@rule(r"cp\.async\.bulk\.prefetch\.L2\.global(?:\.L2::cache_hint)?")
def prefetch_range(assembler, operands):
    base, offset, _ = _address(assembler, operands[0])
    size = assembler.source(operands[1])
    assembler.emit(state.PREFETCH, [], [base, size], offset=offset, alignment=16)


@rule(r"cvta(\.to)?\.(global|const|shared|shared::cta|local)\.u64")
def convert_address(assembler, operands, from_generic, space):
    window = SPACES[space] << state.WINDOW_SHIFT
    compute(assembler, "sub.u64" if from_generic else "add.u64", *operands, f"{window}")


@rule(r"isspacep\.(global|shared|local)")
def is_in_space(assembler, operands, space):
    window = compute(assembler, "shr.u64", None, operands[1], f"{state.WINDOW_SHIFT}")
    compute(assembler, "_compare.u64", operands[0], window, f"{SPACES[space]}", mode=state.EQUAL)
