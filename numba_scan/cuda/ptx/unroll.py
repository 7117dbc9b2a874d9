"""CUDA C's `#pragma unroll`, which Numba lacks."""

import re

from llvmlite import ir
from numba import int64, types

from numba_scan.core.lowering import Code
from numba_scan.cuda.ptx.assembly import emit, intrinsic


@intrinsic(types.range_state64_type)
def unrolled(code: Code, count: int64) -> ir.Value:
    """`range(count)` for a loop that must be unrolled, because it indexes an array of registers.

    Use it directly in the `for` statement, with a count that is known when compiling.
    """
    steps = code.context.get_function(range, code.result(int64))(code.builder, [count])
    _mark_next_loop(code.builder)
    return steps


def _mark_next_loop(builder: ir.IRBuilder) -> None:
    """LLVM reads the request from a loop's backward branches, which are still to be emitted."""
    module, terminate = builder.module, builder._set_terminator
    request = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.full")])
    loop = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop.operands = loop, request  # a loop's description starts with itself
    header = None

    def watch(branch: ir.Instruction) -> ir.Instruction:
        nonlocal header
        blocks = [target for target in branch.operands if isinstance(target, ir.Block)]
        if header is None:  # the first jump to one of Numba's own blocks enters the loop
            header = next((block for block in blocks if re.fullmatch(r"B\d+", block.name)), None)
        elif header in blocks:
            emit(builder, "", [], [])  # a block with nothing else is merged away, request and all
            branch.set_metadata("llvm.loop", loop)
        return terminate(branch)

    builder._set_terminator = watch
