"""Walks a parsed kernel: places its variables, inlines its calls and decodes its statements."""

import functools

from tests.interpreter import state
from tests.interpreter.assembler import TYPES, Assembler, Symbol, Target, parse_number
from tests.interpreter.decode_arithmetic import RULES, compute
from tests.interpreter.decode_control import RETURN
from tests.interpreter.errors import UnsupportedPtxError
from tests.interpreter.memory import GlobalMemory, Layout
from tests.interpreter.parser import (
    BranchTargets,
    Label,
    Registers,
    Statement,
    Variable,
    split_list,
)


@functools.cache
def _rule_for(opcode):
    for pattern, decode in RULES:
        if match := pattern.fullmatch(opcode):
            return decode, match.groups()
    return (lambda assembler, operands: compute(assembler, opcode, *operands)), ()


def _variables(items):
    for item in items:
        if isinstance(item, Variable):
            yield item
        elif isinstance(item, list):
            yield from _variables(item)


class Decoder:
    """Decodes one kernel of a module into `assembler.steps`."""

    def __init__(self, module, kernel):
        self.assembler = assembler = Assembler()
        self.shared, self.local, self.variables = Layout(), Layout(), GlobalMemory()
        self._module, self._calls, self._placed = module, [], {}
        self._place_static_variables([module.variables, kernel.body])
        for variable in module.variables:
            assembler.scope[variable.name] = self._symbol(variable)
        self._globals = assembler.scope
        self.arguments = [assembler.new_constant([0] * state.LANES) for _ in kernel.parameters]
        names = {}
        for parameter, argument in zip(kernel.parameters, self.arguments, strict=True):
            if parameter.length != 1:
                raise UnsupportedPtxError(f"{parameter.name} is not a scalar")
            names[parameter.name] = Symbol("argument", argument)
        self._decode_scope(kernel.body, names)
        assembler.guard, assembler.text = state.SINK, "the end of the kernel"
        assembler.emit(state.EXIT)

    def _place_static_variables(self, bodies):
        """Dynamic shared memory can grow only if it comes after every static variable."""
        bodies += [function.body for function in self._module.functions.values()]
        shared = [variable for variable in _variables(bodies) if variable.space == "shared"]
        for variable in shared:
            if variable.length is not None:
                self._symbol(variable)
        alignment = max([16] + [each.alignment for each in shared if each.length is None])
        self.dynamic_start = self.shared.add("dynamic shared memory", 0, alignment)

    def _symbol(self, variable):
        """Give a variable its address. A function's variables serve all of its calls."""
        if id(variable) not in self._placed:
            self._placed[id(variable)] = Symbol(variable.space, self._allocate(variable))
        return self._placed[id(variable)]

    def _allocate(self, variable):
        if variable.length is None:
            return self.dynamic_start
        width = TYPES[variable.type].bits // 8
        size = width * variable.length
        if variable.space not in ("global", "const"):
            layout = self.shared if variable.space == "shared" else self.local
            return layout.add(variable.name, size, max(variable.alignment, width))
        numbers = (parse_number(value, variable.type) % 256**width for value in variable.values)
        data = b"".join(number.to_bytes(width, "little") for number in numbers)
        address = self.variables.allocate(size)
        self.variables.bytes_at(address, size)[:] = memoryview(data.ljust(size, b"\0"))
        return address

    def _decode_scope(self, items, names):
        assembler, outer = self.assembler, self.assembler.scope
        for item in items:
            if isinstance(item, Label):
                names[item.name] = Target()
            elif isinstance(item, BranchTargets):
                names[item.name] = item
        assembler.scope = outer.new_child(names)
        for item in items:
            if isinstance(item, Statement):
                self._decode_statement(item)
            elif isinstance(item, Label):
                assembler.place(names[item.name])
            elif isinstance(item, Registers):
                names.update((name, assembler.new_register()) for name in item.names)
            elif isinstance(item, Variable):
                names[item.name] = self._symbol(item)
            elif isinstance(item, list):
                self._decode_scope(item, {})
        assembler.scope = outer

    def _decode_statement(self, statement):
        assembler, guard = self.assembler, statement.guard or "_"
        assembler.text = statement.text
        try:
            assembler.guard = assembler.lookup(guard.lstrip("!"), int)
            assembler.guard_flip = state.ALL_LANES if guard.startswith("!") else 0
            if statement.opcode in ("call", "call.uni"):
                self._inline_call(statement.operands)
            else:
                decode, groups = _rule_for(statement.opcode)
                decode(assembler, statement.operands, *groups)
        except UnsupportedPtxError as error:
            raise UnsupportedPtxError(f"{error}, in `{statement.text}`") from None

    def _inline_call(self, operands):
        assembler, end = self.assembler, Target()
        results, name, *rest = operands if operands[0].startswith("(") else ["()", *operands]
        if name == "__assertfail":
            assembler.emit(state.TRAP)
            return
        function = self._module.functions.get(name)
        if function is None or name in self._calls:
            raise UnsupportedPtxError("external, indirect and recursive calls are not supported")
        if assembler.guard != state.SINK:
            assembler.guard_flip ^= state.ALL_LANES
            assembler.emit(state.BRANCH, target=end)
        actuals = split_list(results) + split_list(rest[0] if rest else "")
        names = {
            formal.name: assembler.lookup(actual, Symbol)
            for formal, actual in zip(function.results + function.parameters, actuals, strict=True)
        }
        caller, assembler.scope = assembler.scope, self._globals
        self._calls.append(name)
        self._decode_scope(function.body, names | {RETURN: end})
        self._calls.pop()
        assembler.scope = caller
        assembler.place(end)
