"""Every use of the private parts of Dynamo, the front end of PyTorch's compiler.

While it traces, Dynamo holds a *variable* in place of each value. A variable that came from outside
the traced code has a *source*: an expression that finds the value again in a later call.
"""

from collections.abc import Callable, Sequence
from types import CellType, FunctionType
from typing import Any

from torch._dynamo import guards, variables
from torch._dynamo.comptime import comptime
from torch._dynamo.source import GlobalStateSource, NumpyTensorSource
from torch._dynamo.variables.functions import NestedUserFunctionVariable

__all__ = ["comptime"]

Recipe = Callable[[Sequence[Any]], Any]  # makes a value from those that some sources give


def _tracer(context: Any) -> Any:
    return context._i_will_not_complain_if_bc_breaks_InstructionTranslator()


def uses_numpy_arrays(context: Any) -> bool:
    """Whether the code traced so far does, in which case it may have written to one."""
    return any(
        isinstance(x, NumpyTensorSource) for x in _tracer(context).output.input_source_to_var
    )


def guarded(context: Any, name: str, summary: Callable[[Any], Any]) -> Any:
    """`summary` of the local variable `name`, inside `comptime`.

    The compiled code is reused only while that summary stays the same. Dynamo's own guards would
    not do, as it guards only what it has traced.
    """
    tracer = _tracer(context)
    changed = tracer.output.side_effects.store_attr_mutations
    kinds = variables.NewGlobalVariable, variables.CellVariable, variables.PythonModuleVariable
    if any(isinstance(each, kinds) and each.source for each in changed):
        raise NotImplementedError("Dynamo has put off a change to a variable that it may read")
    sources: list[str] = []
    recipe = _recipe(tracer, tracer.symbolic_locals[name], sources)
    helpers = guards._get_closure_vars()
    values = f"[{', '.join(sources)}]"
    scope = {"L": tracer.output.local_scope, "G": tracer.output.global_scope, **helpers}
    expected = summary(recipe(eval(values, scope)))

    def add_guard(builder: Any, _: Any) -> None:
        names = {**helpers, "unchanged": lambda found: summary(recipe(found)) == expected}
        reason = f"a function that was passed to numba_scan is still {expected!r}"
        builder.add_python_lambda_leaf_guard_to_root([f"unchanged({values})"], [reason], names)

    guards.install_guard(GlobalStateSource().make_guard(add_guard))
    return expected


def _recipe(tracer: Any, variable: Any, sources: list[str]) -> Recipe:
    if variable.source is not None:
        name, index = variable.source.name, len(sources)
        sources.append(name() if callable(name) else name)
        return lambda values: values[index]

    def recipes(parts: Any) -> list[Recipe]:
        return [_recipe(tracer, part, sources) for part in parts]

    if type(variable) is variables.TupleVariable:
        members = recipes(variable.items)
        return lambda values: tuple([each(values) for each in members])
    if not isinstance(variable, NestedUserFunctionVariable):
        is_symbolic = isinstance(variable, variables.SymNodeVariable)  # Dynamo guards these itself
        constant = variable.evaluate_expr() if is_symbolic else variable.as_python_constant()
        return lambda values: constant

    # The traced code defines this function itself.
    cells = variable.closure.items if variable.closure else ()
    closure = recipes(map(tracer.output.side_effects.load_cell, cells))
    defaults = recipes(variable.defaults.items if variable.defaults else ())
    keywords = variable.kwdefaults.as_python_constant() if variable.kwdefaults else None
    code, names = variable.get_code(), variable.f_globals

    def function(values: Sequence[Any]) -> FunctionType:
        cells = tuple([CellType(each(values)) for each in closure])
        made = FunctionType(code, names, None, tuple([each(values) for each in defaults]), cells)
        made.__kwdefaults__ = keywords
        return made

    return function
